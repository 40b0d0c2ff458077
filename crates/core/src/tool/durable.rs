//! Tools that can wait.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Effect, Flow, IntoToolOutput, Tool, ToolArguments, ToolContext, ToolDefinition, ToolError, ToolOutput};
use crate::json;

/// A tool that runs in the caller's program, such as a browser. It is given with a turn, and stored with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ClientTool {
    /// What the model is shown.
    #[serde(flatten)]
    pub definition: ToolDefinition,
    /// It changes nothing, so a call that gets no result is not unknown.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
}

impl ClientTool {
    /// A tool with effects, whose arguments fit the JSON Schema `parameters`.
    pub fn new(name: &str, description: &str, parameters: Value) -> Self {
        Self { definition: ToolDefinition::new(name, description, parameters), read_only: false }
    }

    /// It changes nothing.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }
}

/// A tool whose every call waits for the client's result.
impl From<&ClientTool> for Tool {
    fn from(client: &ClientTool) -> Self {
        let tool = Self::durable_from(client.definition.clone(), |arguments: Value, mut flow: Flow| async move {
            match flow.client(arguments).await {
                Ok(Some(Value::String(text))) => Ok(ToolOutput::new(text)),
                Ok(Some(value)) => value.into_tool_output(),
                Ok(None) => Err(ToolError::unknown("the client sent no result in time")),
                Err(error) => Err(ToolError::unknown(error)),
            }
        });
        let tool = tool.offered_to(super::OfferedTo::All);
        // The arguments leave the process, even for a tool that changes nothing.
        if client.read_only { tool.read_only().sends_data() } else { tool }
    }
}

#[derive(Deserialize, JsonSchema)]
struct AskUser {
    /// One clear question.
    question: String,
    /// The answers to choose from, if only these will do.
    #[serde(default)]
    options: Vec<String>,
}

impl Tool {
    /// The name of the tool [`ask_user`](Self::ask_user).
    pub const ASK_USER: &str = "ask_user";

    /// A tool that takes named steps and can wait between them, for days if need be. See [`Flow`].
    ///
    /// Its timeout bounds each stretch of running, and not the waits. As a whole it is once-only, unless it is marked
    /// [`idempotent`](Self::idempotent) or [`read_only`](Self::read_only); it can then take no step of a greater effect.
    ///
    /// ```
    /// # use std::time::Duration;
    /// use keelwork_core::tool::{Flow, Tool, ToolError};
    /// # #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// # struct Order { id: u32 }
    /// # async fn book_courier(_: u32, _: String) -> Result<String, ToolError> { Ok(String::new()) }
    ///
    /// async fn ship(order: Order, mut flow: Flow) -> Result<String, ToolError> {
    ///     let parcel: String = flow.once("book", |key| book_courier(order.id, key)).await?;
    ///     match flow.signal::<String>(&parcel).within(Duration::from_secs(3 * 86_400)).await? {
    ///         Some(recipient) => Ok(format!("{recipient} signed for it.")),
    ///         None => Ok("It was not delivered within three days.".into()),
    ///     }
    /// }
    ///
    /// let tool = Tool::durable("ship", "Ship an order", ship);
    /// ```
    pub fn durable<A, F, O>(
        name: impl AsRef<str>,
        description: impl AsRef<str>,
        run: impl Fn(A, Flow) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: ToolArguments,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
        O: IntoToolOutput,
    {
        Self::durable_from(ToolDefinition::of_type(name.as_ref(), description.as_ref(), json::schema_for::<A>()), run)
    }

    /// A [`durable`](Self::durable) tool whose schema is known only at run time.
    pub fn durable_from<A, F, O>(definition: ToolDefinition, run: impl Fn(A, Flow) -> F + Send + Sync + 'static) -> Self
    where
        A: serde::de::DeserializeOwned,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
        O: IntoToolOutput,
    {
        let mut tool = Self::from_definition(definition, move |arguments: A, context: ToolContext| {
            let running = Flow::of(context).map(|flow| run(arguments, flow));
            async move { running?.await }
        });
        tool.rules.is_durable = true;
        tool
    }

    /// The tool `ask_user {question, options?}`, with which the model asks whoever began the turn, and waits for them.
    pub fn ask_user() -> Self {
        let description =
            "Ask the user a question and wait for the answer. Use it only if you cannot go on without one.";
        let mut tool = Self::durable(Self::ASK_USER, description, |asked: AskUser, mut flow: Flow| async move {
            if asked.question.trim().is_empty() {
                return Err(ToolError::failed("the question is empty"));
            }
            let answer = flow.ask::<String>("question", asked.question).options(asked.options).await?;
            answer.ok_or_else(|| ToolError::failed("the user did not answer in time"))
        });
        tool.rules.effect = Effect::ReadOnly;
        tool
    }
}
