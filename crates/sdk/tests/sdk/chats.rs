//! What a chat needs besides turns: stopping in mid-reply, importing, and finding conversations.

use futures_util::StreamExt;
use keelwork_conformance::rig::{self, call, code, scripted, transcript};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{EventBody, TurnStatus};
use keelwork_core::log::{Header, List};
use keelwork_core::sessions::Import;
use keelwork_core::{Cancellation, Owner, SessionKey, Timestamp, TurnNumber};
use keelwork_sdk::{Agent, Search, Session, TurnStream};

fn unfinished() -> Step {
    Step::text("Once upon a time").pause_after(2, Cancellation::new())
}

async fn in_mid_reply(session: &Session) -> TurnStream {
    let mut turn = session.turn("Tell").stream();
    while StreamExt::next(&mut turn).await.unwrap().text_delta().is_none_or(|text| !text.contains("upon")) {}
    turn
}

#[tokio::test]
async fn cancelled_reply_is_kept_and_marked() {
    let (builder, _) = scripted([unfinished(), Step::text("Go on, then")]);
    let session = rig::session(builder).await;
    let turn = in_mid_reply(&session).await;
    session.cancel().await.unwrap();
    let outcome = turn.outcome().await.unwrap();
    assert_eq!((outcome.status, &*outcome.reply), (TurnStatus::Cancelled, "Once upon "));
    let events = session.events().await.unwrap();
    assert!(events.iter().any(|event| matches!(&event.body, EventBody::AssistantMessage(reply) if reply.cut_short)));
    session.turn("And?").await.unwrap();
    assert_eq!(transcript(&session).await, ["Tell", "Once upon ", "And?", "Go on, then"]);
}

#[tokio::test]
async fn resumed_turn_writes_its_cut_short_reply_anew() {
    let (builder, _) = scripted([unfinished(), Step::text("Long ago")]);
    let session = rig::session(builder).await;
    let turn = in_mid_reply(&session).await;
    session.cancel().await.unwrap();
    turn.outcome().await.unwrap();
    session.resume().await.unwrap();
    assert_eq!(transcript(&session).await, ["Tell", "Long ago"]);
}

#[tokio::test]
async fn resumed_call_of_the_host_keeps_an_earlier_turns_cut_short_reply() {
    let (builder, _) = scripted([unfinished(), Step::text("Go on, then")]);
    let session = rig::session(builder.tool(rig::Runs::default().tool("pay").needs_approval())).await;
    let turn = in_mid_reply(&session).await;
    session.cancel().await.unwrap();
    turn.outcome().await.unwrap();
    let asked = session.call("pay", serde_json::json!({})).await.unwrap();
    session.approve(&asked.approvals[0].approval).await.unwrap();
    session.turn("And?").await.unwrap();
    assert_eq!(transcript(&session).await, ["Tell", "Once upon ", "And?", "Go on, then"]);
}

#[tokio::test]
async fn steer_can_be_withdrawn_and_a_cancel_withdraws_the_rest() {
    let (builder, model) = scripted([unfinished()]);
    let agent = builder.build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    let turn = in_mid_reply(&session).await;
    session.steer_once("a", "Shorter").await.unwrap();
    session.steer_once("b", "Longer").await.unwrap();
    assert_eq!((session.withdraw("a").await.unwrap(), session.withdraw("a").await.unwrap()), (true, false));
    assert_eq!(session.state().await.unwrap().inbox().len(), 1);
    session.cancel().await.unwrap();
    turn.outcome().await.unwrap();
    agent.await_idle().await;
    assert_eq!((session.state().await.unwrap().inbox().len(), model.requests().len()), (0, 1));
}

fn history(id: &str) -> Import {
    Import::new(Header::from(SessionKey::new("ada", id).unwrap()))
}

fn day(number: u64) -> Timestamp {
    Timestamp::from_millis(1_600_000_000_000 + number * 86_400_000)
}

