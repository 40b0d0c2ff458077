//! Credentials and patterns, as the file tools see them.

use serde_json::json;

use crate::fixture::{Fixture, builder};
use crate::site::{Site, assert_has};

/// Each holds `s3cr3t`.
pub(crate) const CREDENTIALS: [(&str, &str); 10] = [
    (".env", "TOKEN=s3cr3t"),
    ("apps/web/.ENV.local", "TOKEN=s3cr3t"),
    ("deploy/prod.env", "TOKEN=s3cr3t"),
    (".ssh/config", "s3cr3t"),
    ("backup/.aws/credentials", "s3cr3t"),
    (".config/gh/hosts.yml", "s3cr3t"),
    ("keys/id_ed25519", "s3cr3t"),
    (".npmrc", "//registry.example.invalid/:_authToken=s3cr3t"),
    ("tls/server.pem", "-----BEGIN EC PRIVATE KEY-----\ns3cr3t"),
    (
        ".git/config",
        "[remote \"origin\"]\n\turl = https://s3cr3t@example.invalid/a.git\n[http]\n\textraHeader = s3cr3t\n",
    ),
];

/// Each holds `harmless`.
pub(crate) const LOOK_ALIKES: [(&str, &str); 7] = [
    (".env.example", "harmless"),
    ("apps/web/.npmrc", "harmless=true"),
    ("keys/id_ed25519.pub", "harmless"),
    ("tls/chain.pem", "-----BEGIN CERTIFICATE-----\nharmless"),
    ("tool/.env/pyvenv.cfg", "harmless"),
    ("node_modules/a/.env", "harmless"),
    ("lib/.git/config", "[remote \"harmless\"]\n\turl = ssh://git@example.invalid/a.git\n"),
];

#[tokio::test]
async fn well_known_credentials_are_hidden_at_any_depth_and_their_look_alikes_are_not() {
    let fixture = Fixture::with(&[&CREDENTIALS[..], &LOOK_ALIKES].concat()).await;
    fixture.link("innocent", ".env");
    for path in CREDENTIALS.map(|(path, _)| path).into_iter().chain(["innocent"]) {
        fixture.fails("read", json!({"path": path}), "list it under `show`").await;
        fixture.fails("grep", json!({"path": path, "pattern": "s3"}), "is hidden").await;
        fixture.fails("write", json!({"path": path, "content": ""}), "is hidden").await;
    }
    let found = fixture.ok("grep", json!({"pattern": "s3cr3t"})).await;
    assert_eq!(found, "No matches.\n[Hidden as private or as credentials: 9 files or folders.]");
    for (path, _) in LOOK_ALIKES {
        assert_has(&fixture.ok("read", json!({"path": path})).await, "harmless");
    }
}

/// Where the file system ignores case, each of these opens a hidden file.
#[tokio::test]
async fn another_case_does_not_uncover_a_hidden_file() {
    let workspace = |site: &Site| site.workspace().hide(site.root.join("vault/*.txt"));
    let fixture = Fixture::on(Site::with(&[("vault/a.txt", "")]), |site| builder(workspace(site))).await;
    for path in [".CONFIG/gh/hosts.yml", ".Docker/config.json", ".\u{17f}sh/config"] {
        fixture.put(path, "s3cr3t");
        fixture.fails("read", json!({"path": path}), "is hidden").await;
    }
    fixture.put("VAULT/a.txt", "s3cr3t");
    fixture.fails("read", json!({"path": "VAULT/a.txt"}), "is private").await;
}

#[tokio::test]
async fn show_uncovers_a_credential_file_but_nothing_under_hide() {
    let workspace = |site: &Site| site.workspace().show("/.env").show("*.pem").show("keys").hide("tls");
    let fixture = Fixture::on(Site::with(&CREDENTIALS), |site| builder(workspace(site))).await;
    let found = fixture.ok("grep", json!({"pattern": "s3cr3t"})).await;
    assert!(found.starts_with(".env:1:TOKEN=s3cr3t\nkeys/id_ed25519:1:s3cr3t\n[Hidden"), "{found}");
}

#[tokio::test]
async fn hide_and_protect_take_gitignore_patterns() {
    let files = ["a/pay/x.csv", "a/pay/y.txt", "pay/x.CSV", "app/[id]/page"].map(|path| (path, "text"));
    for (pattern, matched) in [
        ("pay/*.csv", &["pay/x.CSV"][..]),
        ("*.csv", &["a/pay/x.csv", "pay/x.CSV"]),
        ("pay/", &["a/pay/x.csv", "a/pay/y.txt", "pay/x.CSV"]),
        ("/pay", &["pay/x.CSV"]),
        ("./pay", &["pay/x.CSV"]),
        ("**/pay/y.*", &["a/pay/y.txt"]),
        ("~/../project/a/**/*.txt", &["a/pay/y.txt"]),
        ("app/[id]", &["app/[id]/page"]),
    ] {
        let hiding = Fixture::on(Site::with(&files), |site| builder(site.workspace().hide(pattern))).await;
        let protecting = Fixture::on(Site::with(&files), |site| builder(site.workspace().protect(pattern))).await;
        let listed = hiding.ok("find", json!({"pattern": "*"})).await;
        for (path, _) in files {
            let read = hiding.call("read", json!({"path": path})).await.parts.text().to_string();
            let written = protecting.call("write", json!({"path": path, "content": ""})).await.parts.text().to_string();
            let seen = [
                read.contains("is private"),
                !listed.lines().any(|line| line == path),
                written.contains("is protected"),
            ];
            assert_eq!(seen, [matched.contains(&path); 3], "{pattern} and {path}");
        }
    }
}

#[tokio::test]
async fn a_pattern_that_would_guard_nothing_is_refused() {
    let site = Site::new();
    for (pattern, why) in [("!public.csv", "do not support negation"), ("*.{csv", "is not a valid pattern")] {
        assert_has(site.workspace().hide(pattern).tools().await.unwrap_err().message(), why);
    }
}

#[tokio::test]
async fn a_backup_of_a_credential_is_hidden_like_the_original() {
    let copies = [".env~", "#.env#", ".env copy", "prod.env.bak", "id_rsa.old", ".envrc.local", ".aws.bak/config"];
    let others = ["a.key.orig", "a.tfstate.backup", "secrets.yml", "prod.tfvars"];
    let files: Vec<_> = copies.into_iter().chain(others).map(|path| (path, "private key, token")).collect();
    let fixture = Fixture::with(&[&files[..], &[(".env.example.bak", "token"), ("notes.old", "token")]].concat()).await;
    let found = fixture.ok("grep", json!({"pattern": "token"})).await;
    assert!(found.starts_with(".env.example.bak:1:token\nnotes.old:1:token\n[Hidden"), "{found}");
}

#[tokio::test]
async fn credentials_are_hidden_from_a_workspace_that_is_part_of_their_path() {
    for (root, path) in
        [(".config", "gh/hosts.yml"), (".docker", "config.json"), (".aws", "credentials"), (".ssh/work", "deploy")]
    {
        let mut site = Site::with(&[(&format!("{root}/{path}"), "s3cr3t")]);
        site.root.push(root);
        let fixture = Fixture::on(site, |site| builder(site.workspace())).await;
        fixture.fails("read", json!({"path": path}), "list it under `show`").await;
    }
}
