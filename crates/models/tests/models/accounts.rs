//! A tenant's own models and key, through the agent's client.

use keelwork::hook::ChosenModel;
use keelwork::{AgentBuilder, Usd};
use keelwork_core::model::{Model, ModelAccount, ModelChoice, ModelRequest};
use keelwork_models::{Models, Protocol};
use serde_json::json;

use crate::conversation::hello;
use crate::server::{NO_VARIABLES, Reply, Seen, Server, models};

const HOUSE_KEY: &str = "sk-house-0a1b2c3d4e5f";
const ACME_KEY: &str = "sk-acme-9z8y7x6w5v4u";

/// The model and the key of a request.
fn sent(seen: &Seen) -> String {
    let key = seen.header("authorization").unwrap_or_default().trim_start_matches("Bearer ");
    format!("{} {key}", seen.json()["model"].as_str().unwrap())
}

fn asking_for(choice: impl Into<ModelChoice>) -> ModelRequest {
    let mut request = hello();
    request.settings.model = Some(choice.into());
    request
}

/// An agent with no model of its own. A turn's context is the id of its model, and its key is its owner's name.
fn for_tenants(server: &Server) -> AgentBuilder {
    let models = Models::new().environment(NO_VARIABLES).endpoint("lab", server.endpoint());
    keelwork::standard().plugin(models).owner_model(|asked| async move {
        let model = format!("lab:{}", asked.context.get::<String>()?);
        Ok(ChosenModel::Account(ModelAccount::new(model, asked.session.owner.as_str())))
    })
}

#[tokio::test]
async fn tenants_have_their_own_models_and_keys_over_one_connection() {
    let server = Server::new(|_, _| Reply::text("Hi")).await;
    let agent = for_tenants(&server).build().await.unwrap();
    for (owner, model) in [("key-a", "small"), ("key-b", "large"), ("key-a", "small")] {
        agent.session(owner, "talk").await.unwrap().turn("Hi").context(model).model("openai:gpt-5").await.unwrap();
    }
    assert_eq!(server.seen().iter().map(sent).collect::<Vec<_>>(), ["small key-a", "large key-b", "small key-a"]);
    assert_eq!(server.connections(), 1);
}

#[tokio::test]
async fn price_and_context_window_are_those_of_the_accounts_model() {
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 100}});
    let reply = json!({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]});
    let server = Server::new(move |_, _| Reply::events([reply.clone(), usage.clone()])).await;
    let options = json!({
        "prices": {"lab:small": {"input": 0, "output": 100}, "lab:large": {"input": 0, "output": 300}},
        "catalog": {"lab:small": {"context_window": 2000}, "lab:large": {"context_window": 400_000}},
    });
    let agent = for_tenants(&server).configure("models", options).build().await.unwrap();
    let turn = async |model: &str, text: String| agent.session("ada", model).await?.turn(text).context(model).await;

    assert_eq!(turn("small", "Hi".into()).await.unwrap().cost_usd, Some(Usd::from_cents(1)));
    assert_eq!(turn("small", "word ".repeat(3000)).await.unwrap_err().code(), "turn.refused");
    // It is more than a model of unknown size is given.
    assert_eq!(turn("large", "word ".repeat(70_000)).await.unwrap().cost_usd, Some(Usd::from_cents(3)));
}

