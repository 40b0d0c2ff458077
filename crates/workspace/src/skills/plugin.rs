//! The plugin that gives an agent the skills and instructions of folders.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use keelwork_core::hook::PromptSection;
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Result, async_trait, tool::Skill};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Folder, FoundSkill, Problem};

/// The most skills that come from folders.
const MAX_SKILLS: usize = 200;
/// What published skills write for their own folder.
const FOLDER_PLACEHOLDERS: [&str; 2] = ["${CLAUDE_SKILL_DIR}", "{baseDir}"];

/// A real folder with accepted skills, which sandboxed commands may read and run. As a port it is a list.
pub(crate) struct SkillFolder(pub(crate) PathBuf);

keelwork_core::port!(SkillFolder, "skill-folder");

/// The options of the plugin `skills`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SkillsOptions {
    /// Put before the name of each of the workspace's skills, such as `project:`.
    pub workspace_prefix: String,
    /// Put before the name of each of the home's skills, and of the user's shared ones.
    pub home_prefix: String,
}

/// The plugin `skills`: contributes the skills of a workspace and a home, and their instructions to the system prompt.
///
/// Giving it a folder accepts that folder's content. The sandbox of the plugin `workspace` shows the skills, read-only.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Skills {
    workspace: Option<Folder>,
    home: Option<Folder>,
    user: Option<Folder>,
    reserved: Vec<String>,
}

impl Skills {
    /// With no folders.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the workspace, whose skills come first.
    pub fn workspace(self, folder: Folder) -> Self {
        Self { workspace: Some(folder), ..self }
    }

    /// Sets the home.
    pub fn home(self, folder: Folder) -> Self {
        Self { home: Some(folder), ..self }
    }

    /// Sets the [user's own folder](Folder::user), whose skills come last.
    pub fn user(self, folder: Folder) -> Self {
        Self { user: Some(folder), ..self }
    }

    /// Leaves out, as a problem, a folder's skill of this name, since the agent has one from elsewhere.
    pub fn reserve(mut self, name: impl Into<String>) -> Self {
        self.reserved.push(name.into());
        self
    }

    /// The skills that an agent gets under `options`, and why any other file is left out.
    pub fn found(&self, options: &SkillsOptions) -> (Vec<FoundSkill>, Vec<Problem>) {
        let mut skills = Vec::<FoundSkill>::new();
        let mut problems = Vec::new();
        let prefixes = [&options.workspace_prefix, &options.home_prefix, &options.home_prefix];
        for (folder, prefix) in [&self.workspace, &self.home, &self.user].into_iter().zip(prefixes) {
            problems.extend(folder.iter().flat_map(Folder::problems).cloned());
            for (_, mut found) in folder.iter().flat_map(|folder| &folder.skills).cloned() {
                found.skill.name = format!("{prefix}{}", found.skill.name).into();
                let cause = match skills.iter().find(|earlier| earlier.skill.name == found.skill.name) {
                    // Installers copy or link a skill into the folder of each agent.
                    Some(first) if first.is_copy_of(&found) => continue,
                    Some(first) => {
                        format!("{} has the name `{}` too; rename one", first.file.display(), first.skill.name)
                    }
                    None if self.reserved.iter().any(|name| **name == *found.skill.name) => {
                        format!("the agent has another skill `{}`; rename one", found.skill.name)
                    }
                    None if skills.len() == MAX_SKILLS => format!("there are already {MAX_SKILLS} skills; remove some"),
                    None => {
                        skills.push(found);
                        continue;
                    }
                };
                problems.push(Problem::new(found.file, None, cause));
            }
        }
        (skills, problems)
    }

    /// The source and the text of each instruction file, in the order of the system prompt.
    pub fn instructions(&self) -> Vec<(String, &str)> {
        let mut all = Vec::new();
        for (place, folder) in [("home", &self.home), ("workspace", &self.workspace)] {
            let files = folder.iter().flat_map(|folder| &folder.instructions);
            all.extend(files.map(|file| (format!("{} of the {place}", file.name), file.text.as_str())));
        }
        all
    }

    fn prompt_section(&self) -> Option<String> {
        let files = self.instructions().into_iter().filter(|(_, text)| !text.trim().is_empty());
        let tagged = files.map(|(source, text)| {
            // The text must not be able to close its own tag and speak as another source.
            let text = text.trim().replace("</instructions", "<\\/instructions");
            format!("<instructions source=\"{source}\">\n{text}\n</instructions>")
        });
        tagged.reduce(|all, next| all + "\n\n" + &next)
    }
}

impl FoundSkill {
    fn is_copy_of(&self, other: &Self) -> bool {
        self.skill.description == other.skill.description && self.skill.instructions == other.skill.instructions
    }

    /// The skill as an agent has it: it names its folder, and has no description if it is not for the model to load.
    fn into_skill(self) -> Skill {
        let mut skill = self.skill;
        let folder = self.folder.to_string_lossy();
        let written = skill.instructions.trim().to_owned();
        let text = FOLDER_PLACEHOLDERS.iter().fold(written, |text, placeholder| text.replace(placeholder, &folder));
        skill.instructions = format!("{text}\n\nThis skill's own paths start at its folder: {folder}").into();
        if self.is_manual {
            skill.description = "".into();
        }
        skill
    }
}

#[async_trait]
impl Plugin for Skills {
    type Options = SkillsOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("skills")
            .contributes::<Skill>()
            .contributes::<SkillFolder>()
            .contributes::<dyn PromptSection>()
    }

    fn check(&self, options: &SkillsOptions) -> Vec<String> {
        let prefixes = [("workspace_prefix", &options.workspace_prefix), ("home_prefix", &options.home_prefix)];
        let unfit = |prefix: &str| prefix.len() > 64 || prefix.contains(|c: char| c.is_whitespace() || c.is_control());
        let faulty = prefixes.into_iter().filter(|(_, prefix)| unfit(prefix));
        faulty.map(|(name, _)| format!("`{name}` is over 64 bytes or has white space; use one short word")).collect()
    }

    async fn activate(&self, options: SkillsOptions, wiring: &mut Wiring) -> Result<()> {
        if let Some(text) = self.prompt_section() {
            wiring.contribute::<dyn PromptSection>(Arc::new(move |_| std::future::ready(Ok(Some(text.clone())))))?;
        }
        let (skills, _) = self.found(&options);
        for folder in skills.iter().map(|found| found.collection.clone()).collect::<BTreeSet<_>>() {
            wiring.contribute(Arc::new(SkillFolder(folder)))?;
        }
        skills.into_iter().try_for_each(|found| wiring.contribute(Arc::new(found.into_skill())))
    }
}