#[tokio::test]
async fn import_keeps_its_dates_and_goes_on_as_untrusted() {
    let (builder, _) = scripted([call("pay"), Step::text("Again")]);
    let agent = builder.tool(rig::Runs::default().tool("pay")).build().await.unwrap();
    let old = history("old").user("Hi", day(1)).assistant("Hello", day(2)).user("Bye", day(3)).assistant("Bye!", None);
    let session = agent.import(old).await.unwrap();
    let summary = session.summary().await.unwrap();
    assert_eq!((summary.created_at, summary.active_at, summary.turns), (day(1), day(3), 2));
    let events = session.events().await.unwrap();
    let replies = events.iter().filter(|event| event.kind() == "assistant.message");
    assert_eq!(replies.map(|event| event.at.unwrap()).collect::<Vec<_>>(), [day(2), day(3)]);
    assert_eq!(code(agent.import(history("old").user("Hi", day(1))).await), "session.exists");

    assert_eq!(session.turn("Pay").await.unwrap().status, TurnStatus::Suspended);
    session.redo(TurnNumber(2)).await.unwrap();
    assert_eq!(transcript(&session).await, ["Hi", "Hello", "Bye", "Again"]);
}

#[tokio::test]
async fn history_that_cannot_be_a_conversation_stores_nothing() {
    let agent = scripted([]).0.build().await.unwrap();
    for (import, expected) in [
        (history("s"), "input.invalid_history"),
        (history("s").assistant("Hello", None), "input.invalid_history"),
        (history("s").user("Hi", day(2)).assistant("Hello", day(1)), "input.invalid_history"),
        (history("s").user("Hi", day(100_000)), "input.invalid_history"),
        (history("s").user("Hi", None).assistant(" ", None), "input.empty"),
    ] {
        assert_eq!(code(agent.import(import).await), expected);
    }
    assert_eq!(code(agent.existing_session("ada", "s").await), "session.not_found");
}

async fn found(agent: &Agent, words: &str) -> Vec<String> {
    let mut search = Search::new(List::new(Owner::new("ada").unwrap())).words(words);
    search.list.limit = 1;
    let mut ids = Vec::new();
    loop {
        let page = agent.chats(search.clone()).await.unwrap();
        ids.extend(page.items.iter().map(|head| head.header.key.id.to_string()));
        search.list.after = page.next;
        if search.list.after.is_none() {
            return ids;
        }
    }
}

#[tokio::test]
async fn chats_are_found_by_their_words_without_children_strangers_or_withdrawn_turns() {
    let model = ScriptedModel::from_fn(|_| Step::text("Noted"));
    let agent = rig::standard().plugin(model).build().await.unwrap();
    for (owner, id, text) in [("ada", "a", "Die Straße"), ("ada", "b", "A typo"), ("bob", "c", "Die Straße")] {
        let session = agent.session(owner, id).await.unwrap();
        session.turn("Hello").await.unwrap();
        session.turn(text).await.unwrap();
    }
    let edited = agent.session("ada", "b").await.unwrap();
    edited.redo(TurnNumber(2)).text("Mended").await.unwrap();
    edited.set_title("Invoices").await.unwrap();
    let mut child = Header::from(SessionKey::new("ada", "a-task").unwrap());
    child.parent = Some(agent.session("ada", "a").await.unwrap().id().clone());
    agent.open(child).await.unwrap().turn("Die Straße").await.unwrap();

    assert_eq!(found(&agent, "").await, ["a", "b"]);
    assert_eq!(found(&agent, "STRASSE noted").await, ["a"]);
    assert_eq!(found(&agent, "invoice mend").await, ["b"]);
    assert_eq!(found(&agent, "typo").await, [""; 0]);
    let too_long = Search::new(List::new(Owner::new("ada").unwrap())).words("a ".repeat(17));
    assert_eq!(code(agent.chats(too_long).await), "input.invalid_search");
}
