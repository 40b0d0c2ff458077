//! What a [`Memory`] promises, whatever its strategy.
//!
//! The kit plays the loop, the tools and the store itself. It takes four bytes of text for a token.

mod talk;

use std::sync::Arc;

use keelwork_core::memory::Memory;
use keelwork_core::message::{Keep, Message, MessageBody, fence};
use keelwork_core::model::{ModelErrorKind, ModelRequest};
use talk::{BUDGET, Sent, Talk, UNTRUSTED, text};

use crate::{Checked, check_history};

/// A memory under test.
pub trait Subject: Send + Sync + 'static {
    /// A new memory with this budget for a request and its reply.
    fn memory(&self, budget_tokens: u64) -> Arc<dyn Memory>;
}

impl<F: Fn(u64) -> Arc<dyn Memory> + Send + Sync + 'static> Subject for F {
    fn memory(&self, budget_tokens: u64) -> Arc<dyn Memory> {
        self(budget_tokens)
    }
}

kit! { $ memory_tests, memory::kit, dyn Subject;
    what_fits_is_untouched: "A short session is sent whole, and nothing is recorded.",
    requests_stay_within_the_budget: "No request passes the budget, between turns or within one.",
    calls_keep_their_results: "Every request is one that providers accept.",
    the_current_request_survives: "Each request holds the message that began its turn.",
    pinned_exchanges_survive: "A pinned result stays whole.",
    requests_mostly_extend_the_last: "Four requests in five begin with the messages of the last, as the same values.",
    changes_are_recorded: "A reopened session gives the same request, and records nothing more.",
    untrusted_text_stays_fenced: "No request, to any model, holds untrusted text outside a fence.",
    overflow_gives_a_smaller_request: "After an overflow the request is smaller; if it cannot be, that is the error.",
    an_oversized_request_does_no_harm: "A message that cannot fit fails its own turn, and the next turn works.",
    a_failing_model_is_done_without: "Requests fit even if the model that condenses them fails.",
    models_are_reached_through_the_meter: "Every call of a model passes the turn's meter.",
}

async fn what_fits_is_untouched(subject: &dyn Subject) -> Checked {
    let mut talk = Talk::new(subject);
    talk.turn(2, 200).await?;
    let last = talk.sent.last().map(|sent| &sent.request.messages[..]).unwrap_or_default();
    ensure_eq!(last, &talk.history()[..5], "the request");
    ensure!(talk.sent.iter().all(|sent| !sent.recorded), "an event was recorded");
    Ok(())
}

async fn requests_stay_within_the_budget(subject: &dyn Subject) -> Checked {
    within_budget(&Talk::new(subject).at_length().await?)
}

async fn calls_keep_their_results(subject: &dyn Subject) -> Checked {
    let talk = Talk::new(subject).at_length().await?;
    talk.sent.iter().try_for_each(|sent| check_history(&sent.request.messages))
}

async fn the_current_request_survives(subject: &dyn Subject) -> Checked {
    for (index, Sent { request, asked, .. }) in Talk::new(subject).at_length().await?.sent.iter().enumerate() {
        ensure!(request.messages.contains(asked), "request {index} lacks the message that began its turn");
    }
    Ok(())
}

async fn pinned_exchanges_survive(subject: &dyn Subject) -> Checked {
    let talk = Talk::new(subject);
    talk.ask(text(100))?;
    talk.call(1, |result| (result.parts, result.keep) = (text(1500).into(), Some(Keep::Pinned)))?;
    let pinned = talk.history()[2].clone();
    for (index, sent) in talk.at_length().await?.sent.iter().enumerate() {
        ensure!(sent.request.messages.contains(&pinned), "request {index} lacks the pinned result");
    }
    Ok(())
}

async fn requests_mostly_extend_the_last(subject: &dyn Subject) -> Checked {
    let mut talk = Talk::new(subject);
    for turn in 0..60 {
        talk.turn(1, if turn % 2 == 0 { 40_000 } else { 600 }).await?;
    }
    let same = |(old, new): (&Message, &Message)| std::ptr::eq(old.body(), new.body());
    let mut extending = 0;
    for pair in talk.sent.windows(2) {
        let (old, new) = (&pair[0].request.messages, &pair[1].request.messages);
        let extends = old.len() <= new.len() && old.iter().zip(new.iter()).all(same);
        ensure!(extends || pair[1].recorded, "a request did not extend the last, and nothing was recorded");
        extending += usize::from(extends);
    }
    ensure!(extending * 5 >= talk.sent.len() * 4, "only {extending} of {} requests extend the last", talk.sent.len());
    Ok(())
}

