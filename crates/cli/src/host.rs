//! The home and the configuration, checked, and the agents that are made from them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use keelwork::agent::NamedAgents;
use keelwork::models::{Client, Models, ModelsOptions};
use keelwork::plugin::Plan;
use keelwork::sqlite::SqliteOptions;
use keelwork::tasks::TasksPlugin;
use keelwork::workspace::skills::{Folder, Skills};
use keelwork::workspace::{CONFIG_FILE, WorkspaceOptions};
use keelwork::{
    Agent, AgentBuilder, Error, Grants, Mcp, Sqlite, Web, Workspace, model::ModelChoice, tool::ToolsOptions,
};
use keelwork_core::SecretSource;
use keelwork_support::redaction::redact;
use serde_json::json;

use crate::config::{Config, Guards};
use crate::flags::{Common, Switch};
use crate::terminal::{Console, Tone};
use crate::{failure::Failure, history, home, local::InProcess, store, store::Store, trust};

/// It must leave room in a context of 4,096 tokens, and be plain enough for a small model.
const SYSTEM_PROMPT: &str = "You are a helpful assistant in the user's project folder. Use the tools to look at its \
                             files; never guess what they hold. Paths are relative: for the file todo.md, write \
                             \"todo.md\", and for lib/app.py, write \"lib/app.py\". Be brief.";
const DATABASE: &str = "sessions.db";

pub(crate) struct Host {
    pub(crate) home: PathBuf,
    pub(crate) config: Config,
    pub(crate) plan: Plan,
    /// The skills and instructions of the home, and those of the workspace that are trusted.
    pub(crate) skills: Skills,
    /// The parts of the workspace that are not.
    untrusted: Vec<&'static str>,
    /// The workspace's configuration, if it was trusted and has changed or gone since.
    changed_config: Option<PathBuf>,
    /// The folder to work in, unless a session remembers another.
    root: PathBuf,
    common: Common,
    local: InProcess,
}

/// What one agent has beyond the configuration.
pub(crate) struct Setup<'a> {
    pub(crate) workspace: &'a Path,
    pub(crate) model: &'a str,
    /// The model also answers turns that began with another.
    pub(crate) replaces_stored: bool,
    pub(crate) sandbox: Option<Switch>,
}

/// The command's plugins, before configuration. `wants` says which of the optional ones to add.
pub(crate) fn preset(home: &Path, skills: Skills, local: &InProcess, wants: impl Fn(&str) -> bool) -> AgentBuilder {
    let builder =
        local.with_table(keelwork::standard()).plugin(local.beside(Models::new().home(home))).system(SYSTEM_PROMPT);
    let builder = builder.plugin(Workspace::default()).plugin(Web::new()).plugin(skills);
    let builder = crate::telemetry::plugins(builder, &wants);
    let builder = crate::table::with_serve_tables(builder, &wants);
    let builder = builder.preset(TasksPlugin::new().without_worker());
    let builder = if wants("notes") { builder.plugin(keelwork::Notes::new()) } else { builder };
    let builder = if wants("notify") { builder.plugin(keelwork::Notifier::default()) } else { builder };
    let builder = if wants("mcp") { builder.plugin(Mcp::new()) } else { builder };
    if wants("postgres") { with_postgres(builder) } else { builder.plugin(Sqlite::at(home.join(DATABASE))) }
}

/// A build that lacks PostgreSQL refuses its table when the configuration is checked.
pub(crate) fn with_postgres(builder: AgentBuilder) -> AgentBuilder {
    #[cfg(feature = "full")]
    let builder = builder.plugin(keelwork::Postgres::new());
    builder
}

impl Host {
    /// Reads and checks the configuration. Nothing is created or started.
    pub(crate) fn load(common: &Common) -> Result<Self, Failure> {
        Self::load_with(common, trust::accepted)
    }

