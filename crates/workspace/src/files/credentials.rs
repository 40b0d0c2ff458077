//! The files and folders in which well-known programs keep credentials.

use std::path::{Path, PathBuf};
use std::{borrow::Cow, ffi::OsStr};

use super::paths;

/// How much of a file is searched for a credential.
pub(crate) const SEARCHED_BYTES: usize = 256 << 10;

/// What a name says about a file or folder.
pub(crate) enum Suspicion {
    None,
    Certain,
    /// It holds a credential if its text has one of these words, in any case.
    IfItHas(&'static [&'static str]),
    /// A repository's configuration, which holds one if [`without_git_credentials`] changes it.
    GitConfig,
}

/// Folders of other programs' packages. What looks like a credential there is published, and builds delete it.
const PACKAGE_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];

/// The last word in the name of a backup or a private variant, as in `id_rsa.old` and `.env copy`.
const COPY_WORDS: [&str; 8] = ["bak", "backup", "old", "orig", "save", "swp", "copy", "local"];

/// The well-known places of credentials, as they lie from one root. The root may be one, or be on the way to one, as
/// `~/.config` is.
#[derive(Clone, Debug)]
pub(crate) struct KnownPlaces {
    root: PathBuf,
    /// The root is or lies in a folder of credentials.
    holds_root: bool,
}

impl KnownPlaces {
    pub(crate) fn new(root: &Path) -> Self {
        let top = Self { root: PathBuf::new(), holds_root: false };
        let mut folders = root.ancestors().filter_map(|folder| folder.parent().zip(folder.file_name()));
        let holds_root = folders.any(|(parent, name)| matches!(top.suspicion(parent, name, true), Suspicion::Certain));
        Self { root: root.into(), holds_root }
    }

    /// Judges the entry `name` of `folder`. It runs for every file of a workspace before each command, so it is quick.
    pub(crate) fn suspicion(&self, folder: &Path, name: &OsStr, is_folder: bool) -> Suspicion {
        if self.holds_root {
            return Suspicion::Certain;
        }
        let is_folded = name.as_encoded_bytes().iter().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
        let name = if is_folded { name.to_string_lossy() } else { Cow::Owned(paths::fold(name)) };
        let name = original(&name);
        let is_in =
            |folders: &[&str]| certain_if(folders.iter().any(|end| paths::ends_with(&self.root.join(folder), end)));
        let found = if is_folder { of_folder(name, is_in) } else { of_file(folder, name, is_in) };
        match found {
            Suspicion::None => found,
            _ if folder.iter().any(|name| PACKAGE_FOLDERS.iter().any(|packages| name == *packages)) => Suspicion::None,
            _ => found,
        }
    }
}

/// Whether `text` has one of the `words` of [`Suspicion::IfItHas`].
pub(crate) fn has_any(text: &str, words: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    words.iter().any(|word| text.contains(word))
}

/// The name of the file that `name` is a copy of, or else `name` itself.
fn original(name: &str) -> &str {
    let mut name = name.trim_matches(['~', '#']);
    while let Some((stem, word)) = name.rsplit_once(['.', '-', '_', ' '])
        && !stem.is_empty()
        && COPY_WORDS.contains(&word)
    {
        name = stem;
    }
    name
}

fn certain_if(condition: bool) -> Suspicion {
    if condition { Suspicion::Certain } else { Suspicion::None }
}

fn of_folder(name: &str, is_in: impl Fn(&[&str]) -> Suspicion) -> Suspicion {
    match name {
        ".ssh" | ".aws" | ".azure" | ".gnupg" | ".kube" | ".oci" | ".password-store" | ".mozilla" => Suspicion::Certain,
        "gcloud" | "gh" | "glab-cli" | "github-copilot" | "op" | "doctl" | "rclone" | "sops" | "google-chrome"
        | "chromium" => is_in(&[".config"]),
        "keyrings" => is_in(&[".local/share"]),
        "keychains" => is_in(&["Library"]),
        _ => Suspicion::None,
    }
}

