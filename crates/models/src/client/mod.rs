//! The client: every configured model behind one handle.

mod account;
mod attempt;
mod backend;
mod call;
mod discovery;
mod fallback;
mod listing;
mod ollama;
mod repair;
mod retry;
mod routes;
mod stream;
mod throttle;
mod upstream;

use std::{collections::BTreeMap, fmt, sync::Arc};

pub use discovery::{Discovery, Provider};
use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{
    AttemptWrapper, Model, ModelAccount, ModelChoice, ModelObserver, ModelProfile, ModelRequest, ReplyFuture,
};
use keelwork_core::{BoxFuture, Error, Result, Secret, SecretSource, async_trait, port};
use keelwork_support::trace;
use parking_lot::RwLock;
use routes::{Route, Routes};
pub use stream::{ReplyStream, StreamEvent};
use upstream::Upstream;

use crate::config::{self, ROWS};
use crate::credentials::{Keyring, Secrets};
use crate::transport::Transport;
use crate::{Cloud, Endpoint, Environment, ModelCatalog, ModelInfo, Models, ModelsOptions, Settings, SettingsStore};

/// Talks to every configured model. Build one with [`Models::build`]. Clones share its connections.
///
/// It is a [`Model`], a [`SecretSource`], and the port `model-client`, through which a host reaches an agent's client.
///
/// A request under way keeps its settings through a [`reload`](Self::reload), and a failed reload changes none.
///
/// # Endpoints
///
/// - A `url` goes up to and including `/v1`, or `/v1beta` for `gemini`. A query is kept, and credentials are refused.
/// - Naming `api_key_env` makes a key required. With no key, no auth header is sent.
/// - The host in the URL gives the defaults for a server's quirks. OpenAI and Azure get `max_completion_tokens`.
///   Mistral gets `short_call_ids`, which also puts a short reply between results and a user's message.
/// - A model is sent the media that its protocol can carry, less what `images`, its modalities or the table rule out. An
///   agent refuses a message with any other kind. Here such a file becomes a label, and the reply has a warning.
/// - For `anthropic`, the tools, the system prompt and the last two user turns are marked for caching. Claude over
///   `openai-chat` gets the same markers but for the tools'. GPT-5.6 and later get the system prompt as the first
///   message, with a cache breakpoint.
///
/// # Requests
///
/// Where a provider refuses a combination, one side gives way: the temperature to reasoning, and a budget for Anthropic's
/// thinking to a forced tool call. A setting that the model does not take is left out, with a warning in the reply.
///
/// - **Changing provider.** Reasoning and signatures go back unchanged to the endpoint that made them. Behind a router,
///   the id must also have the same first segment; an id such as `openrouter/auto` can still lead to another vendor.
///   Call ids and tool names that a provider would refuse are rewritten on the way out.
/// - **Refused parameters.** If an error names an optional part of the request, it is sent again without that part, and
///   the observer is told. If that is accepted, the client remembers it for the model until it is reloaded.
/// - **Refused signatures.** If a provider refuses a signature or encrypted reasoning, the request is sent once more
///   without any. Later requests with the same `History` leave those out too, and keep newer ones.
/// - **Bound thinking.** A Claude that binds its thinking to the prompt is asked to drop the blocks that a change of
///   the system prompt, the tools or the earlier messages has made stale.
/// - **Paused replies.** An Anthropic server-side call that has no result yet goes back if the request continues the
///   reply, and is left out if a user's message follows.
/// - **Hosted tools.** A model that cannot be given those of a request fails with `hosted.unsupported`, and is not sent
///   it. A reply is marked `untrusted` if a tool of the provider's ran for it or earlier, also one from `body.tools`.
/// - **Output schemas** are sent in each protocol's own field, in strict form where the schema allows it: not with a
///   map, a tuple, a value of any type, or an optional property that cannot be null. Claude, GPT and Gemini 3 get one
///   beside tools, DeepSeek never, and others only while no tool can be called. A schema whose root is not an object is
///   wrapped in one where the protocol needs that, and the reply's text then comes unwrapped. When the
///   schema is not sent, the prompt states it. Servers can ignore a schema silently, so the caller validates; an agent does.
/// - **Media** in tool results go inside the result, except for Chat, Gemini 2 and audio, where they follow the batch. A
///   text file is sent as text.
/// - **Encoding.** Each message and tool is encoded once for each way of encoding, and a request is one copy of those
///   pieces.
///
/// # Attempts
///
/// A call is a stack of wrappers around single attempts. From the outside in: the fallback model, retries, repairs of a
/// refused request, the endpoint's throttle, and then the caller's [`AttemptWrapper`], which in an agent is the budget
/// and the span. So a wait belongs to no attempt, and is neither charged nor traced as one.
///
/// # Failures
///
/// These cases may not have the code that you expect:
///
/// | Case | Code |
/// | --- | --- |
/// | Output that the server itself could not parse | `model.server` |
/// | A bad certificate, or a reply past a limit below | `model.server`, not retried |
/// | A reply that stalls before its sign of completion | `model.truncated_stream` |
/// | A prompt larger than a whole minute's allowance of tokens | `model.context_overflow` |
/// | A spent daily allowance | `model.quota` |
/// | A redirect | `model.invalid_request` |
///
/// If a connection to a server that has answered before dies before any reply, it may have been closed while idle,
/// so the request is sent once more without counting as a retry. If the fallback model
/// rejects an image, the first model's error is given, so that an agent keeps its images.
///
/// An error anywhere in a reply fails all of it. A call that the output limit cut off is left out, and so is one that
/// ends such a reply, even if its arguments parse (except on Gemini, whose calls come whole). A refusal has no calls.
///
/// | Limit | |
/// | --- | --- |
/// | A line, an event, a reply's content, a list of models | 16 MiB each |
/// | A call's arguments | 4 MiB |
/// | Calls and other parts in a reply | 1,024 |
/// | A server's text in an error | 600 characters |
/// | The time for which an idle connection is kept | 60 s |
///
/// # What each route lacks
///
/// | Route | Reasoning text | Options that it lacks |
/// | --- | --- | --- |
/// | `openai-chat` | If the server sends it | A long cache, unless the model is GPT or Claude |
/// | `openai-responses` | A summary | A long cache, unless the model is GPT |
/// | `anthropic` | A summary | `cache_key`, the tier `flex` |
/// | `gemini` | A summary | `cache_key`, `user`, a long cache |
/// | `bedrock` | If the model sends it; Claude is asked | `cache_key`; a long cache, unless the model is Claude |
/// | `vertex`, Gemini | A summary | `cache_key`, a long cache |
/// | `vertex`, Claude | A summary | `cache_key`, the tiers `flex` and `priority` |
/// | `azure` | As its protocol | None |
///
/// Gemini gives a call's arguments in one piece, and the other routes stream them. `anthropic` needs an output limit,
/// so it gets the model's own, or 16,384. A gateway that cannot be asked to drop stale thinking refuses one request,
/// which is then sent without the earlier thinking.
///
/// | The model or server does not take | It is sent |
/// | --- | --- |
/// | A temperature | None |
/// | An effort, such as `none` | The next higher that it takes, else its highest, or none |
/// | A request for the text of its reasoning, or for strict arguments | None |
/// | A forced tool choice | A last message that asks for the call. The model may still answer in text |
/// | An output limit above its own | Its own, from the catalog or from the error |
/// | An output schema, or one beside tools | The schema in words |
/// | Two messages of one role in a row | The user's messages joined, and a short message between others |
///
/// Bedrock's Converse needs some changes of its own:
///
/// | Converse | So |
/// | --- | --- |
/// | Refuses a history with calls if no tool is offered | A tool that does nothing is offered |
/// | Takes media in a tool's result only from some makers | Claude gets images and PDFs there, and Nova images. Other media follow the results |
/// | Takes no document beside results, and for most models nothing else at all | A short reply is put between them |
/// | Cannot forbid calls | Claude is told in a field of its own, and other models in words |
/// | Does not count reasoning apart | `usage.reasoning` is 0, and `usage.output` includes it |
///
/// # Facts and prices
///
/// `info` takes each fact from the configured catalog, else the stored catalog, else the built-in table. A model that
/// none of them has gets a window of 200,000 tokens for `anthropic`, 128,000 for `openai` and `google`, or else none.
/// It is sent all the media that its protocol carries.
///
/// A model is found by its provider's name or host and by its id, with or without a date at the end. On any other
/// endpoint, an id of Anthropic's, OpenAI's, Google's or DeepSeek's own, such as `claude-sonnet-5-6` or
/// `anthropic/claude-sonnet-5.6`, has its maker's entry and list price. Nothing is looked up for Ollama or `llamacpp`.
///
/// In usage, `input` includes both cache counts and `output` includes reasoning.
///
/// - The usage includes what Gemini's own tools fed to the model, and Anthropic's compactions, advisors and fallbacks,
///   each at its own model's price.
/// - The table has list prices as of its date, at the dearest hour of the day. It has no fees for server-side tools.
/// - The model behind `openrouter/auto` is not known beforehand. A cap admits its calls at the 95th percentile of
///   OpenRouter's prices, and then counts the reported cost.
///
/// A reply also has the provider's `request_id`, and `response_model` if another model than the one that was named
/// answered. An error's message quotes the request's id.
///
/// # Pacing
///
/// The pause before a retry doubles from `retry_delay_ms` up to 30 s, less up to half for jitter. A server's own wait
/// is honoured instead, and one over 60 s fails at once.
///
/// All calls of one client to an endpoint share its back-off. After `model.rate_limited` or `model.overloaded`, none is
/// sent until the pause is over. They then go in order, at a pace that halves with each further refusal and recovers by
/// itself. That wait counts towards `retry_seconds`. With `max_retries = 0`, nothing waits.
///
/// For the provider `ollama`, or any server on port 11434, the client asks `/api/ps` for the window, and fails a prompt
/// that does not fit with `model.context_overflow`. It judges the fit from the prompt's bytes and the reported usage,
/// so it can miss a small cut in dense text, such as a table of numbers.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

