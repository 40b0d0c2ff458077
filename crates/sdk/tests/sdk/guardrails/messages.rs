//! What people send.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use keelwork_conformance::Step;
use keelwork_conformance::rig::{Runs, call, code, kinds, scripted, session, transcript};
use keelwork_core::event::Settlement;
use keelwork_core::message::{Part, Parts};
use keelwork_core::tool::{Tool, ToolError};
use keelwork_sdk::Decision;
use keelwork_support::estimate::text_file;
use serde_json::{Value, json};

use super::*;

fn said(way: &str) -> String {
    format!("{way} {NUMBER}")
}

#[tokio::test]
async fn every_way_in_is_masked() {
    let ask = Step::call("ask_user", json!({"question": "Which?"}));
    let steps = [ask, call("pay"), call("mail")].into_iter().chain(vec![Step::text("ok"); 3]);
    let (builder, model) = scripted(steps);
    let mail = Tool::new("mail", "Mail", |_: Value, _| async { Err::<String, _>(ToolError::unknown("no line")) });
    let builder = builder.tool(Tool::ask_user()).tool(Runs::default().tool("pay").needs_approval()).tool(mail);
    let agent = builder.guardrail(masking(Subject::Message)).build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();

    let file = text_file(said("file")).unwrap().named(&said("name"));
    let outcome = session.turn([Part::text(said("turn")), file.into()]).await.unwrap();
    let outcome = session.answer(&outcome.waits[0].wait, said("answer")).await.unwrap();
    let denial = Decision::deny().with_comment(said("comment"));
    session.decide(&outcome.approvals[0].approval, denial).await.unwrap();
    session.steer(said("steering")).await.unwrap();
    agent.await_idle().await;
    let unknown = session.unknown_calls().await.unwrap().remove(0);
    session.settle(unknown.call, Settlement::happened(said("evidence"))).await.unwrap();
    session.deliver("mail-1", Parts::untrusted(said("inbox"))).await.unwrap();
    agent.await_idle().await;
    session.set_title(said("title")).await.unwrap();

    let journal = journal(&session).await;
    for way in ["turn", "name", "answer", "comment", "steering", "evidence", "inbox"] {
        assert!(journal.contains(&format!("{way} [number]")), "{way}: {journal}");
    }
    assert!(!journal.contains(NUMBER), "{journal}");
    let first = model.requests()[0].messages[0].clone();
    assert_eq!(first.parts().media().next().unwrap().text().unwrap(), "file [number]");
    assert_eq!(session.summary().await.unwrap().title.unwrap(), "title [number]");
    assert!(session.state().await.unwrap().holds_untrusted());
}

#[tokio::test]
async fn number_is_found_in_a_part_alone_and_across_parts() {
    let session = session(scripted(vec![Step::text("ok"); 2]).0.guardrail(masking(Subject::Message))).await;
    session.turn([Part::text("It is 123-4"), Part::text("5-6789.")]).await.unwrap();
    session.turn([Part::text("SSN"), Part::text(NUMBER)]).await.unwrap();
    assert_eq!(transcript(&session).await, ["It is [number].", "ok", "SSN[number]", "ok"]);
}

#[tokio::test(start_paused = true)]
async fn guardrail_that_refuses_fails_panics_or_hangs_lets_nothing_be_stored() {
    let failing = broken(Subject::Message).map(|guardrail| (guardrail, "hook.failed"));
    for (guardrail, expected) in failing.into_iter().chain([(blocking(Subject::Message), "turn.refused")]) {
        let session = session(scripted([]).0.guardrail(guardrail)).await;
        let error = session.turn(NUMBER).key("k").await.unwrap_err();
        assert_eq!(error.code(), expected);
        assert!(!error.message().contains(NUMBER), "{error}");
        assert_eq!(code(session.steer(NUMBER).await), expected);
        assert_eq!(code(session.deliver("a", NUMBER).await), expected);
        assert_eq!(code(session.set_title(NUMBER).await), expected);
        assert!(kinds(&session).await.is_empty());
    }
}

#[tokio::test]
async fn repeat_of_a_key_gives_the_stored_outcome() {
    let is_down = Arc::new(AtomicBool::new(false));
    let flag = is_down.clone();
    let remote = Guardrail::new("remote", move |_| {
        std::future::ready(if flag.load(SeqCst) { Err("down".into()) } else { Ok(Guarded::Pass) })
    });
    let (builder, model) = scripted([Step::text("one"), Step::text("two")]);
    let session = session(builder.guardrail(masking(Subject::Message)).guardrail(remote)).await;
    for _ in 0..2 {
        assert_eq!(session.turn(said("mine is")).key("a").await.unwrap().reply, "one");
    }
    assert_eq!(code(session.turn(said("hers is")).key("a").await), "turn.key_conflict");
    session.turn("plain").key("b").await.unwrap();
    is_down.store(true, SeqCst);
    assert_eq!(session.turn("plain").key("b").await.unwrap().reply, "two");
    assert_eq!(model.requests().len(), 2);
}

#[tokio::test]
async fn edited_arguments_are_refused_and_not_rewritten() {
    let runs = Runs::default();
    let builder = scripted([call("pay")]).0.tool(runs.tool("pay").needs_approval());
    let session = session(builder.guardrail(masking(Subject::Message))).await;
    let approval = session.turn("go").await.unwrap().approvals[0].approval.clone();
    assert_eq!(code(session.decide(&approval, Decision::approve_with(json!({"to": NUMBER}))).await), "turn.refused");
    assert_eq!(session.approvals().await.unwrap().len(), 1);
    assert!(runs.all().is_empty() && !journal(&session).await.contains(NUMBER));
}

#[tokio::test]
async fn guardrail_is_told_the_context_the_subject_and_the_tool() {
    let seen = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let log = seen.clone();
    let guardrail = Guardrail::new("watcher", move |request| {
        let tenant = request.context.get::<String>().unwrap();
        log.lock().push((tenant, request.subject, request.tool.as_deref().map(str::to_owned)));
        async { Ok(Guarded::Pass) }
    });
    let builder = scripted([Step::call("look", json!({"at": null})), Step::text("ok")]).0;
    let session = session(builder.tool(Runs::default().tool("look"))).await;
    session.turn("go").context("acme").with(Arc::new(guardrail)).await.unwrap();
    let expected = [
        (Subject::Message, None),
        (Subject::Arguments, Some("look")),
        (Subject::Result, Some("look")),
        (Subject::Reply, None),
    ];
    assert_eq!(*seen.lock(), expected.map(|(subject, tool)| ("acme".to_owned(), subject, tool.map(str::to_owned))));
}

#[tokio::test]
async fn input_of_too_many_pieces_is_refused_before_a_guardrail_is_asked() {
    let ask = Step::call("ask_user", json!({ "question": "Which?" }));
    let builder = scripted([ask]).0.tool(Tool::ask_user());
    let session = session(builder.guardrail(blocking(Subject::Message))).await;
    let parts = |count: usize, text: &str| Parts::from(vec![Part::text(text); count]);
    assert_eq!(code(session.turn(parts(257, NUMBER)).await), "input.too_large");
    assert_eq!(code(session.deliver("mail", parts(257, NUMBER)).await), "input.too_large");

    let asked = session.turn(parts(256, "word ")).await.unwrap();
    assert_eq!(code(session.answer(asked.waits[0].wait.clone(), vec![NUMBER; 10_000]).await), "input.too_large");
}
