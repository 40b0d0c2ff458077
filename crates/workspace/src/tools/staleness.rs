//! Whether `write` would replace content that the model has not seen.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, SystemTime};

use keelwork_core::message::{Message, MessageBody};
use keelwork_core::state::SessionState;
use keelwork_core::{Digest, Error, Result, tool::ToolContext};
use serde::{Deserialize, Serialize};

use crate::fs::{Kind, WorkspacePath, read_whole};
use crate::{files::Files, undo::changes_in};

/// A command shows too little of a larger file for a model to write it anew.
const MAX_NAMED_BYTES: usize = 256 << 10;

/// The details of a `read`, which stay in the session's history.
#[derive(Serialize, Deserialize)]
pub(super) struct ReadDetails {
    read: WorkspacePath,
    digest: Digest,
}

impl ReadDetails {
    pub(super) fn new(path: &WorkspacePath, content: &[u8]) -> Self {
        Self { read: path.clone(), digest: Digest::of(content) }
    }

    fn of(message: &Message) -> Option<Self> {
        let MessageBody::Tool(result) = message.body() else { return None };
        Self::deserialize(&**result.details.as_ref().filter(|_| &*result.tool == "read")?).ok()
    }
}

/// In the details of a `bash`, the files that its command names. It may have shown them, as `cat` does.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct NamedFiles {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    named: Vec<ReadDetails>,
}

impl NamedFiles {
    pub(super) fn new<'a>(files: &Files, words: impl Iterator<Item = &'a str>) -> Self {
        // Most words are no path. `Files::existing` would search the tree for a name like each of them.
        let resolved = words.filter_map(|word| files.resolve(word.as_ref()).ok()).map(|resolved| resolved.path);
        let paths: BTreeSet<_> = resolved.filter(|path| matches!(files.fs.kind(path), Ok(Some(Kind::File)))).collect();
        // JSON cannot hold another path.
        let paths = paths.iter().filter(|path| path.as_path().to_str().is_some());
        let seen =
            paths.filter_map(|path| Some(ReadDetails::new(path, &read_whole(&*files.fs, path, MAX_NAMED_BYTES).ok()?)));
        Self { named: seen.collect() }
    }

    fn of(message: &Message) -> Option<Self> {
        let MessageBody::Tool(result) = message.body() else { return None };
        Self::deserialize(&**result.details.as_ref().filter(|_| &*result.tool == "bash")?).ok()
    }
}

/// Refuses if something other than this session has given the file its `content` since the model last knew it, or
/// while the call waited for approval.
pub(super) fn check(files: &Files, path: &WorkspacePath, content: &[u8], call: &ToolContext) -> Result<()> {
    call.with_state(|state| {
        let Some(open) = state.open_calls().find(|open| open.call.id == *call.call()) else { return Ok(()) };
        let known = open.is_by_model().then(|| known_versions(state, path)).flatten();
        let when = match known {
            Some(known) if known.contains(&Some(Digest::of(content))) => return Ok(()),
            Some(_) => "since you last read it",
            None => {
                let asked = state.approval_of(open).and_then(|approval| approval.request.requested_at);
                let asked = asked.map(|asked| SystemTime::UNIX_EPOCH + Duration::from_millis(asked.as_millis() + 1));
                match asked.zip(files.fs.changed_at(path)) {
                    Some((asked, changed)) if changed > asked => "while this call waited for approval",
                    _ => return Ok(()),
                }
            }
        };
        let message =
            format!("Nothing was changed. `{path}` has changed {when}; use read on it again, and keep those changes");
        Err(Error::new("workspace.changed", message))
    })
}

/// The version of the file that the model last read, and those that its own calls made from that one. `None` if the
/// session has neither read, changed nor named the file.
fn known_versions(state: &SessionState, path: &WorkspacePath) -> Option<HashSet<Option<Digest>>> {
    let read = state.history().iter().filter_map(ReadDetails::of).rfind(|seen| seen.read == *path);
    let events = state.plugin_events().iter();
    let own: Vec<_> = events.flat_map(|event| changes_in(event)).filter(|change| change.path == *path).collect();
    // Naming a file need not show it, so only the first time counts, and a later one vouches for no change.
    let named =
        || state.history().iter().filter_map(NamedFiles::of).flat_map(|it| it.named).find(|seen| seen.read == *path);
    let first = read
        .map(|seen| Some(seen.digest))
        .or_else(|| Some(own.first()?.digest_before()))
        .or_else(|| Some(Some(named()?.digest)))?;
    let mut known = HashSet::from([first]);
    for change in own {
        // Creating a file needs no knowledge of what was there before.
        if change.before.is_none() || known.contains(&change.digest_before()) {
            known.insert(change.after);
        }
    }
    Some(known)
}
