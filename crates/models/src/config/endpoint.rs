//! A server's address, protocol and habits.

use std::{collections::BTreeMap, fmt, num::NonZeroU32};

use keelwork_core::Secret;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Cloud;

/// A way of talking to a model server. Each needs the cargo feature of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Protocol {
    /// OpenAI Chat Completions.
    #[default]
    #[serde(rename = "openai-chat")]
    OpenAiChat,
    /// OpenAI Responses.
    #[serde(rename = "openai-responses")]
    OpenAiResponses,
    /// Anthropic Messages.
    #[serde(rename = "anthropic")]
    Anthropic,
    /// Gemini `generateContent`.
    #[serde(rename = "gemini")]
    Gemini,
    /// Amazon Bedrock's Converse.
    #[serde(rename = "bedrock")]
    Bedrock,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OpenAiChat => "openai-chat",
            Self::OpenAiResponses => "openai-responses",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
            Self::Bedrock => "bedrock",
        })
    }
}

/// What a Chat Completions server calls the output limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MaxTokensField {
    /// `max_tokens`, which compatible servers know.
    MaxTokens,
    /// `max_completion_tokens`, which OpenAI's reasoning models insist on.
    MaxCompletionTokens,
}

/// When a server is asked to enforce an output schema. When it is not, the prompt states the schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SchemaSupport {
    /// In every request.
    Always,
    /// Only when no tool can be called. Many servers refuse the two together, or then never call a tool.
    WithoutTools,
    /// In no request.
    Never,
}

/// An OAuth client with no secret, which you have created at an authorization server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct OAuthClient {
    /// The client's id.
    pub client_id: String,
    /// The page where a person signs in.
    pub authorization_url: String,
    /// Where tokens are issued and renewed.
    pub token_url: String,
    /// The scopes to ask for. Many servers issue a refresh token only with `offline_access`.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// The port of the client's redirect address, `http://127.0.0.1:PORT/callback`. Defaults to a free port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redirect_port: Option<u16>,
}

/// A model server. Without a `url`, it adjusts the built-in provider of the same name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Endpoint {
    /// The base URL, up to and including the version, such as `http://127.0.0.1:11434/v1`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The API protocol. The default is `openai-chat`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    /// The cloud whose addresses and credentials it uses. The protocol `bedrock` implies that cloud.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud: Option<Cloud>,
    /// Bedrock and Vertex: the region, in place of the one in the cloud's variables.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// Vertex: the project, in place of `GOOGLE_CLOUD_PROJECT`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// Bedrock: the profile in AWS's files that gives the credentials, in place of the default chain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// Whether a cloud's metadata service may be asked for the machine's credentials. The default is true, unless `url`
    /// is on this machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_metadata: Option<bool>,
    /// The key itself. In a file, prefer `api_key_env`.
    #[serde(skip_serializing)]
    pub api_key: Option<Secret>,
    /// The environment variable that holds the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_key_env: Option<String>,
    /// The header that carries the key, if not the protocol's own. Azure's is `api-key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_key_header: Option<String>,
    /// Your OAuth client at this endpoint's authorization server. `keelwork login` then signs in with a browser.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuthClient>,
    /// More headers for every request.
    #[serde(skip_serializing)]
    pub headers: BTreeMap<String, Secret>,
    /// More headers, each with the name of the environment variable that holds its value.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers_env: BTreeMap<String, String>,
    /// More fields for every request's body, merged recursively. `tools` adds to the agent's tools.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub body: Map<String, Value>,
    /// This endpoint's limit on concurrent requests, overriding the general one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_concurrent_requests: Option<NonZeroU32>,
    /// Set to false to turn off streaming.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<bool>,
    /// Set to false if its models accept only text. Each image is then replaced by a line that names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub images: Option<bool>,
    /// When to ask the server to enforce an output schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<SchemaSupport>,
    /// `openai-chat`: the request field for the output limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens_field: Option<MaxTokensField>,
    /// `openai-chat`: set to false if it refuses `stream_options`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream_usage: Option<bool>,
    /// `openai-chat`: set to true if call ids must be nine letters or digits, as Mistral's must.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub short_call_ids: Option<bool>,
    /// `openai-chat`: set to true if user and assistant messages must alternate. Consecutive messages are then merged.
    /// It is on for `llamacpp`, and turns on when any other server rejects a request for this reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternate_roles: Option<bool>,
    /// Whether the prompt is marked for caching. The default is true for `anthropic`, for Claude over `openai-chat`, for
    /// Claude and Nova over `bedrock`, and for GPT-5.6 and later over `openai-responses`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_markers: Option<bool>,
}

impl Endpoint {
    /// A Chat Completions server at `url`, with no key.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..Self::default() }
    }

    /// The models in `cloud`. What is not set here comes from that cloud's usual variables and files.
    ///
    /// A cloud is never picked by discovery, and its models are not listed. A model has its maker's entry in the
    /// built-in table, also under ids such as `us.anthropic.claude-sonnet-4-5-20250929-v1:0` and
    /// `claude-sonnet-4-5@20250929`.
    ///
    /// # Credentials
    ///
    /// With no key and no `authorization` header, the `reqsign` crates look for the cloud's credentials at the first
    /// request. An endpoint that only has a cloud's name and a `url` is sent none of them.
    ///
    /// - An endpoint's `profile` is the only source for it. No key or role in the environment takes its place. Choose a
    ///   profile that has a `credential_source` with `AWS_PROFILE` instead.
    /// - For Vertex and Azure, a file or an application that the variables name and that fails is an error. The
    ///   machine's own identity is not tried in its place.
    /// - A credential is renewed five minutes before it expires, once for all callers. If that fails, the old one is
    ///   used until it expires. One that the cloud refuses is looked up again, once.
    /// - Tokens and secret keys are redacted from errors and from tools' output.
    /// - A metadata service is asked directly, never through a proxy. `instance_metadata = false` keeps it from being
    ///   asked, which is the default for a `url` on this machine.
    pub fn in_cloud(cloud: Cloud) -> Self {
        Self { cloud: Some(cloud), ..Self::default() }
    }

    /// Sets its base URL.
    #[must_use]
    pub fn url(self, url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..self }
    }

    /// Sets its region in Bedrock or Vertex.
    #[must_use]
    pub fn region(self, region: impl Into<String>) -> Self {
        Self { region: Some(region.into()), ..self }
    }

    /// Sets its project in Vertex.
    #[must_use]
    pub fn project(self, project: impl Into<String>) -> Self {
        Self { project: Some(project.into()), ..self }
    }

    /// Sets what it speaks.
    #[must_use]
    pub fn protocol(self, protocol: Protocol) -> Self {
        Self { protocol: Some(protocol), ..self }
    }

    /// Sets its key.
    #[must_use]
    pub fn api_key(self, key: impl Into<Secret>) -> Self {
        Self { api_key: Some(key.into()), ..self }
    }

    /// Names the environment variable that holds its key.
    #[must_use]
    pub fn api_key_env(self, variable: impl Into<String>) -> Self {
        Self { api_key_env: Some(variable.into()), ..self }
    }

    /// Adds a header to every request.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Secret>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Adds a field to every request's body.
    #[must_use]
    pub fn body_field(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.body.insert(name.into(), value.into());
        self
    }
}
