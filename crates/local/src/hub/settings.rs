//! The variables that Hugging Face's own tools read.

use std::{path::PathBuf, time::Duration};

use keelwork_core::Secret;

const DEFAULT_TIMEOUT_SECONDS: f64 = 30.0;
const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;

pub(crate) struct Settings {
    /// There is none if not even the user's home is known.
    pub(super) cache: Option<PathBuf>,
    pub(super) endpoint: String,
    pub(super) offline: bool,
    pub(super) token: Option<Secret>,
    /// Where `hf auth login` leaves its token.
    pub(super) token_file: Option<PathBuf>,
    /// How long the hub may take to describe a file, and how long it may be silent while it sends one.
    pub(super) describe_timeout: Duration,
    pub(super) read_timeout: Duration,
}

impl Settings {
    pub(crate) fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let text = |name: &str| variable(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let user = text("HOME").or_else(|| text("USERPROFILE")).map(PathBuf::from);
        let path = |name: &str| {
            let written = text(name)?;
            let in_home = written.strip_prefix("~/").zip(user.as_ref()).map(|(rest, user)| user.join(rest));
            Some(in_home.unwrap_or_else(|| written.into()))
        };
        let timeout = |name: &str| {
            let seconds = text(name).and_then(|value| value.parse::<f64>().ok()).filter(|seconds| *seconds > 0.0);
            Duration::from_secs_f64(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).min(MAX_TIMEOUT_SECONDS))
        };
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(user.as_ref()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(caches?.join("huggingface")));
        let is_true = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
        Self {
            cache: path("HF_HUB_CACHE").or_else(|| Some(home.as_ref()?.join("hub"))),
            endpoint: text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            offline: text("HF_HUB_OFFLINE").is_some_and(is_true),
            token: text("HF_TOKEN").map(Secret::from),
            token_file: path("HF_TOKEN_PATH").or_else(|| Some(home?.join("token"))),
            describe_timeout: timeout("HF_HUB_ETAG_TIMEOUT"),
            read_timeout: timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
        }
    }
}
