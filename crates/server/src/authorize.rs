//! What a caller may do.

use keelwork_core::async_trait;
use keelwork_core::hook::HookError;

use crate::Caller;

/// What a request asks to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Action {
    /// What is to be done.
    pub kind: ActionKind,
    /// The id of the session that it is done to, among the caller's. It need not exist. `None` if the kind names none.
    pub session: Option<String>,
}

impl Action {
    /// An action on `session`, if it has one.
    pub fn new(kind: ActionKind, session: Option<&str>) -> Self {
        Self { kind, session: session.map(str::to_owned) }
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
    /// Creating a session: directly, as a fork's copy, or as a new AG-UI thread.
    CreateSession,
    /// Listing the caller's sessions. It names no session.
    ListSessions,
    /// Reading where a session stands.
    ReadSession,
    /// Removing a session.
    RemoveSession,
    /// Removing one with `force`, which loses the record of its unknown calls. It is asked after `RemoveSession`.
    ForceRemoval,
    /// Copying a session. The copy is asked about as [`CreateSession`](Self::CreateSession).
    ForkSession,
    /// Starting a turn, also through AG-UI. The caller may have that turn's events as a stream.
    RunTurn,
    /// Giving the unfinished turn a message.
    SteerTurn,
    /// Stopping the unfinished turn.
    CancelTurn,
    /// Continuing the last turn, or getting its result.
    ResumeTurn,
    /// Approving or denying a call, also through AG-UI.
    DecideApproval,
    /// Saying what became of an unknown call.
    SettleCall,
    /// Reading a session's events: a page, SSE or a WebSocket. A feed is asked about when it opens.
    ReadEvents,
    /// Reading a session's surfaces.
    ReadSurfaces,
    /// Reading an image by its digest. It names no session.
    ReadImage,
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
