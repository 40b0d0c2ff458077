//! What a command cannot do inside the workspace.

use keelwork_core::{CancelReason, Cancellation};
use keelwork_workspace::shell::{Bash, Command, Exit, SandboxedBash};
use keelwork_workspace::{Mount, Workspace};

use super::{fails, refuses, works};
use crate::site::{Site, assert_has};

const READ_ONLY: &str = "Read-only file system";
const BUSY: &str = "Device or resource busy";
const COMMIT: &str = "git -c user.name=Test -c user.email=test@example.invalid commit -qm change";

fn repository() -> Site {
    let site = Site::with(&[("file", "one\n")]);
    site.host(&format!("git init -q; git add file; {COMMIT}"));
    site
}

#[tokio::test]
async fn git_can_be_read_and_not_changed() {
    let site = repository();
    assert_eq!(works(&site.workspace(), "echo two >>file; git status --short").await, " M file\n");
    fails(&site.workspace(), "git add file", READ_ONLY).await;
    fails(&site.workspace(), "echo >.git/hooks/pre-commit", READ_ONLY).await;
    fails(&site.workspace(), "mv .git old", BUSY).await;
    fails(&site.workspace(), "ln .git/config alias", "cross-device").await;
}

#[tokio::test]
async fn nested_repositories_and_the_targets_of_pointers_are_protected_even_if_ignored() {
    let site = Site::with(&[(".gitignore", "vendor\n")]);
    site.host("git init -q vendor/lib; git init -q --separate-git-dir store tree; git init -q shut/in; chmod 0 shut");
    for path in ["vendor/lib/.git/config", "store/config", "tree/.git"] {
        fails(&site.workspace(), &format!("echo >>{path}"), READ_ONLY).await;
    }
    fails(&site.workspace(), "chmod 700 shut; echo >>shut/in/.git/config", READ_ONLY).await;
    fails(&site.workspace(), "mv vendor other", BUSY).await;
    works(&site.workspace(), "echo >vendor/lib/source").await;
    site.host("chmod 700 shut");
}

#[tokio::test]
async fn a_writable_git_takes_commits_but_no_hook_or_configuration() {
    let site = repository();
    let (workspace, before) = (site.workspace().writable_git(true), site.names(".git"));
    works(&workspace, &format!("git checkout -qb topic; echo two >>file; git add -A; {COMMIT}")).await;
    assert_eq!(site.host("git rev-list --count topic; git ls-files; git status --short"), "2\nfile\n");
    for path in ["hooks/pre-commit", "config", "config.worktree", "commondir", "modules/new"] {
        fails(&workspace, &format!("echo >>.git/{path}"), READ_ONLY).await;
    }
    fails(&workspace, "git config core.editor vi", BUSY).await;
    fails(&workspace, "mv .git old", BUSY).await;
    assert_eq!(site.names(".git"), before);
}

#[tokio::test]
async fn a_linked_worktree_can_be_read_but_a_forged_pointer_shows_nothing() {
    let site = repository();
    site.host("git worktree add -q ../outside/linked; mkdir ../outside/forged; cp ../outside/{linked,forged}/.git");
    let at = |name| Workspace::at(site.outside.join(name)).environment([("HOME", &site.home)]);
    assert_eq!(works(&at("linked"), "git log --format=%s").await, "change\n");
    fails(&at("linked"), "cat ../../project/file", "No such file").await;
    fails(&at("forged"), "git log", "not a git repository").await;
}

#[tokio::test]
async fn configuration_skills_and_named_paths_are_protected() {
    let paths = ["keelwork.toml", "sub/keelwork.toml", ".agents/skills/a/SKILL.md", "library/b/SKILL.md", "ci/deploy"];
    let site = Site::with(&paths.map(|path| (path, "kept")));
    site.link(".agents/skills/b", "../../library/b");
    for path in paths {
        fails(&site.workspace().protect("ci"), &format!("cat {path} && echo >{path}"), READ_ONLY).await;
        assert_eq!(site.text(path), "kept");
    }
}

#[tokio::test]
async fn protected_paths_that_are_missing_cannot_be_created() {
    let site = Site::with(&[("file", "")]);
    let workspace = site.workspace().home(site.root.join("state/home"));
    fails(&workspace, "echo >keelwork.toml", "Is a directory").await;
    fails(&workspace, "rmdir keelwork.toml", BUSY).await;
    for script in ["mkdir -p .agents/skills", "git init", "echo >state/home/keelwork.toml"] {
        fails(&workspace, script, READ_ONLY).await;
    }
    assert_eq!(site.names(""), ["file"]);
}

