//! Keeping one server connected and its list of tools current.

use std::{sync::Arc, time::Duration};

use keelwork_core::{Cancellation, Digest, Secret, SecretSource, catch_panic};
use keelwork_support::{http::Url, redaction::redact};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::config::Launch;
use crate::oauth::Account;
use crate::tools::{Catalog, ParkedCalls};
use crate::wire::{Connection, Heard, Peer, Stderr};
use crate::{Authorizer, ProposedServer, ServerOptions, ServerVerdict, text::bounded};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// The longest wait between attempts. A connection that lasted this long starts the count again.
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The least time between two readings of the list, however often the server says that it changed.
const LIST_GAP: Duration = Duration::from_millis(50);
/// A remote server can go away, or lose the stream of its notifications, without a word.
const REMOTE_POLL: Duration = Duration::from_secs(60);
const MAX_PROBLEM_BYTES: usize = 1000;

/// What a server's supervisor shares with its tools.
pub(crate) struct Link {
    pub(crate) name: String,
    pub(crate) server: ServerOptions,
    pub(crate) secrets: Vec<Arc<dyn SecretSource>>,
    pub(crate) account: Option<Arc<Account>>,
    /// Where an owner's browser comes back to. With it, a call that needs a sign-in asks for one.
    pub(crate) redirect: Option<Url>,
    pub(crate) parked: ParkedCalls,
    pub(crate) state: watch::Sender<State>,
    /// Asks the supervisor to see whether the server still answers.
    pub(crate) doubt: Notify,
    /// Asks it for a new connection.
    restart: Notify,
    /// How often the server has said that its tools changed.
    changes: watch::Sender<u64>,
    /// Shared by all links, and touched whenever a state changes.
    news: watch::Sender<()>,
}

#[derive(Clone, Default)]
pub(crate) struct State {
    pub(crate) phase: Phase,
    /// It stays while the server is down, so that the prompt does too.
    pub(crate) catalog: Arc<Catalog>,
    /// The count of changes that the catalog has taken in.
    listed: u64,
    /// How often a new connection has been asked for and begun.
    restarts: u64,
}

#[derive(Clone, Default)]
pub(crate) enum Phase {
    #[default]
    Starting,
    Up(Peer, Arc<Heard>),
    Down(String),
}

/// On what ground a server is used.
pub(crate) enum Warrant {
    Configured,
    Proposed(Option<Arc<dyn Authorizer>>),
}

impl Link {
    pub(crate) fn new(
        name: String,
        server: ServerOptions,
        secrets: Vec<Secret>,
        launch: Option<&Launch>,
        redirect: Option<Url>,
        news: watch::Sender<()>,
    ) -> Arc<Self> {
        let secrets = secrets.into_iter().map(|secret| Arc::new(secret) as Arc<dyn SecretSource>);
        let account = launch.and_then(Launch::account).cloned();
        let hooked = launch.and_then(Launch::hooked).cloned();
        let secrets = secrets.chain(account.clone().map(|it| it as _)).chain(hooked.map(|it| it as _)).collect();
        let state = watch::Sender::default();
        let changes = watch::Sender::default();
        Arc::new(Self {
            name,
            server,
            secrets,
            account,
            redirect,
            parked: ParkedCalls::default(),
            state,
            doubt: Notify::new(),
            restart: Notify::new(),
            changes,
            news,
        })
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_secs(self.server.timeout_seconds.into())
    }

    /// A server's `text` with no secret that it was given, and bounded.
    pub(crate) fn clean(&self, text: String, limit: usize) -> String {
        bounded(&redact(&self.secrets, text), limit)
    }

    /// Why the pins keep the model from seeing the definition `name`, which has this `hash`.
    pub(crate) fn pin_fault(&self, name: &str, hash: Digest) -> Option<String> {
        match self.server.pins.get(name) {
            Some(pin) if pin.parse().ok() == Some(hash) => None,
            Some(_) => Some(format!("its definition does not match its pin; review the definition, then pin {hash}")),
            // A new tool could carry the words that a pinned one may not.
            None => (!self.server.pins.is_empty())
                .then(|| "it has no pin, and a server with pins offers only its pinned tools".to_owned()),
        }
    }

