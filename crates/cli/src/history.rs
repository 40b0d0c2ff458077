//! The file of what was typed in `chat`, which must not outlast the sessions that it was typed in.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use keelwork::{Agent, Error, EventBody, Result, Session, async_trait};
use keelwork_core::hook::HookError;
use keelwork_server::{Action, ActionKind, Authorize, Caller};
use rustyline::config::Config;
use rustyline::history::{FileHistory, History};

use crate::store::each_event;

const MAX_LINES: usize = 1000;

pub(crate) fn file(home: &Path) -> PathBuf {
    home.join("history")
}

/// How a line editor must be set up to keep the file.
pub(crate) fn editor_settings() -> rustyline::Result<rustyline::config::Builder> {
    Config::builder().history_ignore_space(true).max_history_size(MAX_LINES)
}

/// Takes the messages of `session` out of the history. Call it before the session is removed, while they can be read.
pub(crate) async fn forget(home: &Path, session: &Session) -> Result<()> {
    let file = file(home);
    if !file.exists() {
        return Ok(());
    }
    let mut messages = HashSet::new();
    let read = each_event(session, |event| {
        if let EventBody::UserMessage(message) = &event.body {
            messages.insert(message.parts.text().trim().to_owned());
        }
    });
    let messages = match read.await {
        Ok(()) => Some(messages),
        Err(error) if error.code() == "store.corrupt" => None,
        Err(error) => return Err(error),
    };
    // If the session or the file cannot be read, any line may be the session's.
    let forgotten =
        tokio::task::spawn_blocking(move || match messages.map(|messages| remove_lines(&file, &messages)) {
            Some(Ok(())) => Ok(()),
            Some(Err(_)) | None => std::fs::remove_file(&file),
        });
    forgotten.await.unwrap_or_else(|cause| Err(cause.into())).map_err(|cause| {
        let message = format!("the file `history` in the home cannot be changed: {cause}; delete it, then try again");
        Error::new("store.failed", message)
    })
}

fn remove_lines(file: &Path, unwanted: &HashSet<String>) -> rustyline::Result<()> {
    let settings = editor_settings()?.build();
    let mut old = FileHistory::with_config(&settings);
    old.load(file)?;
    let mut kept = FileHistory::with_config(&settings);
    for line in old.iter().filter(|line| !unwanted.contains(line.trim())) {
        kept.add(line)?;
    }
    // An empty history would not be saved.
    if kept.is_empty() { Ok(std::fs::remove_file(file)?) } else { kept.save(file) }
}

/// Lets the server's one caller do everything, and [forgets](forget) a session that it is about to remove.
pub(crate) struct BeforeRemoval {
    agent: Agent,
    home: PathBuf,
}

impl BeforeRemoval {
    pub(crate) fn new(agent: Agent, home: &Path) -> Self {
        Self { agent, home: home.to_owned() }
    }
}

#[async_trait]
impl Authorize for BeforeRemoval {
    async fn authorize(&self, caller: &Caller, action: &Action) -> Result<bool, HookError> {
        // If there is no such session, the route says so.
        if let (ActionKind::RemoveSession, Some(id)) = (action.kind, &action.session)
            && let Ok(session) = self.agent.existing_session(&caller.owner, id).await
        {
            forget(&self.home, &session).await?;
        }
        Ok(true)
    }
}
