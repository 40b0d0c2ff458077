//! The `ToolRegistry` port: the order in which a batch is checked and run.

use std::sync::{Arc, OnceLock};
use std::{collections::HashMap, fmt, time::Duration};

use futures_util::{StreamExt, stream};
use keelwork_core::agent::NamedAgents;
use keelwork_core::event::{ChildReport, Settlement};
use keelwork_core::guardrail::{GuardRequest, Subject};
use keelwork_core::hook::{HookError, PromptSection};
use keelwork_core::plugin::{Port, Ports};
use keelwork_core::state::OpenCall;
use keelwork_core::tool::{
    AgentAction, Batch, ClientTool, Effect, Reconcile, ReconcileContext, Skill, Tool, ToolDefinition, ToolRegistry,
    ToolSource,
};
use keelwork_core::turn::{Turn, TurnInfo};
use keelwork_core::{CallId, Error, Grants, Principal, Result, Role, SecretSource, async_trait, catch_panic};
use keelwork_support::guardrail::Guardrails;
use keelwork_support::redaction::{cut, redact};
use parking_lot::Mutex;
use serde_json::Value;

use crate::catalog::{Catalog, LiveCatalog, report};
use crate::check::{Decision, Job};
use crate::dispatch::Answer;
use crate::{ToolsOptions, agents, guarded, skills::Skills};

const MAX_CLIENT_TOOLS: usize = 128;

/// The registry of tools, and the one way to run them.
///
/// It is also the [`PromptSection`] that lists its skills: with no graph, give it to the loop as one.
///
/// # Checks
///
/// A refusal counts against no limit of calls. A turn's grants are those of `tools.grants`, of the builder and of the
/// turn itself. A name in `tools.ask` that a `ToolSource` may yet offer is only a warning. A result is redacted and
/// then cut at `tools.max_result_bytes`.
///
/// `format` is checked in typed output only. A schema may nest 64 levels deep, and a pattern with look-around or a
/// back-reference fails a value after 100,000 steps.
///
/// When a model's arguments or typed output do not fit, these slips are repaired, provided that the result then fits:
///
/// | The model sent | It becomes |
/// | --- | --- |
/// | A list, object, number or boolean written as a string, such as `"[1, 2]"` or `"5"` | That value |
/// | `null` for an optional field that does not take it | The field is left out |
/// | A remark under an unknown key such as `description` or `explanation` | It is left out, if it stands beside a `command` or every text field is set |
///
/// Hooks, approval rules, the person who approves and the tool all see the repaired arguments. The journal keeps both
/// versions. A call that the host makes is never repaired.
///
/// # Approvals
///
/// - An approval is bound to one call: its session, tool, final arguments, workspace and requester.
/// - All the requests of a batch are shown together, and can be decided in any order. The calls still run in order.
/// - If a call that it may repeat becomes unknown meanwhile, approval is asked for again.
/// - Edited arguments pass the schema, the hooks, the approval rules and the guard against repeats again. The journal
///   has both versions, and the model is told. An edit that needs a higher role than the approver's opens a new
///   approval.
/// - A preview is redacted and passes the guardrails as a result does.
///
/// # Unknown outcomes
///
/// A once-only tool that is cancelled or times out has 250 ms to notice `call.cancellation()` and say how it ended. An
/// idempotent tool's errors are plain errors unless it returns `ToolError::unknown`. If the model then calls it again,
/// that is a new call with a new key.
pub struct Gate {
    tools: LiveCatalog,
    pub(crate) skills: Skills,
    pub(crate) options: ToolsOptions,
    hooks: Ports,
}

/// Whoever holds secrets, of the agent's and of one turn's.
pub(crate) type Secrets = Arc<Vec<Arc<dyn SecretSource>>>;

/// The gate as one turn sees it, with that turn's own tools and hooks.
pub(crate) struct TurnGate<'a> {
    pub(crate) gate: &'a Gate,
    pub(crate) turn: &'a Turn,
    pub(crate) catalog: Arc<Catalog>,
    /// The skills whose tools are active, in the order of their loading.
    pub(crate) skills: Vec<Arc<str>>,
    secrets: OnceLock<Secrets>,
    /// Those of the delegations that have ended, until their results are appended.
    pub(crate) final_reports: Mutex<HashMap<CallId, ChildReport>>,
}

