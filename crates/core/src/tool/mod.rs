//! Tools, and the port that gates them.
//!
//! ```
//! use keelwork_core::tool::{Tool, ToolContext, ToolError};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Sum {
//!     terms: Vec<i64>,
//! }
//!
//! async fn sum(args: Sum, _: ToolContext) -> Result<String, ToolError> {
//!     let total = args.terms.into_iter().try_fold(0i64, i64::checked_add);
//!     total.map(|total| total.to_string()).ok_or_else(|| ToolError::failed("the sum is too large"))
//! }
//!
//! let tool = Tool::new("sum", "Add whole numbers", sum).read_only();
//! assert_eq!(tool.definition().parameters()["required"][0], "terms");
//! ```

mod agent;
mod context;
mod definition;
mod durable;
mod flow;
mod output;
mod question;
mod registry;
mod skill;

use std::{fmt, sync::Arc, time::Duration};

pub use agent::{AgentAction, DelegatedTask, OfferedTo};
pub use context::{ReconcileContext, ToolContext};
pub use definition::{Effect, ToolArguments, ToolDefinition};
pub use durable::ClientTool;
pub use flow::{Flow, FlowJournal, Step, StepAction, StepSpec, WaitSpec, Waiting};
pub use output::{IntoToolOutput, Json, ToolError, ToolOutput};
pub use question::{Answered, Question};
pub use registry::{Batch, Reconcile, TOOL_MISSING, ToolRegistry, ToolSource};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
pub use skill::{Skill, SkillReferences};

use crate::{BoxFuture, Grant, Role, event::Settlement, json};

type Pending<T> = BoxFuture<'static, Result<T, ToolError>>;
type Check<T> = Arc<dyn Fn(&Value) -> T + Send + Sync>;
type Handler<C, T> = Arc<dyn Fn(&Value, C) -> Pending<T> + Send + Sync>;

/// An async function that a model may call, with the rules for calling it. Clones are cheap.
///
/// Unless told otherwise, a tool has the effect [`Once`](Effect::Once), needs no grant and no approval, and is open to
/// the role [`User`](Role::User) and above. As a port it is a list.
#[derive(Clone)]
pub struct Tool {
    definition: ToolDefinition,
    rules: ToolRules,
    fits: Check<Result<(), String>>,
    /// Each rule for approval, with the role of the second person who must give it.
    asks: Vec<(Check<Option<String>>, Option<Role>)>,
    effect_key: Option<Check<Result<Value, String>>>,
    run: Handler<ToolContext, ToolOutput>,
    reconcile: Option<Handler<ReconcileContext, Option<Settlement>>>,
    preview: Option<Handler<ToolContext, String>>,
}

crate::port!(Tool, "tool");

/// What the gate enforces for one tool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolRules {
    /// What running it again would do.
    pub effect: Effect,
    /// It takes steps and can wait. See [`Tool::durable`].
    pub is_durable: bool,
    /// How long its approvals can be decided, in place of the gate's limit.
    pub approval_time: Option<Duration>,
    /// What the turn must have been granted.
    pub grant: Option<Grant>,
    /// The least role that may call it.
    pub least_role: Role,
    /// How long one call may take, in place of the gate's limit.
    pub timeout: Option<Duration>,
    /// How often a turn may call it.
    pub max_calls: Option<u32>,
    /// While a call of it is unknown, any call of it needs approval, even if it is idempotent.
    pub doubt_blocks_all: bool,
    /// The names that it had in earlier deploys.
    pub former_names: Vec<Arc<str>>,
    /// Where it acts. An approval given for one workspace does not hold in another.
    pub workspace: Option<Arc<str>>,
    /// Its results are written by someone whom the host does not trust.
    pub untrusted: bool,
    /// Its arguments leave the process, so even a read-only call can give data away.
    pub sends_data: bool,
    /// The skill that must be loaded before it is offered.
    pub skill: Option<Arc<str>>,
    /// Which agents have it.
    pub offered_to: OfferedTo,
    /// What a call does with a named agent.
    pub agent_action: Option<AgentAction>,
}

