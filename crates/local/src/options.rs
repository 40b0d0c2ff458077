//! What configuration can set.

use keelwork_core::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
/// The command runs the default model unasked, so a later push to its repository must not change what that is.
pub(crate) const DEFAULT_COMMIT: &str = "31b70e2e869a7173562077fd711b654946d38674";

/// The options of the plugin `local`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LocalOptions {
    /// The model for requests that name none: `local:OWNER/NAME` on Hugging Face, or `local:./FOLDER`. The default is
    /// pinned to one commit; other models stay at the commit that was first downloaded.
    pub model: String,
    /// The token limit for a request plus its reply, capped at the model's trained context length.
    #[schemars(range(min = 512))]
    pub context_tokens: u32,
    /// The token limit for a reply, if the request sets none.
    #[schemars(range(min = 1))]
    pub max_output_tokens: u32,
    /// Whether to show the model the optional parameters of a tool that also has required ones. Small models fill in
    /// every one, mostly wrongly.
    pub describe_optional_parameters: bool,
    /// Whether to repeat the question after a tool result and ask for a one-sentence answer. This keeps a small model
    /// focused, but hurts multi-step tasks.
    pub ask_for_short_answer: bool,
    /// The number of inference threads. The default is one per core.
    #[schemars(range(min = 1, max = 1024))]
    pub threads: Option<usize>,
}

impl Default for LocalOptions {
    fn default() -> Self {
        Self {
            model: format!("local:{DEFAULT_MODEL}"),
            context_tokens: 4096,
            max_output_tokens: 512,
            describe_optional_parameters: false,
            ask_for_short_answer: true,
            threads: None,
        }
    }
}

impl LocalOptions {
    /// Holds options that were set in code to the ranges that the schema holds configuration to.
    pub(crate) fn check_ranges(&self) -> keelwork_core::Result<()> {
        let rule = if self.context_tokens < 512 {
            "`local.context_tokens` must be at least 512"
        } else if self.max_output_tokens == 0 {
            "`local.max_output_tokens` must be at least 1"
        } else if self.threads.is_some_and(|count| !(1..=1024).contains(&count)) {
            "`local.threads` must be from 1 to 1024"
        } else {
            return Ok(());
        };
        Err(Error::new("config.invalid", rule))
    }
}
