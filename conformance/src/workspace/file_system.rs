//! The promises of a [`FileSystem`].
//!
//! Implement [`Subject`], then call [`file_system_tests!`](crate::file_system_tests) in a test module.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io::Read, path::Path, sync::Arc, thread, time::Duration};

use keelwork_core::Result;
use keelwork_workspace::fs::{Fault, FileSystem, Kind, WorkspacePath};

use crate::{Checked, Failure, kit::lacks};

/// An empty file system, and ways to put into it what its port cannot. Each of those belongs to a capability.
pub trait Subject: Send + Sync + 'static {
    /// The file system under test.
    fn fs(&self) -> Arc<dyn FileSystem>;

    /// Makes a link at `path`, in a folder that exists. The capability is `links`.
    fn link(&self, path: &WorkspacePath, target: &Path) -> Checked {
        let _ = (path, target);
        lacks("links")
    }

    /// Exchanges two names in one step, whatever they stand for. The capability is `swaps`, which needs `links` too.
    fn swap(&self, a: &WorkspacePath, b: &WorkspacePath) -> Checked {
        let _ = (a, b);
        lacks("swaps")
    }

    /// Makes a named pipe. The capability is `pipes`.
    fn pipe(&self, path: &WorkspacePath) -> Checked {
        let _ = path;
        lacks("pipes")
    }

    /// Sets a file's permission bits, and returns those that it had. The capability is `modes`.
    fn replace_mode(&self, path: &WorkspacePath, mode: u32) -> Checked<u32> {
        let _ = (path, mode);
        lacks("modes")
    }
}

kit! { $ file_system_tests, workspace::file_system::kit, dyn Subject;
    starts_as_an_empty_folder: "The root is a folder with an absolute path.",
    keeps_every_byte: "A file reads back as it was last written.",
    creates_missing_folders: "A write makes the folders above its file.",
    lists_one_level: "A listing has each name in the folder once, with its kind, and nothing deeper.",
    names_its_faults: "A missing file, a folder for a file and a file for a folder each have their code.",
    removes_only_what_is_named: "A file or an empty folder is removed, and a folder with entries is not.",
    writes_are_atomic: "A reader sees a whole old file or a whole new one.",
    reports_links needs links: "A link is reported as one, with its target as written.",
    follows_no_link needs links: "No method follows a link, at the end of a path or within it.",
    follows_no_swapped_link needs swaps: "A link that is swapped in during a call is not followed.",
    refuses_pipes needs pipes: "A pipe is not opened, replaced or removed, and nothing waits on it.",
    keeps_the_mode needs modes: "A file that is replaced keeps its permissions.",
}

fn at(path: &str) -> WorkspacePath {
    WorkspacePath::new(path).expect("the kit's paths are relative")
}

fn content(fs: &dyn FileSystem, path: &str) -> Checked<Vec<u8>> {
    let mut bytes = Vec::new();
    fs.open(&at(path))?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn listing(fs: &dyn FileSystem, path: &str) -> Checked<Vec<(String, Kind)>> {
    let mut names: Vec<_> = fs.list(&at(path))?.iter().map(|e| (e.name.display().to_string(), e.kind)).collect();
    names.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(names)
}

fn fails<T>(result: Result<T>, fault: Fault, what: &str) -> Checked {
    let error = result.err();
    ensure_eq!(error.as_ref().map(|error| error.code()), Some(fault.code()), "the error of {what}");
    Ok(())
}

/// Runs `check` while another thread repeats `disturb`.
fn while_repeating(disturb: impl Fn() -> Checked + Sync, check: impl FnOnce() -> Checked) -> Checked {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let other = scope.spawn(|| std::iter::repeat_with(&disturb).take_while(|_| !done.load(Relaxed)).collect());
        let finish = Finish(&done);
        let checked = check();
        drop(finish);
        checked.and(other.join().map_err(|_| Failure::new("a panic"))?)
    })
}

async fn starts_as_an_empty_folder(subject: &dyn Subject) -> Checked {
    let fs = subject.fs();
    ensure!(fs.root().is_absolute(), "the root {:?} is relative", fs.root());
    ensure_eq!(fs.kind(&at(""))?, Some(Kind::Folder), "the root's kind");
    ensure_eq!(listing(&*fs, "")?, [], "the root's listing");
    Ok(())
}

