//! What is taken for a secret, and what would only garble text.

use std::sync::Arc;

use keelwork_core::{Secret, SecretSource};
use keelwork_support::redaction::redact;
use keelwork_support::secrets::{guess, is_ordinary, presume};

fn redacted(secrets: Vec<Secret>, text: &str) -> String {
    let sources: Vec<_> = secrets.into_iter().map(|secret| Arc::new(secret) as Arc<dyn SecretSource>).collect();
    redact(&sources, text.into())
}

#[test]
fn settings_that_hold_no_secret_garble_nothing() {
    for (name, value) in [
        ("GIT_AUTHOR_NAME", "Ines Haldane"),
        ("GIT_AUTHOR_EMAIL", "ines2@example.com"),
        ("KEYBOARD_LAYOUT", "us-international"),
        ("TOKENIZER", "sentence-piece"),
        ("BYPASS_PROXY", "internal.example.com"),
        ("AUTH_MODE", "service_account"),
        ("OAUTH_REDIRECT_URI", "http://localhost:3000/callback"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/shop/account.json"),
        ("SSH_AUTH_SOCK", "/run/user/1000/agent"),
        ("--token-file", "config/token.txt"),
        ("PWD", "/srv/Shop2024Autumn"),
        ("PGPASSWORD", "postgres"),
        ("DB_PASSWORD", "Password"),
        ("API_KEY", "sk-no-key-required"),
        ("DATABASE_URL", "postgres://postgres:postgres@localhost/shop"),
        ("DATABASE_URL", "postgres://app:shop_dev_1@localhost/shop_dev_1"),
        ("Notion-Version", "2022-06-28"),
        ("X-Tenant", "north-wind"),
        ("AWS_REGION", "eu-central-1"),
    ] {
        assert_eq!((guess(name, value).len(), presume(name, value).len()), (0, 0), "{name}");
    }
    assert!(is_ordinary("lm-studio"));
}

#[test]
fn secrets_are_found_by_their_name_or_their_place_in_a_url() {
    for (name, value, shown) in [
        ("GITHUB_TOKEN", "gh-0123456789", "[redacted]"),
        ("--apiKey", "correct horse battery", "[redacted]"),
        ("PGPASSWORD", "hunter2hunter2", "[redacted]"),
        ("AWS_SECRET_ACCESS_KEY", "/bQ7xTn2LkP9zRw4Vc8/Ym3Hd6", "[redacted]"),
        ("SLACK_WEBHOOK_URL", "https://hooks.example.com/T0/aB3dE6gH9jK2mN5p", "[redacted]"),
        ("DB", "postgres://app:p%40ss-0123@db/main", "postgres://app:[redacted]@db/main"),
        ("DB", "postgres://app:sunflower@db/sunflowers", "postgres://[redacted]@db/sunflowers"),
        (
            "",
            "https://a.test/?mode=read-write&api_key=k-0123456789",
            "https://a.test/?mode=read-write&api_key=[redacted]",
        ),
    ] {
        assert_eq!(redacted(guess(name, value), value), shown);
    }
    assert_eq!(redacted(guess("DB", "postgres://app:p%40ss-0123@db/main"), "p@ss-0123"), "[redacted]");
    assert_eq!((guess("LICENCE", "licence-0123").len(), presume("LICENCE", "licence-0123").len()), (0, 1));
}

#[test]
fn short_secret_is_redacted_only_as_a_word_and_pem_armour_never() {
    assert_eq!(
        redacted(vec!["4821".into(), "none".into()], "PIN 4821, none in 148210"),
        "PIN [redacted], none in 148210"
    );
    let key = "-----BEGIN PRIVATE KEY-----\nbm90IGEgcmVhbCBrZXk=\n-----END PRIVATE KEY-----";
    assert_eq!(redacted(vec![key.into()], key), "-----BEGIN PRIVATE KEY-----\n[redacted]\n-----END PRIVATE KEY-----");
}
