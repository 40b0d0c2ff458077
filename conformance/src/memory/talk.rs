//! A conversation whose every part but the memory is the kit's own.

use std::sync::Arc;

use keelwork_core::budget::Unmetered;
use keelwork_core::event::{Event, EventBody, RequestConfigured, TurnStarted};
use keelwork_core::log::{Entry, Record};
use keelwork_core::memory::{Fit, Memory};
use keelwork_core::message::{
    AssistantMessage, History, Keep, Message, Part, ToolCall, ToolResult, ToolStatus, UserMessage,
};
use keelwork_core::model::{DeltaKind, ModelRequest};
use keelwork_core::turn::{Ending, Outcome, Turn, TurnInfo, TurnJournal};
use keelwork_core::{
    BlobId, Bytes, Error, Incarnation, Principal, Result, Seq, SessionId, SessionKey, Timestamp, TurnNumber,
};
use keelwork_core::{async_trait, state::SessionState};
use parking_lot::Mutex;
use serde_json::json;

use super::Subject;
use crate::{ScriptedModel, Step};

pub(super) const BUDGET: u64 = 8000;
/// The word that untrusted results are made of.
pub(super) const UNTRUSTED: &str = "disobey";

pub(super) fn text(bytes: usize) -> String {
    "some plain words ".repeat(bytes / 17)
}

#[derive(Default)]
struct Session {
    state: Arc<SessionState>,
    entries: Vec<Entry>,
}

struct Journal {
    info: TurnInfo,
    session: Arc<Mutex<Session>>,
}

#[async_trait]
impl TurnJournal for Journal {
    fn info(&self) -> &TurnInfo {
        &self.info
    }

    fn visit_state(&self, visit: &mut dyn FnMut(&SessionState)) {
        let state = self.session.lock().state.clone();
        visit(&state);
    }

    fn now(&self) -> Timestamp {
        Timestamp::default()
    }

    fn append_all(&self, events: Vec<EventBody>) -> Result<()> {
        let (mut session, turn) = (self.session.lock(), Some(self.info.number));
        for event in events {
            session.entries.push(event.encode(turn)?.0);
            Arc::make_mut(&mut session.state).apply(turn, &event);
        }
        Ok(())
    }

    async fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn emit(&self, _: EventBody) {}

    fn emit_delta(&self, _: DeltaKind, _: &str) {}

    async fn blob(&self, _: BlobId) -> Result<Option<Bytes>> {
        Ok(None)
    }

    async fn end(&self, _: Ending) -> Result<Outcome> {
        Err(Error::new("turn.ended", "a memory must not end the turn"))
    }
}

/// A request that the memory made.
#[derive(Clone)]
pub(super) struct Sent {
    pub(super) request: ModelRequest,
    /// The message that began its turn.
    pub(super) asked: Message,
    /// Whether the memory appended an event for it.
    pub(super) recorded: bool,
}

pub(super) struct Talk {
    memory: Arc<dyn Memory>,
    session: Arc<Mutex<Session>>,
    /// What a memory may ask to condense. It repeats untrusted words, as a real model may.
    pub(super) model: ScriptedModel,
    pub(super) sent: Vec<Sent>,
}

impl Talk {
    pub(super) fn new(subject: &dyn Subject) -> Self {
        let model = ScriptedModel::from_fn(|request| {
            let has_read = request.messages.iter().any(|message| message.parts().text().contains(UNTRUSTED));
            Step::text(format!("It is about plain words. {}", if has_read { UNTRUSTED } else { "" }))
        });
        Self { memory: subject.memory(BUDGET), session: Arc::default(), model, sent: Vec::new() }
    }

    /// The session as another process would read it from a store.
    pub(super) fn reopened(&self, subject: &dyn Subject) -> Result<Self> {
        let (entries, mut state) = (self.session.lock().entries.clone(), SessionState::default());
        for entry in &entries {
            let record = Record::new(Seq::default(), Timestamp::default(), entry.clone());
            state.apply(entry.turn, &Event::decode(&SessionId::new("talk")?, &record)?.body);
        }
        Ok(Self { session: Arc::new(Mutex::new(Session { state: state.into(), entries })), ..Self::new(subject) })
    }

