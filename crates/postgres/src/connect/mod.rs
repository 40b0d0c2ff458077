//! Connections to the server.
//!
//! A pooler in transaction mode gives each transaction whichever server connection is free. So nothing here outlasts a
//! transaction: no setting, lock or named statement. The exception is `LISTEN`, which is used only where there is no
//! pooler.

mod pool;
mod tls;
mod url;

use std::sync::atomic::{AtomicBool, Ordering};
use std::{future::poll_fn, sync::Arc, time::Duration};

use keelwork_core::{Error, Result, Secret, Unique};
use tokio::{task::AbortHandle, time::timeout};
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

pub(crate) use self::pool::{Lane, Pool};
use self::url::Url;
use crate::PostgresOptions;
use crate::fault::{Fault, Faulty};
use crate::tables::{Statement, format::Schema};

/// Whether a commit on this connection would survive a power cut. A reload can change these at any time.
pub(crate) const IS_SYNCED: &str = "current_setting('fsync')::boolean AND current_setting('full_page_writes')::boolean \
                                    AND current_setting('synchronous_commit') <> 'off'";

/// The server is given this long past its own timeout, so that its clear refusal arrives before our doubt.
const GRACE: Duration = Duration::from_secs(1);

/// How to reach one store, and what was last learnt of its server.
pub(crate) struct Database {
    pub(crate) name: String,
    pub(crate) schema: Schema,
    pub(crate) timeout: Duration,
    config: Config,
    tls: MakeRustlsConnect,
    /// The statements that open a transaction, with the settings that it needs.
    begin: Arc<str>,
    is_synced: AtomicBool,
}

impl Database {
    /// Reads the URL and the certificates, and makes no connection.
    pub(crate) async fn new(url: &Secret, options: &PostgresOptions) -> Result<Self> {
        let url = Url::parse(url)?;
        let name = url.name();
        let Url { mut config, trust } = url;
        // A standby would not show this process its own writes.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        if config.get_application_name().is_none() {
            config.application_name("keelwork");
        }
        if config.get_connect_timeout().is_none() {
            // A host that swallows packets must leave time for the others.
            config.connect_timeout(options.timeout() / (config.get_hosts().len() as u32 + 1));
        }
        let tls = tokio::task::spawn_blocking(move || tls::connector(&trust)).await;
        let tls = tls.map_err(|_| Error::panicked("store.failed", "reading the root certificates"))??;
        let schema = Schema::new(&options.schema);
        let timeout = options.timeout();
        // The schema's functions count on each statement seeing what was committed before it.
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = {0}; \
             SET LOCAL idle_in_transaction_session_timeout = {0}; SET LOCAL jit = off",
            timeout.as_millis()
        );
        Ok(Self { name, schema, timeout, config, tls, begin: begin.into(), is_synced: AtomicBool::new(false) })
    }

    /// What to redact of the password. One that is also the database's name is all over the project, and no secret.
    pub(crate) fn password(&self) -> Option<Secret> {
        let password = String::from_utf8_lossy(self.config.get_password()?);
        let user = self.config.get_user().unwrap_or_default();
        keelwork_support::secrets::of_password(user, &password).filter(|_| self.config.get_dbname() != Some(&password))
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.is_synced.load(Ordering::Relaxed)
    }

    pub(crate) fn set_synced(&self, is_synced: bool) {
        self.is_synced.store(is_synced, Ordering::Relaxed);
    }

    async fn connect(&self) -> Faulty<Connection> {
        let connection = self.open(&self.config, |_| {}).await?;
        self.set_synced(connection.value(&format!("SELECT {IS_SYNCED}")).await?);
        Ok(connection)
    }

    /// Opens a connection that passes the payload of each of the store's notifications to `notified`.
    ///
    /// It is `None` behind a pooler, where `LISTEN` would stay on a server connection that other clients use.
    pub(crate) async fn listen(&self, notified: impl Fn(&str) + Send + 'static) -> Faulty<Option<Connection>> {
        // A setting's `reset_val` is from the message that started the server process. A pooler starts those processes
        // with a message of its own, and passes a client's name on with `SET`, if at all.
        let name = format!("keelwork listener {}", Unique::random());
        let connection = self.open(self.config.clone().application_name(&name), notified).await?;
        let is_direct = format!("SELECT reset_val = '{name}' FROM pg_settings WHERE name = 'application_name'");
        if !connection.value(&is_direct).await? {
            return Ok(None);
        }
        connection.execute(&format!("LISTEN \"{}\"", self.schema.name())).await?;
        Ok(Some(connection))
    }

    async fn open(&self, config: &Config, notified: impl Fn(&str) + Send + 'static) -> Faulty<Connection> {
        let opened = timeout(self.timeout, config.connect(self.tls.clone())).await;
        let (client, mut socket) = opened.map_err(|_| Fault::NoConnection)?.map_err(Fault::Connect)?;
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message {
                    notified(notification.payload());
                }
            }
        });
        let patience = self.timeout + GRACE;
        Ok(Connection { client, driver: driver.abort_handle(), begin: self.begin.clone(), patience })
    }
}

