//! The client that the official conformance suite drives: `cargo xtask mcp-suite`.
//!
//! It stands in for the person, who signs in and fills in forms when asked, and for the model, which calls every tool.

use std::{env, error::Error};

use keelwork::Agent;
use keelwork_mcp::{Mcp, McpClient, OAuthGrant, OAuthOptions, ServerOptions};
use keelwork_support::http::{Connector, Url, reqwest::Response};
use serde_json::{Value, json};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// The suite expects this id of a client with a metadata document. Nothing fetches it.
const METADATA_URL: &str = "https://conformance-test.local/client-metadata.json";
/// A person gives up after this many.
const SIGN_INS: usize = 3;

#[tokio::main]
async fn main() -> Result {
    let url = env::args().next_back().ok_or("give the server's address")?;
    let context: Value = serde_json::from_str(&env::var("MCP_CONFORMANCE_CONTEXT").unwrap_or("{}".into()))?;
    let key = context["private_key_pem"].as_str();
    let secret = context["client_secret"].as_str().or(key);
    let mut oauth = OAuthOptions::default();
    oauth.client_id = context["client_id"].as_str().map(str::to_owned);
    let variable = if key.is_some() { &mut oauth.private_key_env } else { &mut oauth.client_secret_env };
    *variable = secret.map(|_| "SECRET".to_owned());
    if secret.is_some() {
        oauth.issuer = Some(issuer_of(&url).await?);
    }
    oauth.client_metadata_url = Some(METADATA_URL.to_owned());
    if env::var("MCP_CONFORMANCE_SCENARIO")?.contains("client-credentials") {
        oauth.grant = OAuthGrant::ClientCredentials;
    }
    let mcp = Mcp::new().server("s", ServerOptions::url(url).oauth(oauth).trusted());
    let agent =
        keelwork::without_model().plugin(mcp.environment(secret.map(|secret| ("SECRET", secret)))).build().await?;
    let client = agent.port::<McpClient>().ok_or("the agent has no MCP client")?;

    call_tools(&agent, &client, &context).await?;
    for _ in 0..SIGN_INS {
        if !client.servers()[0].needs_sign_in {
            break;
        }
        let sign_in = client.sign_in("s").await?;
        sign_in.finish_at(&redirect_from(sign_in.url()).await?).await?;
        call_tools(&agent, &client, &context).await?;
    }
    eprintln!("{:?}", client.servers()[0].problem);
    client.shutdown().await;
    Ok(())
}

async fn get(url: Url) -> Result<Response> {
    Ok(Connector::from_env().client_for(&url).await?.build()?.get(url).send().await?)
}

/// A person knows where they created their client. The suite does not say, so this takes the server's word.
async fn issuer_of(server: &str) -> Result<String> {
    let metadata = get(Url::parse(server)?.join("/.well-known/oauth-protected-resource/mcp")?).await?;
    let metadata: Value = serde_json::from_slice(&metadata.bytes().await?)?;
    Ok(metadata["authorization_servers"][0].as_str().ok_or("it names no authorization server")?.to_owned())
}

async fn redirect_from(page: &str) -> Result<String> {
    let response = get(Url::parse(page)?).await?;
    Ok(response.headers().get("location").ok_or("the page sent the browser nowhere")?.to_str()?.to_owned())
}

/// Makes the calls that the scenario lists, or else one of each tool.
async fn call_tools(agent: &Agent, client: &McpClient, context: &Value) -> Result {
    for tool in client.servers().remove(0).tools.iter().filter(|tool| tool.withheld.is_none()) {
        let usual = if tool.name == "add_numbers" { json!({"a": 2, "b": 3}) } else { json!({}) };
        let usual = [json!({"name": tool.name, "arguments": usual})];
        let calls = context["toolCalls"].as_array().map_or(&usual[..], Vec::as_slice);
        for call in calls.iter().filter(|call| call["name"] == tool.name) {
            let session = agent.session("person", keelwork::SessionId::random()).await?;
            let mut outcome = session.call(&tool.alias, call["arguments"].clone()).await?;
            while let Some(wait) = outcome.waits.first() {
                let is_form = wait.schema.as_ref().is_some_and(|schema| schema["type"] == "object");
                outcome = session.answer(&wait.wait, if is_form { json!({}) } else { json!(true) }).await?;
            }
            eprintln!("{}: {}", tool.name, outcome.reply);
        }
    }
    Ok(())
}
