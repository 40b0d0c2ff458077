//! Memory's options, and the limits that follow from them for a model.

use keelwork_core::model::{Model, ModelChoice, ModelProfile, ModelSettings};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The budget for a model whose context window is unknown.
const UNKNOWN_WINDOW: u64 = 64_000;
/// The default budget in a larger window. Every step pays for its whole prompt, and longer ones have dearer rates.
const USUAL_BUDGET: u64 = 200_000;
/// The most that is kept free for a reply that has no limit of its own.
const REPLY_TOKENS: u64 = 16_384;

/// The options of the plugin `memory`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct MemoryOptions {
    /// The maximum number of tokens in a request and its reply together, never more than the model's context window.
    /// The default is the window, capped at 200,000 or at twice the user's longest message, whichever is larger. If the
    /// window is unknown, the default is 64,000.
    #[schemars(range(min = 512))]
    pub budget_tokens: Option<u64>,
    /// How old turns are shortened.
    pub strategy: Strategy,
    /// A tool result with more tokens than this is shown to the model as a preview or a digest. So is a result that
    /// takes more than a quarter of the request.
    #[schemars(range(min = 128))]
    pub max_result_tokens: u64,
    /// The name of the tool that lets the model read what was left out.
    pub recall_tool: String,
}

impl Default for MemoryOptions {
    fn default() -> Self {
        let recall_tool = "recall".into();
        Self { budget_tokens: None, strategy: Strategy::Window, max_result_tokens: 12_000, recall_tool }
    }
}

/// What becomes of old turns when a request would be too large.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strategy {
    /// Each old turn becomes one line. No model is called.
    Window,
    /// The `fast` model summarises old turns. If that fails, `window` is used instead.
    Summary,
}

/// How one request's budget is divided.
#[derive(Debug)]
pub(crate) struct Limits {
    pub(crate) profile: ModelProfile,
    /// What is kept free for the reply.
    pub(crate) reply: u64,
    /// The rest: for the system prompt, the tools and the messages.
    pub(crate) prompt: u64,
    /// The most for one result.
    pub(crate) result: u64,
}

impl MemoryOptions {
    /// `longest_input` gives the tokens of the longest user's message that the request should hold.
    pub(crate) fn limits(
        &self,
        model: &dyn Model,
        settings: &ModelSettings,
        longest_input: impl FnOnce() -> u64,
    ) -> Limits {
        let choice = settings.model.as_ref().unwrap_or(&ModelChoice::General);
        let profile = model.profile(choice);
        let budget = match (self.budget_tokens, profile.context_window.map(u64::from)) {
            (Some(chosen), window) => chosen.min(window.unwrap_or(chosen)),
            (None, Some(window)) if window > USUAL_BUDGET => (longest_input() * 2).clamp(USUAL_BUDGET, window),
            (None, window) => window.unwrap_or(UNKNOWN_WINDOW),
        };
        let reply = match settings.max_output_tokens.or(profile.default_output_tokens) {
            Some(chosen) => u64::from(chosen).min(budget / 2),
            None => profile.max_output_tokens.map_or(REPLY_TOKENS, u64::from).min(REPLY_TOKENS).min(budget / 4),
        };
        let prompt = budget - reply;
        Limits { profile, reply, prompt, result: self.max_result_tokens.min(prompt / 4) }
    }
}
