//! A temporary machine: a workspace, a user's home and a folder outside both.

use std::fs;
use std::path::{Path, PathBuf};

use keelwork_workspace::Workspace;
use keelwork_workspace::shell::{Bash, Command, Exit};
use tempfile::TempDir;

/// The value of a host's variable that no command may see.
pub(crate) const WITHHELD: &str = "withheld-4f7a1c";
pub(crate) const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub(crate) struct Site {
    _folder: TempDir,
    pub(crate) root: PathBuf,
    pub(crate) home: PathBuf,
    pub(crate) outside: PathBuf,
}

impl Site {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [root, home, outside] = ["project", "home", "outside"].map(|name| {
            fs::create_dir(folder.path().join(name)).unwrap();
            folder.path().join(name).canonicalize().unwrap()
        });
        Self { _folder: folder, root, home, outside }
    }

    pub(crate) fn with(files: &[(&str, &str)]) -> Self {
        let site = Self::new();
        files.iter().for_each(|(path, content)| site.put(path, content));
        site
    }

    pub(crate) fn workspace(&self) -> Workspace {
        self.workspace_with(&[])
    }

    /// The workspace of a host that also has `variables`.
    pub(crate) fn workspace_with(&self, variables: &[(&str, &str)]) -> Workspace {
        let usual = [("HOME", self.home.to_str().unwrap()), ("PATH", SYSTEM_PATH), ("API_KEY", WITHHELD)];
        Workspace::at(&self.root).environment(usual.into_iter().chain(variables.iter().copied()))
    }

    /// Writes a file. A relative path starts at the workspace's root.
    pub(crate) fn put(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn link(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, path).unwrap();
    }

    pub(crate) fn text(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    pub(crate) fn has(&self, path: impl AsRef<Path>) -> bool {
        self.root.join(path).symlink_metadata().is_ok()
    }

    /// The sorted names in a folder.
    pub(crate) fn names(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let entries = fs::read_dir(self.root.join(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Runs a script on the host, in the workspace, to set a test up or to look at its result.
    pub(crate) fn host(&self, script: &str) -> String {
        let mut bash = std::process::Command::new("bash");
        bash.args(["-ec", script]).current_dir(&self.root).env_clear().env("HOME", &self.home).env("PATH", SYSTEM_PATH);
        let output = bash.output().unwrap();
        assert!(output.status.success(), "`{script}`: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

pub(crate) async fn run(bash: &dyn Bash, script: &str) -> keelwork_core::Result<(Exit, String)> {
    let mut printed = Vec::new();
    let exit = bash.run(Command::new(script), &mut |bytes: &[u8]| printed.extend_from_slice(bytes)).await?;
    Ok((exit, String::from_utf8_lossy(&printed).into_owned()))
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
