//! The schemas of answers that are put together from several types.

use std::borrow::Cow;

use keelwork_core::event::{Event, EventSchema};
use keelwork_core::{Role, Timestamp};
use keelwork_render::Surface;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

/// An event, with the kinds of the plugins that the server has routes for.
pub(crate) struct ServedEvent;

impl JsonSchema for ServedEvent {
    fn schema_name() -> Cow<'static, str> {
        Event::schema_name()
    }

    // So that a delegated turn's event refers to this schema too.
    fn schema_id() -> Cow<'static, str> {
        Event::schema_id()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let custom = [
            EventSchema::stored::<Surface>(Surface::PUBLISHED),
            #[cfg(feature = "tasks")]
            EventSchema::stored::<keelwork_tasks::TaskWaiting>(keelwork_tasks::TaskWaiting::KIND),
        ];
        Event::schema_with(generator, &custom)
    }
}

/// Later releases add kinds.
#[derive(JsonSchema)]
#[schemars(rename_all = "snake_case")]
#[expect(dead_code, reason = "it only describes the `kind` of core's `Pending`")]
pub(super) enum PendingKind {
    Approval,
    Question,
    Client,
    Signal,
    Timer,
    Agent,
    Settlement,
    Retry,
    Unknown,
    Overdue,
}

/// The fields present depend on the kind. If the server hides the underlying event, only the ids are present.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes the fields of core's `Wait`")]
pub(super) struct WaitDetails {
    /// The call that waits, unless the turn itself does.
    call: Option<String>,
    /// That call's tool.
    tool: Option<String>,
    /// The name of a durable tool's signal, question, timer or step.
    name: Option<String>,
    /// The JSON Schema that an answer must fit.
    schema: Option<Value>,
    expires_at: Option<Timestamp>,
    /// What a `question` asks.
    question: Option<String>,
    /// The allowed answers to the question.
    options: Option<Vec<String>>,
    /// What the tool is given.
    arguments: Option<Value>,
    /// The role of the second person who must decide or settle it.
    approver: Option<Role>,
    /// The named agent that an `agent` waits for.
    agent: Option<String>,
    /// The session of that agent's turn.
    child: Option<String>,
    /// Why there is a `settlement` or a `retry`.
    cause: Option<String>,
    /// The idempotency key of a `settlement`'s step.
    key: Option<String>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes the fields of core's `Pending`")]
pub(super) struct PendingDetails {
    kind: PendingKind,
    /// The id of an `approval`.
    approval: Option<String>,
    /// Why it is needed.
    reason: Option<String>,
    /// What its call would change.
    preview: Option<String>,
    /// The earlier calls whose effect it may repeat.
    repeats: Option<Vec<String>>,
    /// The id of any other wait.
    wait: Option<String>,
    /// The turn of an `unknown` call.
    turn: Option<u64>,
    /// The queue that is `overdue`.
    queue: Option<String>,
    /// When the overdue work became due.
    since: Option<Timestamp>,
    #[schemars(flatten)]
    details: WaitDetails,
}
