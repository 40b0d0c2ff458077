//! What configuration can set.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The options of the plugin `local`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LocalOptions {
    /// The model for requests that name none, as `local:ID` or `local:FOLDER`.
    pub model: String,
    /// The most tokens of a request and its reply together. It is never more than the model was trained for.
    #[schemars(range(min = 512))]
    pub context_tokens: u32,
    /// The most tokens of a reply whose request sets no limit.
    #[schemars(range(min = 1))]
    pub max_output_tokens: u32,
    /// Whether the model is told of the optional parameters of a tool that has required ones. A small model fills in
    /// all that it is told of, mostly wrongly.
    pub describe_optional_parameters: bool,
    /// The threads that multiply matrices. The default is one for each core.
    #[schemars(range(min = 1, max = 1024))]
    pub threads: Option<usize>,
}

impl Default for LocalOptions {
    fn default() -> Self {
        let model = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct".into();
        Self { model, context_tokens: 4096, max_output_tokens: 512, describe_optional_parameters: false, threads: None }
    }
}
