//! Journals written by hand, which no correct agent writes and the monitor must object to.

use std::sync::Arc;

use keelwork::event::{EventBody, InboxDelivered, TurnEnded, TurnStarted};
use keelwork::log::{Commit, CommitOutcome, Create, SessionLog};
use keelwork::message::{AssistantMessage, Message, Part, ToolCall, UserMessage};
use keelwork::model::ModelRequest;
use keelwork::sessions::MemoryLog;
use keelwork::{Key, Principal, SessionKey, TurnNumber, TurnStatus};
use keelwork_conformance::explorer::{Monitor, Promise};
use keelwork_conformance::{ScriptedModel, Step};

struct Forge {
    monitor: Monitor,
    store: MemoryLog,
    handles: [Arc<dyn SessionLog>; 2],
    key: SessionKey,
}

impl Forge {
    /// A session whose first turn is open, and held by handle 0.
    async fn new() -> Self {
        let (monitor, store, key) = (Monitor::new(), MemoryLog::new(), SessionKey::new("user-1", "chat").unwrap());
        let handles = [monitor.log(store.handle()), monitor.log(store.handle())];
        handles[0].create(Create::new(key.clone().into())).await.unwrap();
        let forge = Self { monitor, store, handles, key };
        forge.write(0, 1, [started()]).await;
        forge
    }

    async fn write(&self, handle: usize, turn: u64, events: impl IntoIterator<Item = EventBody>) -> &Self {
        let head = self.store.head(&self.key).await.unwrap().unwrap();
        let mut commit = Commit::new(self.key.clone(), head.header.incarnation, head.revision);
        commit.entries.extend(events.into_iter().map(|event| event.encode(Some(TurnNumber(turn))).unwrap().0));
        assert!(matches!(self.handles[handle].commit(commit).await, CommitOutcome::Committed(_)));
        self
    }

    async fn broken(&self) -> Vec<Promise> {
        self.monitor.check(&self.store).await.iter().map(|violation| violation.promise).collect()
    }
}

fn started() -> EventBody {
    EventBody::TurnStarted(TurnStarted::new(Principal::owner("user-1")).into())
}

fn completed() -> EventBody {
    EventBody::TurnEnded(TurnEnded::new(TurnStatus::Completed))
}

fn calls_a_tool() -> AssistantMessage {
    AssistantMessage::new("test:model", Part::ToolCall(ToolCall::parse("call_1", "pay", "{}")))
}

#[tokio::test]
async fn a_turn_must_end() {
    let forge = Forge::new().await;
    assert_eq!(forge.broken().await, [Promise::RecoveryFinishes]);
    assert_eq!(forge.write(0, 1, [completed()]).await.broken().await, []);
}

#[tokio::test]
async fn a_second_open_turn_is_caught() {
    let broken = Forge::new().await.write(1, 2, [started(), completed()]).await.broken().await;
    assert_eq!(broken, [Promise::OneOpenTurn, Promise::RecoveryFinishes], "and the first never ends");
}

#[tokio::test]
async fn a_reply_from_another_than_the_holder_is_caught() {
    let reply = EventBody::AssistantMessage(AssistantMessage::new("test:model", "Hi"));
    assert_eq!(Forge::new().await.write(1, 1, [reply, completed()]).await.broken().await, [Promise::OneOpenTurn]);
}

#[tokio::test]
async fn a_call_with_no_result_is_caught() {
    let events = [EventBody::AssistantMessage(calls_a_tool()), completed()];
    assert_eq!(Forge::new().await.write(0, 1, events).await.broken().await, [Promise::OneResult]);
}

#[tokio::test]
async fn an_entry_that_is_read_twice_is_caught() {
    let (key, mut read) = (Key::new("entry").unwrap(), UserMessage::new("Hi"));
    read.entry = Some(key.clone());
    let delivered = EventBody::InboxDelivered(InboxDelivered::new(key, "Hi", Principal::owner("user-1")).into());
    let events = [delivered, EventBody::UserMessage(read.clone()), EventBody::UserMessage(read), completed()];
    assert_eq!(Forge::new().await.write(0, 1, events).await.broken().await, [Promise::InboxOnce]);
}

#[tokio::test]
async fn telling_a_caller_before_the_commit_is_caught() {
    let forge = Forge::new().await;
    forge.monitor.acknowledged(&forge.key, "the ending", |event| event.kind() == "turn.ended");
    assert_eq!(forge.write(0, 1, [completed()]).await.broken().await, [Promise::AcknowledgedIsStored]);
}

#[tokio::test]
async fn a_history_that_providers_refuse_is_caught() {
    let (forge, history) = (Forge::new().await, [Message::user("Pay"), calls_a_tool().into()]);
    let model = forge.monitor.model(ScriptedModel::new([Step::text("Hi")]));
    model.generate(ModelRequest::new(history), &mut ()).await.unwrap_err();
    assert_eq!(forge.write(0, 1, [completed()]).await.broken().await, [Promise::ValidHistory]);
}
