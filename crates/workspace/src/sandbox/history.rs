//! Keeping the committed content of hidden files from commands.
//!
//! A repository's packs are swapped for a *view*: packs of everything but those blobs. Under each blob's id, Git finds
//! the notice that hidden files show. The view is kept in the Keelwork home, and redone only if the repository changes.
//!
//! Git runs here outside the sandbox, on a repository that may be a stranger's. So only plumbing commands are used,
//! with every way of starting another program turned off.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use keelwork_core::Digest;
use serde::{Deserialize, Serialize};

use super::layout::NOTICE;
use crate::files::credentials::{self, SEARCHED_BYTES};
use crate::{files::repository::GitFolders, snapshot::store::Stamp};

/// The folder of a view that holds the notices, as loose objects.
pub(super) const NOTICES: &str = "notices";

/// Whether commands may see the versions of a file.
#[derive(Clone, Copy)]
pub(super) enum Verdict {
    Visible,
    Hidden,
    /// A version with one of these words holds a credential, though the file in the working tree does not.
    HiddenIfItHas(&'static [&'static str]),
}

/// Blobs by id, each with the words that would make it a credential.
type Suspects = BTreeMap<String, &'static [&'static str]>;

/// One repository, and what is hidden in its working tree.
pub(super) struct History<'a> {
    pub(super) git: &'a Path,
    pub(super) folders: &'a GitFolders,
    /// Judges a path from the top of the working tree.
    pub(super) judge: &'a dyn Fn(&Path) -> Verdict,
    /// Changes whenever the answers of `judge` may.
    pub(super) rules: Digest,
}

/// What is known of a repository. It is stored between commands.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Findings {
    rules: Option<Digest>,
    fingerprint: Option<Digest>,
    /// The commits whose history has been searched.
    tips: BTreeSet<String>,
    /// The blobs that a commit has had under a hidden path.
    committed: BTreeSet<String>,
    /// The blobs to keep from commands.
    pub(super) hidden: BTreeSet<String>,
    /// The hidden paths that are in the index.
    pub(super) tracked: Vec<String>,
    /// What takes the place of `objects/pack`, if any blob is hidden.
    pub(super) view: Option<PathBuf>,
}

/// Where a loose object is, below a folder of objects.
pub(super) fn loose(id: &str) -> PathBuf {
    let (folder, name) = id.split_at_checked(2).unwrap_or_default();
    Path::new(folder).join(name)
}

