//! Two tools of our own, with which the model lists and reads a server's resources.

use rmcp::model::JsonObject;
use serde_json::{Value, json};

/// What a tool's call asks of its server.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    Call,
    ListResources,
    ReadResource,
}

/// The two as entries of the server's own list, so that pins and `disabled_tools` apply to them too.
pub(super) fn entries() -> [(Method, Value); 2] {
    let list = json!({
        "name": "list_resources",
        "description": "List this server's resources, such as files and records.",
        "inputSchema": { "type": "object", "properties": {
            "templates": { "type": "boolean", "description": "List the patterns of further URIs instead." },
            "cursor": { "type": "string", "description": "The `nextCursor` of the page before." },
        } },
    });
    let read = json!({
        "name": "read_resource",
        "description": "Read one of this server's resources, by a URI from its list or from a link in a result.",
        "inputSchema": { "type": "object", "properties": { "uri": { "type": "string" } }, "required": ["uri"] },
    });
    [(Method::ListResources, list), (Method::ReadResource, read)]
}

impl Method {
    /// The JSON-RPC method and its parameters, for a call of the tool `name`.
    pub(super) fn request(self, name: &str, mut arguments: JsonObject) -> (&'static str, Value) {
        match self {
            Self::Call => ("tools/call", json!({ "name": name, "arguments": arguments })),
            Self::ReadResource => ("resources/read", json!({ "uri": arguments.get("uri") })),
            Self::ListResources => {
                let wants_templates = arguments.get("templates").is_some_and(|wanted| wanted == true);
                arguments.retain(|name, value| name == "cursor" && value != "");
                (if wants_templates { "resources/templates/list" } else { "resources/list" }, arguments.into())
            }
        }
    }

    /// The server's `answer` in the form of a tool's result.
    pub(super) fn result(self, answer: Value) -> Value {
        let content: Vec<Value> = match self {
            Self::Call => return answer,
            Self::ListResources => vec![json!({ "type": "text", "text": answer.to_string() })],
            Self::ReadResource => {
                let contents = answer["contents"].as_array().into_iter().flatten();
                contents.map(|resource| json!({ "type": "resource", "resource": resource })).collect()
            }
        };
        json!({ "resultType": answer["resultType"], "content": content })
    }
}