    /// As [`Host::load`], with what `choose` keeps of the workspace's files, given the home.
    pub(crate) fn load_with(
        common: &Common,
        choose: impl FnOnce(&Path, &Path) -> Result<Option<Folder>, Failure>,
    ) -> Result<Self, Failure> {
        let home = home::locate(common.home.as_deref())?;
        let in_home = Some(home.join(CONFIG_FILE)).filter(|file| file.symlink_metadata().is_ok());
        let mut usual = in_home.map_or_else(|| Ok(Config::new(&home)), |file| Config::read(file, &home))?;
        let flagged = common.config.as_deref().map(|file| Config::read(home::absolute(file)?, &home)).transpose()?;
        let check = |config: &Config| {
            config.plan(config.apply(preset(&home, Skills::new(), &InProcess::default(), |id| config.has(id))).graph())
        };
        let first = flagged.as_ref().unwrap_or(&usual);
        let mut plan = check(first)?;
        let root = match &common.workspace {
            Some(flag) => folder(flag)?,
            None => first.options::<WorkspaceOptions>("workspace")?.root,
        };

        let mut skills = Skills::new().home(Folder::home(&home));
        let mut untrusted = Vec::new();
        let mut changed_config = None;
        // Most commands can do without a workspace, so a missing one is reported only when it is needed.
        let real_root = folder(&root).ok().filter(|root| home.canonicalize().ok().as_ref() != Some(root));
        if let Some(own) = real_root.as_deref().map(|root| choose(root, &home)).transpose()?.flatten() {
            let is_wanted = common.config.is_none() && !common.ignore_workspace_config;
            untrusted.extend(own.untrusted().iter().filter(|part| is_wanted || **part != CONFIG_FILE));
            let file = own.root().join(CONFIG_FILE);
            if let Some(text) = own.config().filter(|_| !common.ignore_workspace_config) {
                usual = usual.overlaid(file.clone(), text.to_owned())?;
                if flagged.is_none() {
                    plan = check(&usual)?;
                }
            }
            // Naming that very file with `--config` is a choice of it as it is now.
            let is_flagged = flagged.as_ref().and_then(Config::file).is_some_and(|named| home::holds(&file, named));
            changed_config = (own.config_changed() && !common.ignore_workspace_config && !is_flagged).then_some(file);
            skills = skills.workspace(own);
        }
        if let Some(root) = real_root.as_deref().filter(|_| !common.ignore_workspace_config) {
            usual.guard_as_above(root, &home)?;
        }
        let mut config = match flagged {
            Some(mut config) => config.replace(&usual, real_root.as_deref()).map(|()| config)?,
            None => usual,
        };
        real_root.iter().for_each(|root| config.default_mcp_folder("workspace_folder", root));
        config.default_mcp_folder("token_folder", &home.join("mcp-tokens"));
        let skills = std::env::home_dir().map(Folder::user).into_iter().fold(skills, Skills::user);
        let skills = config.mcp_skills().fold(skills, Skills::reserve);
        let local = InProcess::new(&config)?;
        Ok(Self { home, config, plan, skills, untrusted, changed_config, root, common: common.clone(), local })
    }

    /// The host of a turn that began in `workspace` with `guards`. It has that folder's configuration, instructions and
    /// skills, and is at least as strict as those guards.
    pub(crate) fn continuing(&self, workspace: &Path, guards: &Guards, has_new_model: bool) -> Result<Self, Failure> {
        let mut host = Self::load(&Common { workspace: Some(workspace.to_owned()), ..self.common.clone() })?;
        host.require_trust()?;
        host.config.adopt(guards, has_new_model || self.common.config.is_some())?;
        Ok(host)
    }

    /// Refuses to go on without a configuration that was trusted, since its guards and its model would be lost.
    pub(crate) fn require_trust(&self) -> Result<(), Failure> {
        let Some(file) = &self.changed_config else { return Ok(()) };
        let message = format!(
            "{} has changed or been removed since you trusted it; review it and run `keelwork trust` in its folder, \
             or run without it by adding --ignore-workspace-config",
            file.display()
        );
        Err(Failure::usage("config.untrusted", message))
    }

