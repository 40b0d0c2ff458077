//! The file of what was typed in `chat`, which must not outlast the sessions that it was typed in.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::TryStreamExt;
use keelwork::hook::{HookError, Removal};
use keelwork::{EventBody, Result, SessionKey, async_trait, log::Header, sessions::EventStream};
use parking_lot::Mutex;
use rustyline::config::Config;
use rustyline::history::{FileHistory, History};

const MAX_LINES: usize = 1000;
/// A server may remove two sessions at once, and one rewriting of the file must not bring back what another took out.
static REWRITING: Mutex<()> = Mutex::new(());

pub(crate) fn file(home: &Path) -> PathBuf {
    home.join("history")
}

/// How a line editor must be set up to keep the file.
pub(crate) fn editor_settings() -> rustyline::Result<rustyline::config::Builder> {
    Config::builder().history_ignore_space(true).max_history_size(MAX_LINES)
}

/// The hook that takes a session's messages out of the history of `home`, while they can still be read.
pub(crate) fn cleanup(home: &Path) -> Arc<dyn Removal> {
    Arc::new(Cleanup { file: file(home) })
}

struct Cleanup {
    file: PathBuf,
}

#[async_trait]
impl Removal for Cleanup {
    async fn removing(&self, _: &SessionKey, journal: EventStream) -> Result<(), HookError> {
        let file = self.file.clone();
        if !file.exists() {
            return Ok(());
        }
        let messages = match user_messages(journal).await {
            Ok(messages) => Some(messages),
            Err(error) if error.code() == "store.corrupt" => None,
            Err(error) => return Err(error.into()),
        };
        // If the session or the file cannot be read, any line may be the session's.
        let forget = move || {
            let _rewriting = REWRITING.lock();
            match messages.map(|messages| remove_lines(&file, &messages)) {
                // Another removal may have taken the file's last line.
                _ if !file.exists() => Ok(()),
                Some(Ok(())) => Ok(()),
                Some(Err(_)) | None => std::fs::remove_file(&file),
            }
        };
        tokio::task::spawn_blocking(forget).await?.map_err(|cause| {
            format!("the file `history` in the home folder cannot be changed: {cause}; delete it, then try again")
                .into()
        })
    }

    async fn removed(&self, _: Header) -> Result<(), HookError> {
        Ok(())
    }
}

async fn user_messages(mut journal: EventStream) -> Result<HashSet<String>> {
    let mut messages = HashSet::new();
    while let Some(event) = journal.try_next().await? {
        if let EventBody::UserMessage(message) = &event.body {
            messages.insert(message.parts.text().trim().to_owned());
        }
    }
    Ok(messages)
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