impl History<'_> {
    /// The findings in the folder `cache`, brought up to date.
    pub(super) fn examine(&self, cache: &Path) -> io::Result<Findings> {
        let lock = File::create(cache.join("lock"))?;
        lock.lock()?;
        let examined = self.examine_alone(cache);
        // Closing would not do: a process that another thread has just forked shares the lock.
        lock.unlock()?;
        examined
    }

    fn examine_alone(&self, cache: &Path) -> io::Result<Findings> {
        let file = cache.join("findings.json");
        let stored: Findings = serde_json::from_slice(&fs::read(&file).unwrap_or_default()).unwrap_or_default();
        let old_view = stored.view.clone();
        let mut findings = if stored.rules == Some(self.rules) { stored } else { Findings::default() };
        let fingerprint = self.fingerprint()?;
        if findings.fingerprint == Some(fingerprint) && findings.view.as_ref().is_none_or(|view| view.exists()) {
            return Ok(findings);
        }
        self.search(&mut findings)?;
        findings.view = None;
        if !findings.hidden.is_empty() {
            let view = cache.join(Digest::of(lines(&findings.hidden).as_bytes()).to_string());
            self.update_view(&view, &findings.hidden)?;
            findings.view = Some(view.join("pack"));
        }
        if let Some(outdated) = old_view.as_ref().filter(|_| old_view != findings.view).and_then(|pack| pack.parent()) {
            let _ = fs::remove_dir_all(outdated);
        }
        findings.rules = Some(self.rules);
        findings.fingerprint = Some(fingerprint);
        fs::write(file, serde_json::to_vec(&findings)?)?;
        Ok(findings)
    }

    /// Changes when an object is added, or when the index or what is checked out changes.
    fn fingerprint(&self) -> io::Result<Digest> {
        let GitFolders { own, shared } = self.folders;
        let mut paths: Vec<_> = shared.join("objects").read_dir()?.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        paths.extend(["index", "HEAD", "logs/HEAD"].map(|name| own.join(name)));
        paths.extend(["packed-refs", "refs/heads", "refs/tags"].map(|name| shared.join(name)));
        let stamps: Vec<_> = paths.iter().map(|path| path.metadata().ok().map(|found| Stamp::of(&found))).collect();
        Ok(Digest::of(format!("{stamps:?}").as_bytes()))
    }

    /// Finds the hidden blobs of the commits that are new, and of the index.
    fn search(&self, findings: &mut Findings) -> io::Result<()> {
        let tips = ids(output(self.git(&["rev-list", "--no-walk", "--all", "--reflog"]), "")?)?;
        let known: String = findings.tips.iter().map(|tip| format!("^{tip}\n")).collect();
        let commits = ids(output(self.git(&["rev-list", "--ignore-missing", "--stdin"]), &(lines(&tips) + &known))?)?;
        let mut verdicts = HashMap::new();
        let mut judge = |path: &[u8]| {
            *verdicts.entry(path.to_vec()).or_insert_with(|| (self.judge)(Path::new(OsStr::from_bytes(path))))
        };

        let diff =
            self.git(&["diff-tree", "--stdin", "-r", "-m", "--root", "--raw", "-z", "--no-renames", "--no-commit-id"]);
        let mut suspects = Suspects::new();
        let mut fields = output(diff, &lines(&commits))?.split(0);
        while let Some((change, path)) = fields.next().transpose()?.zip(fields.next().transpose()?) {
            // `:OLD-MODE NEW-MODE OLD-ID NEW-ID STATUS`
            if let [_, mode, _, id, _] = String::from_utf8_lossy(&change).split(' ').collect::<Vec<_>>()[..]
                && mode.starts_with("100")
            {
                match judge(&path) {
                    Verdict::Visible => {}
                    Verdict::Hidden => drop(findings.committed.insert(id.into())),
                    Verdict::HiddenIfItHas(words) => drop(suspects.insert(id.into(), words)),
                }
            }
        }
        findings.committed.extend(self.with_credentials(&suspects)?);
        findings.tips = tips;

        findings.hidden = findings.committed.clone();
        findings.tracked.clear();
        let mut visible = Vec::new();
        let mut staged = Suspects::new();
        for record in output(self.git(&["ls-files", "--stage", "-z"]), "")?.split(0) {
            // `MODE ID STAGE`, a tab and the path
            let record = record?;
            let Some(tab) = memchr::memchr(b'\t', &record).filter(|_| record.starts_with(b"100")) else { continue };
            let id = String::from_utf8_lossy(&record[..tab]).split(' ').nth(1).unwrap_or_default().to_owned();
            match judge(&record[tab + 1..]) {
                Verdict::Visible => visible.push(id),
                Verdict::Hidden => {
                    findings.tracked.push(String::from_utf8_lossy(&record[tab + 1..]).into_owned());
                    findings.hidden.insert(id);
                }
                Verdict::HiddenIfItHas(words) => drop(staged.insert(id, words)),
            }
        }
        let held = self.with_credentials(&staged)?;
        visible.extend(staged.into_keys().filter(|id| !held.contains(id)));
        findings.hidden.extend(held);
        // A `.env` may be a copy of the example beside it.
        for id in visible {
            findings.hidden.remove(&id);
        }
        Ok(())
    }

    /// Those of `suspects` that have one of their words.
    fn with_credentials(&self, suspects: &Suspects) -> io::Result<BTreeSet<String>> {
        let mut found = BTreeSet::new();
        if suspects.is_empty() {
            return Ok(found);
        }
        let asked = lines(&suspects.keys().cloned().collect());
        let mut printed = output(self.git(&["cat-file", "--batch=%(objectsize)"]), &asked)?;
        for (id, words) in suspects {
            let mut header = String::new();
            printed.read_line(&mut header)?;
            // Git answers `ID missing` for a blob that it does not have.
            let Ok(size) = header.trim_end().parse::<u64>() else { continue };
            let mut blob = printed.by_ref().take(size + 1);
            let mut start = Vec::new();
            blob.by_ref().take(size.min(SEARCHED_BYTES as u64)).read_to_end(&mut start)?;
            io::copy(&mut blob, &mut io::sink())?;
            if credentials::has_any(&crate::text::shown(&start), words) {
                found.insert(id.clone());
            }
        }
        Ok(found)
    }

    /// Packs what `view` still lacks. Loose objects are left out, since commands see those where they are.
    fn update_view(&self, view: &Path, hidden: &BTreeSet<String>) -> io::Result<()> {
        let notices = view.join("pack").join(NOTICES);
        fs::create_dir_all(&notices)?;
        let within = |objects: &Path, arguments: &[&str]| {
            let mut git = self.git(arguments);
            git.env("GIT_OBJECT_DIRECTORY", objects);
            git
        };
        let notice = ids(output(within(&notices, &["hash-object", "-w", "--stdin", "--no-filters"]), NOTICE)?)?;
        let notice = notices.join(loose(notice.first().map_or("", String::as_str)));
        for copy in hidden.iter().map(|id| notices.join(loose(id))).filter(|copy| !copy.exists()) {
            fs::create_dir_all(copy.parent().unwrap_or(&notices))?;
            fs::copy(&notice, copy)?;
        }

        let everything =
            ["--objects", "--all", "--reflog", "--indexed-objects", "--no-object-names", "--missing=allow-any"];
        let mut missing = ids(output(self.git(&[&["rev-list"], &everything[..]].concat()), "")?)?;
        let packed =
            ids(output(within(view, &["cat-file", "--batch-all-objects", "--batch-check=%(objectname)"]), "")?)?;
        let objects = self.folders.shared.join("objects");
        missing.retain(|id| !packed.contains(id) && !hidden.contains(id) && !objects.join(loose(id)).exists());
        if !missing.is_empty() {
            let pack = run(
                self.git(&["pack-objects", "--stdout", "--quiet", "--window=0"]),
                text_file(&lines(&missing))?,
                view,
            )?;
            run(within(view, &["index-pack", "--stdin"]), pack, view)?;
        }
        Ok(())
    }

    fn git(&self, arguments: &[&str]) -> Command {
        let mut git = Command::new(self.git);
        git.args([
            "--no-pager",
            "--no-replace-objects",
            "-c",
            "core.fsmonitor=false",
            "-c",
            "core.hooksPath=/dev/null",
        ]);
        git.args(arguments).current_dir("/").env_clear().env("GIT_DIR", &self.folders.own).env("GIT_WORK_TREE", "/");
        // A partial clone would otherwise fetch what it lacks, with a program of its choice.
        git.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", "")]);
        git
    }
}

/// Runs `git` to its end. What it prints may be large, so that goes to a nameless file in `folder`.
fn run(mut git: Command, input: File, folder: &Path) -> io::Result<File> {
    let mut printed = tempfile::tempfile_in(folder)?;
    let ended = git.stdin(input).stdout(printed.try_clone()?).stderr(Stdio::piped()).output()?;
    if !ended.status.success() {
        return Err(io::Error::other(format!("Git said {:?}", String::from_utf8_lossy(&ended.stderr).trim())));
    }
    printed.rewind()?;
    Ok(printed)
}

fn output(git: Command, input: &str) -> io::Result<BufReader<File>> {
    run(git, text_file(input)?, &std::env::temp_dir()).map(BufReader::new)
}

fn text_file(text: &str) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file)
}

fn ids(printed: impl BufRead) -> io::Result<BTreeSet<String>> {
    printed.lines().collect()
}

fn lines(ids: &BTreeSet<String>) -> String {
    ids.iter().flat_map(|id| [id, "\n"]).collect()
}
