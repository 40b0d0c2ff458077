//! Credentials and patterns, as commands see them.

use keelwork_workspace::Mount;

use super::{fails, refuses, works};
use crate::fixture::{Fixture, builder};
use crate::hiding::{CREDENTIALS, LOOK_ALIKES};
use crate::site::{Site, assert_has};

pub(super) const GIT: &str = "git -c user.name=Test -c user.email=test@example.invalid";
/// All that Git can be made to print of a repository's content.
const DUMP: &str =
    "git log --all -p; git diff; git --no-replace-objects cat-file --batch-all-objects --batch | tr -d '\\0'";

#[tokio::test]
async fn no_command_reads_a_well_known_credential() {
    let site = Site::with(&[&CREDENTIALS[..], &LOOK_ALIKES, &[("settings/dev", "s3cr3t")]].concat());
    site.host("git init -q");
    site.link("linked/.env", "../settings/dev");
    let fixture = Fixture::on(site, |site| builder(site.workspace())).await;
    assert_eq!(fixture.bash("grep -R s3cr3t .; grep -Rl harmless . | wc -l").await, "7\n");
    assert_eq!(fixture.bash("git remote get-url origin").await, "https://example.invalid/a.git\n");
    assert_has(&fixture.bash("cat .env").await, "# This file is hidden from the agent");
    assert_has(&fixture.bash("cat .ssh/config").await, "[`.ssh` is hidden");
    assert_eq!(works(&fixture.workspace().show(".env"), "cat .env").await, "TOKEN=s3cr3t");
}

#[tokio::test]
async fn patterns_hide_and_protect() {
    let site = Site::with(&[("a/pay.csv", "s3cr3t"), ("b/private/x", "s3cr3t"), ("top/x", "s3cr3t"), ("ci/a.yml", "")]);
    let workspace = site.workspace().hide("*.csv").hide("private/").hide("/top").protect("ci/*.yml");
    assert_eq!(works(&workspace, "grep -r s3cr3t .; ls").await, "a\nb\nci\nkeelwork.toml\nprivate\ntop\n");
    fails(&workspace, "echo >ci/a.yml", "Read-only").await;
    refuses(
        &workspace.hide(site.outside.join("*.csv")).mount(Mount::read_only(&site.outside)),
        "reaches into the mount",
    )
    .await;
}

#[tokio::test]
async fn history_shows_no_version_of_a_hidden_file_and_all_of_the_others() {
    let site = Site::with(&[("pay.csv", "s3cr3t 1\n"), (".env", "s3cr3t 2\n"), ("notes", "public 1\n")]);
    site.host(&format!("git init -q; git add .; {GIT} commit -qm one; git rm -q .env"));
    let workspace = site.workspace().hide("pay.csv");
    for (round, change) in
        ["commit -qam loose", "commit -qam packed; git gc -q", "add .", "stash -q"].iter().enumerate()
    {
        site.host(&format!("echo s3cr3t {round} >>pay.csv; echo public +{round} >>notes; {GIT} {change}"));
        let seen = works(&workspace, &format!("set -e; git status --short; {DUMP}")).await;
        assert!(!seen.contains("s3cr3t") && !seen.contains("fatal") && !seen.contains("error"), "{change}: {seen}");
        assert_has(&seen, &format!("public +{round}"));
        assert_has(&seen, "+# This file is hidden");
    }
    assert_has(&works(&site.workspace(), DUMP).await, "s3cr3t 1");
}

#[tokio::test]
async fn commits_beside_a_hidden_file_work_and_never_replace_its_content() {
    let site = Site::with(&[("pay.csv", "s3cr3t\n"), ("notes", "one\n")]);
    site.host(&format!("git init -q; git add .; {GIT} commit -qm one; git gc -q"));
    let workspace = site.workspace().hide("pay.csv").writable_git(true);
    works(&workspace, &format!("echo two >>notes; git add notes; {GIT} commit -qm two; git prune-packed")).await;
    fails(&workspace, "git add pay.csv", "pay.csv").await;
    assert_eq!(site.host("git fsck; git show HEAD:pay.csv HEAD:notes"), "s3cr3t\none\ntwo\n");
}

#[tokio::test]
async fn examining_a_repository_runs_none_of_its_programs() {
    let site = Site::with(&[(".env", "s3cr3t"), ("../outside/trap", "#!/bin/sh\n: >\"$0.ran\"\n")]);
    site.host(&format!("git init -q; git add .; {GIT} commit -qm one; git gc -q; chmod +x ../outside/trap"));
    for key in ["core.fsmonitor", "core.pager", "diff.external", "gpg.program", "core.sshCommand"] {
        site.host(&format!("git config {key} {}", site.outside.join("trap").display()));
    }
    works(&site.workspace(), "true").await;
    assert_eq!(site.names(&site.outside), ["trap"]);
}

#[tokio::test]
async fn history_shows_no_credential_that_a_file_has_since_lost() {
    let key = "-----BEGIN PRIVATE KEY-----\ns3cr3t 1\n";
    let site = Site::with(&[("tls.pem", key), ("chain.pem", "public 1\n"), (".npmrc", "_authToken=s3cr3t 2\n")]);
    site.host(&format!("git init -q; git add .; {GIT} commit -qm one; git rm -q *.pem; echo public 2 >.npmrc"));
    for change in ["status", "commit -qam two; git gc -q"] {
        site.host(&format!("{GIT} {change}"));
        let seen = works(&site.workspace(), DUMP).await;
        assert!(!seen.contains("s3cr3t") && seen.contains("public 1") && seen.contains("public 2"), "{seen}");
    }
    assert_has(&works(&site.workspace().show("*.pem"), DUMP).await, "s3cr3t 1");
}
