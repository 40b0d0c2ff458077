//! What a tool says of itself.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::message::Memo;

/// What running a tool again would do, which decides what happens after a crash in mid-call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Nothing. It is run again on resume.
    ReadOnly,
    /// Nothing more, given the same idempotency key. It is run again on resume, with that key.
    Idempotent,
    /// It would act twice. It is never run again, and its result is `unknown`.
    Once,
}

/// A type that a model's arguments are read into.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a tool's arguments",
    note = "use a struct with `#[derive(Deserialize, JsonSchema)]` that owns its fields"
)]
pub trait ToolArguments: DeserializeOwned + JsonSchema {}

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned + JsonSchema> ToolArguments for T {}

/// A tool as a model is shown it. Clones share it and its [`Memo`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ToolDefinition(Arc<Fields>);

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct Fields {
    name: Box<str>,
    description: Box<str>,
    parameters: Value,
    #[serde(skip)]
    memo: Memo,
}

impl ToolDefinition {
    /// A definition whose arguments fit the JSON Schema `parameters`. An object with no `properties` is given an empty
    /// set of them, which providers insist on.
    pub fn new(name: &str, description: &str, mut parameters: Value) -> Self {
        if let Some(schema) = parameters.as_object_mut() {
            schema.entry("properties").or_insert_with(|| Map::new().into());
        }
        Self(Arc::new(Fields { name: name.into(), description: description.into(), parameters, memo: Memo::default() }))
    }

    /// As [`new`](Self::new), for `parameters` that were derived from a Rust type.
    pub(super) fn of_type(name: &str, description: &str, mut parameters: Value) -> Self {
        if let Some(schema) = parameters.as_object_mut() {
            // The type's own doc comment is for programmers; the model has the tool's description.
            schema.remove("description");
            // A type that takes anything, such as `Value`, still gets an object.
            if schema.is_empty() {
                schema.insert("type".into(), "object".into());
            }
        }
        Self::new(name, description, parameters)
    }

    /// What the model calls it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// When to call it.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The JSON Schema of its arguments.
    pub fn parameters(&self) -> &Value {
        &self.0.parameters
    }

    /// Where a protocol keeps this definition's encoding.
    pub fn memo(&self) -> &Memo {
        &self.0.memo
    }
}
