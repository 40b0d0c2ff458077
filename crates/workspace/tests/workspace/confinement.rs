//! What the file tools cannot reach.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{os::unix::net::UnixListener, sync::Arc};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::json;

use crate::fixture::{Fixture, builder, edits};
use crate::site::Site;

const HIDDEN: &str = "[Hidden as private or as credentials: 1 files or folders.]";

/// Asserts that every file tool refuses `path`, saying `why`.
async fn all_refuse(fixture: &Fixture, path: &str, why: &str) {
    for tool in ["read", "ls", "find", "grep"] {
        fixture.fails(tool, json!({"path": path, "pattern": "private"}), why).await;
    }
    cannot_write(fixture, path, why).await;
}

async fn cannot_write(fixture: &Fixture, path: &str, why: &str) {
    fixture.fails("write", json!({"path": path, "content": "changed"}), why).await;
    fixture.fails("edit", edits(path, &[("private", "changed")]), why).await;
}

#[tokio::test]
async fn no_path_or_link_leads_outside() {
    let fixture = Fixture::with(&[("sub/file", "")]).await;
    let secret = fixture.outside.join("file");
    fixture.put(&secret, "private");
    fixture.put("../project-2/file", "private");
    fixture.link("absolute", &secret);
    fixture.link("sub/up", "../../outside");
    fixture.link("chain", "sub/up/file");
    fixture.link("dangling", "../outside/new");
    let paths =
        "../outside/file sub/../../outside/file ../project-2/file absolute sub/up/file chain dangling sub/up/..";
    for path in paths.split(' ').chain(secret.to_str()) {
        all_refuse(&fixture, path, "is outside the workspace").await;
    }
    assert_eq!(fixture.ok("grep", json!({"pattern": "private"})).await, "No matches.");
    assert_eq!((fixture.names(&fixture.outside), fixture.text(&secret)), (vec!["file".into()], "private".into()));
}

#[tokio::test]
async fn links_within_the_workspace_are_followed_and_kept() {
    let fixture = Fixture::with(&[("real/file", "old")]).await;
    fixture.link("relative", "real/file");
    fixture.link("absolute", fixture.root.join("real"));
    fixture.link("loop", "loop");
    assert_eq!(fixture.ok("read", json!({"path": "absolute/file"})).await, "old");
    fixture.ok("write", json!({"path": "relative", "content": "new"})).await;
    assert!(fixture.text("real/file") == "new" && fixture.root.join("relative").is_symlink());
    all_refuse(&fixture, "loop", "too many links").await;
}

#[tokio::test]
async fn a_write_does_not_go_through_a_hard_link() {
    let fixture = Fixture::with(&[("../outside/file", "private")]).await;
    fixture.host("ln ../outside/file shared");
    fixture.ok("write", json!({"path": "shared", "content": "new"})).await;
    assert_eq!(fixture.text("../outside/file"), "private");
}

#[tokio::test]
async fn pipes_and_sockets_are_refused_and_do_not_stall_a_search() {
    let fixture = Fixture::with(&[]).await;
    fixture.host("mkfifo pipe .gitignore");
    let _socket = UnixListener::bind(fixture.root.join("socket")).unwrap();
    for path in ["pipe", "socket"] {
        all_refuse(&fixture, path, "is a pipe, socket or device").await;
    }
    assert_eq!(fixture.ok("grep", json!({"pattern": "x"})).await, "No matches.");
}