impl Gate {
    /// A gate with the default options and no hooks.
    ///
    /// # Errors
    ///
    /// `tool.invalid` if a name or a schema is one that providers refuse, or if a name is used twice.
    pub fn new(tools: impl IntoIterator<Item = Tool>) -> Result<Self> {
        let ports = tools.into_iter().fold(Ports::new(), |ports, tool| ports.with(Arc::new(tool)));
        Self::from_ports(&ports, ToolsOptions::default())
    }

    /// A gate of the [`Tool`]s, [`ToolSource`]s, [`Skill`]s, [`SecretSource`]s and [hooks](keelwork_core::hook) in
    /// `ports`.
    ///
    /// # Errors
    ///
    /// Those of [`new`](Self::new). Also `skill.invalid`, and `tool.invalid` if [`ask`](ToolsOptions::ask) names a tool
    /// that is not there and that no source [may offer](ToolSource::may_offer).
    pub fn from_ports(ports: &Ports, options: ToolsOptions) -> Result<Self> {
        let skills = Skills::new(ports.all::<Skill>().cloned())?;
        let mut catalog = Catalog::default();
        let mut faults = catalog.extend(
            tools_in(ports).chain(skills.tools()).chain(options.ask_user.then(Tool::ask_user)).collect(),
            &skills,
        );
        let tools = LiveCatalog::new(catalog, ports.all::<dyn ToolSource>().cloned().collect(), options.search_above);
        faults.extend(tools.faults_in("tools.ask", &options.ask, &skills));
        report(faults)?;
        ports.get::<NamedAgents>().map_or(Ok(()), |named| agents::check_tools(named, &tools, &skills))?;
        Ok(Self { tools, skills, options, hooks: ports.clone() })
    }

    pub(crate) fn timeout_of(&self, tool: &Tool) -> Duration {
        tool.rules().timeout.unwrap_or(Duration::from_secs(self.options.timeout_seconds.into()))
    }

    pub(crate) fn approval_time_of(&self, tool: &Tool) -> Duration {
        tool.rules().approval_time.unwrap_or(Duration::from_secs(self.options.approval_seconds.into()))
    }

    /// The agent's tools as they are now, those in a turn's `ports`, and its client's.
    fn catalog_with(&self, ports: &Ports, client_tools: &[ClientTool]) -> Result<Arc<Catalog>> {
        let mut catalog = self.tools.current(&self.skills);
        if ports.contains(Tool::NAME) {
            report(Arc::make_mut(&mut catalog).extend(tools_in(ports).collect(), &self.skills))?;
        }
        if ports.contains(<dyn ToolSource>::NAME) {
            let lists: Vec<_> = ports.all::<dyn ToolSource>().map(|source| source.tools()).collect();
            Arc::make_mut(&mut catalog).extend_from_sources(&lists, &self.skills, self.options.search_above);
        }
        if !client_tools.is_empty() {
            report(Arc::make_mut(&mut catalog).extend(client_tools.iter().map(Tool::from).collect(), &self.skills))?;
        }
        Ok(catalog)
    }

    fn for_turn<'a>(&'a self, turn: &'a Turn) -> Result<TurnGate<'a>> {
        let catalog = self.catalog_with(turn.ports(), &turn.info().started.settings.client_tools)?;
        Ok(TurnGate {
            gate: self,
            turn,
            catalog,
            skills: self.skills.active(turn),
            secrets: OnceLock::new(),
            final_reports: Mutex::default(),
        })
    }
}

fn tools_in(ports: &Ports) -> impl Iterator<Item = Tool> {
    ports.all::<Tool>().map(|tool| Tool::clone(tool))
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("options", &self.options).field("ports", &self.hooks).finish_non_exhaustive()
    }
}

#[async_trait]
impl PromptSection for Gate {
    async fn section(&self, _: TurnInfo) -> Result<Option<String>, HookError> {
        Ok(self.skills.catalogue())
    }
}

#[async_trait]
impl ToolRegistry for Gate {
    fn grants(&self) -> Grants {
        self.options.grants.clone()
    }

