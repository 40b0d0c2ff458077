//! Whether a call may run, and with which arguments.

use std::sync::Arc;

use keelwork_core::event::{Origin, WaitKind};
use keelwork_core::hook::{self, CallRequest, Policy, Rewrite, Rewritten, Roles, Verdict};
use keelwork_core::message::{Refusal, ToolCall, ToolResult, ToolStatus};
use keelwork_core::state::{Approval, ApprovalStatus, OpenCall, SessionState};
use keelwork_core::tool::{Effect, TOOL_MISSING, Tool};
use keelwork_core::{Error, Result, Role, json, log::Durability};
use keelwork_support::spelling::closest;
use serde_json::Value;

use crate::agents::Caller;
use crate::approval::{Consent, edited_arguments};
use crate::{ToolsOptions, catalog::Registered, gate::TurnGate};

pub(crate) enum Decision<'a> {
    Go(Job<'a>),
    /// The call has an open wait.
    Wait,
}

pub(crate) enum Job<'a> {
    Run {
        call: &'a OpenCall,
        tool: &'a Tool,
        arguments: Arc<Value>,
    },
    /// Answer without running anything.
    Decline {
        call: &'a OpenCall,
        why: Declined,
    },
}

impl<'a> Job<'a> {
    pub(crate) fn call(&self) -> &'a OpenCall {
        match self {
            Self::Run { call, .. } | Self::Decline { call, .. } => call,
        }
    }
}

/// Why a call does not run.
pub(crate) enum Declined {
    Invalid(String),
    Refused(Refusal, String),
    /// Someone cancelled it while it waited for approval.
    Cancelled,
}

/// Why a call gets no further than a check.
enum Stop {
    Declined(Declined),
    /// A hook or a named agent is away for now, so the call stays open.
    Outage(Error),
}

impl From<Declined> for Stop {
    fn from(why: Declined) -> Self {
        Self::Declined(why)
    }
}

impl Stop {
    fn after_failed_hook(refusal: Refusal, error: Error) -> Self {
        if error.is_outage() { Self::Outage(error) } else { Declined::Refused(refusal, error.message().into()).into() }
    }
}

/// A call that has passed every check but approval.
pub(crate) struct Passed<'a> {
    pub(crate) tool: &'a Tool,
    pub(crate) request: CallRequest,
    /// Why a policy, or untrusted content, makes it need approval.
    pub(crate) asks: Vec<String>,
}

impl Declined {
    pub(crate) fn denied(cause: impl Into<String>) -> Self {
        Self::Refused(Refusal::Denied, cause.into())
    }

    pub(crate) fn into_result(self, open: &OpenCall) -> ToolResult {
        match self {
            Self::Invalid(cause) | Self::Refused(_, cause) if open.may_have_acted() => {
                open.unknown(&format!("it was interrupted and cannot be run again ({cause})"))
            }
            Self::Cancelled => open.abandoned("it was cancelled"),
            Self::Refused(reason, cause) => ToolResult::refused(&open.call, reason, &cause),
            Self::Invalid(cause) => {
                let mut result = ToolResult::new(&open.call, ToolStatus::Error, format!("Error: {cause}"));
                result.invalid = true;
                result
            }
        }
    }
}

/// Why `tool` may not run on a store of this durability, if it may not.
pub(crate) fn unsynced(tool: &Tool, durability: Durability, options: &ToolsOptions) -> Option<String> {
    (tool.rules().effect == Effect::Once && durability == Durability::Buffered && !options.allow_unsynced).then(|| {
        format!(
            "`{}` must run at most once, but the store is not fully synced, so a power cut could make it run twice; \
             sync the store fully or set `tools.allow_unsynced`",
            tool.definition().name()
        )
    })
}

/// Whether the call's tool asked a question whose answer is worth keeping until that tool is back. It is not if the call
/// is held open somewhere, or if the answer is from a page, such as a sign-in, on which the tool's presence may depend.
fn has_lasting_answer(state: &SessionState, call: &OpenCall) -> bool {
    let is_held_open = call.asked.as_ref().is_some_and(|asked| asked.has_begun);
    let question = state.last_question(call).filter(|_| call.is_asking() && !is_held_open);
    question.is_some_and(|it| it.answer().is_some() && matches!(it.wait.kind, WaitKind::Question { url: None, .. }))
}

