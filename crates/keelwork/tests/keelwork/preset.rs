//! The standard preset, with its plugin `models`.

use serde_json::json;

#[tokio::test]
async fn build_reports_every_mistake_in_the_graph_together() {
    let builder =
        keelwork::standard().without("memory-log").model("antropic:x").configure("loop", json!({"max_step": 3}));
    let report = builder.build().await.unwrap_err().to_string();
    for named in ["session-log", "did you mean `max_steps`", "antropic", "graph.invalid"] {
        assert!(report.contains(named), "{named} is not in:\n{report}");
    }
}

#[tokio::test]
async fn model_is_never_guessed() {
    let with_a_key = keelwork::Models::new().environment([("OPENAI_API_KEY", "sk-not-a-real-key")]);
    let error = keelwork::standard().plugin(with_a_key).build().await.unwrap_err();
    assert!(error.message().contains("no model"), "{error}");
}
