//! A model's reply on its way through the turn's guardrails: as it streams, and then as a whole.

use std::{pin::pin, sync::Arc, time::Duration};

use keelwork_core::budget::{Meter, Metered, ModelCall};
use keelwork_core::event::{EventBody, ModelCharged, Purpose};
use keelwork_core::guardrail::{Guardrail, Subject};
use keelwork_core::hosted::HostedCall;
use keelwork_core::message::{AssistantMessage, Part, ToolCall};
use keelwork_core::model::{DeltaKind, ModelObserver, ModelRetry};
use keelwork_core::{Error, Result, plugin::Port, tool::Tool, turn::Turn};
use keelwork_support::guardrail::{GuardedStream, Guardrails, REFUSED};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// Whether `turn` has a guardrail. One for results counts too, since a reply holds those of hosted tools.
pub(crate) fn applies(turn: &Turn) -> bool {
    turn.ports().contains(Guardrail::NAME)
}

/// Makes `call`, and gives the reply as the guardrails leave it. `relay` shows text to the turn's subscribers.
///
/// A reply that is refused is still read to its end, since only then does the provider say what it cost.
pub(crate) async fn generate(
    turn: &Turn,
    meter: &dyn Meter,
    call: ModelCall<'_>,
    relay: &mut dyn ModelObserver,
) -> Result<Metered> {
    // An observer cannot wait for a guardrail. The queue is bounded by the length of the reply.
    let (sender, heard) = unbounded_channel();
    let mut queue = Queue(sender);
    let mut screen =
        Screen { turn, relay, heard, streams: Streams::of(turn), last: DeltaKind::Text, has_new_reasoning: false };
    let (answer, failure) = {
        let mut answering = pin!(meter.generate(call, &mut queue));
        tokio::select! {
            biased;
            answer = &mut answering => (answer, None),
            Err(failure) = screen.follow() => (answering.await, Some(failure)),
        }
    };
    screen.catch_up();
    let mut answer = answer?;
    if let Metered::Reply(reply) | Metered::Cut(reply, _) = &mut answer {
        let mut unstored =
            Unstored { turn, charge: Some(ModelCharged::new(Purpose::Failed, reply.usage, reply.cost_usd)) };
        failure.map_or(Ok(()), Err)?;
        check(turn, reply).await.map_err(blocked)?;
        unstored.charge = None;
        screen.show_rest(reply);
    }
    Ok(answer)
}

async fn check(turn: &Turn, reply: &mut AssistantMessage) -> Result<()> {
    if let Some(guardrails) = Guardrails::of(turn, Subject::Reply) {
        reply.parts = guardrails.parts(&reply.parts).await?;
        reply.parts = guardrails.for_reasoning().parts(&reply.parts).await?;
    }
    for part in reply.parts.make_mut() {
        if let Part::ToolCall(call) = part {
            check_arguments(turn, call).await?;
        }
    }
    for call in &mut reply.hosted_calls {
        check_hosted(turn, call).await?;
    }
    Ok(())
}

async fn check_hosted(turn: &Turn, call: &mut HostedCall) -> Result<()> {
    for (subject, text) in [(Subject::Arguments, &mut call.input), (Subject::Result, &mut call.output)] {
        let Some(guardrails) = Guardrails::of(turn, subject) else { continue };
        let guardrails = guardrails.for_tool(call.tool.as_str().into());
        *text = guardrails.text(std::mem::take(text)).await?;
        // Suggested searches and addresses may repeat what was asked, as well as what was found.
        if !guardrails.leaves_alone(&call.suggestions).await? {
            call.suggestions.clear();
        }
        for source in std::mem::take(&mut call.sources) {
            if guardrails.leaves_alone(&source).await? {
                call.sources.push(source);
            }
        }
    }
    Ok(())
}

/// What the arguments of a call of `tool` are checked as. A question for the user is a reply too.
fn subjects_of_arguments(tool: &str) -> impl Iterator<Item = Subject> + use<> {
    [Subject::Arguments].into_iter().chain((tool == Tool::ASK_USER).then_some(Subject::Reply))
}

async fn check_arguments(turn: &Turn, call: &mut ToolCall) -> Result<()> {
    for subject in subjects_of_arguments(&call.name) {
        if let Some(guardrails) = Guardrails::of(turn, subject) {
            call.arguments = Arc::new(guardrails.for_tool(call.name.clone()).json((*call.arguments).clone()).await?);
        }
    }
    Ok(())
}

fn blocked(error: Error) -> Error {
    if error.code() == REFUSED { Error::new("output.blocked", error.message()) } else { error }
}

/// Charges the turn for a reply that it does not store, whether that was refused or the turn was stopped.
struct Unstored<'a> {
    turn: &'a Turn,
    charge: Option<ModelCharged>,
}

impl Drop for Unstored<'_> {
    fn drop(&mut self) {
        if let Some(charge) = self.charge.take() {
            // If the journal is lost, so is the turn, and its next holder counts the call.
            let _ = self.turn.append(EventBody::ModelCharged(charge));
        }
    }
}

