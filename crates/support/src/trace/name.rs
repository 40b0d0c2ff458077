//! Keelwork's own targets, spans and attributes that one crate records and an exporter reads. Every other name that
//! an exporter reads is fixed by OpenTelemetry's conventions.

/// The target of an event for each journal event that is counted. Its message is that event's kind.
pub const JOURNAL: &str = "keelwork::journal";
/// The target of an event for each reply that a budget has priced.
pub const BUDGET: &str = "keelwork::budget";
/// The span of one reply with its calls.
pub const STEP: &str = "step";
/// The span in which memory fits a request.
pub const MEMORY: &str = "memory";
/// The span of a summary or a digest.
pub const CONDENSE: &str = "condense";
/// The span of one run of a task.
pub const TASK: &str = "task";
/// What a reply cost.
pub const COST: &str = "keelwork.cost_usd";
/// Which attempt of a model call it is, from 1.
pub const ATTEMPT: &str = "keelwork.attempt";
/// Why a model was called.
pub const PURPOSE: &str = "keelwork.purpose";
/// How a turn ended.
pub const TURN_OUTCOME: &str = "keelwork.turn.outcome";
/// The limit that ended a turn.
pub const TURN_LIMIT: &str = "keelwork.turn.limit";
/// Whether a request only got a stored outcome.
pub const TURN_REPLAYED: &str = "keelwork.turn.replayed";
/// The status of a call's result.
pub const TOOL_STATUS: &str = "keelwork.tool.status";
/// Why the gate refused a call.
pub const TOOL_REFUSAL: &str = "keelwork.tool.refusal";
/// Whether the gate answered a call without running it.
pub const TOOL_DECLINED: &str = "keelwork.tool.declined";
/// What has just happened to an approval.
pub const APPROVAL_STATE: &str = "keelwork.approval.state";
/// Whether a task is `background`, `scheduled` or `guided`.
pub const TASK_KIND: &str = "keelwork.task.kind";
