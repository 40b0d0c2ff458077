//! What to change in a request that a server has refused, going by the words of its error.

use std::sync::Arc;

use keelwork_core::Error;
use keelwork_core::model::{Effort, ModelErrorKind, ModelRequest};
use serde_json::Value;

/// The most adjustments that a model remembers. The oldest that is for one schema or temperature goes first.
const MAX_REMEMBERED: usize = 48;

const SCHEMA_WORDS: &[&str] = &[
    "schema",
    "response format",
    "json mode",
    "output config.format",
    "output format",
    "textformat",
    "outputconfig",
    "text.format",
    "mime type",
    "responsemimetype",
    "structured output",
    "grammar",
];
const TOOL_CHOICE_WORDS: &[&str] =
    &["tool choice", "toolchoice", "forces tool", "forced tool", "function calling config"];
const STRICT_TOOL_WORDS: &[&str] = &["strict", "validated", "too complex", "grammar is too large"];
const EFFORT_WORDS: &[&str] = &["effort", "thinking", "reasoning"];
const ROLE_WORDS: &[&str] =
    &["alternate", "alternating", "alternation", "successive", "consecutive", "after role", "jinja", "chat template"];
const OUTPUT_LIMIT_WORDS: &[&str] = &["max tokens", "max completion tokens", "max output tokens", "maxoutputtokens"];
/// A smaller number in an error is a status or the start of a range, and no model's output limit.
const LEAST_OUTPUT_LIMIT: u32 = 1024;

/// One departure from the usual request.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Adjustment {
    /// No temperature of this much or more is sent.
    NoTemperatureFrom(f64),
    /// The model does not take this effort, though it takes others.
    NotThisEffort(Effort),
    NoEffort,
    NoForcedTool,
    NoSchemaBesideTools,
    NotThisSchema(Arc<Value>),
    NoStreamUsage,
    NoCacheMarkers,
    NoEncryptedReasoning,
    /// The model is not asked to show its reasoning.
    NoReasoningText,
    NoStrictTools,
    /// The server has said that a reply may have this many tokens at most.
    OutputLimit(u32),
    /// Chat: the output limit goes by its other name.
    OtherLimitField,
    /// Anthropic: a request with no output limit gets a cautious one, and not the model's own.
    CautiousLimit,
    /// Anthropic: the model binds its thinking to the prompt, though that was not known.
    DropStaleThinking,
    /// Anthropic: the server cannot be asked to drop stale thinking.
    NoThinkingBinding,
    AlternateRoles,
}

impl Adjustment {
    /// How the request is sent again, to follow those words.
    pub(crate) fn description(&self) -> &'static str {
        match self {
            Self::NoTemperatureFrom(_) => "without the temperature",
            Self::NotThisEffort(_) => "with the nearest other effort",
            Self::NoEffort => "without the effort",
            Self::NoForcedTool => "asking for the tool call in the prompt",
            Self::NoSchemaBesideTools => "with the output schema enforced only once no tool can be called",
            Self::NotThisSchema(_) => "with the output schema in the prompt, not enforced",
            Self::NoStreamUsage => "without `stream_options`",
            Self::NoCacheMarkers => "without cache markers",
            Self::NoEncryptedReasoning => "without asking for encrypted reasoning",
            Self::NoReasoningText => "without asking for the text of the reasoning",
            Self::NoStrictTools => "without strict tool arguments",
            Self::OtherLimitField => "with the output limit under its other name",
            Self::OutputLimit(_) | Self::CautiousLimit => "with a lower output limit",
            Self::DropStaleThinking => "letting the provider drop stale thinking",
            Self::NoThinkingBinding => "without `block_binding`",
            Self::AlternateRoles => "with alternating user and assistant messages",
        }
    }
}

/// The adjustments in force for a request. Clones are cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Adjustments(Arc<[Adjustment]>);