    /// The real path of the folder to work in: the flag's, else `remembered`, else the configured or current one.
    pub(crate) fn workspace(&self, remembered: Option<&Path>) -> Result<PathBuf, Failure> {
        folder(remembered.filter(|_| self.common.workspace.is_none()).unwrap_or(&self.root))
    }

    /// Says what of the workspace is not used. Whoever wrote the folder must not choose our grants or our prompt.
    pub(crate) fn mention_untrusted(&self, console: &mut Console) {
        if !self.untrusted.is_empty() {
            let parts = self.untrusted.join(", ");
            let note = format!(
                "ignoring this folder's {parts}, which you have not trusted or which changed since you did; review \
                 the files and run `keelwork trust`"
            );
            console.note(Tone::Warning, &note);
        }
    }

    /// The sessions, with no model and no tools. If there is no database file yet, none is created.
    pub(crate) async fn store(&self) -> Result<Store, Failure> {
        self.open_store(false).await
    }

    /// As [`Host::store`], for a command that may be the first to store something.
    pub(crate) async fn persistent_store(&self) -> Result<Store, Failure> {
        home::create(&self.home)?;
        self.open_store(true).await
    }

    async fn open_store(&self, creates: bool) -> Result<Store, Failure> {
        let mut builder = self.config.apply_table(keelwork::without_model(), "sessions");
        let database = self.database()?;
        if self.config.has("postgres") {
            builder = self.config.apply_table(with_postgres(builder), "postgres");
        } else if creates || database.try_exists().unwrap_or(true) {
            builder = self.config.apply_table(builder.plugin(Sqlite::at(database)), "sqlite");
        }
        let builder = builder.contribute(Workspace::default().home(&self.home).cleanup());
        let builder = builder.contribute(history::cleanup(&self.home));
        self.config.apply_guards(builder).build().await.map(Store::new).map_err(Failure::of_setup)
    }

    /// A client of the configured providers, with `model` as its default if one is named.
    pub(crate) async fn client(&self, model: Option<&str>) -> Result<Client, Failure> {
        self.client_with(|options| options.model = model.map(str::to_owned).or(options.model.take())).await
    }

    /// A client of the configured providers, with the options as `change` leaves them.
    pub(crate) async fn client_with(&self, change: impl FnOnce(&mut ModelsOptions)) -> Result<Client, Failure> {
        let mut options: ModelsOptions = self.config.options("models")?;
        change(&mut options);
        self.local.beside(Models::with_options(options).home(&self.home)).build().await.map_err(Failure::of_setup)
    }

    /// The model for a new turn: the configured one, else the session's `last`, else one that can be found, else the
    /// stand-in. A session does not stay with the stand-in once there is a better model.
    pub(crate) async fn choose_model(&self, last: Option<String>, console: &mut Console) -> Result<String, Failure> {
        self.require_trust()?;
        let last = last.filter(|last| self.local.stand_in_name().as_ref() != Some(last));
        match find(&self.client(None).await?, last, console).await {
            Ok(model) => Ok(model),
            Err(none_found) => self.local.stand_in(none_found, console).await,
        }
    }

    /// The configured model, else one that can be found. Work that nobody watches must not go to the stand-in unasked.
    pub(crate) async fn require_model(&self, console: &mut Console) -> Result<String, Failure> {
        self.require_trust()?;
        find(&self.client(None).await?, None, console).await.map_err(|error| self.offer_stand_in(error))
    }

    /// Discovery's `error`, with the stand-in among its remedies if this build has one.
    pub(crate) fn offer_stand_in(&self, error: Error) -> Failure {
        let Some(model) = self.local.stand_in_name().filter(|_| error.code() == "config.no_model") else {
            return error.into();
        };
        let message = format!("{}; or run a small model inside the process with `--model {model}`", error.message());
        Failure::usage("config.no_model", message)
    }

