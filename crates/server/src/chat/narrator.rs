//! Turning one turn's events into [`Update`]s.

use std::collections::{HashMap, HashSet};
use std::mem;

use keelwork_core::event::{Event, EventBody, ToolDelta};
use keelwork_core::message::{AssistantMessage, Finish, Part, Refusal, ToolCall, ToolResult, UserMessage};
use keelwork_core::{ApprovalId, CallId, Seq, TurnNumber, model::DeltaKind};

use super::{Call, CallResult, Said, Update};

/// It must be given the turn's events from the first on.
pub(super) struct Narrator {
    turn: TurnNumber,
    has_opened: bool,
    /// How many of the turn's replies are stored.
    replies: u32,
    /// How often the next reply has been begun and withdrawn.
    attempts: u32,
    /// What has been told of the reply that is being written.
    draft: Option<Draft>,
    /// Deltas were lost, so the rest must come from the stored reply.
    has_lagged: bool,
    last_reply: LastReply,
    /// The calls of the last reply that the turn has not reached.
    queued: Vec<ToolCall>,
    shown: HashSet<CallId>,
    approvals: HashMap<CallId, ApprovalId>,
    updates: Vec<Update>,
}

#[derive(Default)]
struct Draft {
    reasoning: String,
    text: String,
    first_call: Option<(CallId, String)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum LastReply {
    #[default]
    Stands,
    /// A note that follows it sends it back to the model.
    Answer,
    /// If the turn is resumed, it is written anew.
    CutShort,
}

impl Narrator {
    pub(super) fn new(turn: TurnNumber) -> Self {
        Self {
            turn,
            has_opened: false,
            replies: 0,
            attempts: 0,
            draft: None,
            has_lagged: false,
            last_reply: LastReply::Stands,
            queued: Vec::new(),
            shown: HashSet::new(),
            approvals: HashMap::new(),
            updates: Vec::new(),
        }
    }

    pub(super) fn has_shown(&self, call: &CallId) -> bool {
        self.shown.contains(call)
    }

    pub(super) fn tell(&mut self, event: Event) -> Vec<Update> {
        match event.body {
            EventBody::Delta(delta) if !self.has_lagged => self.write(delta.kind, delta.text),
            EventBody::ToolDelta(delta) if !self.has_lagged => self.write_arguments(delta),
            EventBody::Lagged(_) => self.has_lagged = true,
            EventBody::ModelRetry(_) | EventBody::TurnEnded(_) => self.withdraw_draft(),
            EventBody::TurnResumed(_) => self.withdraw_reply_if(LastReply::CutShort),
            EventBody::UserMessage(message) => self.hear(&message, event.seq.unwrap_or(Seq(0))),
            EventBody::AssistantMessage(message) => self.reply(&message),
            EventBody::ToolStarted(started) => self.reach(&started.call),
            EventBody::ToolDispatched(dispatched) => self.reach(&dispatched.call),
            EventBody::Delegated(delegated) => self.reach(&delegated.call),
            EventBody::WaitOpened(wait) => wait.call.iter().for_each(|call| self.reach(call)),
            EventBody::ApprovalRequested(request) => {
                self.reach(&request.call);
                self.approvals.insert(request.call.clone(), request.approval.clone());
            }
            EventBody::ToolResult(result) | EventBody::ToolFinished(result) => self.finish_call(result),
            EventBody::Custom(custom) => self.updates.push(Update::Custom(custom)),
            // A chat shows no other kind.
            _ => {}
        }
        mem::take(&mut self.updates)
    }

    fn hear(&mut self, message: &UserMessage, seq: Seq) {
        let is_first = !mem::replace(&mut self.has_opened, true);
        if !message.is_note() {
            let said = Said { seq, parts: message.parts.without_notes() };
            self.updates.push(if is_first { Update::Opened(said) } else { Update::Steered(said) });
        } else if message.entry.is_none() {
            self.withdraw_reply_if(LastReply::Answer);
        }
        self.last_reply = LastReply::Stands;
    }

