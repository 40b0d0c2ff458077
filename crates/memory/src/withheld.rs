//! Which tools of loaded skills are left out. A skill cannot be unloaded, so they would otherwise fill every request.

use keelwork_core::event::{Custom, EventBody};
use keelwork_core::{
    Result,
    model::ModelRequest,
    tool::{Skill, ToolDefinition},
};
use keelwork_support::estimate::Size;
use serde::{Deserialize, Serialize};

use crate::gauge::Gauge;

/// Skills' tools of fewer tokens are not worth a record while they fit.
const NEGLIGIBLE: u64 = 1000;

/// How much the tools of loaded skills may take. It replaces the one before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Withheld {
    /// The tools that were offered before. They stay, and so does any that is listed ahead of one of them.
    own: Vec<String>,
    /// The limit on the prompt that `room` is for. Under another it is worked out anew.
    prompt: u64,
    /// The tokens for the other tools, if they do not all fit.
    room: Option<u64>,
}

/// A request with the tools that it has so far.
pub(crate) struct Load<'a> {
    pub(crate) tools: &'a [ToolDefinition],
    /// The estimate for the system prompt and the tools.
    pub(crate) fixed: u64,
    pub(crate) messages: u64,
    pub(crate) gauge: Gauge,
    pub(crate) prompt: u64,
    pub(crate) overflowed: bool,
}

impl Withheld {
    pub(crate) const KIND: &str = "memory.withheld";

    /// Withholds nothing, and never will of `before`.
    pub(crate) fn keeping(before: &[ToolDefinition], recall: &str) -> Self {
        let own = before.iter().map(ToolDefinition::name).filter(|name| ![recall, Skill::LOAD_TOOL].contains(name));
        Self { own: own.chain([recall, Skill::LOAD_TOOL]).map(String::from).collect(), prompt: 0, room: None }
    }

    pub(crate) fn event(&self) -> Result<EventBody> {
        Custom::new(Self::KIND, self).map(EventBody::from)
    }

    /// Whether the skills' tools are large enough that a smaller window could later call for knowing them apart.
    pub(crate) fn matters(&self, tools: &[ToolDefinition]) -> bool {
        self.sizes(tools).sum::<u64>() > NEGLIGIBLE
    }

    /// Less room, if the skills' tools leave too little for the messages. It cuts further than it must, so that the
    /// next reports of usage do not change the list again.
    pub(crate) fn tightened(&self, load: &Load<'_>) -> Option<Self> {
        let taken: u64 = self.sizes(load.tools).sum();
        let room = if load.gauge.count(load.fixed) > load.prompt / 4 * 3 {
            load.gauge.capacity(load.prompt / 3 * 2).saturating_sub(load.fixed.saturating_sub(taken))
        } else if load.overflowed && taken > load.messages {
            taken / 3
        } else {
            return None;
        };
        (room < taken).then(|| Self { own: self.own.clone(), prompt: load.prompt, room: Some(room) })
    }

    /// `request` with the tools that there is room for, and a line that says how many are missing.
    pub(crate) fn apply(&self, mut request: ModelRequest, prompt: u64) -> ModelRequest {
        let Some(room) = self.room.filter(|_| self.prompt == prompt) else { return request };
        let fitting = self.sizes(&request.tools).scan(room, |room, size| room.checked_sub(size).map(|it| *room = it));
        let kept = self.floor(&request.tools) + fitting.count();
        let missing = request.tools.len() - kept;
        if missing > 0 {
            let line = format!("[Tools of loaded skills that are left out for lack of room: {missing}.]");
            request.system = format!("{}\n\n{line}", request.system).into();
            request.tools = request.tools[..kept].into();
        }
        request
    }

    /// The registry lists the tools that are in no skill first, then each skill's in the order of loading.
    fn floor(&self, tools: &[ToolDefinition]) -> usize {
        tools.iter().rposition(|tool| self.own.iter().any(|own| own == tool.name())).map_or(0, |last| last + 1)
    }

    fn sizes(&self, tools: &[ToolDefinition]) -> impl Iterator<Item = u64> {
        tools[self.floor(tools)..].iter().map(|tool| Size::of_tool(tool).tokens)
    }
}
