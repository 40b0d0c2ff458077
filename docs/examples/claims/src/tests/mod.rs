//! The payout under every fault. Both kinds of test play the customer, the adjuster and the bank with `play`.

mod explored;
#[cfg(unix)]
mod killed;
mod team;

use keelwork::message::MessageBody;
use keelwork::sessions::{Begin, Start};
use keelwork::turn::TurnRunner;
use keelwork::{Agent, Flow, Result, Session, Tool, TurnStatus, Wait, WaitKind};
use keelwork_conformance::{ScriptedModel, Step};

use super::payout::{Claim, THREE_DAYS};
use super::*;

/// Asks for the payout when it is told to, and otherwise repeats what it last heard.
fn clerk() -> ScriptedModel {
    ScriptedModel::from_fn(|request| {
        let last = request.messages.last().unwrap();
        let text = last.parts().text();
        match text.strip_prefix("Pay claim ") {
            Some(number) if matches!(last.body(), MessageBody::User(_)) => {
                Step::call("pay_claim", json!({ "number": number.parse::<u32>().unwrap(), "dollars": 1200 }))
            }
            _ => Step::text(text),
        }
    })
}

fn customer(host: &Session) -> Session {
    host.acting_as(Principal::new("customer-1", Role::User))
}

fn adjuster(host: &Session) -> Session {
    host.acting_as(Principal::new("adjuster-1", Role::Admin))
}

/// Asks for the claim to be paid, and gives each wait to `respond` until nothing is left to do. It can be run again from
/// the top at any point.
async fn play(agent: &Agent, host: &Session, number: u32, respond: impl AsyncFn(&Wait) -> Result<()>) -> Result<()> {
    customer(host).turn(format!("Pay claim {number}")).key("ask").await?;
    loop {
        agent.await_idle().await;
        if agent.run(Begin::new(host.key().clone(), Start::Due)).await?.is_some() {
            continue;
        }
        let state = host.state().await?;
        let is_over = state.last_turn().and_then(|turn| turn.status()) == Some(TurnStatus::Completed);
        match host.waits().await?.iter().find(|wait| !matches!(wait.kind, WaitKind::Agent { .. })) {
            Some(wait) => respond(wait).await?,
            None if is_over && state.unfinished_calls().next().is_none() && state.inbox().is_empty() => return Ok(()),
            // A dead holder's lease, or a back-off, has yet to run out.
            None => tokio::time::sleep(Duration::from_millis(300)).await,
        }
    }
}

/// The customer asks for news, once in each wait.
async fn ask_for_news(host: &Session, wait: &Wait) -> Result<()> {
    customer(host).turn("Any news?").key(wait.kind.name()).await.map(drop)
}

/// The adjuster approves, and the bank confirms.
async fn agree(host: &Session, wait: &Wait) -> Result<()> {
    match (&wait.kind, &wait.name) {
        (WaitKind::Approval { .. }, None) => adjuster(host).approve(wait.wait.as_str()).await.map(drop),
        (WaitKind::Signal { .. }, Some(hold)) => host.signal(hold, json!({ "reference": "R1" })).await.map(drop),
        _ => panic!("nobody expected {wait:?}"),
    }
}

/// The first word of each thing that the bank and the mail server did.
fn deeds(bank: &Bank) -> Vec<String> {
    bank.lines().unwrap().iter().map(|line| line.split(' ').next().unwrap().to_owned()).collect()
}

/// Whether the model has been told `words`.
async fn was_told(host: &Session, words: &str) -> Result<bool> {
    let history = host.history().await?;
    let mut replies = history.iter().filter(|message| matches!(message.body(), MessageBody::Assistant(_)));
    Ok(replies.any(|reply| reply.parts().text().contains(words)))
}

#[test]
fn payout_and_its_commands_are_under_150_lines() {
    assert!(include_str!("../main.rs").lines().count() + include_str!("../payout.rs").lines().count() < 150);
}