port!(Client, "model-client");

struct Shared {
    options: ModelsOptions,
    environment: Environment,
    transport: Arc<Transport>,
    upstreams: Vec<Arc<Upstream>>,
    keyring: Arc<Keyring>,
    settings: Option<Arc<dyn SettingsStore>>,
    catalog: Option<Arc<dyn ModelCatalog>>,
    routes: RwLock<Arc<Routes>>,
}

impl Shared {
    fn upstream(&self, provider: &str) -> Result<&Arc<Upstream>> {
        self.upstreams.iter().find(|upstream| upstream.name == provider).ok_or_else(|| {
            let known: Vec<_> = self.upstreams.iter().map(|upstream| upstream.name.as_str()).collect();
            Error::new("config.invalid", format!("there is no provider {provider:?}; use one of {}", known.join(", ")))
        })
    }
}

impl Client {
    pub(crate) async fn new(recipe: Models) -> Result<Self> {
        let Models { options, environment, hook, auth, settings, catalog, http_client } = recipe;
        let faults = config::faults(&options);
        if !faults.is_empty() {
            return Err(Error::new("config.invalid", faults.join("\n")));
        }
        let transport = Transport::new(&options, &environment, http_client.transpose()?);
        #[cfg(feature = "bedrock")]
        let options = crate::cloud::with_aws_regions(options, &environment, &transport).await;
        // A provider's usual key is a secret even where an endpoint has taken the provider's name.
        let usual_keys = ROWS.iter().flat_map(|row| row.key_variables).chain(&Cloud::SECRET_VARIABLES);
        let usual_keys = usual_keys.filter_map(|name| environment.get(name));
        let mut secrets: Vec<_> = usual_keys.map(Secret::from).chain(transport.secrets().iter().cloned()).collect();
        let own = options.endpoints.keys().map(String::as_str);
        let own = own.filter(|name| config::built_in_providers().all(|built_in| built_in != *name));
        let upstreams = own.chain(config::built_in_providers().map(|name| name as &str)).map(|name| {
            let endpoint = options.endpoints.get(name).map_or_else(Endpoint::default, Endpoint::clone);
            Arc::new(Upstream::new(name, endpoint, &options, &environment, &transport, &mut secrets))
        });
        let upstreams = upstreams.collect();
        let keyring = Keyring::new(Secrets::new(secrets), hook, auth, transport.clone());
        let client = Self(Arc::new(Shared {
            options,
            environment,
            transport,
            upstreams,
            keyring,
            settings,
            catalog,
            routes: RwLock::default(),
        }));
        client.reload().await.map(|()| client)
    }

