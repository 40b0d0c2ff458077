//! The secrets that a command could read because their file appeared while it ran.
//!
//! That command may have left them anywhere: in a bundle, an archive or its `/tmp`. No search would find every copy, so
//! they become secrets that the agent knows, and are redacted whenever one turns up again. They are kept in a file in
//! the Keelwork home, since the copies outlast the process.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use keelwork_core::{Secret, SecretSource};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

use crate::{files::paths::real, snapshot::store::Stamp, storage::Storage};

/// The most texts that are kept. Each costs every tool result a search, so the oldest give way.
pub(crate) const MAX_TEXTS: usize = 500;
/// What a URL has to escape.
const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The least and the most Base64 that is looked for at a time.
const BASE64_PIECE: (usize, usize) = (8, 36);
/// It holds a text on each line, oldest first.
const FILE: &str = "texts";

/// The exposed secrets of one workspace.
pub(crate) struct ExposedSecrets {
    storage: Storage,
    root: PathBuf,
    file: Option<PathBuf>,
    loaded: Mutex<Option<(Stamp, Vec<Secret>)>>,
}

impl ExposedSecrets {
    pub(crate) fn new(storage: Storage, root: &Path) -> Self {
        let root = real(root);
        let file = storage.exposed(&root).ok().map(|folder| folder.join(FILE));
        Self { storage, root, file, loaded: Mutex::new(None) }
    }

    /// Stores `texts`, each of which is one line.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(crate) fn add(&self, texts: &[String]) -> io::Result<()> {
        let folder = self.storage.open_exposed(&self.root)?;
        let lock = fs::File::open(&folder)?;
        lock.lock()?;
        let replaced = append(&folder, texts);
        // Closing would not do: a process that another thread has just forked shares the lock.
        lock.unlock()?;
        replaced
    }
}

impl SecretSource for ExposedSecrets {
    /// Another process may have added some, so this looks at the file's stamp. It reads the file only if that is new.
    fn secrets(&self) -> Vec<Secret> {
        let Some(file) = &self.file else { return Vec::new() };
        let Ok(stamp) = file.metadata().map(|found| Stamp::of(&found)) else { return Vec::new() };
        let mut loaded = self.loaded.lock();
        if loaded.as_ref().is_none_or(|(known, _)| *known != stamp)
            && let Ok(texts) = fs::read_to_string(file)
        {
            *loaded = Some((stamp, texts.lines().flat_map(forms).map(Secret::from).collect()));
        }
        loaded.as_ref().map(|(_, secrets)| secrets.clone()).unwrap_or_default()
    }
}

fn append(folder: &Path, texts: &[String]) -> io::Result<()> {
    let old = match fs::read_to_string(folder.join(FILE)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => String::new(),
        old => old?,
    };
    let mut all: Vec<_> = old.lines().filter(|line| texts.iter().all(|text| text != line)).collect();
    all.extend(texts.iter().map(String::as_str));
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(all[all.len().saturating_sub(MAX_TEXTS)..].join("\n").as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(folder.join(FILE))?;
    Ok(())
}

/// `text` as it is, and as programs encode it in passing: in a JSON string, in a URL and in Base64.
fn forms(text: &str) -> Vec<String> {
    let json = serde_json::Value::from(text).to_string();
    let url = percent_encoding::utf8_percent_encode(text, URL_RESERVED).to_string();
    let mut forms = vec![text.to_owned(), json[1..json.len() - 1].to_owned(), url];
    forms.dedup();
    // Base64 takes three bytes at a time, and the text may start at any place in such a group.
    for rest in (0..3).filter_map(|skipped| text.as_bytes().get(skipped..)) {
        let encoded = STANDARD_NO_PAD.encode(&rest[..rest.len() - rest.len() % 3]);
        // Programs break it into lines, which would hide a text that was only looked for as a whole.
        let size = encoded.len().div_ceil(2).clamp(BASE64_PIECE.0, BASE64_PIECE.1);
        let pieces = encoded.as_bytes().chunks(size).filter(|piece| piece.len() >= BASE64_PIECE.0);
        forms.extend(pieces.map(|piece| String::from_utf8_lossy(piece).into_owned()));
    }
    forms
}
