//! What a turn needs in order to have named agents, and to run the turns that it delegates.

use std::sync::Arc;

use keelwork_core::hook::OutputCheck;
use keelwork_core::model::ModelChoice;
use keelwork_core::plugin::{Port, Ports};
use keelwork_core::sessions::{Begin, NewTurn};
use keelwork_core::turn::{Outcome, TurnRunner};
use keelwork_core::{Error, Result, SessionKey, async_trait};
use keelwork_support::spelling::closest;
use tracing::{Instrument, instrument::WithSubscriber};

use crate::steps::{IsAwaited, Steps};

impl Steps {
    /// The model of the named agent that will take `turn`, if that agent has its own.
    pub(crate) async fn model_of_named_agent(
        &self,
        session: &SessionKey,
        turn: &NewTurn,
    ) -> Result<Option<ModelChoice>> {
        let any_has_one = self.agents.iter().flat_map(|agents| agents.0.values()).any(|spec| spec.model.is_some());
        if !any_has_one || turn.returns_to_root {
            return Ok(None);
        }
        Ok(match &turn.settings.agent {
            Some(name) => self.own_model(Some(name)),
            None => self.own_model(self.sessions().state(session).await?.agent()),
        })
    }

    /// The model of the named agent `name`, if it has its own.
    pub(crate) fn own_model(&self, name: Option<&Arc<str>>) -> Option<ModelChoice> {
        let (_, spec) = self.agents.as_ref()?.get(name?)?;
        spec.model.as_deref().map(Into::into)
    }

    /// The ports that a turn needs for its named agents, given those of its caller. A child has the caller's too, but for
    /// the checks of the parent's own output. It is awaited for as long as its parent is, and never with no `is_awaited`.
    pub(crate) fn agent_ports(&self, of_caller: &Ports, is_awaited: Option<&IsAwaited>) -> Option<Ports> {
        let agents = self.agents.as_ref()?;
        let ports = of_caller.without(<dyn OutputCheck>::NAME);
        let is_awaited = is_awaited.cloned().unwrap_or_else(|| Arc::new(|| false));
        let runner: Arc<dyn TurnRunner> = Arc::new(ChildRunner { steps: self.clone(), ports, is_awaited });
        Some(Ports::new().with(agents.clone()).with(self.sessions().clone()).with(runner))
    }

    /// `graph.invalid` if a named agent has the root agent's name, by which a turn could not tell them apart.
    pub(crate) fn check_names(&self) -> Result<()> {
        let root = self.agent();
        if self.agents.as_ref().is_some_and(|agents| agents.get(root.as_str()).is_some()) {
            return Err(Error::new(
                "graph.invalid",
                format!("`{root}` is the root agent's name; give the named agent a different name"),
            ));
        }
        Ok(())
    }

    /// Checks the agent that a new turn names, and gives the turn that agent's present name and output schema.
    pub(crate) fn choose_agent(&self, turn: &mut NewTurn) -> Result<()> {
        let Some(chosen) = turn.settings.agent.take() else { return Ok(()) };
        let agents = self.agents.as_deref();
        if let Some((name, spec)) = agents.and_then(|agents| agents.get(&chosen)) {
            turn.settings.agent = Some(name.into());
            if turn.settings.output_schema.is_none() {
                turn.settings.output_schema = spec.output_schema.clone().map(Arc::new);
            }
            return Ok(());
        }
        let root = self.agent();
        if *chosen == *root.as_str() {
            turn.returns_to_root = true;
            return Ok(());
        }
        let named = agents.into_iter().flat_map(|agents| agents.0.keys().map(String::as_str));
        let names: Vec<_> = std::iter::once(root.as_str()).chain(named).collect();
        let remedy = match closest(&chosen, names.iter().copied()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("the agents are: {}", names.join(", ")),
        };
        Err(Error::new("input.unknown_agent", format!("there is no agent {chosen:.64?}; {remedy}")))
    }
}

/// Runs each delegated turn on a task of its own. It takes no place among the agent's turns, since its parent has one.
struct ChildRunner {
    steps: Steps,
    ports: Ports,
    is_awaited: IsAwaited,
}

#[async_trait]
impl TurnRunner for ChildRunner {
    async fn run(&self, begin: Begin) -> Result<Option<Outcome>> {
        let steps = self.steps.clone();
        let ports = self.ports.clone();
        let is_awaited = self.is_awaited.clone();
        let work = async move { steps.run_under(begin, &ports, None, &is_awaited).await };
        let ended = tokio::spawn(work.in_current_span().with_current_subscriber()).await;
        ended.unwrap_or_else(|_| Err(Error::panicked("turn.panicked", "a delegated turn")))
    }
}
