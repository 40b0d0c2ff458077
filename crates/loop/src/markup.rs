//! Recognising a tool call that a server left in a reply's text.
//!
//! Such a call is never run, since the text may only quote it from something that the model has read.

use keelwork_core::tool::ToolDefinition;
use serde_json::Value;

/// What comes right before a call, or its tool's name, in the chat templates of open models.
const OPENERS: &[&str] = &[
    "tool_call>",
    "tool_calls>",
    "tool_call|>",
    "tool_use>",
    "tool_call_begin|>",
    "tool_call_start|>",
    "tool▁call▁begin｜>",
    "tool▁calls▁begin｜>",
    "function_call>",
    "function_calls>",
    "<function=",
    "<function name=",
    "invoke name=",
    "<|python_tag|>",
    "[TOOL_CALLS]",
    "[TOOL_REQUEST]",
];
/// The lines that open a code block which models use for calls alone.
const CALL_BLOCKS: [&str; 2] = ["```tool_code\n", "```tool_call\n"];

/// Whether `answer` was meant to call a tool. A call in a code block beside other text is taken for an example.
pub(crate) fn holds_a_call(answer: &str, tools: &[ToolDefinition]) -> bool {
    if tools.is_empty() {
        return false;
    }
    let text = sole_code_block(answer).map_or_else(|| outside_code(answer), str::to_owned);
    has_opener(&text, tools)
        || addresses_a_tool(&text, tools)
        || ends_in_a_json_call(&text, tools)
        || is_a_bare_call(&text, tools)
        || ends_in_a_call_block(answer, tools)
}

/// Whether `answer` ends in one of the [`CALL_BLOCKS`], and that names a tool.
fn ends_in_a_call_block(answer: &str, tools: &[ToolDefinition]) -> bool {
    let blocks = CALL_BLOCKS.iter().filter_map(|opener| answer.rsplit_once(opener)?.1.strip_suffix("```"));
    blocks.filter(|code| !code.contains("```")).any(|code| tools.iter().any(|tool| code.contains(tool.name())))
}

/// Whether the text has the header of a message to a tool, as gpt-oss writes it.
fn addresses_a_tool(text: &str, tools: &[ToolDefinition]) -> bool {
    let opens_a_body = |rest: &str| ["<|", "{", "json"].iter().any(|start| rest.trim_start().starts_with(start));
    let mut addressees = text.split(" to=").skip(1);
    addressees.any(|rest| rest.starts_with("functions.") || after_tool_name(rest, tools).is_some_and(opens_a_body))
}

/// The content of the code block that is all of `answer`.
fn sole_code_block(answer: &str) -> Option<&str> {
    let (_language, code) = answer.strip_prefix("```")?.strip_suffix("```")?.split_once('\n')?;
    (!code.contains("```")).then_some(code.trim())
}

/// `answer` without its code blocks and code spans. The arguments of a bare JSON call may hold backticks themselves.
fn outside_code(answer: &str) -> String {
    let mut prose = String::new();
    let mut in_block = false;
    for line in answer.split_inclusive('\n') {
        if line.trim_start().starts_with("```") {
            in_block = !in_block;
        } else if !in_block && line.trim_start().starts_with(['{', '[', '"']) {
            prose += line;
        } else if !in_block {
            prose.extend(line.split('`').step_by(2));
        }
    }
    prose
}

fn has_opener(text: &str, tools: &[ToolDefinition]) -> bool {
    let mut openers = OPENERS.iter().flat_map(|opener| text.match_indices(opener));
    openers.any(|(at, opener)| {
        let rest = text[at + opener.len()..].trim_start();
        let name = ["\"", "functions.", "call:"].iter().fold(rest, |it, start| it.strip_prefix(start).unwrap_or(it));
        let names_a_tool =
            after_tool_name(name, tools).is_some_and(|it| it.starts_with(['\n', '"', '(', ':', '<', '>', '[', '{']));
        let has_body = rest.starts_with(['{', '[', '<']) && !rest.starts_with("</");
        names_a_tool || (has_body && !opener.ends_with('='))
    })
}

/// Whether the text ends in JSON that names a tool and gives its arguments, or a list that starts with such.
fn ends_in_a_json_call(text: &str, tools: &[ToolDefinition]) -> bool {
    let is_call = |value: &Value| {
        let call = value.get("tool_calls").unwrap_or(value);
        let call = call.get(0).unwrap_or(call);
        let call = call.get("function").filter(|function| function.is_object()).unwrap_or(call);
        let name = ["name", "tool", "function"].iter().find_map(|key| call.get(key)?.as_str());
        tools.iter().any(|tool| Some(tool.name()) == name)
            && ["arguments", "parameters", "args", "input"].iter().any(|key| call.get(key).is_some())
    };
    let later_starts = ["\n{", "\n["].into_iter().filter_map(|start| Some(text.rfind(start)? + 1));
    let starts_within_a_line = [r#"{"name""#, r#"[{"name""#].into_iter().filter_map(|start| text.find(start));
    let mut starts = [0].into_iter().chain(later_starts).chain(starts_within_a_line);
    starts.any(|at| serde_json::from_str(&text[at..]).is_ok_and(|value| is_call(&value)))
}

/// Whether the whole text has the form `[write(path="a")]`, with or without the brackets, or `write{"path": "a"}`.
fn is_a_bare_call(text: &str, tools: &[ToolDefinition]) -> bool {
    let call = text.trim().trim_start_matches('[').trim_end_matches(']');
    let Some(rest) = after_tool_name(call, tools) else { return false };
    match rest.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        Some(arguments) => arguments.is_empty() || arguments.contains('='),
        None => serde_json::from_str::<Value>(rest).is_ok_and(|arguments| arguments.is_object()),
    }
}

/// The rest of `text`, if its first word names a tool.
fn after_tool_name<'a>(text: &'a str, tools: &[ToolDefinition]) -> Option<&'a str> {
    let rests = tools.iter().filter_map(|tool| text.strip_prefix(tool.name()));
    rests.min_by_key(|rest| rest.len())
}
