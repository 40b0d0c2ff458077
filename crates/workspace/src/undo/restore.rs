//! Putting one file back as it was.

use std::io::Read;
use std::{fs::File, path::PathBuf, sync::Arc};

use bstr::ByteSlice;
use keelwork_core::{Digest, Error, Result, SessionKey, sessions::Sessions};

use super::change::{FileChange, Place, PreImage};
use super::report::Undone;
use crate::fs::{self, Fault, FileSystem, Kind, WorkspacePath};
use crate::{blocking, digest};

/// The bits of a mode that give the type, and their value for a link.
const TYPE: u32 = 0o170_000;
const LINK: u32 = 0o120_000;

/// One version of a file.
enum Version {
    /// What the workspace has now.
    Current,
    Bytes(Vec<u8>),
    Kept(PathBuf),
}

/// Steps back through `chain` by digests, then writes the file once.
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
    let (found, mode_now) =
        blocking(move || Ok((current(&*reader, &file)?, reader.on_disk().and_then(|disk| disk.mode(&file))))).await?;
    if found == first.digest_before() && (mode.is_none() || mode == mode_now) {
        return Ok(Undone::Unchanged);
    }
    let mut digest = found;
    // The steps that lead to the original. One that stands alone makes those before it needless.
    let mut steps: Vec<&PreImage> = Vec::new();
    for change in chain.iter().rev() {
        // A change that was recorded and never made is passed over.
        if digest != change.after {
            continue;
        }
        digest = change.digest_before();
        if !change.before.as_ref().is_some_and(PreImage::has_holes) {
            steps.clear();
        }
        steps.extend(&change.before);
    }
    if digest != first.digest_before() {
        return Err(changed(path));
    }
    let mut version = Version::Current;
    for step in steps {
        version = match &step.place {
            Place::Kept(file) => Version::Kept(file.clone()),
            Place::Blob(blob) => {
                let blob = sessions.blob(&session.owner, *blob).await?.ok_or_else(|| damaged(path))?;
                let fs = fs.clone();
                let path = path.clone();
                let step = step.clone();
                blocking(move || rebuild(&*fs, &path, &step, &blob, &version)).await?
            }
        };
    }
    let fs = fs.clone();
    let path = path.clone();
    blocking(move || match digest {
        Some(digest) if version.open(&*fs, &path).ok().and_then(|it| digest::of(it).ok()) != Some(digest) => {
            Err(damaged(&path))
        }
        _ if current(&*fs, &path)? != found => Err(changed(&path)),
        Some(_) => put(&*fs, &path, version.open(&*fs, &path)?, mode).map(|()| Undone::Restored),
        None => fs.on_disk().map_or_else(|| fs.remove(&path), |disk| disk.unlink(&path)).map(|()| Undone::Removed),
    })
    .await
}

impl Version {
    fn open(&self, fs: &dyn FileSystem, path: &WorkspacePath) -> Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::Current => fs.open(path)?,
            Self::Bytes(bytes) => Box::new(&bytes[..]),
            Self::Kept(file) => Box::new(File::open(file).map_err(|_| damaged(path))?),
        })
    }
}

/// The version that `before` describes, which `after` replaced.
fn rebuild(
    fs: &dyn FileSystem,
    path: &WorkspacePath,
    before: &PreImage,
    blob: &[u8],
    after: &Version,
) -> Result<Version> {
    let after = if before.has_holes() { bytes_of(after.open(fs, path)?, path)? } else { Vec::new() };
    before.rebuild(blob, &after).map(Version::Bytes).ok_or_else(|| damaged(path))
}

fn bytes_of(mut content: impl Read, path: &WorkspacePath) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    content.read_to_end(&mut bytes).map_err(|cause| fs::io_error(path, cause))?;
    Ok(bytes)
}

/// Makes `path` a file with `content`, or a link to it if `mode` says so.
pub(super) fn put(fs: &dyn FileSystem, path: &WorkspacePath, content: impl Read, mode: Option<u32>) -> Result<()> {
    let Some((disk, mode)) = fs.on_disk().zip(mode) else { return fs.write(path, &bytes_of(content, path)?) };
    match disk.mode(path) {
        Some(now) if now & TYPE == LINK || mode & TYPE == LINK => disk.unlink(path)?,
        // A command can change a file that is marked read-only, which `write` would refuse.
        Some(now) if now & 0o222 == 0 => disk.set_mode(path, 0o600)?,
        _ => {}
    }
    if mode & TYPE == LINK {
        let target = bytes_of(content, path)?;
        return disk.create_link(path, target.to_path().map_err(|_| damaged(path))?);
    }
    disk.write_from(path, content)?;
    disk.set_mode(path, mode)
}

/// The digest of the file's content or of the link's target, if either is there.
pub(super) fn current(fs: &dyn FileSystem, path: &WorkspacePath) -> Result<Option<Digest>> {
    let digest = match fs.kind(path) {
        Ok(None) => return Ok(None),
        Ok(Some(Kind::Link)) => {
            fs.read_link(path).map(|target| Digest::of(&target.into_os_string().into_encoded_bytes()))
        }
        Ok(Some(Kind::File)) => fs.open(path).and_then(|file| digest::of(file).map_err(|it| fs::io_error(path, it))),
        Ok(Some(Kind::Folder | Kind::Special)) => Err(changed(path)),
        Err(error) => Err(error),
    };
    let replaced = [Fault::Link, Fault::IsFolder, Fault::NotFolder, Fault::Special].map(Fault::code);
    digest.map(Some).map_err(|error| if replaced.contains(&error.code()) { changed(path) } else { error })
}

pub(super) fn damaged(path: &WorkspacePath) -> Error {
    Error::new("store.corrupt", format!("the stored copy of `{path}` is damaged or gone; restore it by hand"))
}

fn changed(path: &WorkspacePath) -> Error {
    let message =
        format!("`{path}` was also changed by something else; undo any later turn first, or restore it by hand");
    Error::new("undo.changed", message)
}
