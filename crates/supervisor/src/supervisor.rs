//! One child at a time.

use std::process::ExitStatus;

use tokio::{sync::Mutex, time::timeout};

use crate::{Connection, Error, Folders, Launch, child::Child};

/// Runs at most one child, for the active account. Share it in an `Arc`.
///
/// Calls take turns, in the order in which they were made. A call may be dropped at any point: the next one finishes
/// stopping whatever it left. If the supervisor is dropped or the host dies, the child drains and exits by itself.
#[derive(Debug)]
pub struct Supervisor {
    launch: Launch,
    /// A child stays here until it has ended, so that no two ever run at once.
    child: Mutex<Option<Child>>,
}

impl Supervisor {
    /// A supervisor with no active account. Nothing is created or started.
    pub fn new(launch: Launch) -> Self {
        Self { launch, child: Mutex::new(None) }
    }

    /// Creates and returns the folders of `account`, so that the host can put a configuration or a key there.
    ///
    /// # Errors
    ///
    /// [`Error::EmptyAccount`], or [`Error::System`] if they cannot be created.
    pub fn folders(&self, account: &str) -> Result<Folders, Error> {
        Folders::create(&self.launch.accounts, account)
    }

    /// Makes `account` the active one. The previous child's connections close at once, and it has ended before the new
    /// child starts. If `account` is active already its child is kept, unless that has died.
    ///
    /// # Errors
    ///
    /// If the new child does not become ready, no account is active. An error of [`folders`](Self::folders) changes
    /// nothing.
    pub async fn switch_to(&self, account: &str) -> Result<Connection, Error> {
        let mut slot = self.child.lock().await;
        if let Some(connection) = slot.as_ref().and_then(|child| child.connection_of(account)) {
            return Ok(connection);
        }
        let folders = self.folders(account)?;
        self.empty(&mut slot).await?;
        let child = slot.insert(Child::spawn(&self.launch, &folders)?);
        let limit = self.launch.start_timeout;
        let ready = timeout(limit, child.ready(account)).await.unwrap_or(Err(Error::TimedOut(limit)));
        if ready.is_err() {
            self.empty(&mut slot).await?;
        }
        ready
    }

    /// The connection to the child of `account`, after any switch under way. It starts nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Closed`] if another account or none is active, so work that was meant for one never reaches another.
    pub async fn connection(&self, account: &str) -> Result<Connection, Error> {
        self.child.lock().await.as_ref().and_then(|child| child.connection_of(account)).ok_or(Error::Closed)
    }

    /// Stops the child, if there is one, and says how it ended. One that outlasts [`Launch::stop_timeout`] is killed,
    /// and the account's next child resumes its turns. No other process is signalled.
    ///
    /// # Errors
    ///
    /// [`Error::System`] if the child can be neither awaited nor killed.
    pub async fn stop(&self) -> Result<Option<ExitStatus>, Error> {
        let mut slot = self.child.lock().await;
        self.empty(&mut slot).await
    }

    async fn empty(&self, slot: &mut Option<Child>) -> Result<Option<ExitStatus>, Error> {
        let Some(child) = slot.as_mut() else { return Ok(None) };
        let status = child.stop(self.launch.stop_timeout).await?;
        *slot = None;
        Ok(Some(status))
    }
}
