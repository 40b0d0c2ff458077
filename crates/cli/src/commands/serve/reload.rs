//! Reloading models, prices and credentials on SIGHUP.

use std::convert::Infallible;

use keelwork::{Agent, models::Client};
use serde_json::json;

use crate::terminal::{Console, Tone};
use crate::{host::Host, signals::Hangups};

/// Reloads at each signal, and says what came of it. `model` is that of `--model`.
pub(super) async fn on_hangups(
    mut hangups: Hangups,
    agent: &Agent,
    model: Option<&str>,
    host: &Host,
    console: &mut Console,
) -> Infallible {
    let Some(client) = agent.port::<Client>() else { return std::future::pending().await };
    loop {
        hangups.wait().await;
        match host.reload_models(&client, model).await {
            Ok(()) if console.is_json() => console.record("reloaded", &json!({"model": client.settings().model})),
            Ok(()) => console.note(Tone::Plain, "reloaded the models, prices and credentials"),
            Err(failure) => {
                if console.is_json() {
                    console.record("reload_failed", &json!({"error": failure.error}));
                }
                console.error(&failure.about("keeping the old models, prices and credentials").error);
            }
        }
    }
}
