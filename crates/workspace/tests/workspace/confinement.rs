//! What the file tools cannot reach.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{os::unix::net::UnixListener, sync::Arc};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::json;

use crate::desk::{Desk, builder, edits};
use crate::site::Site;

const HIDDEN: &str = "[Hidden as private or as credentials: 1 files or folders.]";

/// Asserts that every file tool refuses `path`, saying `why`.
async fn all_refuse(desk: &Desk, path: &str, why: &str) {
    for tool in ["read", "ls", "find", "grep"] {
        desk.fails(tool, json!({"path": path, "pattern": "private"}), why).await;
    }
    cannot_write(desk, path, why).await;
}

async fn cannot_write(desk: &Desk, path: &str, why: &str) {
    desk.fails("write", json!({"path": path, "content": "changed"}), why).await;
    desk.fails("edit", edits(path, &[("private", "changed")]), why).await;
}

#[tokio::test]
async fn no_path_or_link_leads_outside() {
    let desk = Desk::with(&[("sub/file", "")]).await;
    let secret = desk.outside.join("file");
    desk.put(&secret, "private");
    desk.put("../project-2/file", "private");
    desk.link("absolute", &secret);
    desk.link("sub/up", "../../outside");
    desk.link("chain", "sub/up/file");
    desk.link("dangling", "../outside/new");
    let paths =
        "../outside/file sub/../../outside/file ../project-2/file absolute sub/up/file chain dangling sub/up/..";
    for path in paths.split(' ').chain(secret.to_str()) {
        all_refuse(&desk, path, "is outside the workspace").await;
    }
    assert_eq!(desk.ok("grep", json!({"pattern": "private"})).await, "No matches.");
    assert_eq!((desk.names(&desk.outside), desk.text(&secret)), (vec!["file".into()], "private".into()));
}

#[tokio::test]
async fn links_within_the_workspace_are_followed_and_kept() {
    let desk = Desk::with(&[("real/file", "old")]).await;
    desk.link("relative", "real/file");
    desk.link("absolute", desk.root.join("real"));
    desk.link("loop", "loop");
    assert_eq!(desk.ok("read", json!({"path": "absolute/file"})).await, "old");
    desk.ok("write", json!({"path": "relative", "content": "new"})).await;
    assert!(desk.text("real/file") == "new" && desk.root.join("relative").is_symlink());
    all_refuse(&desk, "loop", "too many links").await;
}

#[tokio::test]
async fn a_write_does_not_go_through_a_hard_link() {
    let desk = Desk::with(&[("../outside/file", "private")]).await;
    desk.host("ln ../outside/file shared");
    desk.ok("write", json!({"path": "shared", "content": "new"})).await;
    assert_eq!(desk.text("../outside/file"), "private");
}

#[tokio::test]
async fn pipes_and_sockets_are_refused_and_do_not_stall_a_search() {
    let desk = Desk::with(&[]).await;
    desk.host("mkfifo pipe .gitignore");
    let _socket = UnixListener::bind(desk.root.join("socket")).unwrap();
    for path in ["pipe", "socket"] {
        all_refuse(&desk, path, "is a pipe, socket or device").await;
    }
    assert_eq!(desk.ok("grep", json!({"pattern": "x"})).await, "No matches.");
}

#[tokio::test]
async fn git_configuration_and_skills_cannot_be_written_under_any_name() {
    let site =
        Site::with(&[(".git/config", "private"), ("conf/real.toml", "private"), ("library/a/SKILL.md", "private")]);
    site.host("git init -q --bare store");
    site.link("keelwork.toml", "conf/real.toml");
    site.link(".agents/skills/a", "../../library/a");
    site.link("innocent", ".git");
    let desk = Desk::on(site, |site| builder(site.workspace().protect("ci"))).await;
    let paths = ".git/config .git/hooks/pre-commit .GIT/config .g\u{200c}it/config sub/.git innocent/config \
        store/config keelwork.toml \u{212a}eelwork.toml conf/real.toml sub/keelwork.toml \
        .agents/skills/new/SKILL.md sub/.agents/skills/x library/a/SKILL.md ci/deploy";
    for path in paths.split(' ') {
        cannot_write(&desk, path, "is protected").await;
    }
    assert_eq!(desk.ok("read", json!({"path": ".git/config"})).await, "private");
    for path in [".gitignore", ".github/ci.yml", "conf/other.toml", "skills/x", "cig"] {
        desk.ok("write", json!({"path": path, "content": ""})).await;
    }
}

