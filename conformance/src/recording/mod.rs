//! A live run of a model, recorded once and replayed in tests.

mod answer;
mod diff;
mod file;
mod plugin;
mod request;
mod scrub;
mod tape;

use std::{env, fmt, path::Path, sync::Arc};

use answer::Take;
use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{Model, ModelChoice, ModelObserver, ModelProfile, ModelRequest};
use keelwork_core::{Error, Result, Secret, SecretSource, async_trait};
use request::Request;
use scrub::Scrubber;
use tape::{Player, Recorder};

/// A model that records another's answers in a file, or replays them with no model, key or network. It is also the
/// plugin `recording`. Clones share the file.
///
/// A request is answered by the recorded one with the same content, so sessions may run in any order. Requests that are
/// alike get their answers in the order of recording, each once. Any other request is `recording.mismatch`, with a diff.
///
/// With no agent, it is a plain model: `recording.wrap(client.clone()).secrets(client)`.
///
/// A replay gives the same deltas, retries, usage, cost, errors, images, providers' opaque data and `Model::profile`,
/// with no delays. A request that was dropped while it was recorded gives its deltas, and then waits to be dropped
/// again. One identical request too many is `recording.exhausted`.
///
/// The file is indented JSON with a format version. Each request says only how it differs from the one before, and
/// their order does not depend on timing. A request's images are stored as digests. It holds no headers or times, but
/// an error's message may name its server.
///
/// The agent's known secrets are kept out of the file. Use `.mask(name, regex)` for a time or a random id, and
/// `.variable(name, value)` for what the model repeats, such as a temporary folder.
///
/// If you add a model plugin yourself, add it only if `is_live()`.
///
/// - The default model's name and configuration are not part of a request, so a replay does not notice when they
///   change.
/// - Sessions that send an identical request may get each other's answers in a replay. If their tools then differ, give
///   them different messages.
/// - A run that fails halfway leaves half a recording.
///
/// ```
/// use std::sync::Arc;
///
/// use keelwork_conformance::{Recording, ScriptedModel, Step};
/// use keelwork_core::message::Message;
/// use keelwork_core::model::{Model, ModelRequest};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> keelwork_core::Result<()> {
/// # let folder = tempfile::tempdir().unwrap();
/// # let (path, live) = (folder.path().join("hello.json"), ScriptedModel::new([Step::text("Hello")]));
/// let ask = |text: &str| ModelRequest::new([Message::user(text)]);
/// Recording::record(&path).wrap(Arc::new(live)).generate(ask("Hi"), &mut ()).await?;
///
/// let replay = Recording::replay(&path)?;
/// assert_eq!(replay.generate(ask("Hi"), &mut ()).await?.parts.text(), "Hello");
/// assert_eq!(replay.generate(ask("Bye"), &mut ()).await.unwrap_err().code(), "recording.mismatch");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Recording {
    mode: Mode,
    live: Option<Arc<dyn Model>>,
    scrubber: Scrubber,
}

#[derive(Clone)]
enum Mode {
    Record(Arc<Recorder>),
    Replay(Arc<Player>),
}

/// Whether the variable is set to anything but a way of saying no.
fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !["", "0", "false"].iter().any(|no| value.eq_ignore_ascii_case(no)))
}

