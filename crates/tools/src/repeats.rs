//! The guard against repeats: which earlier calls a new one might repeat. Where it cannot tell, it says that it might.

use std::panic::{AssertUnwindSafe, catch_unwind};

use keelwork_core::event::ToolRemembered;
use keelwork_core::state::{OpenCall, SessionState, UnknownCall};
use keelwork_core::tool::{AgentAction, Effect, Tool};
use keelwork_core::{CallId, Result, SessionId};
use serde_json::Value;

use crate::{catalog::Catalog, check::Passed, gate::TurnGate};

/// The most earlier calls that an approval's reason names.
const MAX_NAMED: usize = 3;

/// An earlier call whose effect a new one may repeat.
pub(crate) struct Repeat {
    /// The call's id, after `SESSION/` if it is another session's.
    pub(crate) id: CallId,
    /// What became of the call, for the person who decides.
    story: String,
}

/// What the guard finds.
pub(crate) enum Repeats {
    /// The call repeats one that still waits, and is refused with these words.
    Waiting(String),
    /// It needs approval if there are any.
    Earlier(Vec<Repeat>),
}

/// What the guard compares of an earlier call.
struct Earlier<'a> {
    tool: &'a str,
    effect: Effect,
    arguments: &'a Value,
    requested: &'a Value,
    is_unknown: bool,
}

/// The call that is at the gate.
struct Candidate<'a> {
    catalog: &'a Catalog,
    tool: &'a Tool,
    arguments: &'a Value,
    requested: &'a Value,
}

impl TurnGate<'_> {
    /// The calls that `call` might repeat: the waiting and unknown ones of this session and of the others under its
    /// root, those that a fork or a redo remembers, and those whose results were withheld.
    pub(crate) async fn repeats(&self, call: &OpenCall, passed: &Passed<'_>) -> Result<Repeats> {
        let candidate = Candidate {
            catalog: &self.catalog,
            tool: passed.tool,
            arguments: &passed.request.arguments,
            requested: &call.call.arguments,
        };
        if matches!(passed.tool.rules().agent_action, Some(AgentAction::Delegate(_))) {
            return Ok(self.turn.with_state(|state| candidate.among_pending_delegations(state, call)));
        }
        // A call that was dispatched before is run again under its own key, which repeats nothing.
        if passed.request.effect == Effect::ReadOnly || call.may_have_acted() {
            return Ok(Repeats::Earlier(Vec::new()));
        }
        let related = self.turn.related_calls().await?;
        self.turn.with_state(|state| {
            let own = state.unknown_calls();
            let is_own = |key: &str| own.iter().any(|unknown| *unknown.key == *key);

            let mut repeats = Vec::new();
            let pending = state.waiting_calls().filter(|it| it.call.id != call.call.id);
            let pending = pending.map(|it| (None, it.as_unknown(), it.has_unknown_step()));
            let elsewhere = related.waiting.iter().map(|(session, waiting)| (Some(session), waiting.clone(), false));
            for (session, waiting, has_unknown_step) in
                pending.chain(elsewhere).filter(|it| it.1.effect != Effect::ReadOnly)
            {
                // Of two calls that both wait, the one that has begun goes on.
                if call.dispatch.is_none() && candidate.may_repeat(&Earlier { is_unknown: false, ..(&waiting).into() })
                {
                    return Ok(Repeats::Waiting(refusal(&waiting, session)));
                }
                let is_gone = self.catalog.get(&waiting.tool).is_none();
                if (has_unknown_step || is_gone) && candidate.may_repeat(&(&waiting).into()) {
                    repeats.push(Repeat::unknown(&waiting, session));
                }
            }
            for unknown in own.iter().filter(|unknown| candidate.may_repeat(&(*unknown).into())) {
                repeats.push(Repeat::unknown(unknown, None));
            }
            // A task that began as a fork has a copy of its parent's unknown calls.
            for (session, unknown) in related.unknown.iter().filter(|(_, unknown)| !is_own(&unknown.key)) {
                if candidate.may_repeat(&unknown.into()) {
                    repeats.push(Repeat::unknown(unknown, Some(session)));
                }
            }
            let is_unknown = |key: &str| is_own(key) || related.unknown.iter().any(|(_, unknown)| *unknown.key == *key);
            for remembered in state.remembered_calls().iter().filter(|remembered| !is_unknown(&remembered.key)) {
                if candidate.may_repeat(&(&**remembered).into()) {
                    repeats.push(Repeat::left_out(remembered));
                }
            }
            let elsewhere = related.withheld.iter().map(|(session, withheld)| (Some(session), withheld));
            let elsewhere = elsewhere.filter(|(_, it)| !state.withheld_calls().iter().any(|own| own.key == it.key));
            for (session, withheld) in state.withheld_calls().iter().map(|own| (None, own)).chain(elsewhere) {
                if candidate.may_repeat(&Earlier { is_unknown: false, ..withheld.into() }) {
                    repeats.push(Repeat::withheld(withheld, session));
                }
            }
            Ok(Repeats::Earlier(repeats))
        })
    }
}

impl Repeat {
    fn unknown(UnknownCall { call, tool, .. }: &UnknownCall, session: Option<&SessionId>) -> Self {
        let id = session.map_or_else(|| call.clone(), |session| call.in_session(session));
        let place = place(session);
        Self { id, story: format!("the outcome of the earlier `{tool}` call {call}{place} is unknown") }
    }