    /// The workspace plugin's options, with our own files put out of the tools' reach.
    pub(crate) fn workspace_options(&self, root: &Path) -> Result<WorkspaceOptions, Failure> {
        let mut options: WorkspaceOptions = self.config.options("workspace")?;
        options.root = root.to_owned();
        options.hide.extend(options.home.replace(self.home.clone()));
        options.protect.extend(self.config.sources().filter(|file| file.is_file()).map(Path::to_owned));
        // A server would run what a tool left there.
        options.hide.extend(Some(home::servers_folder(&self.home)).filter(|folder| folder.is_dir()));
        let database = self.database()?;
        if !database.starts_with(&self.home) {
            options.hide.extend(["", "-wal", "-shm"].map(|suffix| format!("{}{suffix}", database.display()).into()));
        }
        Ok(options)
    }

    /// An agent that can run turns.
    pub(crate) async fn agent(&self, setup: Setup<'_>, console: &mut Console) -> Result<Agent, Failure> {
        let agent = self.builder(setup, console).await?.build().await.map_err(Failure::of_setup)?;
        crate::mcp::mention_problems(&agent, console);
        Ok(agent)
    }

    /// That agent, not yet built. The home is created only once the model is known to have its key.
    pub(crate) async fn builder(&self, setup: Setup<'_>, console: &mut Console) -> Result<AgentBuilder, Failure> {
        self.require_trust()?;
        let client = self.client(Some(setup.model)).await?;
        client.verify().await.map_err(Failure::of_setup)?;
        self.local.load(setup.model).await?;
        self.prepare_servers();
        let mut workspace = self.workspace_options(setup.workspace)?;
        workspace.sandbox.enabled = setup.sandbox.map_or(workspace.sandbox.enabled, |switch| switch == Switch::On);
        self.mention_untrusted(console);
        let problems = self.skills.found(&self.config.options("skills")?).1.len();
        if problems > 0 {
            console.note(
                Tone::Warning,
                &format!("{problems} of the skill and instruction files cannot be used; see `keelwork skills`"),
            );
        }
        home::create(&self.home)?;
        crate::telemetry::start(self.config.options("telemetry")?, console);

        let builder = self.config.apply(preset(&self.home, self.skills.clone(), &self.local, |id| self.config.has(id)));
        let mut builder = self.config.apply_guards(builder).model(setup.model).configure("workspace", json!(workspace));
        builder = builder.contribute(history::cleanup(&self.home));
        builder = builder.today(|_| async { Ok(local_date()) });
        // Only `serve` runs tasks, and only those of its own workspace.
        let labels = self.task_labels(setup.workspace)?.into_iter();
        let tasks =
            labels.fold(TasksPlugin::new().without_worker(), |tasks, (name, value)| tasks.with_label(name, value));
        builder = builder.plugin(tasks);
        if let Some(window) = llamacpp_window(&client, setup.model).await? {
            builder = builder.configure("models", json!({"catalog": {(setup.model): {"context_window": window}}}));
        }
        if setup.replaces_stored {
            let model = ModelChoice::from(setup.model);
            let agents: NamedAgents = self.config.options("agents")?;
            builder = builder.prepare_step(move |step| {
                let mut settings = step.settings;
                let named = step.turn.agent.as_deref().and_then(|name| agents.get(name));
                // A named agent's own model may have been chosen to keep its work private.
                if named.is_none_or(|(_, spec)| spec.model.is_none()) {
                    settings.model = Some(model.clone());
                }
                async { Ok(settings) }
            });
        }
        Ok(builder)
    }