    /// Asks for a reply, and waits for all of it.
    pub async fn reply(&self, request: ModelRequest) -> Result<AssistantMessage> {
        self.generate(request, &mut ()).await
    }

    /// Asks for a reply, and gives it as it is written.
    pub fn stream(&self, request: ModelRequest) -> ReplyStream {
        ReplyStream::new(self.clone(), request)
    }

    /// Checks, without asking a server, that there is a default model and that each configured model has its key.
    pub async fn verify(&self) -> Result<()> {
        let routes = self.0.routes.read().clone();
        routes.name_of(&ModelChoice::General)?;
        for (_, name) in routes.settings.models().filter(|(_, name)| self.0.options.backend_of(name).is_none()) {
            let upstream = &routes.named(name, &self.0)?.upstream;
            if upstream.needs_key() && upstream.key_source(&self.0.keyring).await?.is_none() {
                return Err(upstream.missing_key());
            }
        }
        Ok(())
    }

    /// Reads the stored credentials, settings and catalog again. Requests under way are not affected, and after an
    /// error the settings stay as they were.
    pub async fn reload(&self) -> Result<()> {
        let shared = &self.0;
        let settings = shared.options.over(match &shared.settings {
            Some(store) => store.load().await?,
            None => Settings::default(),
        });
        settings.check_ranges()?;
        for (key, name) in settings.models() {
            let invalid = |fault| Error::new("config.invalid", format!("the stored setting `{key}`: {fault}"));
            config::split_name(name, &shared.options).map_err(invalid)?;
        }
        let catalog = match &shared.catalog {
            Some(catalog) => catalog.all().await?,
            None => BTreeMap::new(),
        };
        shared.keyring.reload().await?;
        *shared.routes.write() = Arc::new(Routes::new(settings, catalog));
        Ok(())
    }