    fn check_client_tools(&self, tools: &[ClientTool], ports: &Ports) -> Result<()> {
        if tools.len() > MAX_CLIENT_TOOLS {
            return report(vec![format!("a turn can have at most {MAX_CLIENT_TOOLS} client tools; give it fewer")]);
        }
        self.catalog_with(ports, tools).map(drop)
    }

    fn check_arguments(&self, tool: &str, arguments: &Value, ports: &Ports) -> Result<()> {
        let Some(fault) = self.catalog_with(ports, &[])?.get(tool).and_then(|it| it.fault_in(arguments)) else {
            return Ok(());
        };
        let message = format!("the arguments for `{tool}` are invalid, so the decision was not recorded: {fault}");
        Err(Error::new("approval.invalid_arguments", message))
    }

    fn tool(&self, name: &str) -> Option<Tool> {
        self.tools.current(&self.skills).get(name).map(|registered| registered.tool.clone())
    }

    async fn offer(&self, turn: &Turn) -> Result<Arc<[ToolDefinition]>> {
        let mut gate = self.for_turn(turn)?;
        gate.invoke_skill().await?;
        gate.match_skills().await?;
        gate.skills = self.skills.active(turn);
        let role = match gate.role().await {
            Err(error) if error.is_outage() => return Err(error),
            role => role.unwrap_or(Role::Guest),
        };
        Ok(gate.offered(role, turn.named_agent()?).into_iter().map(|tool| tool.definition().clone()).collect())
    }

    async fn run(&self, turn: &Turn) -> Result<Batch> {
        self.for_turn(turn)?.run().await
    }

    async fn reconcile(&self, reconcile: Reconcile) -> Result<Option<Settlement>> {
        let Reconcile { session, call, context, ports, .. } = reconcile;
        if call.waited_in_original {
            return Ok(None);
        }
        let catalog = self.catalog_with(&ports, &[])?;
        let Some(tool) = catalog.get(&call.tool).map(|it| &it.tool) else { return Ok(None) };
        let mut request = GuardRequest::new(Subject::Result, session.clone(), Principal::owner(&session.owner));
        request.context = context.clone();
        let context = ReconcileContext::new(session, call.key.clone()).with_turn_context(context);
        let look_up = catch_panic(async { Some(tool.look_up(&call.arguments, context)?.await) });
        let Ok(Some(Some(found))) = tokio::time::timeout(self.timeout_of(tool), look_up).await else { return Ok(None) };
        let found = found.inspect_err(|_| tracing::warn!(tool = &*call.tool, "reconcile failed"));
        let Ok(Some(mut settlement)) = found else { return Ok(None) };
        let secrets: Vec<_> = self.hooks.all::<dyn SecretSource>().chain(ports.all()).cloned().collect();
        let evidence = redact(&secrets, settlement.evidence);
        let evidence = guarded::evidence(Guardrails::new(&ports, request), &call.tool, evidence).await;
        settlement.evidence = cut(evidence, self.options.max_result_bytes);
        settlement.untrusted |= tool.rules().untrusted;
        Ok(Some(settlement))
    }
}

