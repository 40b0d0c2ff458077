//! The home and the configuration, checked, and the agents that are made from them.

use std::path::{Path, PathBuf};

use keelwork::models::{Client, Models, ModelsOptions};
use keelwork::plugin::Plan;
use keelwork::sqlite::SqliteOptions;
use keelwork::workspace::WorkspaceOptions;
use keelwork::{Agent, AgentBuilder, Grants, Sqlite, Workspace, model::ModelChoice, tool::ToolsOptions};
use serde_json::json;

use crate::args::{Common, Switch};
use crate::config::{self, Config};
use crate::terminal::{Console, Tone};
use crate::{failure::Failure, home, store::Store};

/// It must leave room in a context of 4,096 tokens, and be plain enough for a small model.
const SYSTEM_PROMPT: &str = "You are a helpful assistant in the user's project folder. Use the tools to look at its \
                             files; never guess what they hold. Paths are relative to that folder. Be brief.";
const DATABASE: &str = "sessions.db";

pub(crate) struct Host {
    pub(crate) home: PathBuf,
    pub(crate) config: Config,
    pub(crate) plan: Plan,
    workspace_flag: Option<PathBuf>,
}

/// What one agent has beyond the configuration.
pub(crate) struct Setup<'a> {
    pub(crate) workspace: &'a Path,
    pub(crate) model: &'a str,
    /// The model also answers turns that began with another.
    pub(crate) replaces_stored: bool,
    pub(crate) sandbox: Option<Switch>,
}

/// Every plugin that the command has, before configuration.
pub(crate) fn preset(home: &Path) -> AgentBuilder {
    keelwork::standard()
        .plugin(Sqlite::at(home.join(DATABASE)))
        .plugin(Models::new().home(home))
        .plugin(Workspace::default())
        .system(SYSTEM_PROMPT)
}

impl Host {
    /// Reads and checks the configuration. Nothing is created or started.
    pub(crate) fn load(common: &Common) -> Result<Self, Failure> {
        let home = home::locate(common.home.as_deref())?;
        let file = match &common.config {
            Some(file) => Some(home::absolute(file)?),
            None => Some(home.join(config::FILE_NAME)).filter(|file| file.symlink_metadata().is_ok()),
        };
        let config = file.map(Config::read).transpose()?.unwrap_or_default();
        let plan = config.plan(config.apply(preset(&home)).graph())?;
        let workspace_flag = common.workspace.as_deref().map(folder).transpose()?;
        Ok(Self { home, config, plan, workspace_flag })
    }

    /// The real path of the folder to work in: the flag's, else `remembered`, else the configured or current one.
    pub(crate) fn workspace(&self, remembered: Option<&Path>) -> Result<PathBuf, Failure> {
        match self.workspace_flag.as_deref().or(remembered) {
            Some(chosen) => folder(chosen),
            None => folder(&self.config.options::<WorkspaceOptions>("workspace")?.root),
        }
    }

    /// Says so if `workspace` has a configuration of its own. Whoever wrote the folder must not choose our grants.
    pub(crate) fn mention_unread_config(&self, workspace: &Path, console: &mut Console) {
        let file = workspace.join(config::FILE_NAME);
        if file.is_file() && file.canonicalize().ok() != self.config.file().and_then(|read| read.canonicalize().ok()) {
            console.note(Tone::Warning, &format!("{} is not read; to use it, pass it as --config", file.display()));
        }
    }

    /// The sessions, with no model and no tools. If there is no database yet, none is created.
    pub(crate) async fn store(&self) -> Result<Store, Failure> {
        let (mut builder, database) =
            (self.config.apply_table(keelwork::without_model(), "sessions"), self.database()?);
        if database.try_exists().unwrap_or(true) {
            builder = self.config.apply_table(builder.plugin(Sqlite::at(database)), "sqlite");
        }
        builder.build().await.map(Store::new).map_err(Failure::of_setup)
    }

    /// A client of the configured providers, with `model` as its default if one is named.
    pub(crate) async fn client(&self, model: Option<&str>) -> Result<Client, Failure> {
        let mut options: ModelsOptions = self.config.options("models")?;
        options.model = model.map(str::to_owned).or(options.model);
        Models::with_options(options).home(&self.home).build().await.map_err(Failure::of_setup)
    }

    /// The model for a new turn: the configured one, else the session's `last`, else one that can be found.
    pub(crate) async fn choose_model(&self, last: Option<String>, console: &mut Console) -> Result<String, Failure> {
        let client = self.client(None).await?;
        if let Some(model) = client.settings().model.or(last) {
            return Ok(model);
        }
        let found = client.discover().await?;
        console.note(Tone::Quiet, &format!("using {}: {}", found.model, found.reason));
        Ok(found.model)
    }

    /// The workspace plugin's options, with our own files put out of the tools' reach.
    pub(crate) fn workspace_options(&self, root: &Path) -> Result<WorkspaceOptions, Failure> {
        let mut options: WorkspaceOptions = self.config.options("workspace")?;
        options.root = root.to_owned();
        options.hide.extend(options.home.replace(self.home.clone()));
        options.protect.extend(self.config.file().filter(|file| file.is_file()).map(Path::to_owned));
        let database = self.database()?;
        if !database.starts_with(&self.home) {
            options.hide.extend(["", "-wal", "-shm"].map(|suffix| format!("{}{suffix}", database.display()).into()));
        }
        Ok(options)
    }

    /// An agent that can run turns.
    pub(crate) async fn agent(&self, setup: Setup<'_>, console: &mut Console) -> Result<Agent, Failure> {
        self.builder(setup, console).await?.build().await.map_err(Failure::of_setup)
    }

    /// That agent, not yet built. The home is created only once the model is known to have its key.
    pub(crate) async fn builder(&self, setup: Setup<'_>, console: &mut Console) -> Result<AgentBuilder, Failure> {
        self.client(Some(setup.model)).await?.verify().await.map_err(Failure::of_setup)?;
        let mut workspace = self.workspace_options(setup.workspace)?;
        workspace.sandbox.enabled = setup.sandbox.map_or(workspace.sandbox.enabled, |switch| switch == Switch::On);
        self.mention_unread_config(setup.workspace, console);
        home::create(&self.home)?;

        let builder = self.config.apply(preset(&self.home)).model(setup.model);
        // The gate would lend its own grants to a turn that began without them. The agent's go to new turns only.
        let builder = builder.configure("workspace", json!(workspace)).configure("tools", json!({"grants": []}));
        let mut builder = self.grants()?.into_iter().fold(builder, AgentBuilder::grant);
        if setup.replaces_stored {
            let model = ModelChoice::from(setup.model);
            builder = builder.prepare_step(move |step| {
                let mut settings = step.settings;
                settings.model = Some(model.clone());
                async { Ok(settings) }
            });
        }
        Ok(builder)
    }

    /// What the configuration grants to every new turn.
    pub(crate) fn grants(&self) -> Result<Grants, Failure> {
        Ok(self.config.options::<ToolsOptions>("tools")?.grants)
    }

    fn database(&self) -> Result<PathBuf, Failure> {
        let path = self.config.options::<SqliteOptions>("sqlite")?.path;
        Ok(if path.as_os_str().is_empty() { self.home.join(DATABASE) } else { path })
    }
}

fn folder(path: &Path) -> Result<PathBuf, Failure> {
    let real = home::absolute(path)?.canonicalize().ok().filter(|real| real.is_dir()).ok_or_else(|| {
        let message = format!("the workspace {} is not a folder; name one with --workspace", path.display());
        Failure::usage("input.invalid_path", message)
    })?;
    home::absolute(&real)
}
