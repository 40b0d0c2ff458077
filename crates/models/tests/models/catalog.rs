//! Listing models, what is known of them, and finding one for a user who has named none.

use keelwork_core::message::Message;
use keelwork_models::Protocol::{Anthropic, Gemini, OpenAiChat};
use keelwork_models::{
    AuthStore, Credential, KeySource, MemoryAuthStore, MemoryCatalog, ModelCatalog, ModelInfo, ModelRequest, Models,
};
use serde_json::{Value, json};

use crate::conversation::picture;
use crate::server::{End, Reply, Server, models};

async fn listing(models: Value) -> Server {
    Server::new(move |_, seen| {
        if seen.method == "GET" {
            Reply::new(200, json!({"object": "list", "data": models}))
        } else {
            Reply::text("Hi")
        }
    })
    .await
}

#[tokio::test]
async fn each_protocols_list_of_models_is_read() {
    let listings = [
        (
            OpenAiChat,
            "/v1/models",
            json!({"data": [{"id": "a", "context_length": 9, "architecture": {"input_modalities": ["text"]}}, {"id": "b"}, {"id": "\u{1b}[2J"}]}),
            json!({"lab:a": {"context_window": 9, "modalities": ["text"], "takes_audio": false}, "lab:b": {}}),
        ),
        (
            Anthropic,
            "/v1/models?limit=1000",
            json!({"data": [{"id": "a", "max_input_tokens": 9, "max_tokens": 3, "capabilities": {"image_input": {"supported": true}}}]}),
            json!({"lab:a": {"context_window": 9, "max_output_tokens": 3, "modalities": ["text", "image"]}}),
        ),
        (
            Gemini,
            "/v1/models?pageSize=1000",
            json!({"models": [{"name": "models/a", "inputTokenLimit": 9}, {"name": "models/b", "supportedGenerationMethods": ["embedContent"]}]}),
            json!({"lab:a": {"context_window": 9}}),
        ),
    ];
    for (protocol, path, listing, expected) in listings {
        let server = Server::replying([Reply::new(200, listing)]).await;
        assert_eq!(json!(server.client(protocol).await.list_models("lab").await.unwrap()), expected);
        assert_eq!((&*server.last().method, &*server.last().target), ("GET", path));
    }
}

#[tokio::test]
async fn what_a_server_lists_is_kept_and_decides_whether_images_are_sent() {
    let server =
        listing(json!([{"id": "test", "capabilities": {"vision": false}}, {"id": "set", "context_window": 9}])).await;
    let catalog = MemoryCatalog::new();
    catalog.put([("lab:test".into(), ModelInfo::with_context_window(4096))].into()).await.unwrap();
    let models = models(server.endpoint())
        .configure(|options| drop(options.catalog.insert("lab:set".into(), ModelInfo::with_context_window(7))));
    let client = models.catalog(catalog).build().await.unwrap();
    client.update_catalog("lab").await.unwrap();
    assert_eq!(json!(client.info("fast").unwrap()), json!({"context_window": 4096, "modalities": ["text"]}));
    assert_eq!(["lab:set", "lab:unknown"].map(|model| client.info(model).unwrap().context_window), [Some(7), None]);
    client.reply(ModelRequest::new([Message::user(picture())])).await.unwrap();
    assert!(server.last().text.contains("[image omitted"));
}

/// Both local servers are the test's own, so that no usual port is probed.
fn on(ollama: &Server, llama: &Server, keys: &[(&str, &str)]) -> Models {
    let local = [
        ("OLLAMA_HOST", format!("0.0.0.0:{}", ollama.address.port())),
        ("LLAMA_ARG_HOST", "127.0.0.1".into()),
        ("LLAMA_ARG_PORT", llama.address.port().to_string()),
    ];
    Models::new().environment(keys.iter().map(|(name, key)| (*name, key.to_string())).chain(local))
}

async fn discovered(models: Models) -> (String, String) {
    let found = models.build().await.unwrap().discover().await.unwrap();
    (found.model, found.reason)
}

#[tokio::test]
async fn a_key_is_preferred_to_a_local_server() {
    let local = listing(json!([{"id": "m"}])).await;
    let usual = ["ANTHROPIC", "OPENAI", "GEMINI", "GOOGLE", "OPENROUTER", "GROQ", "DEEPSEEK"]
        .map(|name| format!("{name}_API_KEY"));
    for (variable, provider) in
        usual.iter().zip(["anthropic", "openai", "google", "google", "openrouter", "groq", "deepseek"])
    {
        let (model, reason) = discovered(on(&local, &local, &[(variable, "key")])).await;
        assert_eq!(
            (model.split(':').next(), reason),
            (Some(provider), format!("found a key for {provider} in {variable}"))
        );
        on(&local, &local, &[(variable, "key")]).model(model).build().await.unwrap().verify().await.unwrap();
    }
    let store = MemoryAuthStore::new();
    store.set("groq", Credential::api_key("key")).await.unwrap();
    assert_eq!(discovered(on(&local, &local, &[]).auth_store(store)).await.1, "found a key for groq in a stored login");
    assert_eq!(discovered(on(&local, &local, &[("GROQ_API_KEY", "key")]).model("ollama:x")).await.0, "ollama:x");
    assert_eq!(local.connections(), 0);
}

#[tokio::test]
async fn a_local_server_gives_the_first_chat_model_that_it_lists() {
    let ollama = listing(json!([{"id": "nomic-embed-text:latest"}, {"id": "qwen3:8b"}, {"id": "gemma3:1b"}])).await;
    let (llama, empty) = (listing(json!([{"id": "smollm2"}])).await, listing(Value::Null).await);
    assert_eq!(
        discovered(on(&ollama, &llama, &[])).await,
        ("ollama:qwen3:8b".into(), format!("found ollama running at {}", ollama.url()))
    );
    assert_eq!(discovered(on(&empty, &llama, &[])).await.0, "llamacpp:smollm2");
}

#[tokio::test]
async fn finding_nothing_says_what_was_tried_and_what_to_do() {
    let (empty, dead) = (listing(Value::Null).await, Server::replying([Reply::text("").end(End::Vanish)]).await);
    let error = on(&empty, &dead, &[]).build().await.unwrap().discover().await.unwrap_err();
    assert_eq!(error.code(), "config.no_model");
    for clause in [
        &format!("ollama at {} has no chat model", empty.url()),
        &format!("llamacpp does not answer at {}", dead.url()),
        "ANTHROPIC_API_KEY",
    ] {
        assert!(error.message().contains(clause), "{error}");
    }
}

#[tokio::test]
async fn ollama_host_is_read_in_each_form_that_ollama_takes() {
    let forms = [
        ("", "http://127.0.0.1:11434/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":5", "http://127.0.0.1:5/v1"),
        ("\"box\"", "http://box:11434/v1"),
        ("::", "http://[::1]:11434/v1"),
        ("[::1]:5", "http://[::1]:5/v1"),
        ("https://box/ollama/", "https://box/ollama/v1"),
        ("http://box:5/v1", "http://box:5/v1"),
    ];
    for (host, url) in forms {
        let client = Models::new().environment([("OLLAMA_HOST", host), ("GROQ_API_KEY", "key")]).build().await.unwrap();
        let providers = client.providers().await.unwrap();
        let named = |name: &str| providers.iter().find(|provider| provider.name == name).unwrap();
        assert_eq!((&*named("ollama").url, named("ollama").needs_key), (url, false));
        assert_eq!(
            (&named("groq").key, &named("openai").key),
            (&Some(KeySource::Variable("GROQ_API_KEY".into())), &None)
        );
    }
}
