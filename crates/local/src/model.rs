//! The service: it finds and loads models, and runs them on threads of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::{fmt, num::NonZero, thread};

use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{
    DeltaKind, Model, ModelChoice, ModelErrorKind, ModelObserver, ModelProfile, ModelRequest, Rates,
};
use keelwork_core::{Error, Result, Secret, SecretSource, Usd, async_trait};
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot};

use crate::engine::{Engine, Listener};
use crate::{LocalOptions, hub::Hub, llama::Config, source::Source};

/// Enough for a default model and a `fast` one.
const MAX_LOADED: usize = 2;

/// Runs models inside the process. Build one with [`Local::build`](crate::Local::build). Clones share its models.
///
/// It writes one reply at a time, on all cores, and other requests wait in order. It keeps the two models that were
/// used last, each with the cache of its last conversation.
///
/// # Requests
///
/// - **The prompt** is laid out by the model's own chat template. Text from users, tools and the model is never read as
///   a control token. Tools are described in the system prompt, in the form that SmolLM2 was trained on. After a result
///   the model is asked for a short answer, unless a call failed, a call is forced or there is an output schema. A
///   failed call's result is headed `Error:`. It takes no media but text files.
/// - **Tool calls** are held by a grammar to an offered name and its schema, at most eight to a reply. `tool_choice`
///   and an output schema are enforced in the same way. An object gets only the properties that its schema names,
///   unless it sets `additionalProperties` or `patternProperties`, or uses or lies under `$ref`, `allOf`, `anyOf` or
///   `oneOf`. A keyword that [llguidance](https://github.com/guidance-ai/llguidance) lacks is passed over, and a schema
///   that it cannot compile is reduced to its `type`, or to "any object"; the gate still validates every call. Under
///   `tool_choice: None`, a reply that follows an earlier call cannot begin with `<` or white space, which keeps the
///   model from copying that call.
/// - **A prompt that leaves no room for a reply** is `model.context_overflow`, and the message gives both sizes.
/// - **Decoding** takes the likeliest token unless the request sets a `temperature`.
/// - **Usage** is counted in the model's own tokens, and costs nothing. `cache_read` is the prefix that was the same as
///   in the model's last request, and so was not read again.
/// - **One reply is written at a time**, on threads apart from the async runtime. Others wait in order. A cancelled
///   request stops within one token of its reply, or 128 of its prompt. The loaded models go on answering while another
///   is downloaded.
#[derive(Clone)]
pub struct LocalModel(Arc<Shared>);

struct Shared {
    options: LocalOptions,
    hub: Hub,
    threads: OnceLock<ThreadPool>,
    /// The one used last is last. Whoever holds the lock has the threads.
    engines: Arc<Mutex<Vec<Engine>>>,
    /// The context window of each of them, for those who cannot wait for that lock.
    windows: parking_lot::Mutex<Vec<(Arc<str>, u32)>>,
}

type Engines = OwnedMutexGuard<Vec<Engine>>;

/// The queue is bounded by the reply's limit.
impl Listener for mpsc::UnboundedSender<String> {
    fn on_text(&self, text: String) {
        if !text.is_empty() {
            // If nobody listens, the engine learns of it before its next token.
            let _ = self.send(text);
        }
    }

    fn has_left(&self) -> bool {
        self.is_closed()
    }
}

impl LocalModel {
    pub(crate) fn new(options: LocalOptions, hub: Hub) -> Self {
        Self(Arc::new(Shared {
            options,
            hub,
            threads: Default::default(),
            engines: Default::default(),
            windows: Default::default(),
        }))
    }

    /// Downloads the model `name`, which is `local:OWNER/NAME` or `local:./FOLDER`, if that is needed, and loads it.
    /// A request does the same, so this only moves the wait and any error to a better time.
    ///
    /// # Errors
    ///
    /// `config.invalid` for a name that is not a local one. `local.not_found`, `local.offline`, `local.download` or
    /// `local.cache` if the files cannot be had, and `local.unsupported` or `local.damaged` if they cannot be used.
    pub async fn load(&self, name: &str) -> Result<()> {
        self.loaded(name).await.map(drop)
    }

    #[cfg(test)]
    pub(crate) async fn engines(&self) -> Engines {
        self.0.engines.clone().lock_owned().await
    }

