//! `keelwork models`, `login` and `logout`.

use std::io::IsTerminal;
use std::{collections::BTreeMap, time::Duration};

use keelwork::models::{
    AuthStore, Client, Credential, FileAuthStore, KeySource, Modality, ModelInfo, ModelsOptions, Provider,
};
use keelwork::{Error, Result};
use keelwork_support::spelling::suggestion;
use serde::Serialize;
use serde_json::json;

use crate::failure::{Failure, Status};
use crate::terminal::{Console, Tone, keyboard, table};
use crate::{flags::Common, home, host::Host, input, signals::Signals};

/// How long a provider has to list its models.
const PATIENCE: Duration = Duration::from_secs(15);
const MAX_KEY_BYTES: usize = 1 << 20;

#[derive(Serialize)]
struct Row<'a> {
    model: &'a str,
    default: bool,
    #[serde(flatten)]
    info: &'a ModelInfo,
}

pub(super) async fn list(
    only: Option<String>,
    save: bool,
    host: &Host,
    console: &mut Console,
) -> Result<Status, Failure> {
    let client = host.client(None).await?;
    let configured = host.config.options::<ModelsOptions>("models")?.endpoints;
    let mut providers = client.providers().await?;
    match &only {
        Some(name) => providers = vec![provider(name, &client).await?],
        None => providers.retain(|it| {
            // A cloud has no list to ask for.
            it.cloud.is_none() && (it.key.is_some() || !it.needs_key || configured.contains_key(&it.name))
        }),
    }
    if save {
        home::create(&host.home)?;
    }
    let ask = |provider: &Provider| tokio::spawn(models_of(client.clone(), provider.name.clone(), save));
    let asked = providers.iter().map(ask).collect::<Vec<_>>();
    let mut models = BTreeMap::new();
    let mut status = Status::Completed;
    for (provider, answer) in providers.iter().zip(asked) {
        match answer.await.map_err(|cause| Failure::system("list models", &cause))? {
            Ok(listed) => models.extend(listed),
            Err(error) if only.is_some() => return Err(error.into()),
            // A built-in local server is only a guess.
            Err(_) if !provider.needs_key && !configured.contains_key(&provider.name) => {}
            Err(error) => {
                console.error(&error);
                status = Status::Failed;
            }
        }
    }
    if models.is_empty() && only.is_none() && status == Status::Completed {
        // It fails with the ways to get a model, unless one is configured.
        client.discover().await.map_err(|error| host.offer_stand_in(error))?;
    }
    print(&models, &client, console);
    Ok(status)
}

async fn models_of(client: Client, provider: String, save: bool) -> Result<BTreeMap<String, ModelInfo>> {
    let listing =
        async { if save { client.update_catalog(&provider).await } else { client.list_models(&provider).await } };
    tokio::time::timeout(PATIENCE, listing).await.unwrap_or_else(|_| {
        let message = format!("`{provider}` did not list its models in {} s; check its address", PATIENCE.as_secs());
        Err(Error::new("model.server", message).with_retryable(true))
    })
}

fn print(models: &BTreeMap<String, ModelInfo>, client: &Client, console: &mut Console) {
    let default = client.settings().model;
    let rows = models.iter().map(|(model, info)| Row { model, default: default.as_ref() == Some(model), info });
    if console.is_json() {
        return rows.for_each(|row| console.record("model", &row));
    }
    let cells = rows.map(|Row { model, default, info }| {
        let takes_images = info.modalities.as_ref().is_some_and(|all| all.contains(&Modality::Image));
        let notes: Vec<_> = takes_images.then_some("images").into_iter().chain(default.then_some("default")).collect();
        [
            model.to_owned(),
            info.context_window.map(|tokens| format!("{tokens} tokens")).unwrap_or_default(),
            notes.join(", "),
        ]
    });
    table(&cells.collect::<Vec<_>>()).iter().for_each(|line| console.print(Tone::Plain, line));
}

async fn provider(name: &str, client: &Client) -> Result<Provider, Failure> {
    let providers = client.providers().await?;
    providers.iter().find(|provider| provider.name == name).cloned().ok_or_else(|| {
        let known: Vec<_> = providers.iter().map(|provider| provider.name.as_str()).collect();
        // The name is not quoted, since a key may have been typed in its place.
        Failure::usage(
            "input.unknown_provider",
            format!("there is no such provider; {}", suggestion(name, known.iter().copied())),
        )
    })
}

pub(super) async fn login(name: &str, host: &Host, console: &mut Console) -> Result<Status, Failure> {
    let provider = provider(name, &host.client(None).await?).await?;
    let credential = match &provider.oauth {
        Some(client) => super::sign_in::to_provider(&provider, client, console).await?,
        None => read_key(name, console).await?,
    };
    home::create(&host.home)?;
    FileAuthStore::new(&host.home).set(name, credential).await?;
    if console.is_json() {
        console.record("login", &json!({"provider": name, "stored": true}));
    } else {
        console.note(Tone::Plain, &format!("Stored the key for {name} in {}.", host.home.display()));
    }
    if let Some(source) = provider.key.filter(|source| *source != KeySource::Stored) {
        console.note(Tone::Warning, &format!("The key in {source} overrides the stored key while it is set."));
    }
    Ok(Status::Completed)
}

async fn read_key(provider: &str, console: &mut Console) -> Result<Credential, Failure> {
    let typed = if std::io::stdin().is_terminal() {
        ask_key(provider, console).await?
    } else {
        input::stdin(MAX_KEY_BYTES).await?
    };
    let key = typed.trim();
    if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        let message = "the key must be one word of ASCII characters; enter only the key, at the prompt or on stdin";
        return Err(Failure::usage("input.invalid_key", message));
    }
    Ok(Credential::api_key(key))
}

async fn ask_key(provider: &str, console: &mut Console) -> Result<String, Failure> {
    if console.is_json() {
        return Err(Failure::usage("input.empty", "--json never prompts; pipe the key to stdin"));
    }
    let signals = Signals::listen()?;
    let _hidden = keyboard::SavedModes::without_echo().map_err(|cause| Failure::system("hide the key", &cause))?;
    console.prompt(&format!("Key for {provider} (not shown): "));
    let line = signals.guard(keyboard::line()).await;
    console.note(Tone::Plain, "");
    Ok(line?.unwrap_or_default())
}

/// It reads no configuration: a key can be forgotten after its endpoint is.
pub(super) async fn logout(name: &str, common: &Common, console: &mut Console) -> Result<Status, Failure> {
    let store = FileAuthStore::new(home::locate(common.home.as_deref())?);
    let removed = store.get(name).await?.is_some() && store.remove(name).await?;
    if console.is_json() {
        console.record("logout", &json!({"provider": name, "removed": removed}));
    } else {
        console.note(
            Tone::Plain,
            &format!("{} key for {name}.", if removed { "Forgot the" } else { "There was no stored" }),
        );
    }
    Ok(Status::Completed)
}
