//! File systems with one flaw each.

use std::path::{Path, PathBuf};
use std::{fs, io::Read, sync::Arc, thread::sleep, time::Duration};

use keelwork_conformance::workspace::file_system::{Subject, kit};
use keelwork_core::{Error, Result};
use keelwork_workspace::fs::{Entry, FileSystem, Kind, LocalFileSystem, WorkspacePath};

use crate::backends::OnDisk;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    RelativeRoot,
    WritesText,
    MakesNoFolders,
    HidesDotFiles,
    OneErrorCode,
    RemovesTrees,
    WritesInPlace,
    LinksAreFiles,
    OpensByPath,
    ChecksThenOpens,
    ForgetsTheMode,
}

struct Broken(LocalFileSystem, Flaw);

/// Stands for a thread that loses the processor between two steps.
const PAUSE: Duration = Duration::from_millis(1);

fn plain<T>(result: std::io::Result<T>) -> Result<T> {
    result.map_err(|cause| Error::new("fs.io", cause.to_string()))
}

impl Broken {
    fn real(&self, path: &WorkspacePath) -> PathBuf {
        self.0.root().join(path.as_path())
    }
}

impl FileSystem for Broken {
    fn root(&self) -> &Path {
        if self.1 == Flaw::RelativeRoot { Path::new(".") } else { self.0.root() }
    }

    fn kind(&self, path: &WorkspacePath) -> Result<Option<Kind>> {
        let disguise = |kind| if self.1 == Flaw::LinksAreFiles && kind == Kind::Link { Kind::File } else { kind };
        Ok(self.0.kind(path)?.map(disguise))
    }

    fn read_link(&self, path: &WorkspacePath) -> Result<PathBuf> {
        self.0.read_link(path)
    }

    fn list(&self, path: &WorkspacePath) -> Result<Vec<Entry>> {
        let mut entries = self.0.list(path)?;
        entries.retain(|entry| self.1 != Flaw::HidesDotFiles || !entry.name.as_encoded_bytes().starts_with(b"."));
        Ok(entries)
    }

    fn open(&self, path: &WorkspacePath) -> Result<Box<dyn Read + Send>> {
        match self.1 {
            Flaw::ChecksThenOpens => self.0.open(path).map(|_| sleep(PAUSE))?,
            Flaw::OpensByPath => {}
            Flaw::OneErrorCode => return self.0.open(path).map_err(|error| Error::new("fs.io", error.message())),
            _ => return self.0.open(path),
        }
        Ok(Box::new(plain(fs::File::open(self.real(path)))?))
    }

    fn write(&self, path: &WorkspacePath, content: &[u8]) -> Result<()> {
        match self.1 {
            Flaw::WritesText => return self.0.write(path, String::from_utf8_lossy(content).as_bytes()),
            Flaw::MakesNoFolders => return plain(fs::write(self.real(path), content)),
            Flaw::WritesInPlace => {
                plain(fs::write(self.real(path), "").map(|()| sleep(10 * PAUSE)))?;
                return plain(fs::write(self.real(path), content));
            }
            Flaw::ForgetsTheMode => drop(self.0.remove(path)),
            _ => {}
        }
        self.0.write(path, content)
    }

    fn remove(&self, path: &WorkspacePath) -> Result<()> {
        if self.1 == Flaw::RemovesTrees { plain(fs::remove_dir_all(self.real(path))) } else { self.0.remove(path) }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_check_catches_its_flaw() {
    let cases = [
        (Flaw::RelativeRoot, "starts_as_an_empty_folder", "is relative"),
        (Flaw::WritesText, "keeps_every_byte", "came back changed"),
        (Flaw::MakesNoFolders, "creates_missing_folders", "No such file"),
        (Flaw::HidesDotFiles, "lists_one_level", "the listing of `a`"),
        (Flaw::OneErrorCode, "names_its_faults", "opening nothing"),
        (Flaw::RemovesTrees, "removes_only_what_is_named", "a folder with a file"),
        (Flaw::WritesInPlace, "writes_are_atomic", "neither version"),
        (Flaw::LinksAreFiles, "reports_links", "dangling link's kind"),
        (Flaw::OpensByPath, "follows_no_link", "opening `to-file`"),
        (Flaw::ChecksThenOpens, "follows_no_swapped_link", "a read went through"),
        (Flaw::OpensByPath, "refuses_pipes", "waited on the pipe"),
        (Flaw::ForgetsTheMode, "keeps_the_mode", "the mode is"),
    ];
    let subject = |flaw| Arc::new(OnDisk::new(|fs| Broken(fs, flaw))) as Arc<dyn Subject>;
    kit().assert_covered_by(&cases);
    kit().assert_catches(subject, &cases).await;
}
