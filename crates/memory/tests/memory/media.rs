//! Files count in tokens and in bytes, and come back through `recall`.

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::message::{Extent, Media, MediaType, Opaque, Part};
use keelwork_core::model::ModelRequest;
use keelwork_core::tool::Tool;
use serde_json::{Value, json};

use crate::rig::*;

/// Memory never looks inside a file.
fn pdf(seed: u8, pages: u32, bytes: usize) -> Media {
    Media::inspected(vec![seed; bytes], MediaType::Pdf, Extent::Pages { pages }).unwrap().named(&format!("{seed}.pdf"))
}

fn names(request: &ModelRequest) -> Vec<&str> {
    request.messages.iter().flat_map(|message| message.parts().media()).filter_map(Media::name).collect()
}

fn agreeing() -> ScriptedModel {
    ScriptedModel::from_fn(|_| Step::text("Yes"))
}

#[tokio::test]
async fn old_files_make_way_when_their_bytes_pass_the_models_limit_though_their_tokens_fit() {
    let model = agreeing().with_profile(|profile| profile.media.max_bytes = 100_000);
    let (_agent, session) = open(agent(model.clone())).await;
    for seed in 1..=3 {
        session.turn("Read").file(pdf(seed, 1, 40_000)).await.unwrap();
    }
    let requests = model.requests();
    assert_eq!((names(&requests[1]), names(&requests[2])), (vec!["1.pdf", "2.pdf"], vec!["3.pdf"]));
    assert!(requests[2].messages[0].parts().text().contains(r#"[PDF omitted: \"1.pdf\", application/pdf, 1 page]"#));
    // The largest message that is admitted also fits.
    assert_eq!(session.turn("Read").file(pdf(4, 1, 93_750)).await.unwrap().reply, "Yes");
}

#[tokio::test]
async fn file_with_too_many_pages_or_bytes_is_refused_before_it_is_stored() {
    let (_agent, session) = open(agent(agreeing().with_profile(|profile| profile.media.max_bytes = 100_000))).await;
    for (file, cause) in [(pdf(1, 500, 10), "tokens and the limit is"), (pdf(1, 1, 99_000), "have 99000 bytes")] {
        let error = session.turn("Read").file(file).await.unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
    assert!(session.state().await.unwrap().history().is_empty());
}

#[tokio::test]
async fn result_whose_file_cannot_fit_says_so() {
    let fetch = Tool::new("fetch", "Fetch", |_: Value, _| async { Ok(pdf(1, 500, 10)) }).read_only();
    let model = ScriptedModel::new([Step::call("fetch", json!({})), Step::text("Too long")]);
    let (_agent, session) = open(agent(model.clone()).tool(fetch)).await;
    session.turn("Read").await.unwrap();
    let shown = model.requests()[1].messages.last().unwrap().parts().text().into_owned();
    assert!(shown.contains("500 pages] It does not fit in the context."), "{shown}");
}

#[tokio::test]
async fn recall_brings_back_a_file_that_was_left_out() {
    let steps = [
        Step::text("Yes"),
        Step::text("Yes"),
        Step::text("Yes"),
        Step::call("recall", json!({"id": 0})),
        Step::text("Done"),
    ];
    let model = ScriptedModel::new(steps).with_profile(|profile| profile.media.max_bytes = 100_000);
    let idle = Tool::new("idle", "Idle", |_: Value, _| async { Ok(()) }).read_only();
    let (_agent, session) = open(agent(model.clone()).tool(idle)).await;
    for seed in 1..=3 {
        session.turn("Read").file(pdf(seed, 1, 40_000)).await.unwrap();
    }
    session.turn("And the first?").await.unwrap();
    assert_eq!(names(&model.requests()[4]), ["3.pdf", "1.pdf"]);
}

#[tokio::test]
async fn image_in_a_providers_block_is_not_counted_as_text() {
    let image = format!("iVBORw0KGgo{}", "Qk9x7Zp2".repeat(50_000));
    for block in [
        json!({"outputs": [{"url": format!("data:image/png;base64,{image}")}]}),
        json!({"inlineData": {"data": image}}),
    ] {
        let drawn = Step::parts([Part::Opaque(Opaque::new("lab", block)), Part::text("A chart.")]);
        let model = ScriptedModel::new([drawn, Step::text("Yes")]);
        let (_agent, session) = open(agent(model.clone())).await;
        session.turn("Draw").await.unwrap();
        session.turn("Is it rising?").await.unwrap();
        assert_eq!(model.requests()[1].messages[1].parts().text(), "A chart.");
    }
}