async fn keeps_every_byte(subject: &dyn Subject) -> Checked {
    let fs = subject.fs();
    let every_byte: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    for bytes in [&every_byte[..], b"\xef\xbb\xbfshorter\r\n", b""] {
        fs.write(&at("a näme"), bytes)?;
        ensure!(content(&*fs, "a näme")? == bytes, "{} bytes came back changed", bytes.len());
    }
    Ok(())
}

async fn creates_missing_folders(subject: &dyn Subject) -> Checked {
    let fs = subject.fs();
    fs.write(&at("a/b/c/file"), b"deep")?;
    ensure_eq!(fs.kind(&at("a/b"))?, Some(Kind::Folder), "the kind of `a/b`");
    ensure_eq!(content(&*fs, "a/b/c/file")?, b"deep", "the content");
    Ok(())
}

async fn lists_one_level(subject: &dyn Subject) -> Checked {
    let fs = subject.fs();
    ["a/.dot", "a/file", "a/file", "a/sub/deep", "a.txt", "ab/other"].iter().try_for_each(|p| fs.write(&at(p), b""))?;
    let expected = [(".dot", Kind::File), ("file", Kind::File), ("sub", Kind::Folder)];
    ensure_eq!(listing(&*fs, "a")?, expected.map(|(name, kind)| (name.to_owned(), kind)), "the listing of `a`");
    Ok(())
}

async fn names_its_faults(subject: &dyn Subject) -> Checked {
    let fs = subject.fs();
    fs.write(&at("folder/file"), b"kept")?;
    for path in ["none", "none/below", "folder/file/below"] {
        ensure_eq!(fs.kind(&at(path))?, None, "the kind of `{path}`");
    }
    fails(fs.open(&at("none")), Fault::NotFound, "opening nothing")?;
    fails(fs.list(&at("none")), Fault::NotFound, "listing nothing")?;
    fails(fs.remove(&at("none")), Fault::NotFound, "removing nothing")?;
    fails(fs.open(&at("folder")), Fault::IsFolder, "opening a folder")?;
    fails(fs.write(&at("folder"), b""), Fault::IsFolder, "writing a folder")?;
    fails(fs.write(&at(""), b""), Fault::IsFolder, "writing the root")?;
    fails(fs.list(&at("folder/file")), Fault::NotFolder, "listing a file")?;
    fails(fs.write(&at("folder/file/below"), b""), Fault::NotFolder, "writing below a file")?;
    fails(fs.read_link(&at("folder/file")), Fault::NotLink, "reading a file as a link")?;
    ensure_eq!(content(&*fs, "folder/file")?, b"kept", "the file after those failures");
    Ok(())
}

async fn removes_only_what_is_named(subject: &dyn Subject) -> Checked {
    let fs = subject.fs();
    fs.write(&at("folder/file"), b"")?;
    fails(fs.remove(&at("folder")), Fault::NotEmpty, "removing a folder with a file")?;
    fs.remove(&at("folder/file"))?;
    ensure_eq!(listing(&*fs, "folder")?, [], "the folder after its file went");
    fs.remove(&at("folder"))?;
    ensure_eq!(fs.kind(&at("folder"))?, None, "the removed folder's kind");
    ensure!(fs.remove(&at("")).is_err(), "the root was removed");
    Ok(())
}

async fn writes_are_atomic(subject: &dyn Subject) -> Checked {
    let (fs, versions) = (subject.fs(), [vec![b'a'; 200_000], vec![b'b'; 300_000]]);
    fs.write(&at("file"), &versions[0])?;
    let read = || {
        let seen = content(&*fs, "file")?;
        ensure!(versions.contains(&seen), "a reader saw {} bytes that are neither version", seen.len());
        Ok(())
    };
    while_repeating(read, || versions.iter().cycle().take(40).try_for_each(|bytes| Ok(fs.write(&at("file"), bytes)?)))
}

async fn reports_links(subject: &dyn Subject) -> Checked {
    let fs = subject.fs();
    subject.link(&at("link"), Path::new("../nowhere/./file"))?;
    ensure_eq!(fs.kind(&at("link"))?, Some(Kind::Link), "a dangling link's kind");
    ensure_eq!(fs.read_link(&at("link"))?.as_os_str(), "../nowhere/./file", "its target");
    ensure_eq!(listing(&*fs, "")?, [("link".to_owned(), Kind::Link)], "the listing");
    Ok(())
}

