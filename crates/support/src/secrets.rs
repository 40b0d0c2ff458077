//! Telling which settings hold a secret, where nobody has said so.
//!
//! A wrong guess is costly too: every file that has the value is shown with `[redacted]` in its place, and those lines
//! can no longer be edited. So names, paths, placeholders and plain words are never taken for secrets.
//!
//! ```
//! use keelwork_support::secrets;
//!
//! assert_eq!(secrets::guess("GITHUB_TOKEN", "ghp-0a1b2c3d4e5f").len(), 1);
//! assert!(secrets::guess("GIT_AUTHOR_NAME", "Ada Lovelace").is_empty());
//! assert!(secrets::guess("DATABASE_URL", "postgres://postgres:postgres@localhost/shop").is_empty());
//! ```

use std::path::Path;

use heck::ToShoutySnakeCase;
use keelwork_core::Secret;
use percent_encoding::percent_decode_str;
use url::Url;

/// A shorter value is too likely to occur by chance.
const MIN_BYTES: usize = 8;
/// The longest run of letters that is taken for a word.
const MAX_WORD_BYTES: usize = 13;

/// A name with one of these words is a secret's.
const SECRET_WORDS: &str = "AUTH AUTHORIZATION BEARER COOKIE COOKIES CREDENTIAL CREDENTIALS CREDS DSN JWT KEY KEYS OAUTH \
    PASS PAT PW PWD SECRETS SIG SIGNATURE TOKENS WEBHOOK";
/// So is one with a word that ends like this, as `PGPASSWORD` does.
const SECRET_ENDINGS: &str = "ACCESSKEY APIKEY APPKEY AUTHKEY MASTERKEY PASSCODE PASSPHRASE PASSWD PASSWORD PRIVATEKEY SECRET SECRETKEY SSHPASS TOKEN";
/// A name that ends in one of these words describes something, as `AUTH_MODE` and `TOKEN_FILE` do.
const DESCRIBING_WORDS: &str = "AGENT ALGORITHM AUDIENCE DIR DOMAIN EMAIL ENDPOINT ENV FILE FOLDER FORMAT HEADER HOME HOST \
    ISSUER LANGUAGE LIMIT METHOD MODE MODEL NAME PATH PORT PREFIX PROFILE PROJECT PROVIDER REGION ROOT SCHEME SCOPE SCOPES \
    SOCK STRATEGY TIMEOUT TTL TYPE USER USERNAME VERSION ZONE";
/// What people write for a key that no server checks, as in `sk-no-key-required`.
const PLACEHOLDER_WORDS: &str =
    "api change dummy empty here key lm me needed no none not placeholder required sk studio unused used your";

/// The secrets in the `value` of a variable, flag or parameter called `name`: the value if the name suggests a secret,
/// and otherwise the password and secret parameters of a URL.
pub fn guess(name: &str, value: &str) -> Vec<Secret> {
    let name = name.to_shouty_snake_case();
    let value = value.trim();
    let is_named_so = is_secret_name(&name) && !describes(&name);
    match Url::parse(value).ok().filter(Url::has_host) {
        // A webhook's address is its secret, and a sign-in page's is none.
        Some(url) if is_named_so && has_random_part(value) => [vec![value.into()], in_url(&url)].concat(),
        Some(url) => in_url(&url),
        None if is_named_so && !is_ordinary(value) => vec![value.into()],
        None => Vec::new(),
    }
}

/// As [`guess`], for a setting of a kind that often is a secret, such as a header. Whatever its name, it is one if its
/// value looks like a key.
pub fn presume(name: &str, value: &str) -> Vec<Secret> {
    let has_digits_and_letters = value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic);
    let looks_like_key = has_random_part(value) || (has_digits_and_letters && !value.trim().contains([' ', '@']));
    let is_key = looks_like_key && !describes(&name.to_shouty_snake_case());
    guess(if is_key { "KEY" } else { name }, value)
}

/// What to redact of `user`'s password. One that would occur in ordinary text is redacted only after the user's name,
/// as a URL has it, and not at all if it is that name.
pub fn of_password(user: &str, password: &str) -> Option<Secret> {
    if password.is_empty() || password == user {
        return None;
    }
    Some(if is_ordinary(password) { format!("{user}:{password}").into() } else { password.into() })
}

/// Whether `value` would occur in text that holds no secret: it is short, a plain word, a placeholder or a path.
pub fn is_ordinary(value: &str) -> bool {
    let value = value.trim();
    let is_placeholder = value.to_lowercase().split(['-', '_', ' ']).all(|word| is_in(PLACEHOLDER_WORDS, word));
    // A key in base64 can begin with a slash too.
    let is_path = ["/", "~/", "./"].iter().any(|start| value.starts_with(start))
        && (!has_random_part(value) || Path::new(value).exists());
    value.len() < MIN_BYTES || is_word(value) || is_placeholder || is_path
}

fn in_url(url: &Url) -> Vec<Secret> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
    let mut secrets = Vec::new();
    // A password that is also the database's or the host's name is all over the project.
    let is_also_name = |password: &str| url.path().trim_matches('/') == password || url.host_str() == Some(password);
    if let Some(password) = url.password().filter(|password| !is_also_name(password)) {
        secrets.extend(of_password(url.username(), password));
        secrets.extend(of_password(&decoded(url.username()), &decoded(password)));
    }
    let parameters = url.query().into_iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.split_once('='));
    secrets.extend(parameters.flat_map(|(name, value)| [guess(name, value), guess(name, &decoded(value))].concat()));
    secrets.dedup();
    secrets
}

fn is_secret_name(name: &str) -> bool {
    let is_secret_word =
        |word: &str| is_in(SECRET_WORDS, word) || SECRET_ENDINGS.split(' ').any(|ending| word.ends_with(ending));
    name.contains("CONNECTION_STRING") || name.split('_').any(is_secret_word)
}

fn describes(name: &str) -> bool {
    name == "PWD" || name.rsplit('_').next().is_some_and(|last| is_in(DESCRIBING_WORDS, last))
}

fn is_in(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

/// Whether `text` is letters as a word has them: in one case, but perhaps for the first.
fn is_word(text: &str) -> bool {
    let rest = || text.chars().skip(1);
    text.len() <= MAX_WORD_BYTES
        && text.chars().all(char::is_alphabetic)
        && (rest().all(char::is_lowercase) || rest().all(char::is_uppercase))
}

/// Whether `text` has a long run of letters and digits that is neither a word nor a number.
fn has_random_part(text: &str) -> bool {
    let mut runs = text.split(|c: char| !c.is_ascii_alphanumeric());
    runs.any(|run| run.len() >= 12 && !is_word(run) && !run.bytes().all(|byte| byte.is_ascii_digit()))
}