#[tokio::test]
async fn an_empty_workspace_is_empty_and_what_a_command_makes_of_protected_names_is_renamed() {
    let site = Site::new();
    let workspace = site.workspace().hide(".env").protect("ci/deploy");
    assert_eq!(works(&workspace, "ls -A").await, "");
    let said = works(
        &workspace,
        "echo >keelwork.toml; git init -q; mkdir -p .agents/skills real; touch real/deploy; ln -s real ci",
    )
    .await;
    assert_has(&said, "`keelwork.toml` is protected and only the user may create it");
    let names = site.names("");
    let renamed: Vec<_> = names.iter().filter_map(|name| Some(name.split_once(".refused-")?.0)).collect();
    assert_eq!((renamed, names.len()), (vec![".agents", ".git", "ci", "keelwork.toml"], 5));
}

#[tokio::test]
async fn a_command_that_ends_does_not_unprotect_one_that_runs() {
    let site = Site::new();
    let (started, mut printed) = (Cancellation::new(), Vec::new());
    let mut output = |bytes: &[u8]| {
        printed.extend_from_slice(bytes);
        started.cancel(CancelReason::Requested);
    };
    site.host("mkfifo go");
    let bash = SandboxedBash::new(&site.workspace());
    let long = bash.run(Command::new("echo started; read <go; mkdir .agents/skills"), &mut output);
    let short = async {
        started.cancelled().await;
        works(&site.workspace(), "true").await;
        site.put("go", "\n");
    };
    tokio::join!(long, short).0.unwrap();
    assert!(String::from_utf8(printed).unwrap().contains(READ_ONLY));
    assert_eq!(site.names(""), ["go"]);
}

#[tokio::test]
async fn homes_and_hidden_files_in_the_workspace_cannot_be_read_or_moved_into_view() {
    let site = Site::with(&[("state/home/key", "private"), ("user/.ssh/key", "private"), (".env", "private")]);
    let workspace = site.workspace_with(&[("HOME", site.root.join("user").to_str().unwrap())]);
    let workspace = workspace.home(site.root.join("state/home")).hide(".env");
    fails(&workspace, "cat state/home/key", "No such file").await;
    fails(&workspace, "cat user/.ssh/key", "No such file").await;
    assert_has(&works(&workspace, "cat .env").await, "# This file is hidden");
    for path in ["state", "state/home", "user", ".env"] {
        fails(&workspace, &format!("mv {path} moved"), BUSY).await;
    }
}

#[tokio::test]
async fn a_workspace_inside_the_keelwork_home_sees_only_itself() {
    let site = Site::with(&[("file", "here")]);
    site.put("../sessions.db", "private");
    let workspace = site.workspace().home(site.root.parent().unwrap());
    assert_eq!(works(&workspace, "cat file; test ! -e ../sessions.db").await, "here");
}

#[tokio::test]
async fn a_protected_link_that_a_command_could_replace_is_refused() {
    let site = Site::with(&[("real.toml", "")]);
    site.link("keelwork.toml", "real.toml");
    refuses(&site.workspace(), "`keelwork.toml` is protected but is a link").await;
    assert_eq!(site.names(""), ["keelwork.toml", "real.toml"]);
}

#[tokio::test]
async fn a_global_git_identity_is_used_once_it_is_mounted() {
    let site = repository();
    site.put(site.home.join(".gitconfig"), "[user]\nname = Global\nemail = global@example.invalid\n");
    let (workspace, commit) = (site.workspace().writable_git(true), "git commit -q --allow-empty -m more");
    fails(&workspace, commit, "identity unknown").await;
    works(&workspace.mount(Mount::read_only("~/.gitconfig")), commit).await;
    assert_eq!(site.host("git log -1 --format=%an"), "Global\n");
}

#[tokio::test]
async fn nested_configuration_that_a_command_made_is_read_only_to_the_next() {
    let site = Site::new();
    works(&site.workspace(), "mkdir -p sub/.agents; echo >sub/keelwork.toml").await;
    for script in ["echo >sub/keelwork.toml", "mkdir sub/.agents/skills"] {
        fails(&site.workspace(), script, READ_ONLY).await;
    }
}

#[tokio::test]
async fn a_placeholder_is_recognised_in_a_setgid_folder() {
    let site = Site::with(&[("file", "")]);
    site.host("chmod g+s .; mkdir .agents; chmod 3700 .agents");
    works(&site.workspace(), "true").await;
    assert_eq!(site.names(""), ["file"]);
}

#[tokio::test]
async fn a_command_is_killed_when_the_host_replaces_a_guarded_file() {
    for path in [".env", "keelwork.toml"] {
        let site = Site::with(&[(path, "old"), ("saved", "new")]);
        let mut save = Some(|| std::fs::rename(site.root.join("saved"), site.root.join(path)).unwrap());
        let mut output = |_: &[u8]| save.take().into_iter().for_each(|save| save());
        let bash = SandboxedBash::new(&site.workspace().hide(".env"));
        let exit = bash.run(Command::new("echo started; sleep 20"), &mut output).await.unwrap();
        assert_eq!(exit, Exit::Unprotected, "{path}");
    }
}