#[tokio::test]
async fn the_home_cannot_be_seen_wherever_it_is_named() {
    for way in ["option", "variable", "default", "link"] {
        let site = Site::with(&[("user/.keelwork/auth.json", "private"), ("user/notes", "")]);
        let (user, home) = (site.root.join("user"), site.root.join("user/.keelwork"));
        site.link("innocent", "user/.keelwork");
        site.link(site.outside.join("alias"), &home);
        let workspace = match way {
            "option" => site.workspace().home(&home),
            "variable" => site.workspace_with(&[("KEELWORK_HOME", home.to_str().unwrap())]),
            "default" => site.workspace_with(&[("HOME", user.to_str().unwrap())]),
            _ => site.workspace().home(site.outside.join("alias")),
        };
        let desk = Desk::on(site, |_| builder(workspace)).await;
        for path in ["user/.keelwork", "user/.KEELWORK/auth.json", "innocent/auth.json", "user/.keelwork/new"] {
            all_refuse(&desk, path, "is private to the host").await;
        }
        assert_eq!(desk.ok("ls", json!({"path": "user"})).await, format!("notes\n{HIDDEN}"));
        assert_eq!(desk.ok("grep", json!({"pattern": "private"})).await, format!("No matches.\n{HIDDEN}"));
    }
}

#[tokio::test]
async fn a_home_that_comes_into_being_later_is_hidden_too() {
    let desk =
        Desk::on(Site::new(), |site| builder(site.workspace().home(site.root.join("a/home")).hide(".env"))).await;
    cannot_write(&desk, "a/home/keys", "is private").await;
    for path in ["a/home/keys", ".env"] {
        desk.put(path, "private");
        all_refuse(&desk, path, "is private").await;
    }
}

#[tokio::test]
async fn a_link_swapped_in_during_a_call_reaches_neither_outside_nor_the_home() {
    for target in ["../outside", "home"] {
        let site = Site::with(&[("folder/file", "public"), (&format!("{target}/file"), "private")]);
        site.link("spare", target);
        let desk = Desk::on(site, |site| builder(site.workspace().home(site.root.join("home")))).await;
        let (done, [a, b]) = (Arc::new(AtomicBool::new(false)), ["folder", "spare"].map(|name| desk.root.join(name)));
        let stop = done.clone();
        let swapper = std::thread::spawn(move || {
            while !stop.load(Relaxed) && renameat_with(CWD, &a, CWD, &b, RenameFlags::EXCHANGE).is_ok() {}
        });
        let (mut worked, mut refused) = (0, 0);
        while worked.min(refused) < 40 {
            assert!(!swapper.is_finished());
            let read = desk.call("read", json!({"path": "folder/file"})).await.parts.text().to_string();
            let found = desk.call("grep", json!({"pattern": "^priv"})).await;
            desk.call("write", json!({"path": "folder/file", "content": format!("public {worked}")})).await;
            assert!(read != "private" && !found.parts.text().contains(":private"));
            *if read.starts_with("public") { &mut worked } else { &mut refused } += 1;
        }
        done.store(true, Relaxed);
        swapper.join().unwrap();
        assert_eq!((desk.names(target), desk.text(format!("{target}/file"))), (vec!["file".into()], "private".into()));
    }
}

#[tokio::test]
async fn no_write_completes_a_repository() {
    let desk = Desk::with(&[]).await;
    for (present, last) in [
        (["a/objects/x", "a/refs/x"], "a/HEAD"),
        (["b/HEAD", "b/refs/x"], "b/objects/deep/x"),
        (["c/HEAD", "c/config"], "c/commondir"),
        (["HEAD", "objects/x"], "refs/x"),
    ] {
        for path in present {
            desk.ok("write", json!({"path": path, "content": ""})).await;
        }
        cannot_write(&desk, last, "is protected").await;
        assert!(!desk.has(last));
    }
}