    /// The state, once it has taken in every change that the server has announced so far.
    pub(crate) async fn current(&self) -> State {
        let announced = *self.changes.borrow();
        let mut state = self.state.subscribe();
        let _ = state.wait_for(|state| state.listed >= announced || matches!(state.phase, Phase::Down(_))).await;
        self.state.borrow().clone()
    }

    /// The connection, with a token that is good and a list that is current.
    pub(crate) async fn connected(&self) -> Result<(Peer, Arc<Heard>, Arc<Catalog>), String> {
        self.renew_token().await?;
        let state = self.current().await;
        match state.phase {
            Phase::Up(peer, heard) if !heard.closed.is_cancelled() => Ok((peer, heard, state.catalog)),
            Phase::Down(problem) => Err(problem),
            Phase::Up(..) | Phase::Starting => Err("it is not connected".into()),
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        matches!(self.state.borrow().phase, Phase::Up(..))
    }

    /// Whether it is an owner's connection that the server will not let in until they sign in.
    pub(crate) fn awaits_owner(&self) -> bool {
        self.redirect.is_some() && self.account.as_ref().is_some_and(|account| account.needs_sign_in())
    }

    /// Has the supervisor connect anew, and waits until that attempt has ended.
    pub(crate) async fn reconnect(&self) {
        let mut state = self.state.subscribe();
        let before = state.borrow().restarts;
        self.restart.notify_one();
        let has_ended = |state: &State| state.restarts > before && !matches!(state.phase, Phase::Starting);
        let _ = timeout(self.timeout(), state.wait_for(has_ended)).await;
    }

    /// Records and logs why the server cannot be used. The same cause is logged once.
    pub(crate) fn fail(self: &Arc<Self>, cause: String, stderr: &Stderr) {
        if self.awaits_owner() {
            let earlier = self.state.borrow().catalog.clone();
            let catalog = if earlier.tools.is_empty() { Catalog::for_sign_in(self) } else { earlier };
            let phase = Phase::Down("the user has not signed in".into());
            return self.update(|state| *state = State { phase, catalog, ..*state });
        }
        let mut problem = self.clean(cause, MAX_PROBLEM_BYTES);
        let printed = redact(&self.secrets, stderr.take());
        let printed = printed[printed.ceil_char_boundary(printed.len().saturating_sub(MAX_PROBLEM_BYTES))..].trim();
        if !printed.is_empty() {
            problem += &format!("; it last printed: {}", bounded(printed, MAX_PROBLEM_BYTES));
        }
        if !matches!(&self.state.borrow().phase, Phase::Down(earlier) if *earlier == problem) {
            tracing::warn!("the MCP server {:?} is not available: {problem}", self.name);
        }
        self.update(|state| state.phase = Phase::Down(problem));
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        self.state.send_modify(change);
        self.news.send_replace(());
    }

    /// Connects, and reconnects, until `stop` fires or the server is refused.
    pub(crate) async fn supervise(self: Arc<Self>, launch: Launch, warrant: Warrant, stop: Cancellation) {
        let mut backoff = FIRST_BACKOFF;
        loop {
            let stderr = Stderr::default();
            let mut connection = None;
            let attempt = async {
                if let Some(refusal) = self.within_time("the authorizer", self.refusal(&warrant)).await? {
                    return Ok(refusal);
                }
                let opening = Connection::open(&launch, &self.changes, &stderr);
                let connection = connection.insert(self.within_time("it", opening).await?);
                self.account.iter().for_each(|account| account.accepted());
                self.read_list(connection).await?;
                let since = Instant::now();
                let cause = self.follow(connection, matches!(launch, Launch::Remote(_))).await;
                if since.elapsed() >= MAX_BACKOFF {
                    backoff = FIRST_BACKOFF;
                }
                Err(cause)
            };
            let ended = tokio::select! {
                ended = stop.guard(attempt) => ended,
                () = self.restart.notified() => {
                    self.begin_again();
                    continue;
                }
            };
            let is_final = !matches!(ended, Ok(Err(_)));
            match ended {
                Ok(Ok(cause) | Err(cause)) => self.fail(cause, &stderr),
                Err(_) => self.update(|state| state.phase = Phase::Down("it has been shut down".into())),
            }
            if let Some(connection) = connection {
                connection.close().await;
            }
            let pause = async {
                let pause = if self.awaits_owner() { Duration::MAX } else { backoff };
                if timeout(pause, self.restart.notified()).await.is_ok() {
                    self.begin_again();
                }
            };
            if is_final || stop.guard(pause).await.is_err() {
                return;
            }
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }

    fn begin_again(&self) {
        self.account.iter().filter(|_| self.redirect.is_some()).for_each(|account| account.accepted());
        self.update(|state| {
            state.phase = Phase::Starting;
            state.restarts += 1;
        });
    }

    /// Why the server may not be used, if it may not.
    async fn refusal(&self, warrant: &Warrant) -> Result<Option<String>, String> {
        let Warrant::Proposed(authorizer) = warrant else { return Ok(None) };
        let Some(authorizer) = authorizer else {
            return Ok(Some("it is not in trusted configuration, and no authorizer allows it".into()));
        };
        let proposed = ProposedServer { name: self.name.clone(), server: self.server.clone() };
        let answer = catch_panic(async { authorizer.authorize(proposed).await }).await;
        match answer.ok_or("the authorizer panicked")?.map_err(|cause| format!("the authorizer failed: {cause}"))? {
            ServerVerdict::Allow => Ok(None),
            ServerVerdict::Refuse(reason) => Ok(Some(format!("the authorizer refused it: {reason}"))),
        }
    }

    async fn within_time<T>(&self, who: &str, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        let late = |_| {
            Err(format!(
                "{who} did not answer within {:?}; check the server, or raise `timeout_seconds`",
                self.timeout()
            ))
        };
        timeout(self.timeout(), work).await.unwrap_or_else(late)
    }

    /// Reads the list again whenever there is cause to, and returns why the connection is of no more use.
    async fn follow(self: &Arc<Self>, connection: &mut Connection, is_remote: bool) -> String {
        let mut changes = self.changes.subscribe();
        loop {
            let listed = self.state.borrow().listed;
            let due = async {
                sleep(LIST_GAP).await;
                tokio::select! {
                    _ = changes.wait_for(|&changes| changes > listed) => {}
                    () = self.doubt.notified() => {}
                    () = sleep(REMOTE_POLL), if is_remote => {}
                }
            };
            tokio::select! {
                cause = connection.lost() => return cause,
                () = due => {}
            }
            if let Err(cause) = self.read_list(connection).await {
                return cause;
            }
        }
    }

    async fn renew_token(&self) -> Result<(), String> {
        let Some(account) = &self.account else { return Ok(()) };
        account.renew().await.map_err(|cause| cause.to_string())?;
        account.follow_sign_in().await.map_err(|cause| cause.to_string())
    }

    async fn read_list(self: &Arc<Self>, connection: &mut Connection) -> Result<(), String> {
        let listed = *self.changes.borrow();
        self.within_time("its authorization server", self.renew_token()).await?;
        let listing = self.within_time("it", connection.list()).await?;
        let link = self.clone();
        let earlier = self.state.borrow().catalog.clone();
        // Hashing and compiling a thousand schemas is too much for the runtime's threads.
        let catalog = tokio::task::spawn_blocking(move || Catalog::of(&link, listing, earlier)).await;
        let catalog = catalog.map_err(|_| "its list of tools could not be read")?;
        let phase = Phase::Up(connection.peer().clone(), connection.heard().clone());
        self.update(|state| *state = State { phase, catalog, listed, restarts: state.restarts });
        Ok(())
    }
}