impl TurnGate<'_> {
    /// Decides on `call`, given the jobs that are ahead of it and not yet done. It appends only approval events.
    pub(crate) async fn check<'a>(&'a self, call: &'a OpenCall, ahead: &[Job<'_>]) -> Result<Decision<'a>> {
        if self.must_wait(call)? {
            return Ok(Decision::Wait);
        }
        // A delegation that has begun is seen through. Each call of its child passes the gate itself.
        if let Some((registered, dispatch)) = self.catalog.get(&call.call.name).zip(call.dispatch.as_ref())
            && call.delegated.is_some()
        {
            let arguments = dispatch.arguments.as_ref().unwrap_or(&call.call.arguments).clone();
            return Ok(Decision::Go(Job::Run { call, tool: &registered.tool, arguments }));
        }
        let approval = self.approval_of(call)?;
        let why = match self.pass(call, approval.as_ref(), ahead).await {
            Err(Stop::Outage(error)) => return Err(error),
            Err(Stop::Declined(why)) => why,
            Ok(passed) => match self.consent(call, &passed, approval).await? {
                Consent::Given => {
                    return Ok(Decision::Go(Job::Run { call, tool: passed.tool, arguments: passed.request.arguments }));
                }
                Consent::Awaited => return Ok(Decision::Wait),
                Consent::Withheld(why) => Declined::denied(why),
                Consent::Cancelled => Declined::Cancelled,
            },
        };
        Ok(Decision::Go(Job::Decline { call, why }))
    }

    /// Whether the call's own code waits. If the call has waited and its tool is not here, the error leaves it open.
    fn must_wait(&self, call: &OpenCall) -> Result<bool> {
        let (is_in_its_code, has_its_answer) = self.turn.with_state(|state| {
            let approval = state.approval_of(call);
            let asks = approval.as_ref().is_some_and(|it| it.status == ApprovalStatus::Pending);
            let is_approved = approval.is_some_and(|it| it.is_usable()) && !call.is_asking();
            (state.open_wait(call).is_some() && !asks, is_approved || has_lasting_answer(state, call))
        });
        if !is_in_its_code && (has_its_answer || call.is_durable()) && self.catalog.get(&call.call.name).is_none() {
            let message = format!(
                "the call {} cannot continue after its wait, because this agent has no tool `{:.64}`; add the tool \
                 again, list the old name with `formerly` if it was renamed, or cancel the call",
                call.call.id, call.call.name
            );
            return Err(Error::new(TOOL_MISSING, message).with_retryable(true));
        }
        Ok(is_in_its_code)
    }

    /// The principal's role now.
    pub(crate) async fn role(&self) -> Result<Role> {
        match self.hooks::<dyn Roles>().pop() {
            Some(roles) => hook::attempt("roles", async { roles.role(self.turn.info().clone()).await }).await,
            None => Ok(self.turn.info().started.principal.role),
        }
    }

    /// The tools in no skill, then those of each skill in the order of loading, so that the list only grows at its end.
    pub(crate) fn offered(&self, role: Role, caller: Caller<'_>) -> Vec<&Tool> {
        let rank = |tool: &Tool| self.skills.iter().position(|skill| Some(skill) == tool.rules().skill.as_ref());
        let mut tools = Vec::new();
        let mut by_skill = vec![Vec::new(); self.skills.len()];
        for tool in self.catalog.iter().filter(|tool| self.permit(tool, role, caller).is_ok()) {
            match rank(tool) {
                Some(skill) => by_skill[skill].push(tool),
                None => tools.push(tool),
            }
        }
        let mut tools = self.narrow_to_found(tools);
        tools.extend(by_skill.into_iter().flatten());
        tools
    }

    async fn pass(&self, open: &OpenCall, approval: Option<&Approval>, ahead: &[Job<'_>]) -> Result<Passed<'_>, Stop> {
        let call = &open.call;
        let caller = self.caller_of(open).map_err(Stop::Outage)?;
        // Only a tool that exists is refused, since a refusal's name becomes a metric's label.
        let (registered, role) = match (self.catalog.get(&call.name), self.role().await) {
            (Some(registered), Ok(role)) => (registered, role),
            (Some(_), Err(error)) => return Err(Stop::after_failed_hook(Refusal::Forbidden, error)),
            (None, Ok(role)) => return Err(self.no_such_tool(call, role, caller).into()),
            (None, Err(_)) => return Err(Declined::Invalid(format!("there is no tool `{:.64}`.", call.name)).into()),
        };
        let tool = &registered.tool;
        // Steps that a durable tool has taken guard only a tool that is still durable.
        let has_steps = open.is_durable() && tool.rules().is_durable;
        let goes_on = has_steps || (open.is_asking() && !tool.rules().is_durable);
        let would_repeat =
            open.may_have_acted() && !goes_on && (open.is_durable() || tool.rules().effect == Effect::Once);
        if !open.may_run() || would_repeat {
            return Err(Declined::denied("it must run at most once").into());
        }
        self.permit(tool, role, caller)?;
        self.check_handoff(open, tool)?;
        if let Some(cause) = unsynced(tool, self.turn.info().durability, &self.gate.options) {
            return Err(Declined::Refused(Refusal::Forbidden, cause).into());
        }
        // A call that continues has been counted, and nothing that was said since has shaped its arguments.
        let continues = open.is_durable() || open.is_pending() || open.asked.is_some();
        let holds_untrusted = !continues
            && self
                .turn
                .with_state(|state| self.within_limits(state, tool, ahead).map(|()| state.holds_untrusted()))?;

        // Arguments that were dispatched or put to a person are final. Those that the person gave instead are new.
        let dispatched = open.dispatch.as_ref().map(|dispatch| dispatch.arguments.as_ref().unwrap_or(&call.arguments));
        let edited = approval.and_then(edited_arguments).filter(|_| dispatched.is_none());
        let settled = dispatched.or(edited).or(approval.map(|approval| &approval.request.arguments));
        let mut request = CallRequest::new(self.turn.info().clone(), call, tool.rules().effect);
        request.turn.agent = caller.map(|(name, _)| name.into());
        request.arguments = settled.unwrap_or(&call.arguments).clone();
        let mut fault = registered.fault_in(&request.arguments);
        let may_repair = settled.is_none() && request.turn.started.origin != Origin::Host;
        if let Some(repaired) = (fault.is_some() && may_repair).then(|| registered.repair(&call.arguments)).flatten() {
            fault = registered.fault_in(&repaired);
            request.arguments = repaired;
        }
        if *call.name != *tool.definition().name() {
            request.tool = tool.definition().name().into();
        }
        request.after_untrusted = request.turn.started.origin != Origin::Host && holds_untrusted;
        if let Some(fault) = fault {
            return Err(Declined::Invalid(format!("the arguments for `{}` are invalid: {fault}", call.name)).into());
        }
        if settled.is_none() || edited.is_some() {
            self.rewrite(registered, &mut request).await?;
        }
        let asks = self.judge(tool, &request).await?;
        Ok(Passed { tool, request, asks })
    }

    fn permit(&self, tool: &Tool, role: Role, caller: Caller<'_>) -> Result<(), Declined> {
        let name = tool.definition().name();
        let rules = tool.rules();
        let started = &self.turn.info().started;
        let by_model = started.origin != Origin::Host;
        if by_model {
            self.check_offered(tool, caller)?;
        }
        if started.settings.tools.as_ref().is_some_and(|active| !active.iter().any(|name| tool.answers_to(name))) {
            Err(Declined::Refused(Refusal::Inactive, format!("`{name}` is not active in this turn.")))
        } else if let Some(grant) = rules.grant.as_ref().filter(|grant| !started.grants.contains(*grant)) {
            Err(Declined::Refused(
                Refusal::Forbidden,
                format!("`{name}` needs the grant `{grant}`, which was not given."),
            ))
        } else if role < rules.least_role {
            Err(Declined::Refused(Refusal::Forbidden, format!("the user's role does not allow `{name}`.")))
        } else if let Some(skill) = rules.skill.as_ref().filter(|skill| by_model && !self.skills.contains(skill)) {
            let cause = format!("`{name}` is not active yet. Load the skill `{skill}`, then call it in a later reply.");
            Err(Declined::Refused(Refusal::Inactive, cause))
        } else {
            Ok(())
        }
    }

    fn within_limits(&self, state: &SessionState, tool: &Tool, ahead: &[Job<'_>]) -> Result<(), Declined> {
        let name = tool.definition().name();
        let used = |name: Option<&str>| {
            let counts =
                |job: &&Job<'_>| matches!(job, Job::Run { call, .. } if name.is_none_or(|n| *call.call.name == *n));
            state.last_turn().map_or(0, |turn| turn.calls_used(name)) as usize + ahead.iter().filter(counts).count()
        };
        let limit = self.gate.options.max_calls;
        if used(None) >= limit as usize {
            let cause = format!("this turn has made its {limit} tool calls. Answer with what you have.");
            return Err(Declined::Refused(Refusal::CallLimit, cause));
        }
        match tool
            .rules()
            .max_calls
            .filter(|limit| tool.names().map(|name| used(Some(name))).sum::<usize>() >= *limit as usize)
        {
            Some(limit) => Err(Declined::Refused(
                Refusal::ToolCallLimit,
                format!("this turn has made its {limit} calls of `{name}`."),
            )),
            None => Ok(()),
        }
    }

    async fn rewrite(&self, registered: &Registered, request: &mut CallRequest) -> Result<(), Stop> {
        for hook in self.hooks::<dyn Rewrite>() {
            let answer = hook::attempt("rewrite", async { hook.rewrite(request.clone()).await }).await;
            if let Rewritten::Replace(arguments) =
                answer.map_err(|error| Stop::after_failed_hook(Refusal::Denied, error))?
            {
                let too_deep = json::is_too_deep(&arguments).then(|| "they are nested too deeply".to_owned());
                if let Some(fault) = too_deep.or_else(|| registered.fault_in(&arguments)) {
                    return Err(Declined::denied(format!("the rewrite hook gave invalid arguments: {fault}")).into());
                }
                request.arguments = Arc::new(arguments);
            }
        }
        Ok(())
    }

    /// Asks every policy, and gives the reasons for approval.
    async fn judge(&self, tool: &Tool, request: &CallRequest) -> Result<Vec<String>, Stop> {
        let can_harm = request.effect != Effect::ReadOnly || tool.rules().sends_data;
        let exempt = self.gate.options.allow_after_untrusted.iter().any(|name| tool.answers_to(name));
        let mut asks = Vec::new();
        let mut suspect = request.after_untrusted && can_harm && !exempt;
        for hook in self.hooks::<dyn Policy>() {
            match hook::attempt("policy", async { hook.check(request.clone()).await }).await {
                Ok(Verdict::Allow) => {}
                Ok(Verdict::AllowAfterUntrusted) => suspect = false,
                Ok(Verdict::Ask(reason)) => asks.push(reason),
                Ok(Verdict::Deny(reason)) => return Err(Declined::denied(reason).into()),
                Err(error) => return Err(Stop::after_failed_hook(Refusal::Denied, error)),
            }
        }
        asks.extend(suspect.then(|| "the conversation holds untrusted content, which may be behind this call".into()));
        Ok(asks)
    }

    fn no_such_tool(&self, call: &ToolCall, role: Role, caller: Caller<'_>) -> Declined {
        let mut names: Vec<_> = self.offered(role, caller).into_iter().map(|tool| tool.definition().name()).collect();
        // Memory withdraws a tool that is of no use yet, so a model is told only of those that its request held. That
        // list is out of date if a tool on it is gone, as after a deploy.
        let (configured, has_replied) = self
            .turn
            .with_state(|state| (state.configured().clone(), state.last_turn().is_some_and(|turn| turn.steps > 0)));
        let requested = &configured.tools;
        let is_current = requested.iter().all(|tool| names.contains(&tool.name()));
        if is_current && has_replied && configured != Default::default() {
            names.retain(|name| requested.iter().any(|tool| tool.name() == *name));
        }
        let remedy = match closest(&call.name, names.iter().copied()) {
            Some(meant) => format!("Did you mean `{meant}`?"),
            None if names.is_empty() => "No tools are available.".into(),
            None => format!("The tools are: {}.", names.join(", ")),
        };
        Declined::Invalid(format!("there is no tool `{:.64}`. {remedy}", call.name))
    }
}
