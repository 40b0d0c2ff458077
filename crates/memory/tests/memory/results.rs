//! Long results: previews, digests and `recall`.

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::model::ModelRequest;
use keelwork_core::tool::{Tool, ToolOutput};
use serde_json::{Value, json};

use crate::rig::*;

fn report() -> String {
    (0..3000)
        .map(|line| if line == 1500 { "the Needle is here\n".into() } else { format!("líne {line} ✓\n") })
        .collect()
}

fn giving(output: ToolOutput) -> Tool {
    Tool::new("fetch", "Fetch", move |_: Value, _| std::future::ready(Ok(output.clone()))).read_only()
}

/// The requests of one turn that calls `tool`, goes on with `script` and answers.
async fn after(tool: Tool, script: impl IntoIterator<Item = Step>) -> Vec<ModelRequest> {
    let model = ScriptedModel::new([call("fetch")].into_iter().chain(script).chain([Step::text("Done")]));
    let builder = agent(model.clone()).tool(tool).configure("memory", json!({ "budget_tokens": 16_000 }));
    assert_eq!(open(builder).await.1.turn("Fetch it").await.unwrap().reply, "Done");
    model.requests()
}

#[tokio::test]
async fn a_long_result_is_a_preview_and_only_then_is_recall_offered() {
    let requests = after(giving(ToolOutput::new(report())), [Step::call("recall", json!({ "query": "needle" }))]).await;
    let offered = |request: &ModelRequest| request.tools.iter().any(|tool| tool.name() == "recall");
    assert_eq!(requests.iter().map(offered).collect::<Vec<_>>(), [false, true, true]);
    let preview = last_text(&requests[1]);
    assert!(preview.starts_with("líne 0 ✓") && preview.contains("líne 2999") && !preview.contains("Needle"));
    assert!(preview.contains("`recall` with id 2"), "{preview}");
    let found = last_text(&requests[2]);
    assert!(found.starts_with("id 2 (result of \"fetch\")") && found.contains("the Needle is here"), "{found}");
}

#[tokio::test]
async fn the_pages_of_recall_add_up_to_the_original() {
    let model = ScriptedModel::from_fn(|request| {
        let text = last_text(request);
        match text.rsplit_once("Go on with offset ") {
            Some((_, rest)) => {
                Step::call("recall", json!({ "id": 2, "offset": rest.trim_end_matches(".]").parse::<u64>().unwrap() }))
            }
            None if text.ends_with("That is the end.]") => Step::text("Done"),
            None if ends_with_a_result(request) => Step::call("recall", json!({ "id": 2, "query": "" })),
            None => call("fetch"),
        }
    });
    let builder = agent(model.clone()).configure("memory", json!({ "budget_tokens": 16_000 }));
    open(builder.tool(giving(ToolOutput::new(report())))).await.1.turn("Fetch it").await.unwrap();
    let pages = model.requests()[2..].iter().map(last_text).collect::<Vec<_>>();
    assert!(pages.len() > 3);
    assert_eq!(pages.iter().map(|page| page.rsplit_once('\n').unwrap().0).collect::<String>(), report());
}

#[tokio::test]
async fn recall_explains_what_it_cannot_do() {
    let asks = [json!({}), json!({ "id": 99 }), json!({ "id": 2, "offset": 999_999 }), json!({ "query": "absent" })];
    let requests = after(giving(ToolOutput::new(report())), asks.map(|ask| Step::call("recall", ask))).await;
    for (request, words) in requests[2..].iter().zip(["give an `id`", "no message 99", "smaller offset", "Nothing"]) {
        assert!(last_text(request).contains(words), "{}", last_text(request));
    }
}

#[tokio::test]
async fn what_is_recalled_of_an_untrusted_result_is_fenced() {
    let asks = [json!({ "id": 2, "offset": 4 }), json!({ "query": "needle" })];
    let requests = after(giving(ToolOutput::new(report())).untrusted(), asks.map(|it| Step::call("recall", it))).await;
    for (request, word) in requests[1..].iter().zip(["líne 0", "líne 1", "Needle"]) {
        let text = last_text(request);
        let places = ["[untrusted data", word, "[end of untrusted data"].map(|part| text.find(part).unwrap());
        assert!(places.is_sorted() && text.matches("[end of untrusted").count() == 1, "{text}");
    }
}

#[tokio::test]
async fn a_digest_stands_in_only_if_it_keeps_the_identifiers() {
    let output = ToolOutput::new(format!("ORD-1 ORD-7 {}", report())).digested(["ORD-1", "ORD-7"]);
    for (digest, accepted) in [("Orders ORD-1 and ORD-7.", true), ("Order ORD-7.", false), ("ORD-12, ORD-7", false)] {
        let requests = after(giving(output.clone()), [Step::text(digest)]).await;
        assert!(is_fast(&requests[1]) && tokens(&requests[1]) < 12_000);
        let shown = last_text(&requests[2]);
        assert_eq!((shown.starts_with(digest), shown.contains("[A preview")), (accepted, !accepted), "{shown:.200}");
    }
}