#[tokio::test]
async fn git_configuration_and_skills_cannot_be_written_under_any_name() {
    let site =
        Site::with(&[(".git/config", "private"), ("conf/real.toml", "private"), ("library/a/SKILL.md", "private")]);
    site.host("git init -q --bare store");
    site.link("keelwork.toml", "conf/real.toml");
    site.link(".agents/skills/a", "../../library/a");
    site.link("innocent", ".git");
    let fixture = Fixture::on(site, |site| builder(site.workspace().protect("ci"))).await;
    let paths = ".git/config .git/hooks/pre-commit .GIT/config .g\u{200c}it/config sub/.git innocent/config \
        store/config keelwork.toml \u{212a}eelwork.toml conf/real.toml sub/keelwork.toml \
        .agents/skills/new/SKILL.md sub/.agents/skills/x library/a/SKILL.md ci/deploy";
    for path in paths.split(' ') {
        cannot_write(&fixture, path, "is protected").await;
    }
    assert_eq!(fixture.ok("read", json!({"path": ".git/config"})).await, "private");
    for path in [".gitignore", ".github/ci.yml", "conf/other.toml", "skills/x", "cig"] {
        fixture.ok("write", json!({"path": path, "content": ""})).await;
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
        let fixture = Fixture::on(site, |_| builder(workspace)).await;
        for path in ["user/.keelwork", "user/.KEELWORK/auth.json", "innocent/auth.json", "user/.keelwork/new"] {
            all_refuse(&fixture, path, "is private to the host").await;
        }
        assert_eq!(fixture.ok("ls", json!({"path": "user"})).await, format!("notes\n{HIDDEN}"));
        assert_eq!(fixture.ok("grep", json!({"pattern": "private"})).await, format!("No matches.\n{HIDDEN}"));
    }
}

#[tokio::test]
async fn a_home_that_comes_into_being_later_is_hidden_too() {
    let fixture =
        Fixture::on(Site::new(), |site| builder(site.workspace().home(site.root.join("a/home")).hide(".env"))).await;
    cannot_write(&fixture, "a/home/keys", "is private").await;
    for path in ["a/home/keys", ".env"] {
        fixture.put(path, "private");
        all_refuse(&fixture, path, "is private").await;
    }
}

#[tokio::test]
async fn a_link_swapped_in_during_a_call_reaches_neither_outside_nor_the_home() {
    for target in ["../outside", "home"] {
        let site = Site::with(&[("folder/file", "public"), (&format!("{target}/file"), "private")]);
        site.link("spare", target);
        let fixture = Fixture::on(site, |site| builder(site.workspace().home(site.root.join("home")))).await;
        let (done, [a, b]) =
            (Arc::new(AtomicBool::new(false)), ["folder", "spare"].map(|name| fixture.root.join(name)));
        let stop = done.clone();
        let swapper = std::thread::spawn(move || {
            while !stop.load(Relaxed) && renameat_with(CWD, &a, CWD, &b, RenameFlags::EXCHANGE).is_ok() {}
        });
        let (mut worked, mut refused) = (0, 0);
        while worked.min(refused) < 40 {
            assert!(!swapper.is_finished());
            let read = fixture.call("read", json!({"path": "folder/file"})).await.parts.text().to_string();
            let found = fixture.call("grep", json!({"pattern": "^priv"})).await;
            fixture.call("write", json!({"path": "folder/file", "content": format!("public {worked}")})).await;
            assert!(read != "private" && !found.parts.text().contains(":private"));
            *if read.starts_with("public") { &mut worked } else { &mut refused } += 1;
        }
        done.store(true, Relaxed);
        swapper.join().unwrap();
        assert_eq!(
            (fixture.names(target), fixture.text(format!("{target}/file"))),
            (vec!["file".into()], "private".into())
        );
    }
}

#[tokio::test]
async fn no_write_completes_a_repository() {
    let fixture = Fixture::with(&[]).await;
    for (present, last) in [
        (["a/objects/x", "a/refs/x"], "a/HEAD"),
        (["b/HEAD", "b/refs/x"], "b/objects/deep/x"),
        (["c/HEAD", "c/config"], "c/commondir"),
        (["HEAD", "objects/x"], "refs/x"),
    ] {
        for path in present {
            fixture.ok("write", json!({"path": path, "content": ""})).await;
        }
        cannot_write(&fixture, last, "is protected").await;
        assert!(!fixture.has(last));
    }
}
