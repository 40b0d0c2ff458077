//! A request's settings, reduced to what its model and server take.

use std::borrow::Cow;

use keelwork_core::Error;
use keelwork_core::hosted::HostedTools;
use keelwork_core::model::{Effort, ModelRequest, ToolChoice};
use serde_json::Value;

use super::dialect::Maker;
use super::options::Extras;
use super::{Adjustment, Adjustments, Target, names, schema};
use crate::{Protocol, SchemaSupport};

/// What a request asks for, apart from its tools and conversation.
pub(super) struct Ask<'a> {
    /// It states the output schema if the server is not to enforce that, and the conversation does not state it.
    pub system: Cow<'a, str>,
    pub effort: Option<Effort>,
    /// The model will reason, and is to be asked for the text of that.
    pub wants_reasoning_text: bool,
    pub temperature: Option<f64>,
    pub max_output_tokens: Option<u32>,
    /// `None` if no tools are sent.
    pub tool_choice: Option<&'a ToolChoice>,
    /// Empty if they are not sent.
    pub hosted_tools: HostedTools,
    /// The output schema in the protocol's form, if the server is to enforce it.
    pub format: Option<Value>,
    /// The conversation is in the middle of a tool round that began without this provider's reasoning.
    pub unsigned_round: bool,
    pub layout: Layout,
    /// Follows the conversation, in place of a forced tool choice that the model does not take.
    pub reminder: Option<String>,
    /// The settings that could not be honoured.
    pub warnings: Vec<Error>,
    pub adjustments: &'a Adjustments,
}

/// How the rest of the request is put together, and how its reply is read.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub sends_tools: bool,
    pub marks_cache: bool,
    /// The markers ask for an hour.
    pub caches_long: bool,
    pub strict_tools: bool,
    pub alternates_roles: bool,
    /// The provider is asked to drop thinking whose prompt has changed, where it would refuse the request.
    pub drops_stale_thinking: bool,
    /// The output schema was [wrapped](schema::wrapped) in an object.
    pub wraps_output: bool,
}

impl<'a> Ask<'a> {
    pub(super) fn new(
        target: &Target,
        request: &'a ModelRequest,
        adjustments: &'a Adjustments,
        extras: &Extras,
        unsigned_round: bool,
    ) -> Self {
        let settings = &request.settings;
        let info = &target.info;
        let mut warnings = Vec::new();
        let mut warn = |what: &str| {
            warnings.push(Error::new("model.setting_ignored", format!("{} does not take {what}", target.name)));
        };

        for option in &extras.ignored {
            warn(&format!("{option}, so none was sent"));
        }
        let temperature = settings.temperature.filter(|temperature| temperature.is_finite());
        let sent_temperature = temperature.filter(|temperature| takes_temperature(target, adjustments, *temperature));
        if sent_temperature != temperature {
            warn("the temperature, so none was sent");
        }
        let effort = settings.effort.and_then(|effort| nearest_effort(target, adjustments, effort));
        if effort.is_none() && settings.effort.is_some_and(|effort| effort != Effort::None) {
            warn("an effort, so none was sent");
        }
        let always_reasons = info.efforts.as_ref().is_some_and(|all| !all.is_empty() && !all.contains(&Effort::None));
        let reasons = effort.map_or(always_reasons && !adjustments.has(&Adjustment::NoEffort), |it| it != Effort::None);

        let mut tool_choice = settings.tool_choice.as_ref().filter(|_| !request.tools.is_empty());
        let takes_forcing = info.takes_forced_tool_choice != Some(false) && !adjustments.has(&Adjustment::NoForcedTool);
        let mut reminder = tool_choice.filter(|_| !takes_forcing).and_then(reminder_of);
        if reminder.is_some() {
            tool_choice = None;
            warn("a forced tool choice, so the prompt asks for the call instead");
        }
        let is_bedrock = target.endpoint.protocol == Some(Protocol::Bedrock);
        let is_claude_on_bedrock = is_bedrock && target.dialect.maker == Maker::Anthropic;
        if is_bedrock && !is_claude_on_bedrock && tool_choice == Some(&ToolChoice::None) {
            reminder = Some("Answer in text now. Call no tool.".into());
        }

        // They stay beside a choice that forbids them, which keeps the cache. Gemini's choice is only about our tools.
        let forbids_calls = settings.tool_choice == Some(ToolChoice::None);
        let can_forbid = tool_choice.is_some() && target.endpoint.protocol != Some(Protocol::Gemini);
        let hosted_tools =
            if forbids_calls && !can_forbid { HostedTools::default() } else { request.hosted_tools.clone() };

        let has_tools = !request.tools.is_empty() || !hosted_tools.is_empty();
        let may_call = has_tools && !forbids_calls;
        let support = schema_support(target, request, adjustments);
        let is_enforced = support == SchemaSupport::Always || (support == SchemaSupport::WithoutTools && !may_call);
        let enforced = request.output_schema.as_deref().filter(|_| is_enforced);
        let (format, wraps_output) = enforced.and_then(|schema| format_of(target, schema)).unzip();
        // Chat servers that take no schema beside tools refuse the two even if no tool may be called.
        let is_chat = target.endpoint.protocol.unwrap_or_default() == Protocol::OpenAiChat;
        let sends_tools = !(is_chat && support == SchemaSupport::WithoutTools && format.is_some());
        let stated = request.output_schema.as_deref().filter(|_| format.is_none() && !request.states_output_schema);

        let max_output_tokens = settings.max_output_tokens.map(|it| it.min(info.max_output_tokens.unwrap_or(it)));
        let binds = info.binds_reasoning == Some(true) || adjustments.has(&Adjustment::DropStaleThinking);
        Self {
            system: with_schema(&request.system, stated, may_call),
            effort,
            wants_reasoning_text: reasons && !adjustments.has(&Adjustment::NoReasoningText),
            temperature: sent_temperature,
            max_output_tokens: max_output_tokens.map(|tokens| adjustments.within_output_limit(tokens)),
            tool_choice: tool_choice.filter(|_| sends_tools),
            hosted_tools,
            format,
            unsigned_round,
            layout: Layout {
                sends_tools,
                marks_cache: target.endpoint.cache_markers == Some(true)
                    && !adjustments.has(&Adjustment::NoCacheMarkers),
                caches_long: extras.surcharge.long_cache,
                strict_tools: extras.strict_tools && !request.tools.is_empty(),
                alternates_roles: target.endpoint.alternate_roles == Some(true)
                    || adjustments.has(&Adjustment::AlternateRoles),
                drops_stale_thinking: binds
                    && (target.endpoint.protocol == Some(Protocol::Anthropic) || is_claude_on_bedrock)
                    && !adjustments.has(&Adjustment::NoThinkingBinding),
                wraps_output: wraps_output.unwrap_or(false),
            },
            reminder,
            warnings,
            adjustments,
        }
    }
}

