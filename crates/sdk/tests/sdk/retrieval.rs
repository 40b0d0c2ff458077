//! Prompt hooks that are given the message.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use keelwork_conformance::Step;
use keelwork_conformance::rig::{Runs, call, code, scripted, session, transcript};
use keelwork_core::{Error, hook::Placement, message::fence};
use keelwork_support::guardrail::mask;
use serde_json::json;

#[tokio::test]
async fn data_follows_its_message_once_and_requests_only_grow() {
    let down = Step::fail(Error::new("model.auth", "no key"));
    let (builder, model) = scripted([down, call("pay"), Step::text("ok"), Step::text("ok")]);
    let count = Arc::new(AtomicU32::new(0));
    let builder = builder.prompt_section_at(Placement::Data, move |turn| {
        let number = count.fetch_add(1, SeqCst);
        async move { Ok(Some(format!("Search {number} for {}", turn.message.text()))) }
    });
    let session = session(builder.tool(Runs::default().tool("pay").needs_approval())).await;
    session.turn("tea").await.unwrap_err();
    let outcome = session.resume().await.unwrap();
    session.approve(&outcome.approvals[0].approval).await.unwrap();
    session.turn("coffee").await.unwrap();

    let said = transcript(&session).await;
    assert!(
        said[1].ends_with(&fence("Search 0 for tea")) && said[6].ends_with(&fence("Search 1 for coffee")),
        "{said:?}"
    );
    for pair in model.requests().windows(2) {
        assert!(pair[1].system == pair[0].system && pair[1].messages.starts_with(&pair[0].messages));
    }
    assert!(!session.state().await.unwrap().holds_untrusted());
}

#[tokio::test]
async fn system_section_is_given_the_same_message_on_resume() {
    let (builder, model) = scripted([call("pay"), Step::text("ok")]);
    let builder = builder.prompt_section(|turn| async move { Ok(Some(format!("About {}", turn.message.text()))) });
    let session = session(builder.tool(Runs::default().tool("pay").needs_approval())).await;
    let outcome = session.turn("tea").await.unwrap();
    session.approve(&outcome.approvals[0].approval).await.unwrap();
    assert_eq!(model.requests().iter().map(|request| &*request.system).collect::<Vec<_>>(), ["About tea"; 2]);
}

#[tokio::test]
async fn data_is_redacted_guarded_cut_and_may_be_untrusted() {
    let builder = scripted([call("pay")]).0.tool(Runs::default().tool("pay")).secret("sk-0123456789");
    let builder =
        builder.guardrail(mask(r"\d{3}-\d{4}", "#").unwrap()).configure("loop", json!({"max_data_bytes": 40}));
    let builder = builder.prompt_section_at(Placement::UntrustedData, |_| async {
        Ok(Some(format!("555-0100 sk-0123456789 {}", "é".repeat(1 << 20))))
    });
    let session = session(builder).await;
    assert_eq!(session.turn("go").await.unwrap().approvals.len(), 1);
    let data = transcript(&session).await.remove(1);
    assert!(data.contains(&format!("\n# {} é", keelwork_core::Secret::REDACTED)), "{data}");
    assert!(data.contains("[cut: ") && data.len() < 400, "{data}");
}

#[tokio::test]
async fn oversized_system_section_fails_the_turn() {
    let (builder, model) = scripted([]);
    let session = session(builder.prompt_section(|_| async { Ok(Some("x".repeat(1 << 20))) })).await;
    assert_eq!(code(session.turn("go").await), "hook.failed");
    assert!(model.requests().is_empty());
}