    /// Gives a running agent's `client` the models, prices and credentials that the files have now. `flag` is the model
    /// of `--model`. If no model is named anywhere, the one in use stays.
    pub(crate) async fn reload_models(&self, client: &Client, flag: Option<&str>) -> Result<(), Failure> {
        let newer = Self::load(&self.common)?;
        newer.require_trust()?;
        self.config.check_reload(&newer.config)?;
        let trial = newer.client(flag).await?;
        let mut options: ModelsOptions = newer.config.options("models")?;
        if let Some(model) = trial.settings().model.or(client.settings().model) {
            self.local.load(&model).await?;
            if let Some(window) = llamacpp_window(&trial, &model).await? {
                options.catalog.entry(model.clone()).or_default().context_window = Some(window);
            }
            options.model = Some(model);
        }
        client.reload_with(options).await?;
        self.config.note_reload(&newer.config);
        Ok(())
    }

    /// What a task that is made now in `workspace` remembers, so that no server runs it elsewhere or less guarded.
    pub(crate) fn task_labels(&self, workspace: &Path) -> Result<Vec<(&'static str, String)>, Failure> {
        let mut labels = vec![(store::WORKSPACE, workspace.to_string_lossy().into_owned())];
        // A server reads the home's and the workspace's guards itself, and a schedule must follow changes to them.
        let guards = Some(self.config.guards()?).filter(|guards| guards.config.is_some());
        labels.extend(guards.map(|guards| (store::GUARDS, json!(guards).to_string())));
        Ok(labels)
    }

    pub(crate) fn has_skill(&self, name: &str) -> Result<bool, Failure> {
        let (found, _) = self.skills.found(&self.config.options("skills")?);
        Ok(found.iter().any(|found| *found.skill.name == *name)
            || self.config.mcp_skills().any(|server| server == name))
    }

    /// Makes the folder that the home's MCP servers start in.
    pub(crate) fn prepare_servers(&self) {
        if self.config.has("mcp") && self.config.has_file_in(&self.home) {
            home::create_servers_folder(&self.home);
        }
    }

    /// `text` without the secrets that a full agent would know, for a command that stores it and builds none.
    pub(crate) async fn redact(&self, text: String) -> Result<String, Failure> {
        let mut secrets = self.client(None).await?.secrets();
        secrets.extend(Mcp::with_options(self.config.options("mcp")?).secrets());
        secrets.extend(Workspace::with_options(self.config.options("workspace")?).secrets());
        let sources: Vec<_> = secrets.into_iter().map(|secret| Arc::new(secret) as Arc<dyn SecretSource>).collect();
        Ok(redact(&sources, text))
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

/// The configured model, else `last`, else the one that discovery finds.
async fn find(client: &Client, last: Option<String>, console: &mut Console) -> Result<String, Error> {
    if let Some(model) = client.settings().model.or(last) {
        return Ok(model);
    }
    let found = client.discover().await?;
    console.note(Tone::Quiet, &format!("using {}: {}", found.model, found.reason));
    Ok(found.model)
}

/// The window that llama.cpp was started with, if `model` runs there and has no other. Memory must know how small it is.
async fn llamacpp_window(client: &Client, model: &str) -> Result<Option<u32>, Error> {
    if !model.starts_with("llamacpp:") || client.info(model)?.context_window.is_some() {
        return Ok(None);
    }
    let listed = client.list_models("llamacpp").await.unwrap_or_default();
    Ok(listed.get(model).and_then(|info| info.context_window))
}

/// Today in the machine's time zone, such as `Friday, 2027-01-01 (UTC+01:00)`.
fn local_date() -> String {
    jiff::ZonedDateTime::now().strftime("%A, %F (UTC%:z)").to_string()
}

fn folder(path: &Path) -> Result<PathBuf, Failure> {
    let real = home::absolute(path)?.canonicalize().ok().filter(|real| real.is_dir()).ok_or_else(|| {
        let message = format!("the workspace {} is not a folder; name one with --workspace", path.display());
        Failure::usage("input.invalid_path", message)
    })?;
    home::absolute(&real)
}