    fn draft(&mut self) -> &mut Draft {
        self.draft.get_or_insert_with(|| {
            let attempt = if self.attempts == 0 { String::new() } else { format!("-{}", self.attempts + 1) };
            self.updates.push(Update::Reply(format!("reply-{}-{}{attempt}", self.turn, self.replies + 1)));
            self.last_reply = LastReply::Stands;
            Draft::default()
        })
    }

    fn write(&mut self, kind: DeltaKind, text: String) {
        if text.is_empty() {
            return;
        }
        let draft = self.draft();
        match kind {
            DeltaKind::Text => draft.text += &text,
            DeltaKind::Reasoning => draft.reasoning += &text,
        }
        self.updates.push(Update::Delta(kind, text));
    }

    fn write_arguments(&mut self, ToolDelta { call, tool, text, .. }: ToolDelta) {
        let (first, written) = self.draft().first_call.get_or_insert_with(|| (call.clone(), String::new()));
        if *first == call {
            *written += &text;
            self.updates.push(Update::Arguments { call, tool, text });
        }
    }

    fn withdraw_draft(&mut self) {
        self.has_lagged = false;
        if self.draft.take().is_some() {
            self.attempts += 1;
            self.updates.push(Update::Withdrawn);
        }
    }

    fn withdraw_reply_if(&mut self, kind: LastReply) {
        if mem::take(&mut self.last_reply) == kind {
            self.updates.push(Update::Withdrawn);
        }
    }

    /// Tells what the deltas did not. If they told something else, as after a guardrail's rewrite, it begins again.
    fn reply(&mut self, message: &AssistantMessage) {
        let text = message.parts.text();
        let mut calls = message.parts.calls().cloned();
        let first_call = calls.next();
        if self.draft.as_ref().is_some_and(|draft| !draft.leads_to(&text, first_call.as_ref())) {
            self.withdraw_draft();
        }
        let draft = self.draft();
        let reasoning = reasoning_of(message).strip_prefix(&draft.reasoning).unwrap_or_default().to_owned();
        let rest = text[draft.text.len()..].to_owned();
        self.write(DeltaKind::Reasoning, reasoning);
        self.write(DeltaKind::Text, rest);
        self.updates.extend(message.parts.citations().into_iter().map(Update::Source));
        first_call.into_iter().for_each(|call| self.show(call));
        self.updates.push(Update::ReplyEnded);

        self.queued = calls.collect();
        self.draft = None;
        self.replies += 1;
        self.attempts = 0;
        self.has_lagged = false;
        self.last_reply = match message.finish {
            _ if message.cut_short => LastReply::CutShort,
            Finish::Stop => LastReply::Answer,
            Finish::ToolCalls | Finish::Length | Finish::Refusal => LastReply::Stands,
        };
    }

    fn reach(&mut self, call: &CallId) {
        if let Some(place) = self.queued.iter().position(|queued| queued.id == *call) {
            let call = self.queued.remove(place);
            self.show(call);
        }
    }

    fn show(&mut self, call: ToolCall) {
        self.shown.insert(call.id.clone());
        self.updates.push(Update::Call(Call { id: call.id, tool: call.name, arguments: call.arguments }));
    }

    fn finish_call(&mut self, result: ToolResult) {
        self.reach(&result.call);
        // A client refuses a result without its call, which a projection may have hidden.
        if self.has_shown(&result.call) {
            let denied = self.approvals.remove(&result.call).filter(|_| result.reason == Some(Refusal::Denied));
            self.updates.push(Update::Result(CallResult { result, denied }));
        }
    }
}

impl Draft {
    fn leads_to(&self, text: &str, first_call: Option<&ToolCall>) -> bool {
        let is_same_call = self.first_call.as_ref().is_none_or(|(id, written)| {
            first_call
                .is_some_and(|call| call.id == *id && call.arguments == ToolCall::parse("", "", written).arguments)
        });
        is_same_call && text.starts_with(&self.text)
    }
}

fn reasoning_of(message: &AssistantMessage) -> String {
    let texts =
        message.parts.iter().filter_map(|part| if let Part::Reasoning(text) = part { Some(&*text.text) } else { None });
    texts.collect()
}