    /// The engines, of which the last is `name`.
    async fn loaded(&self, name: &str) -> Result<Engines> {
        let source = Source::of(name)?;
        let mut engines = self.0.engines.clone().lock_owned().await;
        if put_last(&mut engines, name) {
            return Ok(engines);
        }
        // The loaded models go on answering during a download.
        drop(engines);
        let folder = match source {
            Source::Hub(id) => self.0.hub.fetch(id).await?,
            Source::Folder(folder) => folder,
        };
        let mut engines = self.0.engines.clone().lock_owned().await;
        if put_last(&mut engines, name) {
            return Ok(engines);
        }
        let shared = self.0.clone();
        let own_name = Arc::from(name);
        let loading = self.spawn(move || {
            if !folder.is_dir() {
                let message = format!("{} is not a folder; name one that holds config.json", folder.display());
                return Err(Error::new("local.not_found", message));
            }
            if engines.len() == MAX_LOADED {
                // A model that works does not make room for one that plainly will not.
                Config::read(&folder)?;
                engines.remove(0);
            }
            engines.push(Engine::load(own_name, &folder, &shared.options)?);
            *shared.windows.lock() = engines.iter().map(|engine| (engine.name.clone(), engine.window)).collect();
            Ok(engines)
        })?;
        loading.await.unwrap_or_else(|_| Err(Error::panicked("local.damaged", format!("loading {name}"))))
    }

    /// Starts `work` on the model's threads. If it panics, the receiver gets nothing.
    fn spawn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<oneshot::Receiver<T>> {
        let threads = match self.0.threads.get() {
            Some(threads) => threads,
            None => {
                let count = self.0.options.threads.or(thread::available_parallelism().ok().map(NonZero::get));
                let builder = ThreadPoolBuilder::new().num_threads(count.unwrap_or(1));
                let threads =
                    builder.thread_name(|place| format!("keelwork-local-{place}")).build().map_err(|cause| {
                        ModelErrorKind::Overloaded
                            .error(format!("cannot start threads: {cause}; lower `local.threads`"))
                    })?;
                self.0.threads.get_or_init(|| threads)
            }
        };
        let (sender, receiver) = oneshot::channel();
        threads.spawn(move || {
            if let Ok(outcome) = catch_unwind(AssertUnwindSafe(work)) {
                let _ = sender.send(outcome);
            }
        });
        Ok(receiver)
    }

    fn name_of<'a>(&'a self, choice: Option<&'a ModelChoice>) -> &'a str {
        if let Some(ModelChoice::Named(name)) = choice { name } else { &self.0.options.model }
    }
}

/// Moves the engine `name` to the end, and says whether there is one.
fn put_last(engines: &mut [Engine], name: &str) -> bool {
    let Some(place) = engines.iter().position(|engine| &*engine.name == name) else { return false };
    engines[place..].rotate_left(1);
    true
}

#[async_trait]
impl Model for LocalModel {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        if request.messages.is_empty() {
            return Err(ModelErrorKind::InvalidRequest.error("the request has no message; add one"));
        }
        let name = self.name_of(request.settings.model.as_ref()).to_owned();
        let mut engines = self.loaded(&name).await?;
        let (listener, mut heard) = mpsc::unbounded_channel();
        let reply = self.spawn(move || {
            // It is taken out while it works, so that after a panic it is loaded afresh.
            let mut engine = engines.pop()?;
            let reply = engine.reply(&request, &listener);
            engines.push(engine);
            Some(reply)
        })?;
        while let Some(text) = heard.recv().await {
            observer.delta(DeltaKind::Text, &text);
        }
        reply
            .await
            .ok()
            .flatten()
            .unwrap_or_else(|| Err(Error::panicked(ModelErrorKind::TruncatedStream.code(), name).with_retryable(true)))
    }

    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        let name = self.name_of(Some(choice));
        let options = &self.0.options;
        let mut profile = ModelProfile::default();
        let known = self.0.windows.lock().iter().find(|(loaded, _)| &**loaded == name).map(|(_, window)| *window);
        profile.name = Some(name.into());
        profile.media = keelwork_core::message::MediaSupport::of(|_| false);
        profile.context_window = Some(known.unwrap_or(options.context_tokens));
        profile.default_output_tokens = Some(options.max_output_tokens);
        profile.rates = Some(Rates::new(Usd::default(), Usd::default()));
        profile
    }
}

impl SecretSource for LocalModel {
    fn secrets(&self) -> Vec<Secret> {
        self.0.hub.tokens()
    }
}

impl fmt::Debug for LocalModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalModel").field("options", &self.0.options).finish_non_exhaustive()
    }
}
