//! What a reply may be, as a grammar that decoding is held to.

use keelwork_core::model::{ModelErrorKind, ModelRequest, ToolChoice};
use keelwork_core::{Error, Result, tool::ToolDefinition};
use llguidance::toktrie::{InferenceCapabilities, TokEnv};
use llguidance::{Matcher, ParserFactory, api::TopLevelGrammar};
use serde_json::{Map, Value, json};

use super::prompt::{self, CLOSE_CALLS, OPEN_CALLS};
use crate::fault::unsupported;

/// A small model that has begun to repeat itself would otherwise go on to the limit.
const MAX_CALLS: usize = 8;

/// Where in a reply its calls may begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Calls {
    Nowhere,
    AtTheStart,
    Anywhere,
}

pub(super) struct Grammars(ParserFactory);

impl Grammars {
    pub(super) fn new(tokens: &TokEnv) -> Result<Self> {
        let mut factory = ParserFactory::new(tokens, InferenceCapabilities::default(), &[]).map_err(unsupported)?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self(factory))
    }

    /// What holds a reply to `request`, unless any text will do.
    pub(super) fn for_reply(&self, request: &ModelRequest) -> Result<(Option<Matcher>, Calls)> {
        let mut tools: Vec<_> = prompt::offered(request).iter().collect();
        let choice = request.settings.tool_choice.as_ref();
        if let Some(ToolChoice::Tool(name)) = choice {
            tools.retain(|tool| tool.name() == &**name);
        }
        let must_call = matches!(choice, Some(ToolChoice::Tool(_) | ToolChoice::Required));
        let has_called = request.messages.iter().any(|message| message.parts().calls().next().is_some());
        let (start, calls) = match (tools.is_empty(), must_call, request.output_schema.is_some()) {
            (true, true, _) => {
                let message = "`tool_choice` asks for a tool that the request does not offer; offer it";
                return Err(ModelErrorKind::InvalidRequest.error(message));
            }
            (true, false, false) if request.tools.is_empty() || !has_called => return Ok((None, Calls::Nowhere)),
            // Its tools are withheld, but it would copy an earlier call, which would be taken for its answer.
            // Denied only the whole tag, it would be left to go on from a part of it.
            (true, false, false) => (r"/[^<\s](?s:.*)/", Calls::Nowhere),
            (true, false, true) => ("answer", Calls::Nowhere),
            (false, true, _) => ("OPEN calls", Calls::AtTheStart),
            (false, false, true) => ("answer | OPEN calls", Calls::AtTheStart),
            (false, false, false) => ("TEXT | remark calls", Calls::Anywhere),
        };
        let grammar = |fit: &dyn Fn(Value) -> Value| {
            let answer = request.output_schema.iter().map(|schema| format!("answer: %json {}\n", fit(guided(schema))));
            format!("start: {start}\n{}{}", answer.collect::<String>(), call_rules(&tools, fit))
        };
        // One schema that cannot be compiled must not take the others with it. Whoever asked still validates.
        let or_its_type = |schema: Value| {
            let its_type = schema.get("type").map(|kind| guided(&json!({"type": kind})));
            let compiles = |schema: &Value| self.compile(format!("start: %json {schema}")).is_ok();
            let found = [Some(schema), its_type].into_iter().flatten().find(compiles);
            found.unwrap_or_else(|| guided(&json!({"type": "object"})))
        };
        let matcher = self.compile(grammar(&|schema| schema)).or_else(|_| self.compile(grammar(&or_its_type)))?;
        Ok((Some(matcher), calls))
    }

    fn compile(&self, lark: String) -> Result<Matcher> {
        let parser = self.0.create_parser(TopLevelGrammar::from_lark(lark)).map_err(too_complex)?;
        Ok(Matcher::new(Ok(parser)))
    }
}

pub(super) fn too_complex(cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    let cause = cause.lines().next().unwrap_or_default();
    let message =
        format!("the reply cannot be constrained to the request's schemas ({cause}); use fewer or simpler schemas");
    ModelErrorKind::InvalidRequest.error(message)
}

fn call_rules(tools: &[&ToolDefinition], fit: &dyn Fn(Value) -> Value) -> String {
    if tools.is_empty() {
        return String::new();
    }
    let each = tools.iter().map(|tool| {
        let mut schema = guided(tool.parameters());
        schema["type"] = "object".into();
        format!("{} %json {} \"}}\"", json!(prompt::call_start(tool.name())), fit(schema))
    });
    let each = each.collect::<Vec<_>>().join("\n  | ");
    let more = MAX_CALLS - 1;
    format!(
        "TEXT: /(?s:.*)/\nOPEN: \"{OPEN_CALLS}\"\nremark[lazy]: TEXT OPEN\n\
         calls: \"[\" call (\", \" call){{0,{more}}} \"]{CLOSE_CALLS}\"\ncall: {each}\n"
    )
}

/// `schema` as it is enforced. White space is fixed, since a model that is denied a token would pad for ever.
fn guided(schema: &Value) -> Value {
    let mut schema = schema.as_object().cloned().unwrap_or_default();
    tighten(&mut schema);
    let options = json!({
        "item_separator": ", ", "key_separator": ": ", "whitespace_flexible": false,
        "coerce_one_of": true, "lenient": true,
    });
    schema.insert("x-guidance".into(), options);
    schema.into()
}

/// Forbids properties that `schema` does not name, which a small model would invent. Puts required ones first: the
/// grammar fixes their order, and a model that begins with a required one could not go back to an optional one.
fn tighten(schema: &mut Map<String, Value>) {
    const OTHER_SOURCES: [&str; 6] = ["additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref"];
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let is_plain = !OTHER_SOURCES.iter().any(|keyword| schema.contains_key(*keyword));
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.values_mut().filter_map(Value::as_object_mut).for_each(tighten);
        let (first, rest): (Vec<_>, Vec<_>) =
            std::mem::take(properties).into_iter().partition(|(name, _)| required.iter().any(|it| it == name));
        let names_all = first.len() == required.len() && first.len() + rest.len() > 0;
        properties.extend(first.into_iter().chain(rest));
        if is_plain && names_all {
            schema.insert("additionalProperties".into(), false.into());
        }
    }
    schema.get_mut("items").and_then(Value::as_object_mut).into_iter().for_each(tighten);
}
