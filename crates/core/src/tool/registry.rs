//! The port through which every call passes.

use std::sync::Arc;

use async_trait::async_trait;

use serde_json::Value;

use super::{ClientTool, Tool, ToolDefinition};
use crate::event::{EventBody, Settlement, ToolReconciled};
use crate::plugin::Ports;
use crate::{
    CancelReason, Error, Grants, Result, SessionKey,
    state::UnknownCall,
    turn::{Ending, Turn, TurnContext},
};

/// The code of the [outage](Error::is_outage) when a call has waited and this process lacks its tool. Another process,
/// or the next deploy, may have it.
pub const TOOL_MISSING: &str = "tool.missing";

/// Holds the tools, and is the one gate to them.
///
/// # What an implementer promises
///
/// - Whoever asked for a call, it is checked for its arguments, grant, role, limits, policy and approval. A check
///   that fails or panics refuses.
/// - A tool with effects runs only after its dispatch is committed, and a `once` call runs at most once.
/// - A call that may repeat an unknown call, or one that a fork remembers, needs approval.
/// - A malformed, refused or failed call gets a result that says why. Only a store's error or an
///   [outage](crate::Error::is_outage) is an `Err`, and it leaves the call open.
/// - Results are appended in call order.
/// - It opens waits and never ends one, not even when its time has passed.
#[async_trait]
pub trait ToolRegistry: Send + Sync + 'static {
    /// The grants that the host's configuration gives every new turn. Whoever begins a turn adds them to it: only the
    /// grants in its `turn.started` count, also when it is resumed.
    fn grants(&self) -> Grants {
        Grants::new()
    }

    /// Refuses a new turn's client tools, with `tool.invalid`, if it could not offer them beside its own and those in
    /// the turn's `ports`.
    fn check_client_tools(&self, tools: &[ClientTool], ports: &Ports) -> Result<()> {
        let _ = (tools, ports);
        Err(Error::new("tool.invalid", "this agent's tool registry does not support client tools"))
    }

    /// Refuses the arguments that an approver gives for `tool`, with `approval.invalid_arguments`, if they do not fit.
    /// This only tells the approver early: the gate checks them again.
    fn check_arguments(&self, tool: &str, arguments: &Value, ports: &Ports) -> Result<()> {
        let _ = (tool, arguments, ports);
        Ok(())
    }

    /// The tool of this name among those that every turn has, for a host that offers it to its own clients.
    fn tool(&self, name: &str) -> Option<Tool> {
        let _ = name;
        None
    }

    /// The tools that the model is shown in the next step, in a stable order.
    async fn offer(&self, turn: &Turn) -> Result<Arc<[ToolDefinition]>>;

    /// Works through the [turn's calls](crate::state::SessionState::calls_of), and tries to reconcile those that become unknown.
    async fn run(&self, turn: &Turn) -> Result<Batch>;

    /// Asks an unknown call's tool what became of it. `None` if the tool cannot tell, is gone, fails or takes too long.
    ///
    /// # Errors
    ///
    /// Only a fault of the registry itself, such as tools that do not fit together. It fails the turn that asks.
    async fn reconcile(&self, reconcile: Reconcile) -> Result<Option<Settlement>>;

    /// [Reconciles](Self::reconcile) each of the session's unknown calls, and appends what is learnt to the turn.
    async fn reconcile_all(&self, turn: &Turn) -> Result<()> {
        let info = turn.info();
        for call in turn.with_state(|state| state.unknown_calls().to_vec()) {
            let mut asked = Reconcile::new(info.session.clone(), call.clone());
            asked.context = turn.with_state(|state| state.context_of(&call));
            asked.ports = turn.ports().clone();
            if let Some(settlement) = info.cancellation.guard(self.reconcile(asked)).await.unwrap_or(Ok(None))? {
                turn.append(EventBody::ToolReconciled(ToolReconciled::new(call.call, settlement)))?;
            }
        }
        Ok(())
    }
}

crate::port!(dyn ToolRegistry, "tools");

/// Asks what became of an unknown call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reconcile {
    /// The call's session.
    pub session: SessionKey,
    /// The call.
    pub call: UnknownCall,
    /// The context of the turn that made it.
    pub context: TurnContext,
    /// Those of the turn that asks, if one does, since the tool or a secret may be that turn's own.
    pub ports: Ports,
}

impl Reconcile {
    /// A request from outside any turn.
    pub fn new(session: SessionKey, call: UnknownCall) -> Self {
        Self { session, call, context: TurnContext::default(), ports: Ports::new() }
    }
}

/// A list port for tools that come and go while the agent runs, such as a remote server's.
///
/// A tool whose name is taken, or that providers would refuse, is passed over with a warning.
pub trait ToolSource: Send + Sync + 'static {
    /// The tools now. It is called at each step, so it must not block, and it must return the same `Arc` while nothing
    /// has changed.
    fn tools(&self) -> Arc<[Tool]>;

    /// Whether it could ever have a tool called `name`. In doubt, `true`.
    ///
    /// A rule that names a tool which is not there, and which no source could offer, is a mistake and fails the build.
    fn may_offer(&self, name: &str) -> bool {
        let _ = name;
        true
    }
}

crate::port!(dyn ToolSource, "tool-source");

/// How work on a batch of calls stopped. A loop acts on its [`ending`](Self::ending).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Batch {
    /// Every call has its result.
    Answered,
    /// The next call has an open wait.
    Suspended,
    /// The turn's signal fired.
    Cancelled(CancelReason),
}

impl Batch {
    /// The turn's ending, unless it can go on.
    pub fn ending(self) -> Option<Ending> {
        match self {
            Self::Answered => None,
            Self::Suspended => Some(Ending::Suspended),
            Self::Cancelled(reason) => Some(Ending::Cancelled(reason)),
        }
    }
}
