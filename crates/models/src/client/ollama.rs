//! Ollama cuts a prompt that does not fit its window and answers the rest, with no error.
//!
//! The window is the server's own setting, which only `/api/ps` tells, and only while the model is loaded.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use keelwork_core::message::{AssistantMessage, Part};
use keelwork_core::model::{ModelErrorKind, ModelRequest};
use keelwork_core::{Error, Result};
use serde::Deserialize;

use super::{Route, Shared, Upstream};
use crate::transport::Url;

const PORT: u16 = 11434;
/// A prompt of fewer bytes fits the smallest window that Ollama gives by default.
const ALWAYS_FITS: u64 = 2048;
const MAX_ANSWER: usize = 1 << 20;
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// The bytes of a token in ordinary text.
const USUAL_TOKEN: u64 = 4;
/// The bytes of a token in the sparsest ordinary text.
const LONGEST_TOKEN: u64 = 6;
/// With more bytes than this to each token that it counted, the server has not read them all.
const IMPLAUSIBLE_TOKEN: u64 = 8;

/// The window with which Ollama runs one model.
pub(super) struct OllamaWindow {
    /// Where the server lists the models that it has loaded.
    url: Url,
    /// 0 until it is known.
    tokens: AtomicU32,
}

#[derive(Deserialize)]
struct Running {
    models: Vec<Loaded>,
}

#[derive(Deserialize)]
struct Loaded {
    name: String,
    context_length: Option<u32>,
}

impl OllamaWindow {
    /// `None` unless `upstream` has Ollama's name or port.
    pub(super) fn of(upstream: &Upstream) -> Option<Self> {
        let is_ollama = upstream.name == "ollama" || upstream.origin().ok()?.url.port() == PORT;
        let base = upstream.endpoint.url.as_deref().filter(|_| is_ollama)?;
        let url = Url::parse(&format!("{}/api/ps", base.trim_end_matches('/').trim_end_matches("/v1"))).ok()?;
        Some(Self { url, tokens: AtomicU32::new(0) })
    }

    pub(super) fn get(&self) -> Option<u32> {
        Some(self.tokens.load(Ordering::Relaxed)).filter(|tokens| *tokens > 0)
    }
}

impl Shared {
    /// Gives the reply of `ask`, unless the server has cut the prompt or would. That is `model.context_overflow`, on
    /// which an agent fits the request to the window that is now known.
    pub(super) async fn ask_uncut(
        &self,
        route: &Route,
        window: &OllamaWindow,
        request: &ModelRequest,
        ask: impl Future<Output = Result<AssistantMessage>>,
    ) -> Result<AssistantMessage> {
        let bytes = text_bytes(request);
        if bytes < ALWAYS_FITS {
            return ask.await;
        }
        // Once the window is known the caller has fitted the prompt to it, and counts better than bytes do.
        let least_tokens = bytes / if window.get().is_some() { LONGEST_TOKEN } else { USUAL_TOKEN };
        if window.get().is_none_or(|known| least_tokens > known.into()) {
            self.learn_window(route, window).await;
        }
        if let Some(known) = window.get().filter(|known| least_tokens > u64::from(*known)) {
            return Err(overflow(route, known).with_accepted(false));
        }
        let reply = ask.await?;
        self.learn_window(route, window).await;
        let counted = reply.usage.map_or(0, |usage| usage.input);
        let was_cut = |known: &u32| {
            least_tokens > u64::from(*known)
                || shows_cut(counted, bytes, *known)
                || (request.messages.len() > 1 && shows_dropped_messages(counted, bytes, *known))
        };
        match window.get().filter(was_cut) {
            Some(known) => Err(overflow(route, known).with_accepted(true)),
            None => Ok(reply),
        }
    }

    /// A server that does not tell leaves the window as it was.
    async fn learn_window(&self, route: &Route, window: &OllamaWindow) {
        let probe = async {
            let response = self.send(&route.upstream, &route.target.name, &window.url, None).await.ok()?;
            let running: Running = serde_json::from_slice(&response.bytes(MAX_ANSWER).await.ok()?).ok()?;
            let is_asked = |loaded: &&Loaded| {
                [loaded.name.as_str(), loaded.name.trim_end_matches(":latest")]
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(&route.target.id))
            };
            running.models.iter().find(is_asked)?.context_length
        };
        if let Ok(Some(tokens)) = tokio::time::timeout(PROBE_TIMEOUT, probe).await {
            window.tokens.store(tokens, Ordering::Relaxed);
        }
    }
}

/// Whether the tokens that the server `counted` in a prompt of `bytes` are what a cut leaves: the whole window, or in
/// newer versions half of it and a few more.
fn shows_cut(counted: u64, bytes: u64, window: u32) -> bool {
    let window = u64::from(window);
    let is_half = (window / 2..window / 2 + 6).contains(&counted) && bytes > counted * (USUAL_TOKEN + 1);
    counted + 1 >= window || is_half
}

/// Whether the server `counted` far too few tokens for a prompt of `bytes` that may not have fitted. It drops whole
/// messages from the start before it cuts one, which can leave much less than the window.
fn shows_dropped_messages(counted: u64, bytes: u64, window: u32) -> bool {
    counted > 0 && bytes > u64::from(window).max(counted.saturating_mul(IMPLAUSIBLE_TOKEN))
}

fn text_bytes(request: &ModelRequest) -> u64 {
    let of_part = |part: &Part| {
        if let Part::ToolCall(call) = part { call.name.len() + call.arguments.to_string().len() } else { 0 }
    };
    let of_parts = request.messages.iter().map(|message| message.parts());
    let messages: usize = of_parts.map(|parts| parts.text().len() + parts.iter().map(of_part).sum::<usize>()).sum();
    let tools: usize =
        request.tools.iter().map(|tool| tool.description().len() + tool.parameters().to_string().len()).sum();
    (request.system.len() + tools + messages) as u64
}

fn overflow(route: &Route, window: u32) -> Error {
    ModelErrorKind::ContextOverflow.error(format!(
        "{}: the prompt does not fit the context window of {window} tokens that Ollama gives this model, so Ollama \
         would silently truncate it; start Ollama with a larger `OLLAMA_CONTEXT_LENGTH`, or shorten the conversation",
        route.target.name.escape_debug()
    ))
}