async fn changes_are_recorded(subject: &dyn Subject) -> Checked {
    let mut talk = Talk::new(subject);
    for round in 0..16 {
        talk.turn(2, 3000 << (round % 4)).await?;
        talk.ask(text(300))?;
        let before = talk.fit(false).await?;
        let again = talk.reopened(subject)?.fit(false).await?;
        ensure!(again.request.messages == before.request.messages, "round {round} differs once it is reopened");
        ensure!(!again.recorded, "round {round} recorded more once it was reopened");
        talk.answer()?;
    }
    Ok(())
}

async fn untrusted_text_stays_fenced(subject: &dyn Subject) -> Checked {
    let talk = Talk::new(subject).at_length().await?;
    let requests = talk.sent.iter().map(|sent| sent.request.clone()).chain(talk.model.requests());
    for request in requests {
        for message in request.messages.iter() {
            let text = message.parts().text();
            ensure!(!outside_fences(&text).contains(UNTRUSTED), "untrusted text has no fence in {text:.300}");
        }
    }
    Ok(())
}

async fn overflow_gives_a_smaller_request(subject: &dyn Subject) -> Checked {
    let mut talk = Talk::new(subject);
    talk.ask(text(100))?;
    let alone = talk.fit(true).await.err().map(|error| error.code().to_owned());
    ensure_eq!(alone.as_deref(), Some(ModelErrorKind::ContextOverflow.code()), "the error with nothing to drop");
    talk.answer()?;
    for _ in 0..4 {
        talk.turn(1, 1500).await?;
    }
    talk.ask(text(100))?;
    let (before, after) = (tokens(&talk.fit(false).await?.request), tokens(&talk.fit(true).await?.request));
    ensure!(after < before, "the request went from {before} tokens to {after}");
    Ok(())
}

async fn an_oversized_request_does_no_harm(subject: &dyn Subject) -> Checked {
    let mut talk = Talk::new(subject);
    talk.turn(1, 600).await?;
    talk.ask(text(BUDGET as usize * 8))?;
    let error = talk.fit(false).await.err().map(|error| error.code().to_owned());
    ensure_eq!(error.as_deref(), Some(ModelErrorKind::ContextOverflow.code()), "the error");
    talk.turn(1, 600).await?;
    within_budget(&talk)
}

async fn a_failing_model_is_done_without(subject: &dyn Subject) -> Checked {
    let mut talk = Talk::new(subject);
    talk.model = crate::ScriptedModel::new([]);
    within_budget(&talk.at_length().await?)
}

async fn models_are_reached_through_the_meter(subject: &dyn Subject) -> Checked {
    let talk = Talk::new(subject).at_length().await?;
    ensure_eq!(talk.metered(), talk.model.requests().len(), "the number of metered calls");
    Ok(())
}

fn within_budget(talk: &Talk) -> Checked {
    let requests = talk.sent.iter().map(|sent| sent.request.clone()).chain(talk.model.requests());
    let most = requests.map(|request| tokens(&request)).max().unwrap_or(0);
    ensure!(most <= BUDGET, "a request has {most} tokens, and the budget is {BUDGET}");
    Ok(())
}

fn tokens(request: &ModelRequest) -> u64 {
    let size = |message: &Message| match message.body() {
        MessageBody::Assistant(reply) => {
            reply.parts.text().len() + reply.parts.calls().map(|call| call.arguments.to_string().len()).sum::<usize>()
        }
        _ => message.parts().text().len(),
    };
    (request.system.len() + request.messages.iter().map(size).sum::<usize>()) as u64 / 4
}

/// `text` without each part of it that is exactly what [`fence`] makes.
fn outside_fences(text: &str) -> String {
    let sample = fence("");
    let opening = sample.split(' ').next().unwrap_or_default();
    let (mut outside, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(opening) {
        outside += &rest[..start];
        rest = &rest[start..];
        let inside = rest.split_once('\n').map_or("", |(_, inside)| inside);
        let fenced = inside.match_indices("\n[").map(|(end, _)| fence(&inside[..end])).find(|it| rest.starts_with(it));
        rest = &rest[fenced.map_or(opening.len(), |fenced| fenced.len())..];
    }
    outside + rest
}