impl Adjustments {
    pub(super) fn has(&self, adjustment: &Adjustment) -> bool {
        self.0.contains(adjustment)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Adjustment> {
        self.0.iter()
    }

    /// `tokens`, or the server's own output limit if that is lower.
    pub(super) fn within_output_limit(&self, tokens: u32) -> u32 {
        let limits =
            self.iter().filter_map(|it| if let Adjustment::OutputLimit(most) = it { Some(*most) } else { None });
        limits.fold(tokens, u32::min)
    }

    /// These and `adjustment`.
    pub(crate) fn with(&self, adjustment: Adjustment) -> Self {
        let mut all = self.0.to_vec();
        if !self.has(&adjustment) {
            all.push(adjustment);
        }
        if all.len() > MAX_REMEMBERED {
            let is_for_one_value =
                |it: &Adjustment| matches!(it, Adjustment::NotThisSchema(_) | Adjustment::NoTemperatureFrom(_));
            all.remove(all.iter().position(is_for_one_value).unwrap_or(0));
        }
        Self(all.into())
    }
}

/// The message of `error` in lower case, with spaces for underscores and no backticks. The name of the `model`, which
/// can hold a word such as "thinking", is left out.
pub(super) fn complaint(error: &Error, model: &str) -> String {
    let message = error.message().replacen(model, "", 1);
    let id = model.split_once(':').map_or(model, |(_, id)| id);
    let message = if id.contains('-') { message.replace(id, "") } else { message };
    message.to_lowercase().replace('`', "").replace('_', " ")
}

/// The adjustments that `complaint` hints at, the likeliest first. Some may make no difference to `request`.
pub(super) fn suggested(error: &Error, complaint: &str, request: &ModelRequest) -> Vec<Adjustment> {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| complaint.contains(phrase));
    let is_invalid = error.code() == ModelErrorKind::InvalidRequest.code();
    // A chat template's exception often comes as a 500.
    let is_templates = says(ROLE_WORDS) && error.code() == ModelErrorKind::Server.code();
    if !(is_invalid || is_templates) || says(&["v1/responses"]) {
        return Vec::new();
    }
    if says(&["bound to a different conversation"]) {
        return vec![Adjustment::DropStaleThinking];
    }
    if super::stale::refuses_opaque(complaint) {
        return Vec::new();
    }
    // Above 1, it may be the value that is refused.
    let temperature = request.settings.temperature.filter(|temperature| *temperature > 1.0).unwrap_or(0.0);
    let quotes = |effort: &Effort| {
        let name = effort.name();
        says(&[&format!("'{name}'"), &format!("\"{name}\"")])
    };
    let hints = [
        (says(ROLE_WORDS), Some(Adjustment::AlternateRoles)),
        (says(&["block binding", "thinking-binding", "beta flag"]), Some(Adjustment::NoThinkingBinding)),
        (says(&["temperature"]), Some(Adjustment::NoTemperatureFrom(temperature))),
        (says(TOOL_CHOICE_WORDS), Some(Adjustment::NoForcedTool)),
        (says(&["stream options", "include usage"]), Some(Adjustment::NoStreamUsage)),
        (
            says(&["cache control", "cache breakpoint", "cachepoint", "prompt caching"]),
            Some(Adjustment::NoCacheMarkers),
        ),
        (says(&["reasoning.encrypted", "parameter include"]), Some(Adjustment::NoEncryptedReasoning)),
        (says(&["summary", "summaries", "display", "include thoughts"]), Some(Adjustment::NoReasoningText)),
        (says(STRICT_TOOL_WORDS), Some(Adjustment::NoStrictTools)),
        (says(OUTPUT_LIMIT_WORDS), stated_output_limit(complaint).map(Adjustment::OutputLimit)),
        (says(&["max tokens", "max completion tokens"]), Some(Adjustment::CautiousLimit)),
        (says(&["max completion tokens"]), Some(Adjustment::OtherLimitField)),
        (says(SCHEMA_WORDS) && says(&["tool", "function call"]), Some(Adjustment::NoSchemaBesideTools)),
        (says(SCHEMA_WORDS), request.output_schema.clone().map(Adjustment::NotThisSchema)),
    ];
    // Of the efforts that an error quotes, only the one that was sent makes a difference.
    let efforts = Effort::ALL.into_iter().filter(quotes).map(Adjustment::NotThisEffort).chain([Adjustment::NoEffort]);
    let hinted = hints.into_iter().filter_map(|(is_named, adjustment)| adjustment.filter(|_| is_named));
    hinted.chain(efforts.filter(|_| says(EFFORT_WORDS))).collect()
}

/// The output limit that `complaint` gives. Beside it there may be the larger number that was refused.
fn stated_output_limit(complaint: &str) -> Option<u32> {
    // Such numbers are about this one request.
    if ["input", "prompt", "context", "budget"].iter().any(|word| complaint.contains(word)) {
        return None;
    }
    let without_id = complaint.split("(request ").next()?;
    let words = without_id.split(|c: char| !c.is_alphanumeric() && c != '-');
    let least = words.filter_map(|word| word.parse::<u32>().ok()).filter(|it| *it >= LEAST_OUTPUT_LIMIT).min()?;
    let is_exclusive = complaint.contains(&format!("to {least} (exclusive)"));
    Some(least - u32::from(is_exclusive))
}