#[tokio::test]
async fn no_role_name_or_fallback_of_the_agents_reaches_past_the_account() {
    let server = Server::new(|_, _| Reply::error(500, "down")).await;
    let house = models(server.endpoint().api_key(HOUSE_KEY)).fallback("lab:house-spare");
    let client = house.configure(|options| options.fast_model = Some("lab:house-fast".into())).build().await.unwrap();
    let bare = ModelAccount::new("lab:acme", ACME_KEY);
    let full = bare.clone().fast_model("lab:acme-fast").fallback_model("lab:acme-spare");
    for (account, choice) in
        [(&bare, "fast"), (&bare, "lab:test"), (&full, "fast"), (&ModelAccount::with_agent_key("lab:free"), "fast")]
    {
        client.for_account(account).unwrap().generate(asking_for(choice), &mut ()).await.unwrap_err();
    }
    let acme = ["acme", "acme", "acme-fast", "acme-spare"].map(|model| format!("{model} {ACME_KEY}"));
    let expected: Vec<_> = acme.into_iter().chain([format!("free {HOUSE_KEY}")]).collect();
    assert_eq!(server.seen().iter().map(sent).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn agents_credentials_neither_replace_the_accounts_key_nor_go_to_its_server() {
    let usual = Server::new(|_, _| Reply::error(400, "no")).await;
    let own = Server::new(|_, _| Reply::error(400, "no")).await;
    let endpoint =
        usual.endpoint().protocol(Protocol::Anthropic).header("X-Api-Key", HOUSE_KEY).header("x-gate", "open");
    let client = models(endpoint).build().await.unwrap();
    let account = ModelAccount::new("lab:acme", ACME_KEY);
    for account in [account.clone(), account.url(own.url())] {
        client.for_account(&account).unwrap().generate(hello(), &mut ()).await.unwrap_err();
    }
    for (server, gate) in [(usual, Some("open")), (own, None)] {
        let [seen] = server.seen().try_into().ok().unwrap();
        assert_eq!((seen.header("x-api-key"), seen.header("x-gate")), (Some(ACME_KEY), gate));
    }
}

#[tokio::test]
async fn refused_key_is_not_quoted_and_the_agents_is_not_tried() {
    let server = Server::new(|_, _| Reply::error(401, &format!("{ACME_KEY} is wrong"))).await;
    let client = models(server.endpoint().api_key(HOUSE_KEY)).fallback("lab:spare").build().await.unwrap();
    let model = client.for_account(&ModelAccount::new("lab:acme", ACME_KEY)).unwrap();
    let error = model.generate(hello(), &mut ()).await.unwrap_err();
    assert!(error.code() == "model.auth" && error.message().contains("[redacted] is wrong"), "{error}");
    assert_eq!(server.seen().len(), 1);
}

#[tokio::test]
async fn one_accounts_rate_limit_holds_up_no_other() {
    let server = Server::new(|_, seen| match sent(seen).contains("busy") {
        true => Reply::error(429, "slow down").header("retry-after", "25"),
        false => Reply::text("Hi"),
    })
    .await;
    let client = models(server.endpoint()).configure(|options| options.max_retries = Some(1)).build().await.unwrap();
    let model = |key| client.for_account(&ModelAccount::new("lab:test", key)).unwrap();
    let (busy, calm) = (model("busy"), model("calm"));
    let meanwhile = async {
        server.wait_for_requests(1).await;
        for _ in 0..3 {
            calm.generate(hello(), &mut ()).await.unwrap();
        }
    };
    tokio::select! {
        _ = async { busy.generate(hello(), &mut ()).await } => panic!("the other account waited too"),
        () = meanwhile => {}
    }
    assert_eq!(server.seen().len(), 4);
}

#[tokio::test]
async fn account_that_could_send_a_key_astray_is_refused() {
    let server = Server::replying([]).await;
    let client = models(server.endpoint().api_key(HOUSE_KEY)).build().await.unwrap();
    for (account, cause) in [
        (ModelAccount::new("lab:acme", " "), "key is empty"),
        (ModelAccount::new("lab:acme", ACME_KEY).fallback_model("openai:gpt-5"), "a model from `openai`"),
        (ModelAccount::new("nowhere:acme", ACME_KEY), "unknown provider"),
        (ModelAccount::new("lab:acme", ACME_KEY).url("not a url"), "its address"),
        (ModelAccount::with_agent_key("lab:acme").url(server.url()), "no key"),
    ] {
        let error = client.for_account(&account).err().unwrap();
        assert!(error.code() == "config.invalid" && error.message().contains(cause), "{error}");
    }
}