    /// The settings in force: the options, with the stored settings filling the gaps.
    pub fn settings(&self) -> Settings {
        self.0.routes.read().settings.clone()
    }

    /// The limits, modalities and parameters of a role or of `provider:id`, as far as they are known. No server is asked.
    pub fn info(&self, model: impl Into<ModelChoice>) -> Result<ModelInfo> {
        let routes = self.0.routes.read().clone();
        let choice = model.into();
        if let Some(ModelProfile { context_window, max_output_tokens, .. }) = self.0.backend_profile(&routes, &choice) {
            return Ok(ModelInfo { context_window, max_output_tokens, ..ModelInfo::default() });
        }
        let route = routes.named(routes.name_of(&choice)?, &self.0)?;
        Ok(ModelInfo { context_window: route.context_window(), ..route.target.info.clone() })
    }

    /// Asks `provider` for its models, and gives them by `provider:id`.
    pub async fn list_models(&self, provider: &str) -> Result<BTreeMap<String, ModelInfo>> {
        Ok(self.0.list(self.0.upstream(provider)?).await?.into_iter().collect())
    }

    /// As [`Client::list_models`], and keeps what it learns in the [`ModelCatalog`], for [`Client::info`]. A stored fact
    /// that the server does not state is kept.
    pub async fn update_catalog(&self, provider: &str) -> Result<BTreeMap<String, ModelInfo>> {
        let no_catalog =
            || Error::new("config.invalid", "there is no catalog to update; give the client a `ModelCatalog`");
        let catalog = self.0.catalog.as_ref().ok_or_else(no_catalog)?;
        let mut models = self.list_models(provider).await?;
        let stored = catalog.all().await?;
        models.iter_mut().for_each(|(name, info)| *info = std::mem::take(info).or(stored.get(name)));
        catalog.put(models.clone()).await?;
        self.reload().await.map(|()| models)
    }
}

impl Model for Client {
    // Written out, since `async_trait` would put the boxed future in a second box.
    fn generate<'client: 'call, 'observer: 'call, 'call>(
        &'client self,
        request: ModelRequest,
        observer: &'observer mut dyn ModelObserver,
    ) -> BoxFuture<'call, Result<AssistantMessage>> {
        self.generate_wrapped(request, observer, &())
    }

    fn generate_wrapped<'a>(
        &'a self,
        request: ModelRequest,
        observer: &'a mut dyn ModelObserver,
        wrapper: &'a dyn AttemptWrapper,
    ) -> ReplyFuture<'a> {
        trace::generate_wrapped(&*self.0, request, observer, wrapper, None)
    }

    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        self.0.profile(choice)
    }

    fn for_account(&self, account: &ModelAccount) -> Result<Arc<dyn Model>> {
        Ok(Arc::new(self.0.client_for(account)?))
    }
}

#[async_trait]
impl Model for Shared {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        self.call(request, observer, &()).await
    }

    fn generate_wrapped<'a>(
        &'a self,
        request: ModelRequest,
        observer: &'a mut dyn ModelObserver,
        wrapper: &'a dyn AttemptWrapper,
    ) -> ReplyFuture<'a> {
        Box::pin(self.call(request, observer, wrapper))
    }

    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        let routes = self.routes.read().clone();
        let mut profile = ModelProfile::default();
        if let Some(profile) = self.backend_profile(&routes, choice) {
            return profile;
        }
        // A name that leads nowhere is reported when the model is asked.
        if let Ok(route) = routes.name_of(choice).and_then(|name| routes.named(name, self)) {
            let target = &route.target;
            profile.name = Some(target.name.clone());
            profile.context_window = route.context_window();
            profile.max_output_tokens = target.info.max_output_tokens;
            profile.rates = target.rates();
            profile.binds_reasoning = target.info.binds_reasoning == Some(true);
            profile.takes_any_schema = true;
            profile.media = target.media();
            profile.hosted = target.hosted;
            profile.default_output_tokens = routes.settings.max_output_tokens;
        }
        profile
    }
}

impl SecretSource for Client {
    fn secrets(&self) -> Vec<Secret> {
        let mut secrets = self.0.keyring.all_secrets();
        // Servers that check no key are given one such as `lm-studio`, which would garble every file that has it.
        secrets.retain(|secret| !keelwork_support::secrets::is_ordinary(secret.expose()));
        secrets
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("settings", &self.settings()).finish_non_exhaustive()
    }
}