impl Recording {
    /// Replays the file at `path`, or records it if there is none.
    ///
    /// If the variable `CI` is set, a missing file is `recording.missing`. If `KEELWORK_RECORD` is set, it records
    /// whatever else holds.
    ///
    /// It writes nothing until the model has replied once, so a run with a wrong key or no network neither leaves its
    /// error to be replayed nor replaces a good file.
    ///
    /// # Errors
    ///
    /// Those of [`replay`](Self::replay).
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let record = || Self::new(Mode::Record(Arc::new(Recorder::new(path.as_ref().into(), true))));
        if is_set("KEELWORK_RECORD") {
            return Ok(record());
        }
        match Self::replay(&path) {
            Err(error) if error.code() == file::MISSING && !is_set("CI") => Ok(record()),
            opened => opened,
        }
    }

    /// Records. The file is replaced when the first request ends, even in an error, and again after each.
    pub fn record(path: impl AsRef<Path>) -> Self {
        Self::new(Mode::Record(Arc::new(Recorder::new(path.as_ref().into(), false))))
    }

    /// Replays, and never asks a model. It reads the file now, which may have 256 MiB.
    ///
    /// # Errors
    ///
    /// `recording.missing`, `recording.unreadable` and `recording.newer_format`.
    pub fn replay(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Ok(Self::new(Mode::Replay(Arc::new(Player::new(path.into(), file::read(path)?)))))
    }

    /// Records the answers of `live`, which a replay never asks. As a plugin it needs none, and takes the graph's.
    pub fn wrap(self, live: Arc<dyn Model>) -> Self {
        Self { live: Some(live), ..self }
    }

    /// Keeps `secret` out of the file, if it has 8 bytes or more. As a plugin it also keeps out all that the agent knows.
    pub fn secret(self, secret: impl Into<Secret>) -> Self {
        self.secrets(Arc::new(secret.into()))
    }

    /// Keeps the secrets of `source`, such as a model client, out of the file.
    pub fn secrets(mut self, source: Arc<dyn SecretSource>) -> Self {
        self.scrubber.secrets.push(source);
        self
    }

    /// Treats whatever the regular expression `pattern` matches in a request's texts as `<<name>>`: a time, say, or a
    /// random id. It also applies to a file that was recorded without it. Replies are left as they are.
    ///
    /// A name is letters, digits, `_` and `-`.
    ///
    /// # Errors
    ///
    /// `recording.invalid_mask` for a faulty name or pattern.
    pub fn mask(mut self, name: &str, pattern: &str) -> Result<Self> {
        self.scrubber.mask(name, pattern).map(|()| self)
    }

    /// Stores `value` as `<<name>>` in requests and replies, and puts this run's value into the replies that it replays.
    /// Use it for what a model repeats, such as a temporary folder in a call's arguments.
    ///
    /// # Errors
    ///
    /// `recording.invalid_mask` for a faulty name or an empty value.
    pub fn variable(mut self, name: &str, value: impl Into<String>) -> Result<Self> {
        self.scrubber.variable(name, value.into()).map(|()| self)
    }

    /// Whether it records, and so needs a live model.
    pub fn is_live(&self) -> bool {
        matches!(self.mode, Mode::Record(_))
    }

    /// How many recorded answers a replay has not given yet. While it records, none.
    pub fn unplayed(&self) -> usize {
        match &self.mode {
            Mode::Record(_) => 0,
            Mode::Replay(player) => player.unplayed(),
        }
    }

    fn new(mode: Mode) -> Self {
        Self { mode, live: None, scrubber: Scrubber::new() }
    }
}

#[async_trait]
impl Model for Recording {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        let recorder = match &self.mode {
            Mode::Record(recorder) => recorder,
            Mode::Replay(player) => {
                let answer = player.take(&Request::of(&request, &self.scrubber), &self.scrubber)?;
                return answer.play(&self.scrubber, observer).await;
            }
        };
        let live = self.live.as_ref().ok_or_else(|| {
            Error::new("recording.no_model", "there is no live model to record; give one with `wrap`")
        })?;
        let mut take = Take::new(recorder, &self.scrubber, request.clone(), observer);
        let outcome = live.generate(request.clone(), &mut take).await;
        // A client may learn of its model from the first request.
        self.profile(request.settings.model.as_ref().unwrap_or(&ModelChoice::General));
        take.finish(&outcome);
        recorder.save().await.and(outcome)
    }

    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        match (&self.mode, &self.live) {
            (Mode::Replay(player), _) => player.profile(choice),
            (Mode::Record(_), None) => ModelProfile::default(),
            (Mode::Record(recorder), Some(live)) => {
                let profile = live.profile(choice);
                recorder.note(choice, &profile);
                profile
            }
        }
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording").field("is_live", &self.is_live()).finish_non_exhaustive()
    }
}