fn of_file(folder: &Path, name: &str, is_in: impl Fn(&[&str]) -> Suspicion) -> Suspicion {
    let is_example = || {
        let marks = ["example", "sample", "template", "tmpl", "tpl", "dist", "default", "defaults", "schema"];
        name.split(['.', '-', '_']).any(|word| marks.contains(&word))
    };
    match name.rsplit_once('.') {
        _ if [".env.", ".env-", ".env_"].iter().any(|start| name.starts_with(start)) => certain_if(!is_example()),
        Some((_, "env")) => certain_if(!is_example()),
        Some(("", rest)) => match rest {
            "netrc" | "git-credentials" | "pgpass" | "pypirc" | "s3cfg" | "boto" | "vault-token" | "htpasswd"
            | "dockercfg" | "terraformrc" => Suspicion::Certain,
            "npmrc" => Suspicion::IfItHas(&["_auth", "_password"]),
            "envrc" => Suspicion::IfItHas(&["token", "secret", "password", "key"]),
            "gitconfig" => Suspicion::IfItHas(&["ghp_", "github_pat_", "glpat-", "extraheader", "pass =", "token ="]),
            _ => certain_if(rest.ends_with("_history")),
        },
        Some((_, "p12" | "pfx" | "jks" | "keystore" | "kdbx" | "ppk" | "tfstate")) => Suspicion::Certain,
        Some(("master", "key")) | Some((".my", "cnf")) | Some((".dev", "vars")) => Suspicion::Certain,
        Some((_, "pem" | "key" | "p8")) => Suspicion::IfItHas(&["private key"]),
        Some(("secrets", "yml" | "yaml" | "json")) => Suspicion::IfItHas(&["token", "secret", "password", "key"]),
        Some((_, "tfvars")) if !is_example() => Suspicion::IfItHas(&["token", "secret", "password", "access_key"]),
        Some((".yarnrc", "yml")) => Suspicion::IfItHas(&["npmauth"]),
        Some((stem, "json")) => match stem {
            ".credentials" | "credentials.tfrc" | ".claude" => Suspicion::Certain,
            "config" => is_in(&[".docker"]),
            "auth" => is_in(&[".codex", ".composer", "containers"]),
            _ if ["credentials", "client_secret", "service"].iter().any(|word| stem.contains(word)) => {
                Suspicion::IfItHas(&["-----begin private key", "\"client_secret\":"])
            }
            _ => Suspicion::None,
        },
        Some(("credentials" | "secrets", "toml")) => is_in(&[".cargo", ".streamlit"]),
        Some(("settings", "xml")) => is_in(&[".m2"]),
        Some(("gradle", "properties")) => is_in(&[".gradle"]),
        Some(("config", "worktree")) => of_git_config(folder),
        Some(_) => Suspicion::None,
        None => match name {
            "_netrc" | "kubeconfig" => Suspicion::Certain,
            "credentials" => is_in(&[".cargo", ".gem", ".config/git"]),
            "token" | "stored_tokens" => is_in(&["huggingface", ".huggingface"]),
            "config" => of_git_config(folder),
            _ => certain_if(["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"].iter().any(|key| name.starts_with(key))),
        },
    }
}

fn of_git_config(folder: &Path) -> Suspicion {
    let in_repository = folder.iter().any(|name| name.as_encoded_bytes().to_ascii_lowercase().ends_with(b".git"));
    if in_repository { Suspicion::GitConfig } else { Suspicion::None }
}

/// A Git configuration less its passwords, tokens and headers. Git can still read the repository with it.
pub(crate) fn without_git_credentials(config: &str) -> String {
    let is_credential = |line: &str| {
        let Some((key, value)) = line.split_once('=') else { return false };
        let key = key.trim().to_ascii_lowercase();
        let is_inline_helper = key == "helper" && value.contains('!');
        is_inline_helper || ["extraheader", "pass", "password", "token", "secret"].iter().any(|end| key.ends_with(end))
    };
    config.split_inclusive('\n').filter(|line| !is_credential(line)).map(without_user_information).collect()
}

/// `line` less the `user:password@` or `token@` of its addresses. An SSH user's name is no secret, and is kept.
fn without_user_information(line: &str) -> String {
    let mut pieces = line.split("://");
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let authority = piece.split(['/', ' ']).next().unwrap_or_default();
        let user = authority.rfind('@').filter(|at| !kept.ends_with("ssh") || authority[..*at].contains(':'));
        kept.extend(["://", &piece[user.map_or(0, |at| at + 1)..]]);
    }
    kept
}