impl TurnGate<'_> {
    /// The agent's services for `P`, then the turn's.
    pub(crate) fn hooks<P: Port + ?Sized>(&self) -> Vec<Arc<P>> {
        self.gate.hooks.all::<P>().chain(self.turn.ports().all::<P>()).cloned().collect()
    }

    pub(crate) fn secrets(&self) -> &Secrets {
        self.secrets.get_or_init(|| Arc::new(self.hooks()))
    }

    /// Calls keep their order. A run of read-only ones and delegations goes together, and none goes past one that waits.
    async fn run(&self) -> Result<Batch> {
        let info = self.turn.info();
        let calls: Vec<_> = self.turn.with_state(|state| state.calls_of(info.number).cloned().collect());
        let mut rest = calls.iter();
        let batch = self.run_in_order(&mut rest).await?;
        if batch != Batch::Suspended {
            return Ok(batch);
        }
        // The later calls are checked now so that a person sees all the batch's requests at once. Only the delegations
        // that have begun go on.
        let mut delegations = Vec::new();
        for call in rest {
            let decision = info.cancellation.guard(self.check(call, &[])).await.ok().transpose()?;
            if let Some(Decision::Go(job)) = decision.filter(|_| call.delegated.is_some()) {
                delegations.push(job);
            }
        }
        self.finish(&mut delegations).await?;
        Ok(info.cancellation.reason().map_or(Batch::Suspended, Batch::Cancelled))
    }

    /// Works through `calls` until one waits or the turn's signal fires.
    async fn run_in_order<'a>(&'a self, calls: &mut std::slice::Iter<'a, OpenCall>) -> Result<Batch> {
        let mut ready = Vec::new();
        for call in calls {
            let rules = self.catalog.get(&call.call.name).map(|it| it.tool.rules());
            let alone = rules.is_some_and(|rules| match rules.agent_action {
                Some(AgentAction::Delegate(_)) => false,
                Some(AgentAction::HandOff(_) | AgentAction::HandBack) => true,
                None => rules.effect != Effect::ReadOnly || rules.is_durable,
            });
            if alone && let Some(stopped) = self.finish(&mut ready).await? {
                return Ok(stopped);
            }
            match self.turn.info().cancellation.guard(self.check(call, &ready)).await {
                Err(reason) => return Ok(Batch::Cancelled(reason)),
                Ok(decision) => match decision? {
                    Decision::Go(job) => ready.push(job),
                    Decision::Wait => return Ok(self.finish(&mut ready).await?.unwrap_or(Batch::Suspended)),
                },
            }
            if alone && let Some(stopped) = self.finish_and_reconcile(&call.call.id, &mut ready).await? {
                return Ok(stopped);
            }
        }
        Ok(self.finish(&mut ready).await?.unwrap_or(Batch::Answered))
    }

    /// As [`finish`](Self::finish), for a call with effects. If it ends unknown, evidence is sought at once, so that
    /// the next call needs no approval because of a doubt that the tool can clear.
    async fn finish_and_reconcile(&self, call: &CallId, jobs: &mut Vec<Job<'_>>) -> Result<Option<Batch>> {
        let stopped = self.finish(jobs).await?;
        if self.turn.with_state(|state| state.unknown_calls().iter().any(|unknown| unknown.call == *call)) {
            self.gate.reconcile_all(self.turn).await?;
        }
        Ok(stopped)
    }

    /// Does the jobs and appends their results in order. It says why, if one is left without a result.
    async fn finish(&self, jobs: &mut Vec<Job<'_>>) -> Result<Option<Batch>> {
        // The usual batch needs none of the machinery for running several calls at once.
        if jobs.len() <= 1 {
            let Some(job) = jobs.pop() else { return Ok(None) };
            return self.record(job.call(), self.perform(job).await?);
        }
        let running: Vec<_> = jobs.drain(..).map(|job| async { (job.call(), self.perform(job).await) }).collect();
        let mut results = stream::iter(running).buffered(self.gate.options.concurrency.max(1));
        let mut stopped = None;
        // A failure waits for the other jobs, since dropping a delegation would cut off its child's effects.
        let mut failure = None;
        while let Some((call, answer)) = results.next().await {
            // A read behind a call with no result is simply run again later. A delegation's answer is stored at once.
            let is_next = stopped.is_none() && failure.is_none();
            match answer {
                Ok(answer) if is_next || self.final_reports.lock().contains_key(&call.call.id) => {
                    stopped = stopped.or(self.record(call, answer)?);
                }
                Ok(_) => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        if let Some(error) = failure {
            return Err(error);
        }
        Ok(self.turn.info().cancellation.reason().filter(|_| stopped.is_some()).map(Batch::Cancelled).or(stopped))
    }

    /// Appends a call's result, or says why it has none.
    fn record(&self, call: &OpenCall, answer: Answer) -> Result<Option<Batch>> {
        let result = match answer {
            Answer::Done(result) => result,
            Answer::Waits => return Ok(Some(Batch::Suspended)),
            Answer::Stopped(reason) => return Ok(Some(Batch::Cancelled(reason))),
        };
        let loaded = self.loading_by(&result)?.or(self.finding_by(&result)?);
        let with_it = loaded.into_iter().chain(self.handoff_by(call, &result)?).chain(self.take_report(call, &result));
        self.turn.append_all(with_it.chain([call.ending_with(result)]).collect()).map(|()| None)
    }
}
