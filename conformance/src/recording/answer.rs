//! All that a model did with one request: taken down as it happens, and played back.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use keelwork_core::hosted::HostedCall;
use keelwork_core::message::{AssistantMessage, Media};
use keelwork_core::model::{DeltaKind, ModelObserver, ModelRequest, ModelRetry};
use keelwork_core::{BlobId, Error, Result, json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{request::Request, scrub::Scrubber, tape::Recorder};

/// An answer as it is stored, with placeholders.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Answer {
    /// A list of [`Heard`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    stream: Vec<Value>,
    /// An [`Outcome`].
    outcome: Value,
    /// The bytes of the reply's images, in base64.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    images: BTreeMap<BlobId, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Heard {
    Retry(ModelRetry),
    Hosted(HostedCall),
    /// The id of a call whose arguments were streamed. They are played from the reply, where no escape hides a secret.
    Arguments(String),
    /// Deltas that followed each other.
    Deltas {
        kind: DeltaKind,
        pieces: Vec<String>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Reply(AssistantMessage),
    Error {
        #[serde(flatten)]
        error: Error,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        retry_after_ms: Option<u64>,
    },
    /// The caller dropped the request.
    Abandoned,
}

/// One live request. It is recorded however it ends, also by being dropped.
pub(super) struct Take<'a> {
    recorder: &'a Arc<Recorder>,
    scrubber: &'a Scrubber,
    /// `None` once it is recorded.
    request: Option<ModelRequest>,
    observer: &'a mut dyn ModelObserver,
    heard: Vec<Heard>,
}

impl<'a> Take<'a> {
    pub(super) fn new(
        recorder: &'a Arc<Recorder>,
        scrubber: &'a Scrubber,
        request: ModelRequest,
        observer: &'a mut dyn ModelObserver,
    ) -> Self {
        Self { recorder, scrubber, request: Some(request), observer, heard: Vec::new() }
    }

    pub(super) fn finish(mut self, outcome: &Result<AssistantMessage>) {
        self.record(match outcome.clone() {
            Ok(reply) => Outcome::Reply(reply),
            Err(error) => {
                let retry_after_ms = error.retry_after().map(|wait| wait.as_millis().try_into().unwrap_or(u64::MAX));
                Outcome::Error { error, retry_after_ms }
            }
        });
    }

    /// It scrubs only now, since a key may have been fetched for this very request.
    fn record(&mut self, outcome: Outcome) {
        let Some(request) = self.request.take() else { return };
        let (scrubber, mut heard) = (self.scrubber, mem::take(&mut self.heard));
        for attempt in heard.split_mut(|heard| matches!(heard, Heard::Retry(_))) {
            [DeltaKind::Text, DeltaKind::Reasoning]
                .into_iter()
                .for_each(|kind| join_cut_values(attempt, kind, scrubber));
        }
        heard.retain(|heard| !matches!(heard, Heard::Deltas { pieces, .. } if pieces.is_empty()));
        let images = match &outcome {
            Outcome::Reply(reply) => reply.parts.media().filter_map(Media::content).collect(),
            _ => Vec::new(),
        };
        let answer = Answer {
            stream: heard.iter().map(|heard| scrubber.answer(json!(heard))).collect(),
            outcome: scrubber.answer(json!(outcome)),
            images: images.into_iter().map(|blob| (blob.id(), BASE64_STANDARD.encode(blob.bytes()))).collect(),
        };
        self.recorder.add(Request::of(&request, scrubber), answer, matches!(outcome, Outcome::Reply(_)));
    }
}

/// A secret or a variable that is cut across deltas would be missed. Then the attempt's deltas of that kind become one.
fn join_cut_values(attempt: &mut [Heard], wanted: DeltaKind, scrubber: &Scrubber) {
    let runs = attempt.iter_mut().filter_map(|heard| match heard {
        Heard::Deltas { kind, pieces } if *kind == wanted => Some(pieces),
        _ => None,
    });
    let mut runs: Vec<_> = runs.collect();
    let whole: String = runs.iter().map(|pieces| pieces.concat()).collect();
    let piecewise: String = runs.iter().flat_map(|pieces| pieces.iter()).map(|it| scrubber.hide(it.clone())).collect();
    if scrubber.hide(whole.clone()) != piecewise {
        runs.iter_mut().for_each(|pieces| pieces.clear());
        runs[0].push(whole);
    }
}

impl ModelObserver for Take<'_> {
    fn delta(&mut self, kind: DeltaKind, text: &str) {
        match self.heard.last_mut() {
            Some(Heard::Deltas { kind: last, pieces }) if *last == kind => pieces.push(text.into()),
            _ => self.heard.push(Heard::Deltas { kind, pieces: vec![text.into()] }),
        }
        self.observer.delta(kind, text);
    }

    fn arguments(&mut self, call: &str, tool: &str, text: &str) {
        let mut attempt = self.heard.iter().rev().take_while(|heard| !matches!(heard, Heard::Retry(_)));
        if !attempt.any(|heard| matches!(heard, Heard::Arguments(earlier) if earlier == call)) {
            self.heard.push(Heard::Arguments(call.into()));
        }
        self.observer.arguments(call, tool, text);
    }

    fn hosted(&mut self, call: &HostedCall) {
        self.heard.push(Heard::Hosted(call.clone()));
        self.observer.hosted(call);
    }

    fn retry(&mut self, retry: ModelRetry) {
        self.heard.push(Heard::Retry(retry.clone()));
        self.observer.retry(retry);
    }
}

impl Drop for Take<'_> {
    fn drop(&mut self) {
        if self.request.is_some() && !std::thread::panicking() {
            self.record(Outcome::Abandoned);
            // Nothing can be awaited or returned here. A later request saves again, and reports a failure.
            let _ = self.recorder.save_now();
        }
    }
}

impl Answer {
    pub(super) async fn play(self, scrubber: &Scrubber, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        let outcome = json::read::<Outcome>(&scrubber.restore(self.outcome)).map_err(damaged)?;
        for heard in self.stream {
            match json::read::<Heard>(&scrubber.restore(heard)).map_err(damaged)? {
                Heard::Deltas { kind, pieces } => pieces.iter().for_each(|piece| observer.delta(kind, piece)),
                Heard::Arguments(id) => {
                    if let Outcome::Reply(reply) = &outcome
                        && let Some(call) = reply.parts.calls().find(|call| call.id.as_str() == id)
                    {
                        observer.arguments(&id, &call.name, &call.arguments.to_string());
                    }
                }
                Heard::Hosted(call) => observer.hosted(&call),
                Heard::Retry(retry) => {
                    observer.retry(retry);
                    // Where a budget pays for the next attempt, or drops it.
                    tokio::task::yield_now().await;
                }
            }
        }
        match outcome {
            Outcome::Reply(reply) => {
                for (image, text) in reply.parts.media().filter_map(|it| Some((it, self.images.get(&it.blob())?))) {
                    let bytes = BASE64_STANDARD.decode(text).map_err(damaged)?;
                    image.load(bytes.into()).map_err(|_| damaged("an image's bytes are not its own"))?;
                }
                Ok(reply)
            }
            Outcome::Error { error, retry_after_ms: None } => Err(error),
            Outcome::Error { error, retry_after_ms: Some(wait) } => {
                Err(error.with_retry_after(Duration::from_millis(wait)))
            }
            Outcome::Abandoned => std::future::pending().await,
        }
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::new("recording.unreadable", format!("a recorded answer is damaged: {cause}; {}", super::file::REMEDY))
}
