//! What Claude takes, whichever protocol reaches it.

use keelwork_core::model::{Effort, ToolChoice};
use serde_json::{Value, json};

use super::{Adjustment, Ask, Target, schema};

/// The beta of Anthropic's that lets a request say what becomes of stale thinking.
pub(super) const THINKING_BINDING: &str = "thinking-binding-controls-2026-08-01";
/// Claude demands a limit. This one applies if none is set and the model's own is unknown.
const DEFAULT_MAX_TOKENS: u32 = 16_384;
/// The limit for a server that has refused the usual one.
const CAUTIOUS_MAX_TOKENS: u32 = 8192;
const MIN_THINKING_BUDGET: u32 = 1024;
/// The most properties of a strict schema that may have a union type.
const MAX_UNIONS: usize = 16;
/// Models that know a thinking budget and not adaptive thinking.
const BUDGETED: [&str; 6] = ["claude-3", "-4-0", "-4-1", "-4-2025", "-4@2025", "-4-5"];

/// The settings of a reply, which depend on each other.
pub(super) struct Sampling {
    pub max_tokens: u32,
    pub thinking: Option<Value>,
    pub effort: Option<&'static str>,
    pub temperature: Option<f64>,
}

impl Sampling {
    pub(super) fn new(target: &Target, ask: &Ask<'_>) -> Self {
        let most = ask.adjustments.within_output_limit(target.info.max_output_tokens.unwrap_or(DEFAULT_MAX_TOKENS));
        let usual = if ask.adjustments.has(&Adjustment::CautiousLimit) { most.min(CAUTIOUS_MAX_TOKENS) } else { most };
        let max_tokens = ask.max_output_tokens.unwrap_or(usual);
        let is_budgeted = BUDGETED.iter().any(|name| target.id.contains(name));
        let is_forced = matches!(ask.tool_choice, Some(ToolChoice::Required | ToolChoice::Tool(_)));
        let mut thinking = match ask.effort {
            // A model that binds its thinking also thinks when it is not asked to.
            _ if ask.layout.drops_stale_thinking => {
                Some(json!({"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}))
            }
            None if ask.wants_reasoning_text && !is_budgeted => Some(json!({"type": "adaptive"})),
            None | Some(Effort::None) => None,
            Some(_) if !is_budgeted => Some(json!({"type": "adaptive"})),
            // A budget cannot be combined with a forced call, and a tool round must have begun with signed thinking.
            Some(_) if is_forced || ask.unsigned_round => None,
            Some(effort) => {
                budget(effort, max_tokens).map(|budget| json!({"type": "enabled", "budget_tokens": budget}))
            }
        };
        // The models with a budget show their thinking unasked.
        if let Some(thinking) = thinking.as_mut().filter(|_| !is_budgeted)
            && !ask.adjustments.has(&Adjustment::NoReasoningText)
        {
            thinking["display"] = "summarized".into();
        }
        Self {
            max_tokens,
            effort: ask.effort.filter(|_| !is_budgeted).map(|effort| effort.max(Effort::Low).name()),
            temperature: ask.temperature.filter(|_| thinking.is_none()).map(|temperature| temperature.min(1.0)),
            thinking,
        }
    }
}

/// At most half of the reply, so that an answer has room. `None` if that is less than the provider takes.
fn budget(effort: Effort, max_tokens: u32) -> Option<u32> {
    let wanted = match effort {
        Effort::None => return None,
        Effort::Minimal | Effort::Low => MIN_THINKING_BUDGET,
        Effort::Medium => 4096,
        Effort::High => 16_384,
        Effort::XHigh => 32_768,
        Effort::Max => u32::MAX,
    };
    Some(wanted.min(max_tokens / 2)).filter(|budget| *budget >= MIN_THINKING_BUDGET)
}

/// `schema` in the form that Claude can be held to, if there is one.
pub(super) fn strict_schema(schema: &Value) -> Option<Value> {
    let mut schema = schema::strict(schema)?;
    schema::split_mixed_enums(&mut schema);
    // Derived schemas use references only for recursion, which is refused.
    let references = schema::count(&mut schema, |schema| schema.contains_key("$ref"));
    let unions = schema::count(&mut schema, |schema| {
        schema.contains_key("anyOf") || schema.get("type").is_some_and(Value::is_array)
    });
    (references == 0 && unions <= MAX_UNIONS).then_some(schema)
}