    fn withheld(UnknownCall { call, tool, .. }: &UnknownCall, session: Option<&SessionId>) -> Self {
        let id = session.map_or_else(|| call.clone(), |session| call.in_session(session));
        let place = place(session);
        let story = format!("the earlier `{tool}` call {call}{place} took effect, and a guardrail withheld its result");
        Self { id, story }
    }

    fn left_out(ToolRemembered { call, tool, delegated, withdrawn, .. }: &ToolRemembered) -> Self {
        let place = match (delegated, withdrawn) {
            (true, _) => "a delegated turn",
            (false, true) => "a turn that a redo withdrew",
            (false, false) => "a turn that a fork left out",
        };
        let story = format!("the earlier `{tool}` call {call} took effect in {place}");
        Self { id: call.clone(), story }
    }
}

fn place(session: Option<&SessionId>) -> String {
    session.map(|session| format!(" in session `{session}`")).unwrap_or_default()
}

fn refusal(UnknownCall { call, tool, .. }: &UnknownCall, session: Option<&SessionId>) -> String {
    format!(
        "it repeats the `{tool}` call {call}{}, which is still pending. Wait for that one's result.",
        place(session)
    )
}

/// Why a call with these `repeats` needs approval, if it has any.
pub(crate) fn reason(repeats: &[Repeat]) -> Option<String> {
    if repeats.is_empty() {
        return None;
    }
    let mut stories: Vec<_> = repeats.iter().take(MAX_NAMED).map(|repeat| repeat.story.clone()).collect();
    if repeats.len() > MAX_NAMED {
        stories.push(format!("there are {} more such calls", repeats.len() - MAX_NAMED));
    }
    Some(format!("{}, so this call may repeat an effect", stories.join(", and ")))
}

impl<'a> From<&'a UnknownCall> for Earlier<'a> {
    fn from(call: &'a UnknownCall) -> Self {
        Self {
            tool: &call.tool,
            effect: call.effect,
            arguments: &call.arguments,
            requested: &call.requested,
            is_unknown: true,
        }
    }
}

/// For a remembered call that is known to have happened.
impl<'a> From<&'a ToolRemembered> for Earlier<'a> {
    fn from(call: &'a ToolRemembered) -> Self {
        Self {
            tool: &call.tool,
            effect: call.effect,
            arguments: &call.arguments,
            requested: call.requested.as_deref().unwrap_or(&call.arguments),
            is_unknown: false,
        }
    }
}

impl Candidate<'_> {
    /// A pending child may not have come to its effects yet, so only its task can show that `call` repeats it.
    fn among_pending_delegations(&self, state: &SessionState, call: &OpenCall) -> Repeats {
        let pending = state.unfinished_calls().filter(|other| other.is_pending() && other.call.id != call.call.id);
        let is_same = |other: &UnknownCall| self.tool.answers_to(&other.tool) && self.has_arguments_of(&other.into());
        match pending.map(OpenCall::as_unknown).find(is_same) {
            Some(same) => Repeats::Waiting(refusal(&same, None)),
            None => Repeats::Earlier(Vec::new()),
        }
    }

    fn may_repeat(&self, earlier: &Earlier<'_>) -> bool {
        if !self.tool.answers_to(earlier.tool) {
            // If no tool with effects has the earlier name any more, this one may be that tool under a new name.
            let successor = self.catalog.get(earlier.tool).map(|registered| registered.tool.rules().effect);
            let is_gone = successor.is_none_or(|effect| effect == Effect::ReadOnly);
            return is_gone && (earlier.is_unknown || self.has_arguments_of(earlier));
        }
        if earlier.is_unknown && self.tool.rules().doubt_blocks_all {
            return true;
        }
        match (self.key_of(earlier.arguments), self.key_of(self.arguments)) {
            (Some(Ok(earlier_key)), Some(Ok(key))) => earlier_key == key,
            (Some(_), _) => true,
            (None, _) if earlier.is_unknown && earlier.effect == Effect::Once => true,
            (None, _) => self.has_arguments_of(earlier),
        }
    }

    /// `None` if the tool has no `same_effect`. That function is the host's code, so it may panic.
    fn key_of(&self, arguments: &Value) -> Option<Result<Value, String>> {
        catch_unwind(AssertUnwindSafe(|| self.tool.effect_key(arguments)))
            .unwrap_or_else(|_| Some(Err("it panicked".into())))
    }

    fn has_arguments_of(&self, earlier: &Earlier<'_>) -> bool {
        let schema = self.tool.definition().parameters();
        alike(earlier.arguments, self.arguments, schema) || alike(earlier.requested, self.requested, schema)
    }
}

/// Whether a tool with `schema` would read `a` and `b` alike. A model that retries often spells a call differently:
/// `1.0` for `1`, a default or a null written out, or a field that the tool ignores.
fn alike(a: &Value, b: &Value, schema: &Value) -> bool {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => {
            let properties = schema["properties"].as_object().filter(|properties| !properties.is_empty());
            let ignored = |key: &String| {
                properties.is_some_and(|known| !known.contains_key(key)) && schema.get("additionalProperties").is_none()
            };
            a.keys().chain(b.keys()).filter(|key| !ignored(key)).all(|key| {
                let schema = &schema["properties"][key];
                alike(a.get(key).unwrap_or(&schema["default"]), b.get(key).unwrap_or(&schema["default"]), schema)
            })
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| alike(a, b, &schema["items"]))
        }
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        _ => a == b,
    }
}