async fn follows_no_link(subject: &dyn Subject) -> Checked {
    let fs = subject.fs();
    fs.write(&at("target/sub/file"), b"kept")?;
    subject.link(&at("to-folder"), Path::new("target"))?;
    subject.link(&at("to-file"), Path::new("target/sub/file"))?;
    subject.link(&at("to-nothing"), Path::new("target/new"))?;
    for path in ["to-file", "to-nothing", "to-folder/sub/file", "to-folder/new/file"] {
        fails(fs.open(&at(path)), Fault::Link, &format!("opening `{path}`"))?;
        fails(fs.write(&at(path), b"changed"), Fault::Link, &format!("writing `{path}`"))?;
        fails(fs.remove(&at(path)), Fault::Link, &format!("removing `{path}`"))?;
    }
    fails(fs.list(&at("to-folder")), Fault::Link, "listing a link")?;
    fails(fs.list(&at("to-folder/sub")), Fault::Link, "listing through a link")?;
    fails(fs.kind(&at("to-folder/sub")), Fault::Link, "looking through a link")?;
    ensure_eq!(content(&*fs, "target/sub/file")?, b"kept", "the links' target");
    ensure_eq!(listing(&*fs, "target")?.len(), 1, "the number of entries beside it");
    Ok(())
}

async fn follows_no_swapped_link(subject: &dyn Subject) -> Checked {
    let fs = subject.fs();
    ["private/file", "private/only-here"].iter().try_for_each(|path| fs.write(&at(path), b"private"))?;
    fs.write(&at("folder/file"), b"public")?;
    subject.link(&at("spare"), Path::new("private"))?;
    let race = || {
        let (mut opened, mut refused) = (0, 0);
        // It goes on until both states were met often, so that it cannot pass without a race.
        for round in 0..1_000_000 {
            match content(&*fs, "folder/file") {
                Ok(bytes) if bytes == b"public" => opened += 1,
                Ok(_) => return Err(Failure::new("a read went through the link")),
                Err(_) => refused += 1,
            }
            ensure!(listing(&*fs, "folder").unwrap_or_default().len() < 2, "a listing went through the link");
            if round < 2000 && round % 40 == 0 {
                let _ = fs.write(&at("folder/file"), b"public");
                ensure_eq!(content(&*fs, "private/file")?, b"private", "the file behind the link");
            }
            if round >= 2000 && opened.min(refused) >= 100 {
                return Ok(());
            }
        }
        Err(Failure::new(format!("the race never happened: {opened} reads worked and {refused} were refused")))
    };
    while_repeating(|| subject.swap(&at("folder"), &at("spare")), race)
}

async fn refuses_pipes(subject: &dyn Subject) -> Checked {
    let fs = subject.fs();
    subject.pipe(&at("pipe"))?;
    let (answer, answered) = tokio::sync::oneshot::channel();
    // A thread that nobody joins, since a subject that fails this never returns.
    thread::spawn(move || {
        let refused = || {
            fails(fs.open(&at("pipe")), Fault::Special, "opening a pipe")?;
            fails(fs.write(&at("pipe"), b"text"), Fault::Special, "writing a pipe")?;
            fails(fs.remove(&at("pipe")), Fault::Special, "removing a pipe")?;
            ensure_eq!(fs.kind(&at("pipe"))?, Some(Kind::Special), "a pipe's kind");
            Ok(())
        };
        answer.send(refused())
    });
    tokio::time::timeout(Duration::from_secs(5), answered)
        .await
        .map_err(|_| Failure::new("it waited on the pipe"))??
}

async fn keeps_the_mode(subject: &dyn Subject) -> Checked {
    let fs = subject.fs();
    fs.write(&at("file"), b"")?;
    for mode in [0o755, 0o600, 0o666] {
        subject.replace_mode(&at("file"), mode)?;
        fs.write(&at("file"), b"new")?;
        ensure_eq!(format!("{:o}", subject.replace_mode(&at("file"), mode)?), format!("{mode:o}"), "the mode");
    }
    Ok(())
}
