//! Skills: the catalogue in the prompt, the two tools that read them, and which of them a session has loaded.

use std::{fmt::Write, sync::Arc};

use keelwork_core::event::{Custom, EventBody, Origin};
use keelwork_core::hook::{self, SkillMatcher, SkillRequest};
use keelwork_core::log::SessionLog;
use keelwork_core::message::{Part, Parts, ToolResult, ToolStatus, UserMessage};
use keelwork_core::tool::{OfferedTo, Skill, Tool, ToolError, ToolOutput};
use keelwork_core::turn::Turn;
use keelwork_core::{Error, Result, Role, state::SessionState};
use keelwork_support::{redaction::cut, spelling::closest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::gate::TurnGate;

/// The most bytes of a reference that a model is given.
const MAX_REFERENCE_BYTES: usize = 64 << 10;
/// The most references that are named when a skill is loaded.
const MAX_LISTED: usize = 100;
/// What a skill's instructions write for the words that follow its name in a person's message.
const ARGUMENTS: &str = "$ARGUMENTS";

/// `skills.loaded`
#[derive(Serialize, Deserialize)]
struct Loaded {
    skill: Arc<str>,
    by: LoadedBy,
    /// Its tools are active once the history has this many messages, which keeps them out of the batch that loaded it.
    from_message: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LoadedBy {
    Call,
    Matcher,
    User,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Named {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct Reference {
    skill: String,
    path: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Skills(Arc<[Arc<Skill>]>);

impl Skills {
    pub(crate) fn new(skills: impl IntoIterator<Item = Arc<Skill>>) -> Result<Self> {
        let skills = Self(skills.into_iter().collect());
        let faults = skills.0.iter().enumerate().filter_map(|(index, skill)| {
            let name = &skill.name;
            if name.is_empty() || name.len() > 128 || name.contains(|c: char| c.is_control() || c.is_whitespace()) {
                Some(format!("skill {name:?}: use a name of 1 to 128 bytes with no white space"))
            } else {
                let taken = skills.0[..index].iter().any(|earlier| earlier.name == *name);
                taken.then(|| format!("skill {name:?}: two skills have this name; rename one, or give it a prefix"))
            }
        });
        match faults.reduce(|all, fault| all + "\n" + &fault) {
            Some(faults) => Err(Error::new("skill.invalid", faults)),
            None => Ok(skills),
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Skill> {
        self.0.iter().find(|skill| *skill.name == *name).map(|skill| &**skill)
    }

    /// `load_skill` and `read_skill_reference`, each only if some skill has a use for it.
    pub(crate) fn tools(&self) -> Vec<Tool> {
        let skills = self.clone();
        let load = Tool::new(
            Skill::LOAD_TOOL,
            "Load a skill: get its instructions and enable its tools.",
            move |args: Named, _| {
                let output = skills.find(&args.name).and_then(|skill| match is_manual(skill) {
                    true => Err(ToolError::failed(format!("only the user can invoke this skill, as /{}", skill.name))),
                    false => Ok(ToolOutput::new(instructions(skill))),
                });
                async move { Ok(output?.with_details(serde_json::to_value(args)?)) }
            },
        );
        let skills = self.clone();
        let read = Tool::new("read_skill_reference", "Read one of a skill's files.", move |args: Reference, call| {
            let references = skills.find(&args.skill).map(|skill| skill.references.clone());
            async move {
                let references = references?.ok_or_else(|| ToolError::failed("this skill has no files"))?;
                let names: Vec<_> = args.path.split('/').filter(|name| *name != ".").collect();
                let path = if references.paths().contains(&args.path) { args.path.clone() } else { names.join("/") };
                let text = references.read(&path).await.map_err(|error| ToolError::failed(error.message()))?;
                Ok(cut(call.redact(text), MAX_REFERENCE_BYTES))
            }
        });
        let wanted = [
            self.0.iter().any(|skill| !skill.always_on && !is_manual(skill)).then_some(load),
            self.0.iter().any(|skill| skill.references.is_some()).then_some(read),
        ];
        wanted
            .into_iter()
            .flatten()
            .map(|tool| tool.read_only().least_role(Role::Guest).offered_to(OfferedTo::All))
            .collect()
    }

    /// The section of the system prompt. It does not depend on what is loaded, so that the prompt stays the same.
    pub(crate) fn catalogue(&self) -> Option<String> {
        let (always, optional): (Vec<_>, Vec<_>) =
            self.0.iter().filter(|skill| !is_manual(skill)).partition(|skill| skill.always_on);
        let list = (!optional.is_empty()).then(|| {
            optional.iter().fold(
                format!("Skills. Call `{}` before a task that one fits:", Skill::LOAD_TOOL),
                |mut list, skill| {
                    let description: Vec<_> = skill.description.split_whitespace().collect();
                    let _ = write!(list, "\n- {}: {}", skill.name, description.join(" "));
                    list
                },
            )
        });
        always.iter().map(|skill| instructions(skill)).chain(list).reduce(|all, section| all + "\n\n" + &section)
    }

    /// The skills whose tools are active: those that are always on, then those loaded, in order.
    pub(crate) fn active(&self, turn: &Turn) -> Vec<Arc<str>> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let always = self.0.iter().filter(|skill| skill.always_on).map(|skill| skill.name.clone());
        turn.with_state(|state| {
            let loaded = loaded(state).filter(|loaded| loaded.from_message <= state.history().len());
            let loaded =
                loaded.map(|loaded| loaded.skill).filter(|name| self.get(name).is_some_and(|it| !it.always_on));
            always.chain(loaded).collect()
        })
    }

    fn find(&self, name: &str) -> Result<&Skill, ToolError> {
        self.get(name).ok_or_else(|| {
            let meant = closest(name, self.0.iter().filter(|skill| !is_manual(skill)).map(|skill| &*skill.name));
            let remedy = meant.map_or("see the list of skills".into(), |meant| format!("did you mean `{meant}`?"));
            ToolError::failed(format!("there is no skill `{name:.128}`; {remedy}"))
        })
    }
}

/// A skill with no description has no line in the prompt, and is not for the model to load.
fn is_manual(skill: &Skill) -> bool {
    !skill.always_on && skill.description.trim().is_empty()
}

/// The name and the arguments of a message that begins `/NAME` in its speaker's own words.
fn command_in(message: &Parts) -> Option<(&str, &str)> {
    let Some(Part::Text(first)) = message.first() else { return None };
    let line = first.text.trim().strip_prefix('/').filter(|_| first.source.is_none())?;
    let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    Some((name, arguments.trim_start()))
}

fn loaded(state: &SessionState) -> impl Iterator<Item = Loaded> {
    state
        .plugin_events()
        .iter()
        .filter(|event| event.kind() == Skill::LOADED_EVENT)
        .filter_map(|event| event.data().ok())
}

fn instructions(skill: &Skill) -> String {
    let mut text = format!("Skill `{}`:\n{}", skill.name, skill.instructions.trim());
    let paths = skill.references.as_ref().map(|references| references.paths()).unwrap_or_default();
    if !paths.is_empty() {
        let more = if paths.len() > MAX_LISTED { " and more" } else { "" };
        let listed = paths[..paths.len().min(MAX_LISTED)].join(", ");
        let _ = write!(text, "\n\nIts files, for `read_skill_reference`: {listed}{more}");
    }
    text
}

impl TurnGate<'_> {
    /// The record to store with `result`, if it has loaded a skill for the first time.
    pub(crate) fn loading_by(&self, result: &ToolResult) -> Result<Option<EventBody>> {
        let details =
            result.details.as_deref().filter(|_| *result.tool == *Skill::LOAD_TOOL && result.status == ToolStatus::Ok);
        match details.and_then(|details| Named::deserialize(details).ok()) {
            Some(Named { name }) => self.loading(&name, LoadedBy::Call),
            None => Ok(None),
        }
    }

    /// Before a turn's first reply, loads the skill that its message names as `/NAME`.
    pub(crate) async fn invoke_skill(&self) -> Result<()> {
        let info = self.turn.info();
        let Some((name, arguments)) = command_in(&info.message) else { return Ok(()) };
        let Some(skill) = self.gate.skills.get(name) else { return Ok(()) };
        let note = Part::note("skills", self.clean(instructions(skill).replace(ARGUMENTS, arguments)));
        let is_due = self.turn.with_state(|state| {
            state.last_turn().is_some_and(|turn| {
                let mut messages = (turn.first_message..state.history().len()).map(|place| &state.history()[place]);
                turn.steps == 0 && !messages.any(|message| message.parts().contains(&note))
            })
        });
        if !is_due || is_manual(skill) && self.is_prompted_by_a_model().await? {
            return Ok(());
        }
        let record = self.loading(name, LoadedBy::User)?;
        self.turn.append_all(record.into_iter().chain([EventBody::UserMessage(UserMessage::new(note))]).collect())
    }

    /// Whether a model may have written the turn's message, as it does that of a delegation or a background task.
    async fn is_prompted_by_a_model(&self) -> Result<bool> {
        let info = self.turn.info();
        let Some(log) = self.hooks::<dyn SessionLog>().pop() else { return Ok(info.started.depth > 0) };
        Ok(log.head(&info.session).await?.is_some_and(|head| head.header.parent.is_some()))
    }

    /// Before a turn's first reply, loads the skills that the host's matchers choose for its message.
    pub(crate) async fn match_skills(&self) -> Result<()> {
        let matchers = self.hooks::<dyn SkillMatcher>();
        if matchers.is_empty() || self.turn.info().started.origin == Origin::Host {
            return Ok(());
        }
        let message = self.turn.with_state(|state| {
            let turn = state.last_turn().filter(|turn| turn.steps == 0)?;
            state.history().get(turn.first_message).map(|message| message.parts().clone())
        });
        let Some(message) = message else { return Ok(()) };
        for matcher in matchers {
            let request = SkillRequest::new(self.turn.info().clone(), message.clone(), self.gate.skills.0.clone());
            for name in hook::attempt("skill matcher", async { matcher.choose(request).await }).await? {
                let skill = self.gate.skills.find(&name);
                let skill =
                    skill.map_err(|error| Error::new("hook.failed", format!("the skill matcher failed: {error}")))?;
                if let Some(record) = self.loading(&name, LoadedBy::Matcher)? {
                    let note = UserMessage::new(Part::note("skills", self.clean(instructions(skill))));
                    self.turn.append_all(vec![record, EventBody::UserMessage(note)])?;
                }
            }
        }
        Ok(())
    }

    fn loading(&self, name: &str, by: LoadedBy) -> Result<Option<EventBody>> {
        self.turn.with_state(|state| {
            let is_new = |skill: &&Skill| !skill.always_on && loaded(state).all(|loaded| loaded.skill != skill.name);
            let Some(skill) = self.gate.skills.get(name).filter(is_new) else { return Ok(None) };
            let record = Loaded { skill: skill.name.clone(), by, from_message: state.history().len() + 1 };
            Custom::new(Skill::LOADED_EVENT, &record).map(|event| Some(event.into()))
        })
    }
}
