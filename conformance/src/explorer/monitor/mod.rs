//! Watching agents at work, and judging afterwards whether they kept their promises.

mod effects;
mod journal;
mod log;
mod seen;
mod steps;
mod storage;
mod violation;

use std::{collections::BTreeSet, fmt, sync::Arc};

use futures_util::StreamExt;
use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{Model, ModelChoice, ModelObserver, ModelProfile, ModelRequest};
use keelwork_core::tool::{Effect, Tool, ToolContext, ToolError};
use keelwork_core::{Result, SessionKey, async_trait, event::Event, log::SessionLog, sessions::Subscription};
use parking_lot::Mutex;
use serde_json::Value;
pub use violation::{Promise, Violation};

use self::journal::Journal;
use self::seen::{Acted, Claim, Invocation, IsEvent, Seen, StepSeen};
use self::violation::Violations;
use super::flow::{StepRun, around_steps};
use super::renames::Renames;
use crate::{check_history, store::Intercepted};

/// Watches the stores, tools and models of any number of agents, and checks each [`Promise`] from what it saw and from
/// its own reading of the records. Clones are the same monitor.
///
/// Every write must go through a handle that it [watches](Self::log). It keeps all that it sees, so it is for tests of
/// up to some thousands of events.
#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<Seen>>);

/// The violations, and what the explorer needs to tell whether a scenario is worth exploring.
pub(super) struct Verdict {
    pub(super) violations: Vec<Violation>,
    journals: Vec<(SessionKey, Vec<Event>)>,
    pub(super) stored_events: bool,
    pub(super) watched: BTreeSet<String>,
    /// The tools that were dispatched with effects and not watched.
    pub(super) unwatched: BTreeSet<String>,
}

