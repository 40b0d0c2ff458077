//! The plugin that gives an agent the skills and instructions of folders.

use std::sync::Arc;

use keelwork_core::hook::PromptSection;
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Result, async_trait, tool::Skill};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::folder::{Folder, INSTRUCTIONS};
use super::{FoundSkill, Problem};

/// The most skills that come from folders.
const MAX_SKILLS: usize = 200;

/// The options of the plugin `skills`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SkillsOptions {
    /// Put before the name of each of the workspace's skills, such as `project:`.
    pub workspace_prefix: String,
    /// Put before the name of each of the home's skills.
    pub home_prefix: String,
}

/// The plugin `skills`: contributes the skills of a workspace and a home, and their `AGENTS.md` to the system prompt.
///
/// Giving it a folder accepts that folder's content.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Skills {
    workspace: Option<Folder>,
    home: Option<Folder>,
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

    /// Leaves out, as a problem, a folder's skill of this name, since the agent has one from elsewhere.
    pub fn reserve(mut self, name: impl Into<String>) -> Self {
        self.reserved.push(name.into());
        self
    }

    /// The skills that an agent gets under `options`, and why any other file is left out.
    pub fn found(&self, options: &SkillsOptions) -> (Vec<FoundSkill>, Vec<Problem>) {
        let mut skills = Vec::<FoundSkill>::new();
        let mut problems = Vec::new();
        for (folder, prefix) in [(&self.workspace, &options.workspace_prefix), (&self.home, &options.home_prefix)] {
            problems.extend(folder.iter().flat_map(Folder::problems).cloned());
            for mut found in folder.iter().flat_map(|folder| &folder.skills).cloned() {
                found.skill.name = format!("{prefix}{}", found.skill.name).into();
                let cause = match skills.iter().find(|earlier| earlier.skill.name == found.skill.name) {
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

    fn instructions(&self) -> Option<String> {
        let tagged =
            [("home", &self.home), ("workspace", &self.workspace)].into_iter().filter_map(|(place, folder)| {
                let text = Some(folder.as_ref()?.instructions.as_ref()?.trim()).filter(|text| !text.is_empty())?;
                // The text must not be able to close its own tag and speak as another source.
                let text = text.replace("</instructions", "<\\/instructions");
                Some(format!("<instructions source=\"{INSTRUCTIONS} of the {place}\">\n{text}\n</instructions>"))
            });
        tagged.reduce(|all, next| all + "\n\n" + &next)
    }
}

#[async_trait]
impl Plugin for Skills {
    type Options = SkillsOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("skills").contributes::<Skill>().contributes::<dyn PromptSection>()
    }

    fn check(&self, options: &SkillsOptions) -> Vec<String> {
        let prefixes = [("workspace_prefix", &options.workspace_prefix), ("home_prefix", &options.home_prefix)];
        let unfit = |prefix: &str| prefix.len() > 64 || prefix.contains(|c: char| c.is_whitespace() || c.is_control());
        let faulty = prefixes.into_iter().filter(|(_, prefix)| unfit(prefix));
        faulty.map(|(name, _)| format!("`{name}` is over 64 bytes or has white space; use one short word")).collect()
    }

    async fn activate(&self, options: SkillsOptions, wiring: &mut Wiring) -> Result<()> {
        if let Some(text) = self.instructions() {
            wiring.contribute::<dyn PromptSection>(Arc::new(move |_| std::future::ready(Ok(Some(text.clone())))))?;
        }
        self.found(&options).0.into_iter().try_for_each(|found| wiring.contribute(Arc::new(found.skill)))
    }
}