enum Heard {
    Delta(DeltaKind, String),
    Arguments { call: String, tool: String, text: String },
    Retry(ModelRetry),
    Hosted(HostedCall),
}

struct Queue(UnboundedSender<Heard>);

// The receiver outlives the model's call, so sending cannot fail.
impl ModelObserver for Queue {
    fn delta(&mut self, kind: DeltaKind, text: &str) {
        let _ = self.0.send(Heard::Delta(kind, text.to_owned()));
    }

    fn arguments(&mut self, call: &str, tool: &str, text: &str) {
        let _ = self.0.send(Heard::Arguments { call: call.into(), tool: tool.into(), text: text.into() });
    }

    fn retry(&mut self, retry: ModelRetry) {
        let _ = self.0.send(Heard::Retry(retry));
    }

    /// Its text is shown only with the reply, once that has been checked.
    fn hosted(&mut self, call: &HostedCall) {
        let mut bare = HostedCall::new(&call.id, &call.tool);
        bare.status = call.status;
        let _ = self.0.send(Heard::Hosted(bare));
    }
}

struct Streams {
    text: GuardedStream,
    reasoning: GuardedStream,
}

impl Streams {
    /// `None` if only the arguments of calls are checked.
    fn of(turn: &Turn) -> Option<Self> {
        let guardrails = Guardrails::of(turn, Subject::Reply)?;
        let reasoning = GuardedStream::new(guardrails.clone().for_reasoning());
        Some(Self { text: GuardedStream::new(guardrails), reasoning })
    }
}

/// What stands between the model and the turn's subscribers.
struct Screen<'a> {
    turn: &'a Turn,
    relay: &'a mut dyn ModelObserver,
    heard: UnboundedReceiver<Heard>,
    streams: Option<Streams>,
    /// The kind of the latest piece.
    last: DeltaKind,
    /// Reasoning has arrived since text was last released.
    has_new_reasoning: bool,
}

impl Screen<'_> {
    /// Shows what the guardrails release. Pieces that arrive while they work are checked together.
    async fn follow(&mut self) -> Result<()> {
        while let Some(heard) = self.heard.recv().await {
            self.take(heard);
            self.catch_up();
            let Some(Streams { text, reasoning }) = &mut self.streams else { continue };
            if self.last == DeltaKind::Reasoning {
                self.relay.delta(DeltaKind::Reasoning, reasoning.release().await?);
                continue;
            }
            // The end of the reasoning is shown before the answer that follows it.
            if std::mem::take(&mut self.has_new_reasoning) {
                self.relay.delta(DeltaKind::Reasoning, reasoning.release_all().await?);
            }
            self.relay.delta(DeltaKind::Text, text.release().await?);
        }
        Ok(())
    }

    fn catch_up(&mut self) {
        while let Ok(heard) = self.heard.try_recv() {
            self.take(heard);
        }
    }

    fn take(&mut self, heard: Heard) {
        match (heard, &mut self.streams) {
            (Heard::Retry(retry), _) => {
                self.streams = Streams::of(self.turn);
                self.relay.retry(retry);
            }
            // Arguments are checked once they are whole, so those that a guardrail is for are not shown before.
            (Heard::Arguments { call, tool, text }, _) => {
                if subjects_of_arguments(&tool).all(|subject| Guardrails::of(self.turn, subject).is_none()) {
                    self.relay.arguments(&call, &tool, &text);
                }
            }
            (Heard::Hosted(call), _) => self.relay.hosted(&call),
            (Heard::Delta(kind, piece), None) => self.relay.delta(kind, &piece),
            (Heard::Delta(kind, piece), Some(streams)) => {
                self.last = kind;
                match kind {
                    DeltaKind::Text => streams.text.push(&piece),
                    DeltaKind::Reasoning => {
                        self.has_new_reasoning = true;
                        streams.reasoning.push(&piece);
                    }
                }
            }
        }
    }

    /// Shows what was held back of `reply`. If it differs from what was shown, clients are told to begin again.
    fn show_rest(&mut self, reply: &AssistantMessage) {
        let Some(streams) = &self.streams else { return };
        let text = reply.parts.text();
        let thoughts =
            reply.parts.iter().filter_map(|part| if let Part::Reasoning(it) = part { Some(it) } else { None });
        let reasoning: String = thoughts.map(|thought| &*thought.text).collect();
        let (reasoning, text) = streams.reasoning.rest(&reasoning).zip(streams.text.rest(&text)).unwrap_or_else(|| {
            let cause = Error::new("output.rewritten", "a guardrail rewrote text that had already been streamed");
            self.relay.retry(ModelRetry::new(1, cause, Duration::ZERO));
            (&reasoning, &text)
        });
        self.relay.delta(DeltaKind::Reasoning, reasoning);
        self.relay.delta(DeltaKind::Text, text);
    }
}