impl Monitor {
    /// A monitor that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn with_renames(renames: Renames) -> Self {
        let monitor = Self::new();
        monitor.0.lock().renames = renames;
        monitor
    }

    /// Notes that a deploy calls the tool `old` by the name `new`, so that a call of one may repeat a call of the other.
    pub fn rename(&self, old: impl Into<String>, new: impl Into<String>) {
        self.0.lock().renames.insert(old.into(), new.into());
    }

    /// Watches one process's handle of the store.
    pub fn log(&self, log: impl SessionLog) -> Arc<dyn SessionLog> {
        let mut seen = self.0.lock();
        seen.handles += 1;
        Arc::new(Intercepted::new(Arc::new(log), log::Listener { monitor: self.clone(), handle: seen.handles }))
    }

    /// Watches the histories that `model` is sent.
    pub fn model(&self, model: impl Model) -> Arc<dyn Model> {
        Arc::new(WatchedModel { monitor: self.clone(), model })
    }

    /// Watches when `tool`, and each step of a durable tool, runs. It is taken at its word: `Ok` means that it acted, and `ToolError::failed` that it
    /// did not.
    pub fn tool(&self, tool: Tool) -> Tool {
        let monitor = self.clone();
        self.0.lock().tools.insert(tool.definition().name().to_owned());
        tool.around(move |tool, arguments, context| {
            let monitor = monitor.clone();
            async move {
                let index = monitor.invoked(&tool, &arguments, &context);
                let watching = monitor.clone();
                let context = around_steps(context, move |step| Box::pin(watching.clone().step(index, step)));
                let result = tool.invoke(&arguments, context).await;
                monitor.0.lock().invocations[index].acted = Acted::by(&result, tool.rules().effect);
                result
            }
        })
    }

    /// Notes that a caller has just been told of `what`. An event of `session` for which `is_it` holds must be
    /// committed by now, and must stay.
    pub fn acknowledged(
        &self,
        session: &SessionKey,
        what: impl Into<String>,
        is_it: impl Fn(&Event) -> bool + Send + Sync + 'static,
    ) {
        self.claim(session, false, what.into(), Arc::new(is_it));
    }

    /// As [`acknowledged`](Self::acknowledged), for a request that `session` may have passed on to a turn that it
    /// delegated, such as a decision. The event may be in any session of the same owner.
    pub fn acknowledged_through(
        &self,
        session: &SessionKey,
        what: impl Into<String>,
        is_it: impl Fn(&Event) -> bool + Send + Sync + 'static,
    ) {
        self.claim(session, true, what.into(), Arc::new(is_it));
    }

    fn claim(&self, session: &SessionKey, may_be_passed_on: bool, what: String, is_it: IsEvent) {
        let mut seen = self.0.lock();
        let claim = Claim { at: seen.moment(), session: session.clone(), may_be_passed_on, what, is_it };
        seen.claims.push(claim);
    }

    /// Counts each stored event that `events` announces as [acknowledged](Self::acknowledged). It spawns a task on the
    /// current Tokio runtime.
    pub fn subscribe(&self, session: &SessionKey, mut events: Subscription) {
        let (monitor, session) = (self.clone(), session.clone());
        // As JSON, since an image that is read back has not got its bytes.
        let content = |event: &Event| (event.seq, event.turn, serde_json::to_value(&event.body).ok());
        tokio::spawn(async move {
            while let Some(Ok(event)) = events.next().await {
                let Some(seq) = event.seq else { continue };
                let (what, told) = (format!("`{}` as event {seq}", event.kind()), content(&event));
                monitor.acknowledged(&session, what, move |stored| stored.seq == told.0 && content(stored) == told);
            }
        });
    }

    /// Reads every session that it has seen from `log`, and returns the broken promises. Call it when all work should
    /// be over.
    pub async fn check(&self, log: &dyn SessionLog) -> Vec<Violation> {
        self.verdict(log).await.violations
    }

    /// As [`check`](Self::check), and also gives the events of each session, removed ones included, for checks of your own.
    pub async fn check_and_read(&self, log: &dyn SessionLog) -> (Vec<Violation>, Vec<(SessionKey, Vec<Event>)>) {
        let verdict = self.verdict(log).await;
        (verdict.violations, verdict.journals)
    }

    pub(super) async fn verdict(&self, log: &dyn SessionLog) -> Verdict {
        let (seen, mut found, mut events) = (self.0.lock().clone(), Violations::default(), Vec::new());
        for traffic in &seen.sessions {
            events.push(storage::check(log, traffic, &mut found).await.unwrap_or_else(|error| {
                found.add(Promise::GaplessJournal, format!("session `{}` cannot be read: {error}", traffic.key.id));
                Vec::new()
            }));
        }
        let sessions = seen.sessions.iter().zip(&events);
        let journals: Vec<_> = sessions.map(|(traffic, events)| Journal::read(traffic, events, &mut found)).collect();
        effects::check(&seen, &journals, &mut found);
        steps::check(&seen, &journals, &mut found);
        for fault in &seen.refused {
            found.add(Promise::ValidHistory, format!("in a request to the model, {fault}"));
        }
        if let Some(Claim { what, session, .. }) = seen.claims.iter().find(|claim| !was_stored(claim, &journals)) {
            let seen = format!("a caller was told of {what} in session `{}`, which was not stored", session.id);
            found.add(Promise::AcknowledgedIsStored, seen);
        }

        let dispatches = journals.iter().flat_map(|journal| &journal.calls).flat_map(|call| &call.dispatches);
        let acting = dispatches.filter(|it| it.record.effect != Effect::ReadOnly).map(|it| it.record.tool.to_string());
        let unwatched = acting.filter(|tool| !seen.tools.contains(tool)).collect();
        let stored_events = events.iter().any(|events| !events.is_empty());
        let journals = seen.sessions.iter().map(|traffic| traffic.key.clone()).zip(events).collect();
        Verdict { violations: found.0, journals, stored_events, watched: seen.tools.clone(), unwatched }
    }

    async fn step(self, invocation: usize, step: StepRun<'_>) -> Result<Value, ToolError> {
        let StepRun { name, effect, key, work } = step;
        let index = {
            let mut seen = self.0.lock();
            let at = seen.moment();
            seen.steps.push(StepSeen { at, invocation, name, key, effect, acted: Acted::Perhaps });
            seen.steps.len() - 1
        };
        let result = work.await;
        self.0.lock().steps[index].acted = Acted::by(&result, effect);
        result
    }

    fn invoked(&self, tool: &Tool, arguments: &Value, context: &ToolContext) -> usize {
        let needs_approval = tool.approval_rule(arguments).is_some();
        let mut seen = self.0.lock();
        let invocation = Invocation {
            at: seen.moment(),
            session: context.session().clone(),
            call: context.call().clone(),
            key: context.idempotency_key().to_owned(),
            tool: tool.definition().name().to_owned(),
            effect: tool.rules().effect,
            arguments: arguments.clone(),
            needs_approval,
            is_durable: tool.rules().is_durable,
            acted: Acted::Perhaps,
        };
        seen.invocations.push(invocation);
        seen.invocations.len() - 1
    }
}

fn was_stored(claim: &Claim, journals: &[Journal<'_>]) -> bool {
    let may_hold_it =
        |key: &SessionKey| *key == claim.session || (claim.may_be_passed_on && key.owner == claim.session.owner);
    journals.iter().filter(|journal| may_hold_it(&journal.traffic.key)).any(|journal| {
        let confirmed = Some(journal.traffic.confirmed_by(claim.at));
        journal.events.iter().any(|event| event.seq <= confirmed && (claim.is_it)(event))
    })
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}

struct WatchedModel<M> {
    monitor: Monitor,
    model: M,
}

#[async_trait]
impl<M: Model> Model for WatchedModel<M> {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        self.monitor.0.lock().refused.extend(check_history(&request.messages).err().map(|why| why.to_string()));
        self.model.generate(request, observer).await
    }

    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        self.model.profile(choice)
    }
}
