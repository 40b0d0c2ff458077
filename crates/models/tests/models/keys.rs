//! Where keys come from, where they go, and where they must not.

use std::error::Error as _;

use keelwork_core::{Result, Secret, SecretSource, async_trait};
use keelwork_models::Protocol::{Anthropic, Gemini, OpenAiChat, OpenAiResponses};
use keelwork_models::{AuthStore, Credential, CredentialHook, CredentialRequest, MemoryAuthStore};

use crate::conversation::hello;
use crate::server::{Reply, Server, models};

struct Vault(Option<&'static str>);

#[async_trait]
impl CredentialHook for Vault {
    async fn api_key(&self, request: CredentialRequest) -> Result<Option<Secret>> {
        assert_ne!(self.0, Some("panic"));
        Ok(self.0.filter(|_| ["lab", "openai"].contains(&request.provider.as_str())).map(Secret::from))
    }

    async fn headers(&self, _: CredentialRequest) -> Result<Vec<(String, Secret)>> {
        Ok(vec![("X-Gateway-Token".into(), "from-the-vault".into()), ("X-Tenant".into(), "from-the-host".into())])
    }
}

async fn store_with(provider: &str, key: &str) -> MemoryAuthStore {
    let store = MemoryAuthStore::new();
    store.set(provider, Credential::api_key(key)).await.unwrap();
    store
}

#[tokio::test]
async fn the_key_goes_in_the_protocols_header_and_without_one_there_is_none() {
    let server = Server::replying([Reply::new(400, "")]).await;
    let places = [
        (OpenAiChat, None, "authorization: Bearer k"),
        (OpenAiResponses, None, "authorization: Bearer k"),
        (Anthropic, None, "x-api-key: k"),
        (Gemini, None, "x-goog-api-key: k"),
        (OpenAiChat, Some("api-key".to_owned()), "api-key: k"),
    ];
    for (protocol, header, expected) in places {
        let mut endpoint = server.endpoint().protocol(protocol);
        endpoint.api_key_header = header;
        for (endpoint, expected) in [(endpoint.clone(), vec![]), (endpoint.api_key("k"), vec![expected])] {
            models(endpoint).build().await.unwrap().reply(hello()).await.unwrap_err();
            let headers =
                server.last().headers.into_iter().filter(|(name, _)| name.contains("key") || name.contains("auth"));
            assert_eq!(headers.map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>(), expected);
        }
    }
}

#[tokio::test]
async fn the_order_is_option_variable_host_stored() {
    let server = Server::replying([Reply::text("Hi")]).await;
    for (first, expected) in ["option", "variable", "host", "stored"].into_iter().enumerate() {
        let mut endpoint = server.endpoint().api_key_env("LAB_KEY");
        endpoint.api_key = (first == 0).then(|| "option".into());
        let environment = [("LAB_KEY", if first <= 1 { "variable\r\n" } else { " " })];
        let models = models(endpoint).environment(environment).credential_hook(Vault((first <= 2).then_some("host")));
        models.auth_store(store_with("lab", "stored").await).build().await.unwrap().reply(hello()).await.unwrap();
        assert_eq!(server.last().header("authorization"), Some(&*format!("Bearer {expected}")));
    }
}

#[tokio::test]
async fn an_endpoint_that_takes_a_providers_name_does_not_get_its_usual_key() {
    let server = Server::replying([Reply::text("Hi")]).await;
    let models = models(server.endpoint()).endpoint("groq", server.endpoint()).model("groq:m");
    models.environment([("GROQ_API_KEY", "gsk-secret")]).build().await.unwrap().reply(hello()).await.unwrap();
    assert_eq!(server.last().header("authorization"), None);
}

#[tokio::test]
async fn an_endpoint_that_takes_a_providers_name_gets_nothing_from_its_login_or_the_hook() {
    let server = Server::replying([Reply::new(401, "")]).await;
    for host_key in [None, Some("from-the-hook")] {
        let models = models(server.endpoint()).endpoint("openai", server.endpoint()).model("openai:m");
        let models = models.auth_store(store_with("openai", "from-the-store").await).credential_hook(Vault(host_key));
        let error = models.build().await.unwrap().reply(hello()).await.unwrap_err();
        assert!(error.message().contains("set `api_key_env`, or rename the endpoint"), "{error}");
    }
    let seen = server.seen();
    assert!(seen.len() == 2 && !format!("{seen:?}").contains("from-the"), "{seen:?}");
}

#[tokio::test]
async fn a_key_in_the_place_of_a_variables_name_is_not_quoted() {
    let server = Server::replying([Reply::text("Hi")]).await;
    for key in ["gsk_Example0Example0Example0", "0123456789abcdef0123456789abcdef"] {
        let mut in_header = server.endpoint();
        in_header.headers_env.insert("x-token".into(), key.into());
        for (endpoint, option) in [(server.endpoint().api_key_env(key), "`api_key_env`"), (in_header, "`headers_env`")]
        {
            let client = models(endpoint).build().await.unwrap();
            let shown = format!("{} {:?}", client.reply(hello()).await.unwrap_err(), client.providers().await);
            assert!(shown.contains(option) && !shown.contains(key), "{shown}");
        }
    }
}

#[tokio::test]
async fn a_login_or_a_new_key_is_noticed_without_a_restart() {
    let server = Server::new(|_, seen| match seen.header("authorization") {
        Some("Bearer right") => Reply::text("Hi"),
        _ => Reply::new(401, ""),
    });
    let (server, store) = (server.await, MemoryAuthStore::new());
    let client = models(server.endpoint()).auth_store(store.clone()).build().await.unwrap();
    assert!(
        client
            .reply(hello())
            .await
            .unwrap_err()
            .message()
            .contains("no key was sent; set `api_key_env`, or run `keelwork login lab`")
    );
    store.set("lab", Credential::api_key("wrong")).await.unwrap();
    assert_eq!((client.reply(hello()).await.unwrap_err().code(), server.seen().len()), ("model.auth", 3));
    store.set("lab", Credential::api_key("right")).await.unwrap();
    client.reply(hello()).await.unwrap();
}

#[tokio::test]
async fn every_secret_is_named_for_redaction_and_none_is_shown() {
    let server = Server::new(|_, seen| Reply::error(401, &format!("{:?}", seen.headers.values()))).await;
    let mut endpoint = server
        .endpoint()
        .api_key("from-the-option")
        .header("X-Auth", "Bearer from-a-header")
        .header("X-Title", "My agent");
    endpoint.headers_env.insert("X-Other".into(), "OTHER".into());
    let environment = [("OTHER", "from-a-variable"), ("GOOGLE_API_KEY", "from-an-unused-provider")];
    let models = models(endpoint).environment(environment).credential_hook(Vault(None));
    let models = models.auth_store(store_with("groq", "from-the-store").await);
    let client = models.clone().build().await.unwrap();
    let error = client.reply(hello()).await.unwrap_err();

    let secrets: Vec<_> = client.secrets().iter().map(|secret| secret.expose().to_owned()).collect();
    let expected = ["a-header", "a-variable", "an-unused-provider", "the-option", "the-store", "the-vault"]
        .map(|place| format!("from-{place}"));
    assert_eq!(secrets, [&["Bearer from-a-header".to_owned()][..], &expected].concat());
    let shown = format!("{error:?} {:?} {models:?} {client:?} {:?}", error.source(), client.providers().await);
    assert!(shown.contains("My agent") && shown.contains("from-the-host"), "the server's text is shown: {shown}");
    assert!(!secrets.iter().any(|secret| shown.contains(secret)), "{shown}");
}

#[tokio::test]
async fn a_key_is_redacted_in_a_stream_and_where_the_text_is_cut() {
    let key = "sk-0123456789abcdefghij";
    let in_stream = Reply::events([serde_json::json!({"error": {"message": key}})]);
    let unreadable = Reply::events([serde_json::json!({"choices": key})]);
    for reply in [in_stream, unreadable, Reply::error(400, &format!("{}{key}", "x".repeat(580)))] {
        let server = Server::replying([reply]).await;
        let error = models(server.endpoint().api_key(key)).build().await.unwrap().reply(hello()).await.unwrap_err();
        assert!(
            error.message().contains("[redacted]") && !format!("{error} {:?}", error.source()).contains("sk-0"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_redirect_is_reported_and_not_followed() {
    let elsewhere = Server::replying([Reply::text("Hi")]).await;
    let server =
        Server::replying([Reply::new(307, "").header("location", &format!("{}?token=abc", elsewhere.url()))]).await;
    let error =
        models(server.endpoint().api_key("sk-test-key")).build().await.unwrap().reply(hello()).await.unwrap_err();
    assert!(error.message().contains(&format!("redirected to {};", elsewhere.url())), "{error}");
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn a_key_with_a_line_break_or_a_hook_that_panics_sends_nothing() {
    let server = Server::replying([Reply::text("Hi")]).await;
    for key in ["sk-one\r\nX-Injected: two", "panic"] {
        let error = models(server.endpoint())
            .credential_hook(Vault(Some(key)))
            .build()
            .await
            .unwrap()
            .reply(hello())
            .await
            .unwrap_err();
        assert!(error.code() == "model.auth" && !error.message().contains("sk-one"), "{error}");
    }
    assert_eq!(server.connections(), 0);
}
