//! Putting one file back as it was.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::{ffi::OsStr, sync::Arc};

use keelwork_core::{Digest, Error, Result, SessionKey, sessions::Sessions};

use super::{change::FileChange, report::Undone};
use crate::blocking;
use crate::fs::{self, Fault, FileSystem, Kind, WorkspacePath};

/// The bits of a mode that give the type, and their value for a link.
const TYPE: u32 = 0o170_000;
const LINK: u32 = 0o120_000;

/// Steps back through `chain` in memory, then writes the file once.
pub(super) async fn file(
    sessions: &dyn Sessions,
    session: &SessionKey,
    fs: &Arc<dyn FileSystem>,
    path: &WorkspacePath,
    chain: &[FileChange],
) -> Result<Undone> {
    let Some(first) = chain.first() else { return Ok(Undone::Unchanged) };
    // Only a command's record has a mode, and `write` and `edit` keep it, so the first is the original.
    let mode = first.before.as_ref().and_then(|_| chain.iter().find_map(|change| change.before.as_ref()?.mode));
    let reader = fs.clone();
    let file = path.clone();
    let (mut content, mode_now) =
        blocking(move || Ok((current(&*reader, &file)?, reader.on_disk().and_then(|disk| disk.mode(&file))))).await?;
    let found = content.as_deref().map(Digest::of);
    if found == first.digest_before() && (mode.is_none() || mode == mode_now) {
        return Ok(Undone::Unchanged);
    }
    let mut digest = found;
    for change in chain.iter().rev() {
        // A change that was recorded and never made is passed over.
        if digest != change.after {
            continue;
        }
        let after = content.take().unwrap_or_default();
        digest = change.digest_before();
        let Some(before) = change.before.clone() else { continue };
        let blob = sessions.blob(&session.owner, before.blob).await?;
        let lost = Error::new("store.corrupt", format!("the stored copy of `{path}` is damaged; restore it by hand"));
        content = Some(blocking(move || blob.and_then(|blob| before.rebuild(&blob, &after)).ok_or(lost)).await?);
    }
    if digest != first.digest_before() {
        return Err(changed(path));
    }
    let fs = fs.clone();
    let path = path.clone();
    blocking(move || match content {
        _ if current(&*fs, &path)?.as_deref().map(Digest::of) != found => Err(changed(&path)),
        Some(content) => put(&*fs, &path, &content, mode).map(|()| Undone::Restored),
        None => fs.on_disk().map_or_else(|| fs.remove(&path), |disk| disk.unlink(&path)).map(|()| Undone::Removed),
    })
    .await
}

/// Makes `path` a file with `content`, or a link to it if `mode` says so.
pub(super) fn put(fs: &dyn FileSystem, path: &WorkspacePath, content: &[u8], mode: Option<u32>) -> Result<()> {
    let Some((disk, mode)) = fs.on_disk().zip(mode) else { return fs.write(path, content) };
    match disk.mode(path) {
        Some(now) if now & TYPE == LINK || mode & TYPE == LINK => disk.unlink(path)?,
        // A command can change a file that is marked read-only, which `write` would refuse.
        Some(now) if now & 0o222 == 0 => disk.set_mode(path, 0o600)?,
        _ => {}
    }
    if mode & TYPE == LINK {
        return disk.create_link(path, OsStr::from_bytes(content));
    }
    fs.write(path, content)?;
    disk.set_mode(path, mode)
}

/// The file's content or the link's target, if either is there.
pub(super) fn current(fs: &dyn FileSystem, path: &WorkspacePath) -> Result<Option<Vec<u8>>> {
    let content = match fs.kind(path) {
        Ok(None) => Ok(None),
        Ok(Some(Kind::Link)) => fs.read_link(path).map(|target| Some(target.into_os_string().into_vec())),
        _ => fs::read_to_change(fs, path),
    };
    let replaced = [Fault::Link, Fault::IsFolder, Fault::NotFolder, Fault::Special].map(Fault::code);
    content.map_err(|error| {
        if replaced.contains(&error.code()) || error.code() == "fs.too_large" { changed(path) } else { error }
    })
}

fn changed(path: &WorkspacePath) -> Error {
    let message =
        format!("`{path}` was also changed by something else; undo any later turn first, or restore it by hand");
    Error::new("undo.changed", message)
}
