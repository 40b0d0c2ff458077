//! An owner's sign-in, as a question that a call waits on.

use std::sync::Arc;

use keelwork_core::tool::{Question, Tool, ToolContext, ToolDefinition, ToolError};
use serde_json::{Value, json};

use super::alias;
use crate::link::Link;

/// The question that sends the owner to sign in.
pub(super) async fn begin(link: &Link) -> Result<Question, ToolError> {
    let (Some(account), Some(redirect)) = (&link.account, &link.redirect) else {
        return Err(ToolError::failed("this server takes no sign-in"));
    };
    let page = account.begin_sign_in(redirect).await.map_err(|cause| failed(link, cause))?;
    let mut question = Question::new(format!(
        "Sign in to {:?} at {page}\nThen answer with the address that your browser is sent back to.",
        link.name
    ));
    question.url = Some(page.into());
    Ok(question)
}

/// Stores the tokens that the `answer` buys, and connects if the server had not let the owner in.
pub(super) async fn finish(link: &Link, answer: Option<&Value>) -> Result<(), ToolError> {
    let (Some(account), Some(address)) = (&link.account, answer.and_then(Value::as_str)) else {
        return Err(failed(link, "the user did not answer"));
    };
    account.finish_sign_in(address).await.map_err(|cause| failed(link, cause))?;
    account.accepted();
    if !link.is_up() {
        link.reconnect().await;
    }
    Ok(())
}

fn failed(link: &Link, cause: impl std::fmt::Display) -> ToolError {
    ToolError::failed(link.sign_in_failed(cause).message())
}

/// The one tool of a server that lists none until its user has signed in.
pub(super) fn tool(link: &Arc<Link>) -> Tool {
    let description = format!("Have the user sign in to {:?}. Its tools can be called after that.", link.name);
    let parameters = json!({ "type": "object", "properties": {} });
    let definition = ToolDefinition::new(&alias::of_tool(&link.name, "sign_in"), &description, parameters);
    let timeout = link.timeout();
    let link = Arc::downgrade(link);
    let run = move |_: Value, context: ToolContext| {
        let link = link.upgrade();
        async move {
            let link = link.ok_or_else(|| ToolError::failed("the MCP client has been shut down"))?;
            let Some(answered) = context.answered() else { return Err(ToolError::ask(begin(&link).await?)) };
            finish(&link, answered.value.as_deref()).await?;
            link.connected().await.map_err(|cause| failed(&link, cause))?;
            Ok(format!("The user has signed in to {:?}.", link.name))
        }
    };
    Tool::from_definition(definition, run).idempotent().timeout(timeout)
}
