//! Choosing what is served, and to whom.

use std::{collections::BTreeSet, fmt, sync::Arc};

use axum::Router;
use keelwork_core::event::{Event, EventBody};
use keelwork_core::{Error, Result, log::SessionLog};
use keelwork_render::{Feeds, JournalFeeds, JournalSurfaces, Surfaces};
use keelwork_sdk::Agent;
use tokio::sync::watch;

use crate::{Authenticate, Authorize, Caller, Limits, app::App, guard::Sites, listen, mcp, routes};

pub(crate) type Project = dyn Fn(&Caller, &Event) -> Option<EventBody> + Send + Sync;

/// An agent's HTTP interface.
///
/// # The console
///
/// It is served at `/`, and calls only the public routes, with its user's credentials. It draws replies as Markdown, but
/// parses no string as HTML and loads no picture that a reply names. Its content security policy allows no inline script
/// and no other origin.
#[derive(Clone)]
#[must_use]
pub struct Server {
    pub(crate) agent: Agent,
    pub(crate) auth: Arc<dyn Authenticate>,
    pub(crate) authorize: Option<Arc<dyn Authorize>>,
    pub(crate) feeds: Arc<dyn Feeds>,
    pub(crate) surfaces: Arc<dyn Surfaces>,
    pub(crate) project: Option<Arc<Project>>,
    pub(crate) limits: Limits,
    pub(crate) sites: Sites,
    pub(crate) has_console: bool,
    pub(crate) mcp_tools: BTreeSet<String>,
    pub(crate) closing: watch::Sender<bool>,
    #[cfg(feature = "guided")]
    pub(crate) guided: Option<keelwork_guided::GuidedTasks>,
}

impl Server {
    /// Serves `agent` to the callers that `auth` lets in.
    ///
    /// It uses the agent's [`Feeds`] and [`Surfaces`] if it has them, and otherwise makes them over the agent's store.
    ///
    /// # Errors
    ///
    /// `plugin.missing_port` if it has neither feeds nor a store.
    pub fn new(agent: Agent, auth: impl Authenticate) -> Result<Self> {
        let sessions = agent.steps().sessions();
        let over_store = || Some(Arc::new(JournalFeeds::new(sessions.clone(), agent.port::<dyn SessionLog>()?)) as _);
        let feeds = agent.port::<dyn Feeds>().or_else(over_store).ok_or_else(|| {
            Error::new("plugin.missing_port", "the agent has neither `feeds` nor a `session-log`; add a store")
        })?;
        let surfaces = agent.port().unwrap_or_else(|| Arc::new(JournalSurfaces::new(sessions.clone())) as _);
        Ok(Self {
            agent,
            auth: Arc::new(auth),
            authorize: None,
            feeds,
            surfaces,
            project: None,
            limits: Limits::default(),
            sites: Sites::default(),
            has_console: true,
            mcp_tools: BTreeSet::new(),
            closing: watch::Sender::new(false),
            #[cfg(feature = "guided")]
            guided: None,
        })
    }

    /// Asks `hook` before each request that needs credentials. Without one, a caller may do all that its role allows.
    ///
    /// The hook only narrows: owners and roles still apply to what it allows.
    ///
    /// Signals and imports are refused unless a hook allows them.
    ///
    /// An action has the same kind by whichever route it comes. A fork also asks for `CreateSession`, and a forced
    /// removal for `ForceRemoval`. A redo asks for `RunTurn`, then `RedoTurn`, and with force `ForceRedo`. A `PATCH`
    /// asks for `RelabelSession`, and then for `ChangeLabel` with each label's name. A feed is asked about once, when
    /// it opens. The chat protocols ask for `CancelCall` to decline a question, and for `ReadEvents` to load or join.
    ///
    /// Implement `Authorize` if the answer needs I/O. An error or a panic refuses the request with `hook.failed`, and
    /// its text goes only to the log.
    ///
    /// ```
    /// use keelwork_server::{Action, ActionKind, Caller, Server};
    ///
    /// fn for_customers(server: Server) -> Server {
    ///     server.authorize(|_: &Caller, action: &Action| {
    ///         matches!(action.kind, ActionKind::CreateSession | ActionKind::RunTurn | ActionKind::ReadEvents)
    ///     })
    /// }
    /// ```
    pub fn authorize(self, hook: impl Authorize) -> Self {
        Self { authorize: Some(Arc::new(hook)), ..self }
    }