/// One connection. Dropping it closes the socket.
pub(crate) struct Connection {
    client: Client,
    driver: AbortHandle,
    begin: Arc<str>,
    patience: Duration,
}

impl Connection {
    /// Runs `statement` in a transaction of its own, in one round trip. It has committed when this returns.
    pub(crate) async fn query(&self, statement: &Statement<'_>) -> Faulty<Vec<Row>> {
        let parameters = statement.parameters();
        let begin = if statement.is_in_index_order {
            format!("{}; SET LOCAL enable_sort = off; SET LOCAL enable_incremental_sort = off", self.begin).into()
        } else {
            self.begin.clone()
        };
        let transaction = async {
            // The first poll queues all three in this order, so a caller that is dropped leaves no transaction open.
            let (begun, rows, committed) = tokio::join!(
                biased;
                self.client.batch_execute(&begin),
                self.client.query_typed(&statement.sql, &parameters),
                self.client.batch_execute("COMMIT"),
            );
            match (begun, rows) {
                (Err(cause), Err(effect)) if effect.code() == Some(&SqlState::IN_FAILED_SQL_TRANSACTION) => Err(cause),
                (_, Err(error)) => Err(error),
                (_, Ok(rows)) => committed.map(|()| rows),
            }
        };
        self.in_time(transaction).await
    }

    /// Opens a transaction of several round trips. After a fault the connection must be dropped, which rolls it back.
    pub(crate) async fn begin(&self) -> Faulty<()> {
        self.execute(&self.begin).await
    }

    /// Runs `statement` alone, in the transaction that is open, if there is one.
    pub(crate) async fn query_within(&self, statement: &Statement<'_>) -> Faulty<Vec<Row>> {
        self.in_time(self.client.query_typed(&statement.sql, &statement.parameters())).await
    }

    /// Asks a new connection something about itself. A failure is one to connect, since no work has been sent.
    async fn value(&self, sql: &str) -> Faulty<bool> {
        let row = timeout(self.patience, self.client.query_typed_one(sql, &[])).await;
        row.map_err(|_| Fault::NoConnection)?.and_then(|row| row.try_get(0)).map_err(Fault::Connect)
    }

    /// Runs statements that have no parameters and give no rows.
    pub(crate) async fn execute(&self, sql: &str) -> Faulty<()> {
        self.in_time(self.client.batch_execute(sql)).await
    }

    /// As [`execute`](Self::execute), for however long it takes.
    pub(crate) async fn execute_without_limit(&self, sql: &str) -> Faulty<()> {
        Ok(self.client.batch_execute(sql).await?)
    }

    async fn in_time<T>(&self, answer: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Faulty<T> {
        Ok(timeout(self.patience, answer).await.map_err(|_| Fault::Silence)??)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Left alone the driver says goodbye to the server, but it would wait for ever on one that has gone silent.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let driver = self.driver.clone();
            runtime.spawn(async move {
                tokio::time::sleep(GRACE).await;
                driver.abort();
            });
        }
    }
}
