//! Questions, and the tool `ask_user`.

use keelwork_conformance::rig::{Runs, code, session, statuses};
use keelwork_core::event::{TurnStatus, WaitKind};

use keelwork_core::hook::Verdict;
use keelwork_core::tool::{Question, ToolContext};
use keelwork_sdk::Decision;

use super::*;

async fn asked(arguments: Value) -> (Session, Outcome) {
    let session = session(chatting().configure("tools", json!({"ask_user": true}))).await;
    let outcome = session.turn(format!("call ask_user {arguments}")).await.unwrap();
    (session, outcome)
}

#[tokio::test(start_paused = true)]
async fn only_the_requester_answers_and_only_with_an_option() {
    let (session, outcome) = asked(json!({"question": "Which?", "options": ["red", "blue"]})).await;
    let wait = &outcome.waits[0];
    assert_eq!(
        wait.kind,
        WaitKind::Question { question: "Which?".into(), options: vec!["red".into(), "blue".into()], url: None }
    );
    assert_eq!(code(session.answer("wt_none", "red").await), "wait.not_found");
    assert_eq!(code(acting(&session, "bob", Role::Owner).answer(&wait.wait, "red").await), "wait.forbidden");
    for misfit in [json!("green"), json!(1), json!(null)] {
        assert_eq!(code(session.answer(&wait.wait, misfit).await), "wait.invalid_answer");
    }
    assert_eq!(session.answer(&wait.wait, "red").await.unwrap().reply, "Heard: red");
    assert_eq!(session.answer(&wait.wait, "red").await.unwrap().reply, "Heard: red");
    assert_eq!(code(session.answer(&wait.wait, "blue").await), "wait.conflict");
    assert!(!session.state().await.unwrap().holds_untrusted());
}

#[tokio::test(start_paused = true)]
async fn message_cancels_a_question_but_not_a_lesser_roles() {
    let (session, outcome) = asked(json!({"question": "Which?"})).await;
    assert_eq!(code(acting(&session, "bob", Role::User).turn("hello").await), "turn.forbidden");
    assert_eq!(session.turn("never mind").await.unwrap().status, TurnStatus::Completed);
    assert_eq!(statuses(&session).await, [ToolStatus::Cancelled]);
    assert_eq!(code(session.answer(&outcome.waits[0].wait, "red").await), "wait.cancelled");
}

#[tokio::test(start_paused = true)]
async fn question_expires() {
    let (session, outcome) = asked(json!({"question": "Which?"})).await;
    tokio::time::advance(7 * DAY).await;
    assert_eq!(code(session.answer(&outcome.waits[0].wait, "red").await), "wait.expired");
    assert!(session.follow(outcome.turn).await.unwrap().reply.contains("did not answer in time"));
}

#[tokio::test(start_paused = true)]
async fn typed_question_outlasts_a_message_once_its_call_has_had_an_effect() {
    #[derive(serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    struct Account {
        number: u64,
    }
    let tool = World::default().tool(|world, mut flow| async move {
        flow.once("reserve", |key| world.act("reserve", key)).await?;
        Ok(flow.ask::<Account>("account", "Where to?").await?.unwrap().number.to_string())
    });
    let session = session(chatting().tool(tool)).await;
    let wait = session.turn("call pay {}").await.unwrap().waits[0].wait.clone();
    session.turn("one moment").await.unwrap();
    assert_eq!(code(session.answer(&wait, json!({"number": "x"})).await), "wait.invalid_answer");
    assert_eq!(session.answer(&wait, Account { number: 42 }).await.unwrap().reply, "42");
}

/// A plain once-only tool that asks, and then says what it was given.
async fn asked_by_a_plain_tool(has_begun: bool) -> (Session, Outcome) {
    let book = Tool::new("book", "Book a courier", move |_: Value, call: ToolContext| async move {
        let mut question = Question::new("Which day?");
        question.state = json!("draft 7");
        question.has_begun = has_begun;
        let answered = call.answered().ok_or(ToolError::ask(question))?;
        Ok(json!([answered.state, answered.value]))
    });
    let session = session(chatting().tool(book)).await;
    let outcome = session.turn("call book {}").await.unwrap();
    (session, outcome)
}

#[tokio::test(start_paused = true)]
async fn plain_tool_is_called_again_with_its_state_and_the_answer() {
    for has_begun in [false, true] {
        let (session, outcome) = asked_by_a_plain_tool(has_begun).await;
        assert_eq!(
            session.answer(&outcome.waits[0].wait, "Friday").await.unwrap().reply,
            r#"Heard: ["draft 7","Friday"]"#
        );
    }
}

#[tokio::test(start_paused = true)]
async fn plain_tools_question_that_is_given_up_is_unknown_only_if_its_call_had_begun() {
    for (has_begun, status) in [(false, ToolStatus::Cancelled), (true, ToolStatus::Unknown)] {
        let (session, _) = asked_by_a_plain_tool(has_begun).await;
        session.turn("never mind").await.unwrap();
        assert_eq!(statuses(&session).await, [status]);

        let (session, _) = asked_by_a_plain_tool(has_begun).await;
        session.cancel().await.unwrap();
        assert_eq!((statuses(&session).await, session.waits().await.unwrap()), (vec![status], vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn approver_cannot_edit_the_arguments_of_a_call_that_has_begun() {
    let runs = Runs::default();
    let book = runs.watch(Tool::new("book", "Book a courier", |_: Value, call: ToolContext| async move {
        call.answered().map(|_| "Booked.").ok_or(ToolError::ask(Question::new("Which day?")))
    }));
    let seen = runs.clone();
    let builder = chatting().tool(book).policy(move |_| {
        let verdict =
            if seen.all().is_empty() { Verdict::Allow } else { Verdict::Ask("the rules have changed".into()) };
        async move { Ok(verdict) }
    });
    let session = session(builder).await;
    let asked = session.turn(r#"call book {"n":1}"#).await.unwrap();
    let held = session.answer(&asked.waits[0].wait, "Friday").await.unwrap();
    let approval = &held.approvals[0].approval;
    let edited = session.continue_with(approval, Decision::approve_with(json!({"n": 2}))).await;
    assert_eq!(code(edited), "approval.invalid_arguments");
    assert_eq!(session.approve(approval).await.unwrap().reply, "Heard: Booked.");
    assert_eq!(runs.all(), ["book1", "book1"]);
}
