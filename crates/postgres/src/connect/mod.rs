//! Connections to the server.

mod pool;
mod tls;
mod url;

use std::sync::atomic::{AtomicBool, Ordering};
use std::{future::poll_fn, time::Duration};

use keelwork_core::{Error, Result, Secret};
use tokio::{task::AbortHandle, time::timeout};
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres::{AsyncMessage, Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

pub(crate) use self::pool::Pool;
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
    is_synced: AtomicBool,
}

impl Database {
    /// Reads the URL and the certificates, and makes no connection.
    pub(crate) async fn new(url: &Secret, options: &PostgresOptions) -> Result<Self> {
        let url = Url::parse(url)?;
        let (name, Url { mut config, trust }) = (url.name(), url);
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
        let (schema, timeout) = (Schema::new(&options.schema), options.timeout());
        Ok(Self { name, schema, timeout, config, tls, is_synced: AtomicBool::new(false) })
    }

    pub(crate) fn password(&self) -> Option<Secret> {
        self.config.get_password().map(|password| String::from_utf8_lossy(password).into_owned().into())
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.is_synced.load(Ordering::Relaxed)
    }

    pub(crate) fn set_synced(&self, is_synced: bool) {
        self.is_synced.store(is_synced, Ordering::Relaxed);
    }

    /// Opens a connection, which passes the payload of each notification to `notified`.
    pub(crate) async fn connect(&self, notified: impl Fn(&str) + Send + 'static) -> Faulty<Connection> {
        let opening = async {
            let (client, mut socket) = self.config.connect(self.tls.clone()).await?;
            let driver = tokio::spawn(async move {
                while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                    if let AsyncMessage::Notification(notification) = message {
                        notified(notification.payload());
                    }
                }
            });
            let connection = Connection { client, driver: driver.abort_handle(), patience: self.timeout + GRACE };
            // The schema's functions count on each statement seeing what was committed before it.
            let settings = format!(
                "SELECT {IS_SYNCED}, set_config('default_transaction_isolation', 'read committed', false),
                     set_config('statement_timeout', '{0}', false),
                     set_config('idle_in_transaction_session_timeout', '{0}', false), set_config('jit', 'off', false)",
                self.timeout.as_millis()
            );
            self.set_synced(connection.client.query_typed_one(&settings, &[]).await?.try_get(0)?);
            Ok(connection)
        };
        timeout(self.timeout, opening).await.map_err(|_| Fault::NoConnection)?.map_err(Fault::Connect)
    }
}

/// One connection. Dropping it closes the socket.
pub(crate) struct Connection {
    client: Client,
    driver: AbortHandle,
    patience: Duration,
}

impl Connection {
    /// Runs `statement` in one round trip. Unless a transaction is open, it has committed when this returns.
    pub(crate) async fn query(&self, statement: &Statement<'_>) -> Faulty<Vec<Row>> {
        self.in_time(self.client.query_typed(&statement.sql, &statement.parameters())).await
    }

    /// Runs statements that have no parameters and give no rows.
    pub(crate) async fn execute(&self, sql: &str) -> Faulty<()> {
        self.in_time(self.client.batch_execute(sql)).await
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