    /// Sets the limits.
    ///
    /// An owner gets another turn or feed only while it holds fewer than are free, unless it is the server's only
    /// owner. The rest of a refused body is read and discarded for up to the stall time, so a client that sends it all
    /// before reading still gets its 413.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Answers requests for this host name, on any port. Otherwise only `localhost` and IP addresses are answered.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.sites.hosts.push(name.into());
        self
    }

    /// Lets pages of this origin, such as `https://app.example.com`, call the server. Otherwise only its own may.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.sites.origins.push(origin.into().trim_end_matches('/').into());
        self
    }

    /// Decides what each caller sees of each event: the body that `project` returns, or nothing.
    ///
    /// It applies to pages, feeds, the streams of turns, and the texts of background tasks and schedules. It does not
    /// apply to a turn's result (in AG-UI, its interrupts and last reply), the list of surfaces, or images.
    ///
    /// For tasks, it is given a prompt as a `user.message`, a reply as an `assistant.message`, an error as a
    /// `turn.ended` and an approval as its `approval.requested`, each with no `seq` or `turn`. What it hides is left
    /// empty.
    ///
    /// Each of a result's `waits` is shown as its `tool.wait_opened` is. With a projection, `/pending` gives ids alone,
    /// and `tool.delta` and `assistant.partial_output` are not sent.
    pub fn projection(self, project: impl Fn(&Caller, &Event) -> Option<EventBody> + Send + Sync + 'static) -> Self {
        Self { project: Some(Arc::new(project)), ..self }
    }

    /// Serves each caller's guided tasks under `/tasks`. The host [runs](keelwork_guided::GuidedTasks::run) and
    /// [closes](keelwork_guided::GuidedTasks::close_all) the runtime.
    ///
    /// A task is shown as `{schema_version, id, revision, epoch, status, has_unknown_outcome}`, never cached. Bodies
    /// are at most 2,048 bytes, and unknown keys are refused. The caller is authenticated again after each wait. A
    /// guest can read and pause. The statuses are 400 invalid, 401 unauthenticated, 403 denied, 404 missing or another
    /// owner's, 405 wrong method, 503 storage, cleanup or unexpected, and otherwise 409.
    ///
    /// There is one event for each revision: `{task, revision, epoch, kind, at, status}`, and `operation: {id, status}`
    /// where it concerns one. It has no content. `after` is exclusive; without it a page begins at revision 0, the
    /// creation. A cursor beyond the revision is 400. A Rust client gives each `GuidedPage` to `GuidedFeed::merge`,
    /// which ignores identical repeats and refuses differing ones, gaps, a falling epoch and another task's events.
    #[cfg(feature = "guided")]
    pub fn guided(self, tasks: keelwork_guided::GuidedTasks) -> Self {
        Self { guided: Some(tasks), ..self }
    }

    /// Lets MCP clients call the agent's tool `name` themselves, through the gate and with no model.
    ///
    /// # Errors
    ///
    /// `tool.invalid` if the agent has no such tool, or if it is called `agent`.
    pub fn mcp_tool(mut self, name: impl Into<String>) -> Result<Self> {
        let name = name.into();
        mcp::tools::check(&self, &name)?;
        self.mcp_tools.insert(name);
        Ok(self)
    }

    /// Leaves out the console, and so leaves `/` to the host.
    pub fn without_console(self) -> Self {
        Self { has_console: false, ..self }
    }

    /// The routes, to serve or to [nest](Router::nest) in an application. Each router counts its own turns and feeds.
    ///
    /// Connections are then the host's to limit. To stop, call [`Agent::shutdown`] and then [`close`](Self::close).
    pub fn router<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        routes::router(Arc::new(App::new(self.clone())))
    }

    /// Ends the open streams of this server and its clones, which would otherwise hold up a graceful shutdown.
    pub fn close(&self) {
        self.closing.send_replace(true);
    }

    /// Serves HTTP/1.1 on `listener` until `stop` completes, then drains and shuts the agent down.
    ///
    /// While it drains, new turns, `/ping` and `/ready` get 503. A turn that outlasts [`Limits::drain`] is stored as interrupted,
    /// for a worker to resume.
    ///
    /// # Errors
    ///
    /// `server.listen` if the listener cannot be used, or whatever [`Agent::shutdown`] gives.
    pub async fn serve(self, listener: std::net::TcpListener, stop: impl Future<Output = ()>) -> Result<()> {
        listen::serve(self, listener, stop).await
    }

    /// Serves MCP on stdin and stdout to the program that started this one, as `caller`. When stdin closes or `stop`
    /// completes, it drains and shuts the agent down. Nothing else may write to stdout meanwhile.
    ///
    /// # Errors
    ///
    /// `auth.forbidden` if the [hook](Self::authorize) refuses `caller`, or whatever [`Agent::shutdown`] gives.
    pub async fn serve_mcp(self, caller: Caller, stop: impl Future<Output = ()>) -> Result<()> {
        mcp::stdio::serve(self, caller, stop).await
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("limits", &self.limits).field("sites", &self.sites).finish_non_exhaustive()
    }
}
