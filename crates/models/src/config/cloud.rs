//! The clouds that serve other makers' models, and where each keeps them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Endpoint, Environment, ModelsOptions, Protocol};
use crate::transport::Url;

/// A cloud, whose addresses and credentials an endpoint uses. Each needs the cargo feature of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cloud {
    /// Amazon Bedrock.
    Bedrock,
    /// Google's Vertex AI.
    Vertex,
    /// Azure OpenAI.
    Azure,
}

impl Cloud {
    pub(crate) const ALL: [Self; 3] = [Self::Bedrock, Self::Vertex, Self::Azure];

    /// The variables in which the clouds' own tools keep secrets. They are redacted whichever provider is in use.
    pub(crate) const SECRET_VARIABLES: [&str; 9] = [
        "AWS_BEARER_TOKEN_BEDROCK",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AZURE_CLIENT_SECRET",
        "AZURE_OPENAI_AD_TOKEN",
        "AZURE_OPENAI_API_KEY",
        "IDENTITY_HEADER",
        "MSI_SECRET",
    ];

    /// The name of its built-in provider, and of its cargo feature.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Bedrock => "bedrock",
            Self::Vertex => "vertex",
            Self::Azure => "azure",
        }
    }

    /// The cloud of the provider `name`. As with any built-in provider, an endpoint with a `url` inherits nothing from
    /// its name.
    pub(crate) fn of(name: &str, endpoint: Option<&Endpoint>) -> Option<Self> {
        let named = Self::ALL.into_iter().find(|cloud| cloud.name() == name);
        let Some(endpoint) = endpoint else { return named };
        let implied = (endpoint.protocol == Some(Protocol::Bedrock)).then_some(Self::Bedrock);
        endpoint.cloud.or(implied).or(named.filter(|_| endpoint.url.is_none()))
    }

    /// An error unless this build has it.
    pub(crate) fn check_built(self) -> Result<(), String> {
        let is_built = match self {
            Self::Bedrock => cfg!(feature = "bedrock"),
            Self::Vertex => cfg!(feature = "vertex"),
            Self::Azure => cfg!(feature = "azure"),
        };
        if is_built { Ok(()) } else { Err(format!("this build lacks `{self}`; turn on the cargo feature `{self}`")) }
    }

    /// Where its API key usually is.
    pub(crate) fn key_variables(self) -> &'static [&'static str] {
        match self {
            Self::Bedrock => &["AWS_BEARER_TOKEN_BEDROCK"],
            Self::Vertex => &[],
            Self::Azure => &["AZURE_OPENAI_API_KEY"],
        }
    }

    /// What it speaks to the model `id`, unless the endpoint says.
    pub(crate) fn protocol(self, id: &str) -> Protocol {
        match self {
            Self::Bedrock => Protocol::Bedrock,
            Self::Vertex if id.starts_with("claude-") => Protocol::Anthropic,
            Self::Vertex => Protocol::Gemini,
            Self::Azure => Protocol::OpenAiResponses,
        }
    }

    /// Gives `endpoint` its whole base URL, and what else it leaves to this cloud's variables and defaults.
    pub(crate) fn complete(self, endpoint: &mut Endpoint, environment: &Environment) -> Result<(), String> {
        self.check_built()?;
        let variable = |names: &[&str]| names.iter().find_map(|name| environment.get(name));
        let url = match self {
            Self::Bedrock => {
                endpoint.region = endpoint.region.take().or_else(|| variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
                let own = endpoint.url.clone().or_else(|| variable(&["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"]));
                match (own, endpoint.region.as_deref().map(checked_region).transpose()?) {
                    (Some(url), _) => url,
                    (None, Some(region)) => format!("https://bedrock-runtime.{region}.{}", aws_domain(region)),
                    (None, None) => return Err(NO_AWS_REGION.into()),
                }
            }
            Self::Vertex => {
                let project = endpoint.project.clone();
                let project = project.or_else(|| variable(&["GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"]));
                let project =
                    project.ok_or("no project is set; set GOOGLE_CLOUD_PROJECT, or the endpoint's `project`")?;
                let region =
                    endpoint.region.clone().or_else(|| variable(&["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"]));
                let region = checked_region(region.as_deref().unwrap_or("global"))?;
                let base = endpoint.url.clone().unwrap_or_else(|| vertex_url(region));
                let project = crate::transport::escape(&project);
                with_path(&base, &format!("/projects/{project}/locations/{region}"))?
            }
            Self::Azure => {
                endpoint.api_key_header.get_or_insert_with(|| "api-key".into());
                let resource = endpoint.url.clone().or_else(|| variable(&["AZURE_OPENAI_ENDPOINT"]));
                let resource = resource.ok_or(
                    "no URL is set; set AZURE_OPENAI_ENDPOINT, such as `https://NAME.openai.azure.com`, or give the \
                     endpoint a `url` and `cloud = \"azure\"`",
                )?;
                // The portal shows a resource's address with no path.
                let is_bare = Url::parse(&resource).is_ok_and(|url| url.parsed().path() == "/");
                if is_bare { with_path(&resource, "/openai/v1")? } else { resource }
            }
        };
        endpoint.url = Some(url);
        Ok(())
    }
}

pub(crate) const NO_AWS_REGION: &str = "no region is set; set AWS_REGION, or the endpoint's `region`";

impl fmt::Display for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl ModelsOptions {
    /// The cloud of `provider`, if it has one. A backend of the same name takes a built-in cloud's place.
    pub(crate) fn cloud_of(&self, provider: &str) -> Option<Cloud> {
        let endpoint = self.endpoints.get(provider);
        Cloud::of(provider, endpoint).filter(|_| endpoint.is_some() || !self.backends.0.contains_key(provider))
    }
}

/// `value`, if it can be part of a host's name. Anything else could send the credentials to another host.
fn checked_region(value: &str) -> Result<&str, String> {
    let is_word = !value.is_empty() && value.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if is_word { Ok(value) } else { Err(format!("{value:?} is not a region; use lower case, digits and hyphens")) }
}

fn aws_domain(region: &str) -> &'static str {
    match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    }
}

fn vertex_url(region: &str) -> String {
    match region {
        "global" => "https://aiplatform.googleapis.com/v1".into(),
        "us" | "eu" => format!("https://aiplatform.{region}.rep.googleapis.com/v1"),
        _ => format!("https://{region}-aiplatform.googleapis.com/v1"),
    }
}

fn with_path(base: &str, path: &str) -> Result<String, String> {
    let url = Url::parse(base).and_then(|base| base.join(path)).map_err(|fault| format!("its address {fault}"))?;
    Ok(url.parsed().to_string())
}