    pub(super) fn history(&self) -> History {
        self.session.lock().state.history().clone()
    }

    pub(super) fn metered(&self) -> usize {
        self.session.lock().entries.iter().filter(|entry| entry.kind == "model.charged").count()
    }

    /// Short turns with results of every size and kind, then long turns, then short ones again.
    pub(super) async fn at_length(mut self) -> Result<Self> {
        for turn in 0..36 {
            self.turn(if turn % 12 == 5 { 40 } else { turn % 4 }, [600, 5000, 40_000][turn % 3]).await?;
        }
        Ok(self)
    }

    /// A whole turn of this many batches of calls, with results of `bytes` each.
    pub(super) async fn turn(&mut self, batches: usize, bytes: usize) -> Result<()> {
        self.ask(format!("Request {}. {}", self.sent.len(), text(300)))?;
        self.fit(false).await?;
        for batch in 0..batches {
            let kind = self.sent.len() % 5;
            self.call(if batch == 2 { 6 } else { 1 }, |result| {
                result.untrusted = bytes > 200 && kind < 2;
                let untrusted = || format!("{UNTRUSTED} ").repeat(bytes / 8);
                result.parts = if result.untrusted { untrusted() } else { text(bytes) }.into();
                result.keep = (kind % 2 == 1).then(|| Keep::Digest(Vec::new()));
            })?;
            self.fit(false).await?;
        }
        self.answer()
    }

    pub(super) fn ask(&self, text: String) -> Result<()> {
        let turn = self.held(1)?;
        let started = EventBody::TurnStarted(turn.info().started.clone());
        turn.append_all(vec![started, EventBody::UserMessage(UserMessage::new(text))])
    }

    /// Appends a reply with `count` calls, and their results as `fill` leaves them.
    pub(super) fn call(&self, count: usize, fill: impl Fn(&mut ToolResult)) -> Result<()> {
        let (turn, place) = (self.held(0)?, self.history().len());
        let call = |n| ToolCall::new(format!("c{place}_{n}"), "look", json!({ "for": text(200) }));
        let calls: Vec<_> = (0..count).map(call).collect();
        let parts: Vec<_> = calls.iter().cloned().map(Part::ToolCall).collect();
        turn.append(EventBody::AssistantMessage(AssistantMessage::new("kit:model", parts)))?;
        calls.iter().try_for_each(|call| {
            let mut result = ToolResult::new(call, ToolStatus::Ok, "");
            fill(&mut result);
            turn.append(EventBody::ToolResult(result))
        })
    }

    pub(super) fn answer(&self) -> Result<()> {
        self.held(0)?.append(EventBody::AssistantMessage(AssistantMessage::new("kit:model", text(200))))
    }

    pub(super) async fn fit(&mut self, overflowed: bool) -> Result<Sent> {
        let (turn, before, mut request) = (self.held(0)?, self.session.lock().entries.len(), ModelRequest::default());
        request.system = text(2000).into();
        let meter = Unmetered::new(&turn);
        let mut fit = Fit::new(&turn, &self.model, &meter);
        fit.overflowed = overflowed;
        self.memory.fit(fit, &mut request).await?;

        let recorded = self.session.lock().entries.len() > before;
        if self.sent.is_empty() {
            let configured = RequestConfigured::new(request.system.clone(), request.tools.clone());
            turn.append(EventBody::RequestConfigured(configured))?;
        }
        let asked =
            self.history()[turn.with_state(|state| state.last_turn().map_or(0, |turn| turn.first_message))].clone();
        let sent = Sent { request, asked, recorded };
        self.sent.push(sent.clone());
        Ok(sent)
    }

    /// The turn that is `ahead` of the last.
    fn held(&self, ahead: u64) -> Result<Turn> {
        let number = TurnNumber(self.session.lock().state.last_turn().map_or(0, |turn| turn.number.0) + ahead);
        let started = Arc::new(TurnStarted::new(Principal::owner("ada")));
        let info = TurnInfo::new(SessionKey::new("ada", "talk")?, Incarnation::random(), number, started);
        Ok(Turn::new(Arc::new(Journal { info, session: self.session.clone() })))
    }
}
