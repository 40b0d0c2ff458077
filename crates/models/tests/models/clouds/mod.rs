//! Bedrock, Vertex and Azure, against stand-ins that refuse what those are documented or reported to refuse.
//!
//! No test may reach a real metadata service. So each client is made by [`Route::models`], whose variables turn AWS's off,
//! and put a server on loopback in the place of Google's and Azure's. That server is also the proxy for any other host.

mod addresses;
mod aws;
mod azure;
mod bedrock;
pub(crate) mod converse;
mod private_keys;
mod renewal;
mod vertex;

use std::sync::Arc;

pub(crate) use aws::KEYS as AWS_KEYS;
use keelwork_conformance::model_tests;
use keelwork_conformance::models::model::{Scene, Subject};
use keelwork_core::model::Model;
use keelwork_core::{Result, SecretSource, async_trait};
use keelwork_models::{Client, Cloud, Endpoint, Models, Protocol};
use parking_lot::Mutex;
use serde_json::json;

use crate::kits::stage;
use crate::provider_rules::{Verdict, check, check_azure, check_vertex, signing_key_id};
use crate::server::{Reply, Seen, Server};

const TOKEN: &str = "token-0a1b2c3d4e5f";
const AZURE_KEY: &str = "azure-key-9f8e7d6c";
pub(crate) const CLAUDE_ON_BEDROCK: &str = "us.anthropic.claude-sonnet-4-5-20250929-v1:0";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Route {
    Bedrock,
    VertexGemini,
    VertexClaude,
    AzureResponses,
    AzureChat,
}

impl Route {
    pub(crate) const ALL: [Self; 5] =
        [Self::Bedrock, Self::VertexGemini, Self::VertexClaude, Self::AzureResponses, Self::AzureChat];

    pub(crate) fn id(self) -> &'static str {
        match self {
            Self::Bedrock => CLAUDE_ON_BEDROCK,
            Self::VertexGemini => "gemini-3.8-flash",
            Self::VertexClaude => "claude-sonnet-4-5@20250929",
            Self::AzureResponses | Self::AzureChat => "my-deployment",
        }
    }

    fn protocol(self) -> Protocol {
        match self {
            Self::Bedrock => Protocol::Bedrock,
            Self::VertexGemini => Protocol::Gemini,
            Self::VertexClaude => Protocol::Anthropic,
            Self::AzureResponses => Protocol::OpenAiResponses,
            Self::AzureChat => Protocol::OpenAiChat,
        }
    }

    fn endpoint(self, server: &Server) -> Endpoint {
        let bare = format!("http://{}", server.address);
        match self {
            Self::Bedrock => Endpoint::new(bare).protocol(Protocol::Bedrock).region("eu-west-1"),
            Self::VertexGemini | Self::VertexClaude => {
                Endpoint::in_cloud(Cloud::Vertex).url(server.url()).project("shop").region("europe-west4")
            }
            Self::AzureResponses => Endpoint::in_cloud(Cloud::Azure).url(bare),
            Self::AzureChat => Endpoint::in_cloud(Cloud::Azure).url(bare).protocol(Protocol::OpenAiChat),
        }
    }

    /// The model `lab:ID` on `server`, with no retries. `tokens` stands in for the metadata services.
    pub(crate) fn models(self, server: &Server, tokens: &Server, variables: &[(&str, &str)]) -> Models {
        let host = tokens.address.to_string();
        let identity = format!("http://{host}/identity");
        let proxy = format!("http://{host}");
        let isolation = [
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("ALL_PROXY", &proxy),
            ("GCE_METADATA_HOST", &host),
            ("IDENTITY_ENDPOINT", &identity),
            ("IDENTITY_HEADER", "identity-7c6b5a49"),
            ("PATH", "/nonexistent"),
        ];
        let models = Models::new().environment(isolation.into_iter().chain(variables.iter().copied()));
        let models = models.endpoint("lab", self.endpoint(server)).model(format!("lab:{}", self.id()));
        models.configure(|options| {
            options.max_retries = Some(0);
            options.retry_delay_ms = 1;
        })
    }

    /// A server that answers a request which keeps the route's rules with the scenes in order, and the last for ever.
    pub(crate) async fn server(self, scenes: Vec<Scene>) -> Server {
        Server::new(move |place, seen| {
            if !self.admits(seen) {
                return Reply::error(403, "the credentials are not valid");
            }
            let scene = &scenes[place.min(scenes.len() - 1)];
            match self.check(seen) {
                Ok(()) => play(self.protocol(), scene),
                Err(rule) => Reply::error(400, &rule),
            }
        })
        .await
    }

    pub(crate) async fn greeting(self) -> Server {
        self.server(vec![Scene::Text(vec!["Hi"])]).await
    }

    fn admits(self, seen: &Seen) -> bool {
        let has_token = seen.header("authorization").is_some_and(|it| it.starts_with(&format!("Bearer {TOKEN}")));
        match self {
            Self::Bedrock => has_token || signing_key_id(seen).is_some(),
            Self::VertexGemini | Self::VertexClaude => has_token,
            Self::AzureResponses | Self::AzureChat => has_token != (seen.header("api-key") == Some(AZURE_KEY)),
        }
    }

    fn check(self, seen: &Seen) -> Verdict {
        match self {
            Self::Bedrock => check(Protocol::Bedrock, seen),
            Self::VertexGemini | Self::VertexClaude => check_vertex(seen),
            Self::AzureResponses | Self::AzureChat => check_azure(seen),
        }
    }
}

