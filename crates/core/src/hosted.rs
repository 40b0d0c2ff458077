//! Tools that a model's provider runs within a reply.
//!
//! No call of one passes the gate, so each needs a [grant](HostedTool::grant) before it is offered, and whatever it brings
//! back is untrusted content.

use std::{fmt, num::NonZeroU32, ops::Range, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, Usd};

/// A tool that the provider runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HostedTool {
    /// Searches the web. It needs the grant `hosted.search`.
    WebSearch,
    /// Runs code in the provider's sandbox. It needs the grant `hosted.code`.
    CodeExecution,
}

impl HostedTool {
    /// The one that has this [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }

    /// Every one.
    pub const ALL: [Self; 2] = [Self::WebSearch, Self::CodeExecution];

    /// Its name in options and events.
    pub fn name(self) -> &'static str {
        match self {
            Self::WebSearch => "web_search",
            Self::CodeExecution => "code_execution",
        }
    }

    /// The grant without which it is not offered.
    pub const fn grant(self) -> &'static str {
        match self {
            Self::WebSearch => "hosted.search",
            Self::CodeExecution => "hosted.code",
        }
    }
}

impl fmt::Display for HostedTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Limits on the provider's web search.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WebSearchOptions {
    /// The maximum number of searches in one reply. Gemini does not support this limit.
    pub max_uses: NonZeroU32,
    /// The domains that results may come from, such as `docs.rs`. Empty allows any domain. Gemini does not support
    /// this, so setting it for Gemini is an error.
    pub allowed_domains: Vec<String>,
}

impl Default for WebSearchOptions {
    fn default() -> Self {
        Self { max_uses: const { NonZeroU32::new(5).unwrap() }, allowed_domains: Vec::new() }
    }
}

/// The hosted tools that a request offers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HostedTools {
    /// Set if the model may search.
    pub web_search: Option<Arc<WebSearchOptions>>,
    /// Whether the model may run code.
    pub code_execution: bool,
}

impl HostedTools {
    /// These tools, with `search` as the limits of a web search.
    pub fn new(tools: impl IntoIterator<Item = HostedTool>, search: &WebSearchOptions) -> Self {
        let mut offer = Self::default();
        for tool in tools {
            match tool {
                HostedTool::WebSearch => offer.web_search = Some(Arc::new(search.clone())),
                HostedTool::CodeExecution => offer.code_execution = true,
            }
        }
        offer
    }

    /// The tools.
    pub fn iter(&self) -> impl Iterator<Item = HostedTool> {
        let search = self.web_search.is_some().then_some(HostedTool::WebSearch);
        search.into_iter().chain(self.code_execution.then_some(HostedTool::CodeExecution))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }
}

/// The hosted tools that a model has, with their fees. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostedSupport {
    /// The fee for one search, if it can search.
    pub web_search: Option<Usd>,
    /// The fee for starting one container, if it can run code.
    pub code_execution: Option<Usd>,
    /// Its search can keep to a list of domains.
    pub limits_domains: bool,
}

impl HostedSupport {
    /// Checks that `model` has all of `tools`.
    ///
    /// # Errors
    ///
    /// `hosted.unsupported`.
    pub fn check(self, model: &str, tools: &HostedTools) -> Result<()> {
        let is_missing = |tool: &HostedTool| match tool {
            HostedTool::WebSearch => self.web_search.is_none(),
            HostedTool::CodeExecution => self.code_execution.is_none(),
        };
        if let Some(tool) = tools.iter().find(is_missing) {
            return Err(unsupported(format!(
                "{model} has no hosted tool `{tool}`; use a model with the protocol `anthropic`, `openai-responses` \
                 or `gemini`, or leave the tool out"
            )));
        }
        if !self.limits_domains && tools.web_search.as_ref().is_some_and(|search| !search.allowed_domains.is_empty()) {
            return Err(unsupported(format!(
                "{model} cannot limit a search to `allowed_domains`; use another model, or leave the list out"
            )));
        }
        Ok(())
    }

    /// The fees for this many searches and containers.
    pub fn fees(self, searches: u32, containers: u32) -> Usd {
        let times = |fee: Option<Usd>, count: u32| fee.unwrap_or_default().as_nanos().saturating_mul(count.into());
        Usd::from_nanos(times(self.web_search, searches)) + Usd::from_nanos(times(self.code_execution, containers))
    }

    /// The fees to set aside for one reply that may use `tools`.
    pub fn most_fees(self, tools: &HostedTools) -> Usd {
        self.fees(tools.web_search.as_ref().map_or(0, |search| search.max_uses.get()), tools.code_execution.into())
    }
}

/// The error for hosted tools that a model cannot be given.
pub fn unsupported(message: String) -> Error {
    Error::new("hosted.unsupported", message).with_accepted(false)
}

/// One use of a hosted tool, in the same form for every provider. It is for showing: what goes back to the provider is
/// in the reply's opaque parts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HostedCall {
    /// Tells it from the other calls of its reply.
    pub id: String,
    /// `web_search`, `code_execution`, or the provider's name for another tool of its own.
    pub tool: String,
    /// How far it has come.
    pub status: HostedStatus,
    /// The query or the code, once that is known.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub input: String,
    /// The start of what the code printed, or why the call failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// The addresses of the pages that a search found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
    /// Gemini's search suggestions, as HTML for showing beside the reply.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub suggestions: String,
}

impl HostedCall {
    /// A call that has started.
    pub fn new(id: impl Into<String>, tool: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            tool: tool.into(),
            status: HostedStatus::Started,
            input: String::new(),
            output: String::new(),
            sources: Vec::new(),
            suggestions: String::new(),
        }
    }
}

/// How far a hosted call has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HostedStatus {
    /// It has no result yet.
    Started,
    /// It has its result.
    Completed,
    /// The provider reports an error in place of a result.
    Failed,
}

/// A web page that a reply rests on. A stranger wrote its title and quote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Citation {
    /// The page's address, which is `http` or `https`.
    pub url: String,
    /// The page's title.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub title: String,
    /// The words of the page that are cited, if the provider gives them.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub quote: String,
    /// The bytes of the reply's text, in UTF-8, that the citation is for.
    pub span: Range<usize>,
}

impl Citation {
    /// A citation of `url` for `span`.
    pub fn new(url: impl Into<String>, span: Range<usize>) -> Self {
        Self { url: url.into(), title: String::new(), quote: String::new(), span }
    }
}
