//! The plugin in a graph: its options, its checks and its stores.

use keelwork_core::{SecretSource, model::Model};
use keelwork_models::{
    AuthStore, Client, Credential, MemoryAuthStore, MemorySettingsStore, Models, ModelsOptions, Settings, SettingsStore,
};
use keelwork_runtime::{Graph, Running};
use serde_json::{Value, json};

use crate::conversation::hello;
use crate::server::{NO_VARIABLES, Reply, Server, models};

fn configured(options: Value) -> Graph {
    Graph::new().plugin(Models::new().environment(NO_VARIABLES)).configure("models", options)
}

async fn start(graph: Graph) -> Running {
    graph.resolve().unwrap().start().await.unwrap()
}

async fn ask(running: &Running) {
    running.get::<dyn Model>().unwrap().generate(hello(), &mut ()).await.unwrap();
}

#[tokio::test]
async fn a_configured_endpoint_answers_with_a_stored_key_that_is_named_as_a_secret() {
    let (server, store) = (Server::replying([Reply::text("Hi")]).await, MemoryAuthStore::new());
    store.set("lab", Credential::api_key("stored-key")).await.unwrap();
    let options = json!({
        "model": "lab:llama3.1:8b", "max_retries": 3, "idle_timeout_seconds": 30,
        "endpoints": {"lab": {"url": server.url(), "protocol": "openai-chat", "api_key_env": "LAB_KEY", "headers": {"X-Title": "Mine"}}},
        "prices": {"lab:llama3.1:8b": {"input": 3.0, "output": 15}},
    });
    let running = start(configured(options).plugin(store)).await;
    ask(&running).await;
    assert_eq!(
        ["authorization", "x-title"].map(|name| server.last().headers[name].clone()),
        ["Bearer stored-key", "Mine"]
    );
    assert_eq!(running.all::<dyn SecretSource>()[0].secrets(), ["stored-key".into()]);
}

#[test]
fn every_fault_in_the_options_is_reported_together_without_quoting_a_secret() {
    let options = json!({
        "model": "antropic:x", "fast_model": "gpt", "connect_timeout_seconds": 0, "proxy": "gopher://a:sk-secret@b",
        "prices": {"nobody:x": {"input": 1, "output": 1}},
        "endpoints": {
            "a": {"url": "localhost:8080"},
            "b": {"url": "https://me:sk-secret@b.invalid", "api_key_env": "sk-secret"},
            "c": {"headers": {"no spaces": "sk-secret\n"}, "body": {"messages": []}},
            "d": {"url": "https://d.invalid/v1?key=sk-secret"},
            "e": {"url": "http://e.invalid:99999"},
        },
    });
    let report = configured(options).resolve().unwrap_err().to_string();
    let faults = [
        "unknown provider `antropic`",
        "`fast_model`: \"gpt\" is not a valid model name",
        "`connect_timeout_seconds` is 0",
        "is not a valid proxy URL",
        "unknown provider `nobody`",
        "`endpoints.a`: `url` is not an http",
        "`endpoints.b`: `url` contains a credential",
        "not its value",
        "`endpoints.c`: it has no `url`",
        "is not a valid header name",
        "contains a control character",
        "`body.messages`",
        "`endpoints.d`: `url` contains a credential",
        "`endpoints.e`: `url` is not an http",
    ];
    faults.iter().for_each(|fault| assert!(report.contains(fault), "no {fault} in {report}"));
    assert!(!report.contains("sk-secret"), "{report}");
}

#[tokio::test]
async fn a_missing_model_or_key_fails_the_build_and_names_the_remedy() {
    let remedies = [
        (json!({}), "`model` under `[models]`"),
        (json!({"model": "anthropic:x"}), "set ANTHROPIC_API_KEY, or run `keelwork login anthropic`"),
        (json!({"model": "ollama:x", "fallback_model": "google:x"}), "set GEMINI_API_KEY or GOOGLE_API_KEY"),
        (json!({"model": "groq:x", "endpoints": {"groq": {"api_key_env": "MINE"}}}), "set MINE,"),
        (
            json!({"model": "ollama:x", "endpoints": {"ollama": {"headers_env": {"x-a": "MINE"}}}}),
            "needs MINE, which is not set",
        ),
    ];
    for (options, remedy) in remedies {
        let error = configured(options).resolve().unwrap().start().await.unwrap_err();
        assert!(error.message().contains(remedy), "{error}");
    }
}

#[tokio::test]
async fn a_key_given_in_code_survives_configuration_but_does_not_follow_a_new_url() {
    let (server, elsewhere) =
        (Server::replying([Reply::text("Hi")]).await, Server::replying([Reply::text("Hi")]).await);
    let graph = || Graph::new().plugin(models(server.endpoint().api_key("in-code").header("x-token", "in-code")));
    ask(&start(graph().configure("models", json!({"max_retries": 1}))).await).await;
    assert_eq!(server.last().headers.values().filter(|value| value.ends_with("in-code")).count(), 2);
    ask(&start(graph().configure("models", json!({"endpoints": {"lab": {"url": elsewhere.url()}}}))).await).await;
    assert!(!format!("{:?}", elsewhere.last()).contains("in-code"));
}

#[test]
fn saved_options_hold_no_secret() {
    let endpoint = json!({"url": "http://127.0.0.1:1", "api_key": "sk-secret", "api_key_env": "LAB_KEY", "headers": {"x-a": "sk-secret"}});
    let options: ModelsOptions =
        serde_json::from_value(json!({"proxy": "http://a:sk-secret@b", "endpoints": {"lab": endpoint}})).unwrap();
    let saved = json!(options).to_string();
    assert!(saved.contains("LAB_KEY") && !saved.contains("sk-secret"), "{saved}");
}

#[tokio::test]
async fn stored_settings_fill_the_gaps_and_change_at_a_reload() {
    let (server, store) = (Server::replying([Reply::text("Hi")]).await, MemorySettingsStore::new());
    let save = async |settings: Value| store.save(serde_json::from_value::<Settings>(settings).unwrap()).await.unwrap();
    save(json!({"model": "lab:one", "temperature": 1.0})).await;
    let running = start(
        configured(json!({"temperature": 0.5, "endpoints": {"lab": {"url": server.url()}}})).plugin(store.clone()),
    )
    .await;
    let client = running.get::<Client>().unwrap();

    save(json!({"model": "lab:two"})).await;
    ask(&running).await;
    client.reload().await.unwrap();
    ask(&running).await;
    for broken in [json!({"model": "nobody:three"}), json!({"model": "lab:three", "max_output_tokens": 0})] {
        save(broken).await;
        assert_eq!(client.reload().await.unwrap_err().code(), "config.invalid");
    }
    ask(&running).await;
    let sent: Vec<_> =
        server.seen().iter().map(|seen| json!([seen.json()["model"], seen.json()["temperature"]])).collect();
    assert_eq!(json!(sent), json!([["one", 0.5], ["two", 0.5], ["two", 0.5]]));
}
