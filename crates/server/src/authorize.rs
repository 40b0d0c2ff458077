//! What a caller may do.

use keelwork_core::hook::{self, HookError};
use keelwork_core::{Error, Result, async_trait};

use crate::Caller;

/// What a request asks to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Action {
    /// What is to be done.
    pub kind: ActionKind,
    /// The id of the session that it is done to, among the caller's. It need not exist. `None` if the kind names none.
    pub session: Option<String>,
    /// The name of the label, for [`ChangeLabel`](ActionKind::ChangeLabel).
    pub label: Option<String>,
}

impl Action {
    /// An action on `session`, if it has one.
    pub fn new(kind: ActionKind, session: Option<&str>) -> Self {
        Self { kind, session: session.map(str::to_owned), label: None }
    }

    /// Refuses unless the host's hook allows it. With no hook, all but a signal and an import is allowed.
    pub(crate) async fn permit(&self, hook: Option<&dyn Authorize>, caller: &Caller) -> Result<()> {
        let kind = self.kind;
        let Some(hook) = hook else {
            if !matches!(kind, ActionKind::SendSignal | ActionKind::ImportSession) {
                return Ok(());
            }
            let message = format!(
                "this action is disabled on this server; to enable it, allow `{kind:?}` in `Server::authorize`"
            );
            return Err(Error::new("auth.forbidden", message));
        };
        match hook::attempt("authorize", async { hook.authorize(caller, self).await }).await {
            Ok(true) => Ok(()),
            Ok(false) => {
                Err(Error::new("auth.forbidden", format!("you are not allowed to perform this action ({kind:?})")))
            }
            Err(error) => {
                // The hook's own words are for the host, and not for a caller who may have no right to be here.
                tracing::error!(%error, "the authorize hook failed, so the request is refused");
                let message = "the authorization check failed with an error; see the server's log";
                Err(Error::new("hook.failed", message).with_retryable(error.is_retryable()))
            }
        }
    }
}

/// What can be asked of a server. Later releases add kinds, so have a hook list those that it allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ActionKind {
    /// Reading `/openapi.json`. It names no session.
    ReadApi,
    /// Reading the plugin graph. It names no session.
    ReadPlugins,
    /// Creating a session: directly, as a fork's copy, or as a front end's new chat.
    CreateSession,
    /// Creating one with a history, whose replies the caller writes. A server with no hook refuses it to everyone.
    ImportSession,
    /// Listing the caller's sessions. It names no session.
    ListSessions,
    /// Listing what is pending in all the caller's sessions. It names no session.
    ListPending,
    /// Reading where a session stands.
    ReadSession,
    /// Changing a session's title or labels.
    RelabelSession,
    /// Setting or removing [one label](Action::label). It is asked for each, after `RelabelSession`.
    ChangeLabel,
    /// Removing a session.
    RemoveSession,
    /// Removing one with `force`, which loses the record of its unknown calls. It is asked after `RemoveSession`.
    ForceRemoval,
    /// Copying a session. The copy is asked about as [`CreateSession`](Self::CreateSession).
    ForkSession,
    /// Starting a turn, also from a front end. The caller may have that turn's events as a stream.
    RunTurn,
    /// Withdrawing a turn and the later ones, to edit its message or get another reply. It is asked after `RunTurn`.
    RedoTurn,
    /// Doing that with `force`, although one of their calls is pending or unknown. It is asked after `RedoTurn`.
    ForceRedo,
    /// Giving the unfinished turn a message.
    SteerTurn,
    /// Taking back a message that no turn has read yet.
    WithdrawMessage,
    /// Stopping the unfinished turn.
    CancelTurn,
    /// Continuing the last turn, or getting its result.
    ResumeTurn,
    /// Approving or denying a call, also from a front end.
    DecideApproval,
    /// Answering a question, or giving the result of a client's tool.
    AnswerWait,
    /// Sending a signal, which a tool takes for the host's own word. A server with no hook refuses it to everyone.
    SendSignal,
    /// Ending a call's wait early.
    CancelCall,
    /// Saying what became of an unknown call.
    SettleCall,
    /// Reading a session's events: a page, SSE, a WebSocket or a front end's history. A feed is asked about when it opens.
    ReadEvents,
    /// Reading a session's surfaces.
    ReadSurfaces,
    /// Reading an image by its digest. It names no session.
    ReadImage,
    /// Sending any message to the MCP server. It names no session, and is asked before what the message asks for.
    UseMcp,
    /// Calling a tool with no model, as an MCP client does. The session is `mcp-` and the tool's name.
    CallTool,
    /// Starting a background task.
    StartTask,
    /// Reading a session's background tasks.
    ReadTasks,
    /// Stopping a background task.
    CancelTask,
    /// Creating a schedule for a session.
    CreateSchedule,
    /// Listing the caller's schedules. It names no session.
    ListSchedules,
    /// Removing a schedule. It names no session.
    RemoveSchedule,
    /// Starting a guided task. No action on a guided task names a session.
    CreateGuidedTask,
    /// Reading a guided task or its events.
    ReadGuidedTask,
    /// Pausing a guided task.
    PauseGuidedTask,
    /// Cancelling a guided task.
    CancelGuidedTask,
    /// Resuming a guided task.
    ResumeGuidedTask,
}

/// The host's way to limit what each caller may do. A plain function of the caller and the action is one.
#[async_trait]
pub trait Authorize: Send + Sync + 'static {
    /// `false` is a 403. An error or a panic refuses the request too.
    async fn authorize(&self, caller: &Caller, action: &Action) -> Result<bool, HookError>;
}

#[async_trait]
impl<F: Fn(&Caller, &Action) -> bool + Send + Sync + 'static> Authorize for F {
    async fn authorize(&self, caller: &Caller, action: &Action) -> Result<bool, HookError> {
        Ok(self(caller, action))
    }
}