/// `scene` as a server of `protocol` plays it.
pub(crate) fn play(protocol: Protocol, scene: &Scene) -> Reply {
    if protocol == Protocol::Bedrock { converse::play(scene) } else { stage::play(protocol, scene) }
}

/// A token that lasts an hour, in the forms of Google's and Microsoft's services. It ends in `number`.
fn token(number: usize) -> Reply {
    let expires_on = (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 3600).to_string();
    let token = format!("{TOKEN}-{number}");
    Reply::new(
        200,
        json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600, "expires_on": expires_on}),
    )
}

/// A server that gives a new token each time.
pub(crate) async fn token_server() -> Server {
    Server::new(|place, _| token(place)).await
}

fn is_redacted(client: &Client, secret: &str) -> bool {
    client.secrets().iter().any(|known| known.expose() == secret)
}

struct Stage {
    route: Route,
    variables: &'static [(&'static str, &'static str)],
    /// The model's server, and that of the tokens.
    servers: Mutex<Option<Arc<(Server, Server)>>>,
}

#[async_trait]
impl Subject for Stage {
    async fn stage(&self, scenes: Vec<Scene>) -> Result<Arc<dyn Model>> {
        let servers = Arc::new((self.route.server(scenes).await, token_server().await));
        *self.servers.lock() = Some(servers.clone());
        let models = self.route.models(&servers.0, &servers.1, self.variables);
        Ok(Arc::new(models.configure(|options| options.max_retries = Some(1)).build().await?))
    }

    fn last_request(&self) -> String {
        self.servers.lock().as_ref().unwrap().0.last().text
    }

    async fn abandoned(&self) {
        let servers = self.servers.lock().clone().unwrap();
        servers.0.wait_for_closed(1).await;
    }

    fn counts_reasoning(&self) -> bool {
        self.route != Route::Bedrock
    }
}

macro_rules! kits {
    ($($name:ident $route:ident $variables:expr,)+) => {$(
        mod $name {
            use super::*;
            model_tests!(Stage { route: Route::$route, variables: $variables, servers: Mutex::default() });
        }
    )+};
}

kits! {
    bedrock_signed Bedrock aws::KEYS,
    bedrock_with_a_key Bedrock &[("AWS_BEARER_TOKEN_BEDROCK", TOKEN)],
    vertex_gemini VertexGemini &[],
    vertex_claude VertexClaude &[],
    azure_with_entra AzureResponses &[],
    azure_with_a_key AzureChat &[("AZURE_OPENAI_API_KEY", AZURE_KEY)],
}
