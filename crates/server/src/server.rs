//! Choosing what is served, and to whom.

use std::{fmt, sync::Arc};

use axum::Router;
use keelwork_core::event::{Event, EventBody};
use keelwork_core::{Error, Result, log::SessionLog};
use keelwork_render::{Feeds, JournalFeeds, JournalSurfaces, Surfaces};
use keelwork_sdk::Agent;
use tokio::sync::watch;

use crate::{Authenticate, Caller, Limits, app::App, guard::Sites, listen, routes};

pub(crate) type Project = dyn Fn(&Caller, &Event) -> Option<EventBody> + Send + Sync;

/// An agent's HTTP interface.
#[derive(Clone)]
#[must_use]
pub struct Server {
    pub(crate) agent: Agent,
    pub(crate) auth: Arc<dyn Authenticate>,
    pub(crate) feeds: Arc<dyn Feeds>,
    pub(crate) surfaces: Arc<dyn Surfaces>,
    pub(crate) project: Option<Arc<Project>>,
    pub(crate) limits: Limits,
    pub(crate) sites: Sites,
    pub(crate) has_console: bool,
    pub(crate) closing: watch::Sender<bool>,
    #[cfg(feature = "guided")]
    pub(crate) guided: Option<keelwork_tasks::guided::GuidedTasks>,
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
        let (project, limits, sites, closing) = Default::default();
        Ok(Self {
            agent,
            auth: Arc::new(auth),
            feeds,
            surfaces,
            project,
            limits,
            sites,
            has_console: true,
            closing,
            #[cfg(feature = "guided")]
            guided: None,
        })
    }

    /// Sets the limits.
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
    pub fn projection(self, project: impl Fn(&Caller, &Event) -> Option<EventBody> + Send + Sync + 'static) -> Self {
        Self { project: Some(Arc::new(project)), ..self }
    }

    /// Serves each caller's guided tasks under `/tasks`. The host [runs](keelwork_tasks::guided::GuidedTasks::run) and
    /// [closes](keelwork_tasks::guided::GuidedTasks::close_all) the runtime.
    #[cfg(feature = "guided")]
    pub fn guided(self, tasks: keelwork_tasks::guided::GuidedTasks) -> Self {
        Self { guided: Some(tasks), ..self }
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
    /// While it drains, new turns and `/ping` get 503. A turn that outlasts [`Limits::drain`] is stored as interrupted,
    /// for a worker to resume.
    ///
    /// # Errors
    ///
    /// `server.listen` if the listener cannot be used, or whatever [`Agent::shutdown`] gives.
    pub async fn serve(self, listener: std::net::TcpListener, stop: impl Future<Output = ()>) -> Result<()> {
        listen::serve(self, listener, stop).await
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("limits", &self.limits).field("sites", &self.sites).finish_non_exhaustive()
    }
}