impl Tool {
    /// A tool whose arguments are an `A`. The model is shown `A`'s JSON Schema, with its fields' doc comments.
    ///
    /// The name must match `[a-zA-Z_][a-zA-Z0-9_.-]{0,63}`, which the build checks. Some providers refuse a dot, so
    /// `keelwork-models` sends such a name in another spelling, and gives calls their own name back.
    pub fn new<A, F, O>(
        name: impl AsRef<str>,
        description: impl AsRef<str>,
        run: impl Fn(A, ToolContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: ToolArguments,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
        O: IntoToolOutput,
    {
        Self::from_definition(
            ToolDefinition::of_type(name.as_ref(), description.as_ref(), json::schema_for::<A>()),
            run,
        )
    }

    /// A tool whose schema is known only at run time. `A` may be a [`Value`].
    pub fn from_definition<A, F, O>(
        definition: ToolDefinition,
        run: impl Fn(A, ToolContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
        O: IntoToolOutput,
    {
        let run = typed(move |arguments, context| {
            let running = run(arguments, context);
            async move { running.await?.into_tool_output() }
        });
        Self::assemble(definition, Arc::new(|arguments: &Value| json::read::<A>(arguments).map(drop)), run)
    }

    fn assemble(
        definition: ToolDefinition,
        fits: Check<Result<(), String>>,
        run: Handler<ToolContext, ToolOutput>,
    ) -> Self {
        let rules = ToolRules {
            effect: Effect::Once,
            is_durable: false,
            approval_time: None,
            grant: None,
            least_role: Role::User,
            timeout: None,
            max_calls: None,
            doubt_blocks_all: false,
            former_names: Vec::new(),
            workspace: None,
            untrusted: false,
            sends_data: false,
            skill: None,
            offered_to: OfferedTo::Root,
            agent_action: None,
        };
        Self { definition, rules, fits, asks: Vec::new(), effect_key: None, run, reconcile: None, preview: None }
    }

    /// It changes nothing, so it may run beside other such calls and again after a crash.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        self.rules.effect = Effect::ReadOnly;
        self
    }

    /// Running it again with the same [idempotency key](ToolContext::idempotency_key) is harmless.
    #[must_use]
    pub fn idempotent(mut self) -> Self {
        self.rules.effect = Effect::Idempotent;
        self
    }

    /// It is offered and run only in turns that have `grant`.
    #[must_use]
    pub fn needs_grant(mut self, grant: impl Into<Grant>) -> Self {
        self.rules.grant = Some(grant.into());
        self
    }

    /// Every call needs approval, which whoever began the turn may give.
    #[must_use]
    pub fn needs_approval(self) -> Self {
        self.asking(None, |_: IgnoredAny| Some("this tool always needs approval".into()))
    }

    /// A call needs approval if `reason` gives one for its final arguments, or if an earlier such rule does.
    #[must_use]
    pub fn needs_approval_if<A: DeserializeOwned>(
        self,
        reason: impl Fn(A) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.asking(None, reason)
    }

    /// Every call needs the approval of a second person: one with `role` or a greater one, who did not begin the turn.
    ///
    /// No reviewer hook is asked. A new message leaves the request open, and the conversation goes on meanwhile.
    #[must_use]
    pub fn needs_approval_by(self, role: Role) -> Self {
        self.asking(Some(role), move |_: IgnoredAny| Some(format!("this tool needs approval by another {role}")))
    }

    /// As [`needs_approval_by`](Self::needs_approval_by), for the calls for which `reason` gives one. Of several rules
    /// that apply, the greatest role counts.
    #[must_use]
    pub fn needs_approval_by_if<A: DeserializeOwned>(
        self,
        role: Role,
        reason: impl Fn(A) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.asking(Some(role), reason)
    }

    /// Sets how long its approvals can be decided, in place of `tools.approval_seconds`.
    #[must_use]
    pub fn approval_expires_after(mut self, time: Duration) -> Self {
        self.rules.approval_time = Some(time);
        self
    }

    fn asking<A: DeserializeOwned>(
        mut self,
        approver: Option<Role>,
        reason: impl Fn(A) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let rule = move |arguments: &Value| match json::read(arguments) {
            Ok(arguments) => reason(arguments),
            Err(cause) => Some(format!("the approval rule could not read the arguments: {cause}")),
        };
        self.asks.push((Arc::new(rule), approver));
        self
    }

    /// Sets the least role that may call it.
    #[must_use]
    pub fn least_role(mut self, role: Role) -> Self {
        self.rules.least_role = role;
        self
    }

    /// Sets how long one call may take.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.rules.timeout = Some(timeout);
        self
    }

    /// Sets how often a turn may call it.
    #[must_use]
    pub fn max_calls(mut self, calls: u32) -> Self {
        self.rules.max_calls = Some(calls);
        self
    }

    /// Says what makes two calls the same effect: `key` gives equal values for their final arguments.
    ///
    /// While a once-only call is unknown, every further call of its tool needs approval. With a key, only a call with
    /// the same key does. In a fork, the key also decides which calls repeat one that was left out. Arguments that
    /// cannot be read as an `A` count as the same effect as any others.
    ///
    /// Without a key, arguments count as the same if they differ only in nulls, defaults, ignored fields or `1.0` for
    /// `1`. The key of `bash` is its command's words.
    ///
    /// ```
    /// # use keelwork_core::tool::Tool;
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Refund {
    ///     order: u32,
    ///     memo: String,
    /// }
    ///
    /// let refund = Tool::new("refund", "Refund an order", |_: Refund, _| async { Ok(()) })
    ///     .same_effect(|refund: Refund| refund.order);
    /// ```
    #[must_use]
    pub fn same_effect<A, K>(mut self, key: impl Fn(A) -> K + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned,
        K: Serialize,
    {
        self.effect_key = Some(Arc::new(move |arguments| {
            serde_json::to_value(key(json::read(arguments)?)).map_err(|cause| cause.to_string())
        }));
        self
    }

    /// Says that an earlier deploy called it `name`. Call it once for each such name.
    ///
    /// What is stored under that name then belongs to this tool: unknown calls go to its
    /// [`reconcile`](Self::reconcile), open and approved calls run it, and lists of tools' names include it. The model
    /// is offered only the present name. No other tool may have that name, or claim it too.
    #[must_use]
    pub fn formerly(mut self, name: impl Into<Arc<str>>) -> Self {
        self.rules.former_names.push(name.into());
        self
    }

    /// While a call of it is unknown, any call of it needs approval. A once-only tool has this rule unless it has a
    /// [`same_effect`](Self::same_effect). An idempotent tool otherwise needs approval only for the same arguments.
    #[must_use]
    pub fn doubt_blocks_all(mut self) -> Self {
        self.rules.doubt_blocks_all = true;
        self
    }

    /// Names where it acts, so that an approval given for one workspace does not hold in another.
    #[must_use]
    pub fn in_workspace(mut self, workspace: impl Into<Arc<str>>) -> Self {
        self.rules.workspace = Some(workspace.into());
        self
    }

    /// Its results, errors too, may hold an attacker's words. They are marked in the journal and fenced as data in the
    /// prompt, and from then on the session's calls that have effects or send data out need approval.
    #[must_use]
    pub fn untrusted(mut self) -> Self {
        self.rules.untrusted = true;
        self
    }

    /// Its arguments leave the process. In a session that holds untrusted content it needs approval even if it is
    /// read-only.
    #[must_use]
    pub fn sends_data(mut self) -> Self {
        self.rules.sends_data = true;
        self
    }

    /// It is offered and run only once the [`Skill`] of this name is loaded.
    #[must_use]
    pub fn in_skill(mut self, skill: impl Into<Arc<str>>) -> Self {
        self.rules.skill = Some(skill.into());
        self
    }

    /// Gives it a way to settle an unknown call. `look_up` must only read evidence, never act, and returns `None`
    /// while the evidence proves nothing.
    #[must_use]
    pub fn reconcile<A, F>(mut self, look_up: impl Fn(A, ReconcileContext) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned,
        F: Future<Output = Result<Option<Settlement>, ToolError>> + Send + 'static,
    {
        self.reconcile = Some(typed(look_up));
        self
    }

    /// Shows whoever must approve a call what it would change, as text or as a unified diff. `describe` must only read.
    ///
    /// Its answer is stored as the request's [`preview`](crate::event::ApprovalRequested::preview), and the model never
    /// sees it. If it fails or outlasts the tool's timeout, the approval is asked for without one.
    pub fn preview<A, F>(mut self, describe: impl Fn(A, ToolContext) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned,
        F: Future<Output = Result<String, ToolError>> + Send + 'static,
    {
        self.preview = Some(typed(describe));
        self
    }
}

/// For wrappers, such as a recorder.
impl Tool {
    /// The same tool with the same rules, run by `run`, which is given the original to [invoke](Self::invoke).
    #[must_use]
    pub fn around<F>(self, run: impl Fn(Tool, Value, ToolContext) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<ToolOutput, ToolError>> + Send + 'static,
    {
        let inner = self.clone();
        Self { run: typed(move |arguments, context| run(inner.clone(), arguments, context)), ..self }
    }

    /// The same tool under another name. It does not keep the present name as a [former](Self::formerly) one.
    #[must_use]
    pub fn renamed(self, name: &str) -> Self {
        let definition = ToolDefinition::new(name, self.definition.description(), self.definition.parameters().clone());
        Self { definition, ..self }
    }
}

/// What a [`ToolRegistry`] needs. These pass no gate: an application calls tools through its session instead.
impl Tool {
    /// What the model is shown.
    pub fn definition(&self) -> &ToolDefinition {
        &self.definition
    }

    /// What the gate enforces.
    pub fn rules(&self) -> &ToolRules {
        &self.rules
    }

    /// Its name, followed by its [former](Self::formerly) names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let name = self.definition.name();
        let former = self.rules.former_names.iter().map(|former| &**former);
        std::iter::once(name).chain(former.filter(move |former| *former != name))
    }

    /// Whether `name` is one of its [`names`](Self::names).
    pub fn answers_to(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    /// The [`same_effect`](Self::same_effect) key of `arguments`, or why they have none. `None` if it has no such rule.
    pub fn effect_key(&self, arguments: &Value) -> Option<Result<Value, String>> {
        self.effect_key.as_ref().map(|key| key(arguments))
    }

    /// Whether `arguments` can be read as its argument type. The error gives the path and the cause.
    pub fn accepts(&self, arguments: &Value) -> Result<(), String> {
        (self.fits)(arguments)
    }

    /// Why, by its own rules, a call with `arguments` needs approval, and the role of the second person who must give
    /// it, if one must.
    pub fn approval_rule(&self, arguments: &Value) -> Option<(String, Option<Role>)> {
        let applying = self.asks.iter().filter_map(|(rule, approver)| Some((rule(arguments)?, *approver)));
        applying.min_by_key(|(_, approver)| std::cmp::Reverse(*approver))
    }

    /// Runs it.
    pub fn invoke(&self, arguments: &Value, context: ToolContext) -> Pending<ToolOutput> {
        (self.run)(arguments, context)
    }

    /// Runs its [`reconcile`](Self::reconcile), if it has one.
    pub fn look_up(&self, arguments: &Value, context: ReconcileContext) -> Option<Pending<Option<Settlement>>> {
        self.reconcile.as_ref().map(|look_up| look_up(arguments, context))
    }

    /// Runs its [`preview`](Self::preview), if it has one.
    pub fn describe(&self, arguments: &Value, context: ToolContext) -> Option<Pending<String>> {
        self.preview.as_ref().map(|describe| describe(arguments, context))
    }
}

fn typed<A, C, T, F>(handler: impl Fn(A, C) -> F + Send + Sync + 'static) -> Handler<C, T>
where
    A: DeserializeOwned,
    T: Send + 'static,
    F: Future<Output = Result<T, ToolError>> + Send + 'static,
{
    Arc::new(move |arguments, context| match json::read(arguments) {
        Ok(arguments) => Box::pin(handler(arguments, context)),
        Err(cause) => Box::pin(std::future::ready(Err(ToolError::failed(cause)))),
    })
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tool").field("name", &self.definition.name()).field("rules", &self.rules).finish()
    }
}
