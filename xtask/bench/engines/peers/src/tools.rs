//! The agent's one tool: `lookup` when its cost is measured, and `refund` when it is crashed.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::args::{ARGS, Task};
use crate::{HTTP, Result, client};

/// What the model is told when the engine has given up on a call that may have run.
pub const UNKNOWN: &str = "The call was interrupted, and its outcome is unknown.";

pub struct Declaration {
    pub name: &'static str,
    pub description: &'static str,
    pub schema: Value,
}

pub fn declaration() -> Declaration {
    let (name, description, argument) = match ARGS.task {
        Task::Cost => ("lookup", "Look up a key.", "key"),
        Task::Start | Task::Resume => ("refund", "Refund an order.", "order"),
    };
    let schema = json!({ "type": "object", "properties": { argument: { "type": "string" } }, "required": [argument] });
    Declaration { name, description, schema }
}

/// As Chat Completions takes them.
pub static DECLARATIONS: LazyLock<[Value; 1]> = LazyLock::new(|| {
    let Declaration { name, description, schema } = declaration();
    [json!({ "type": "function", "function": { "name": name, "description": description, "parameters": schema } })]
});

/// `idempotency_key` is the one that the engine offers, or that its documentation says to make.
pub async fn run(arguments: Value, idempotency_key: String) -> Result<String> {
    let argument = |name: &str| arguments[name].as_str().ok_or(format!("the argument `{name}` is missing"));
    match ARGS.task {
        Task::Cost => Ok(lookup(argument("key")?)),
        Task::Start | Task::Resume => refund(argument("order")?, &idempotency_key).await,
    }
}

fn lookup(key: &str) -> String {
    let mut value = format!("{key};").repeat(1024 / (key.len() + 1) + 1);
    value.truncate(1024);
    value
}

async fn refund(order: &str, idempotency_key: &str) -> Result<String> {
    let request = HTTP.post(format!("{}/refund", ARGS.url)).json(&json!({ "order": order, "key": idempotency_key }));
    let receipt = request.send().await?.error_for_status()?.text().await?;
    client::report("receipt", &receipt).await?;
    Ok(receipt)
}