fn takes_temperature(target: &Target, adjustments: &Adjustments, temperature: f64) -> bool {
    let refuses = |it: &Adjustment| matches!(it, Adjustment::NoTemperatureFrom(least) if temperature >= *least);
    target.info.takes_temperature != Some(false) && !adjustments.iter().any(refuses)
}

/// The least effort that the model takes and that is no less than `asked`, or else the most that it takes.
fn nearest_effort(target: &Target, adjustments: &Adjustments, asked: Effort) -> Option<Effort> {
    if adjustments.has(&Adjustment::NoEffort) {
        return None;
    }
    let is_taken = |effort: &Effort| {
        target.info.efforts.as_ref().is_none_or(|efforts| efforts.contains(effort))
            && !adjustments.has(&Adjustment::NotThisEffort(*effort))
    };
    let enough = Effort::ALL.into_iter().filter(|effort| *effort >= asked).find(is_taken);
    enough.or_else(|| Effort::ALL.into_iter().rfind(is_taken))
}

fn reminder_of(choice: &ToolChoice) -> Option<String> {
    if let ToolChoice::Tool(name) = choice {
        return Some(format!("Call the tool `{}` now, before you answer.", names::tool(name)));
    }
    (*choice == ToolChoice::Required).then(|| "Call one of your tools now, before you answer.".into())
}

fn schema_support(target: &Target, request: &ModelRequest, adjustments: &Adjustments) -> SchemaSupport {
    let is_refused = request.output_schema.clone().is_some_and(|it| adjustments.has(&Adjustment::NotThisSchema(it)));
    match target.endpoint.output_schema {
        _ if is_refused => SchemaSupport::Never,
        Some(SchemaSupport::Never) => SchemaSupport::Never,
        Some(SchemaSupport::Always) if !adjustments.has(&Adjustment::NoSchemaBesideTools) => SchemaSupport::Always,
        Some(SchemaSupport::Always | SchemaSupport::WithoutTools) | None => SchemaSupport::WithoutTools,
    }
}

/// `schema` in the protocol's form, and whether it had to be wrapped in an object for that.
fn format_of(target: &Target, schema: &Value) -> Option<(Value, bool)> {
    match target.wire.format(schema) {
        Some(format) => Some((format, false)),
        None => Some((target.wire.format(&schema::wrapped(schema)?)?, true)),
    }
}

fn with_schema<'a>(system: &'a str, schema: Option<&Value>, may_call: bool) -> Cow<'a, str> {
    let Some(schema) = schema else { return system.into() };
    let gap = if system.is_empty() { "" } else { "\n\n" };
    let answer = if may_call { "Use tools as needed. Then give your final answer" } else { "Answer" };
    format!("{system}{gap}{answer} as JSON alone, matching this JSON Schema: {schema}").into()
}
