//! A whole conversation, as a page shows it after a reload.

use std::collections::BTreeMap;

use keelwork_core::{Result, Seq, TurnNumber, event::EventBody, event::TurnStatus, hosted::Citation, model::DeltaKind};
use keelwork_render::Surface;

use super::{Call, CallResult, Chat, Ending, Said, Update, ids, narrator::Narrator};

const PAGE: usize = 1000;

#[derive(Default)]
pub(crate) struct Transcript {
    /// The turns that no redo has withdrawn, oldest first.
    pub(crate) turns: Vec<TurnView>,
    /// Every snapshot, in the journal's order.
    pub(crate) surfaces: Vec<Surface>,
    /// How the last turn stopped, unless it is under way.
    pub(crate) ending: Option<Ending>,
}

pub(crate) struct TurnView {
    pub(crate) number: TurnNumber,
    pub(crate) message_id: String,
    /// If it is `cancelled`, its last reply may be cut short.
    pub(crate) outcome: Option<TurnStatus>,
    /// `None` if no person began it, as when it reports a task's result.
    pub(crate) message: Option<Said>,
    pub(crate) entries: Vec<Entry>,
}

pub(crate) enum Entry {
    Reply(ReplyView),
    Steering(Said),
}

#[derive(Default)]
pub(crate) struct ReplyView {
    pub(crate) id: String,
    pub(crate) reasoning: String,
    pub(crate) text: String,
    pub(crate) sources: Vec<Citation>,
    pub(crate) calls: Vec<CallView>,
}

pub(crate) struct CallView {
    pub(crate) call: Call,
    pub(crate) result: Option<CallResult>,
}

impl Chat {
    /// The caller must have been allowed to read the session's events.
    pub(crate) async fn transcript(&self) -> Result<Transcript> {
        let mut turns = BTreeMap::new();
        for turn in self.turns() {
            let message_id = ids::of_message(turn).into_owned();
            let view = TurnView {
                number: turn.number,
                message_id,
                outcome: turn.status(),
                message: None,
                entries: Vec::new(),
            };
            turns.insert(turn.number, (Narrator::new(turn.number), view));
        }
        let mut transcript = Transcript::default();
        let mut follow = self.events_after(Seq(0));
        follow.projection = self.projection.clone();
        loop {
            let page = self.app.feeds.page(follow.clone(), PAGE).await?;
            for event in page.events {
                if let EventBody::Custom(custom) = &event.body {
                    transcript.surfaces.extend(Surface::published_by(custom));
                } else if let Some((narrator, view)) = event.turn.and_then(|turn| turns.get_mut(&turn)) {
                    narrator.tell(event).into_iter().for_each(|update| view.apply(update));
                }
            }
            follow.after = page.cursor;
            if !page.has_more {
                break;
            }
        }
        let ended = self.last_turn().filter(|_| self.turn_under_way().is_none()).and_then(|turn| turn.ended.clone());
        if let Some((ended, (narrator, view))) = ended.zip(turns.values().next_back()) {
            transcript.ending = Some(Ending::of(self, view.number, ended, narrator).await?);
        }
        transcript.turns = turns.into_values().map(|(_, view)| view).collect();
        Ok(transcript)
    }
}

impl TurnView {
    fn apply(&mut self, update: Update) {
        match update {
            Update::Opened(said) => self.message = Some(said),
            Update::Steered(said) => self.entries.push(Entry::Steering(said)),
            Update::Reply(id) => self.entries.push(Entry::Reply(ReplyView { id, ..ReplyView::default() })),
            Update::Withdrawn => drop(self.entries.pop()),
            Update::Delta(DeltaKind::Text, text) => self.change_reply(|reply| reply.text += &text),
            Update::Delta(DeltaKind::Reasoning, text) => self.change_reply(|reply| reply.reasoning += &text),
            Update::Source(citation) => self.change_reply(|reply| reply.sources.push(citation)),
            Update::Call(call) => self.change_reply(|reply| reply.calls.push(CallView { call, result: None })),
            Update::Result(result) => {
                let mut calls = self.replies().flat_map(|reply| &mut reply.calls);
                if let Some(view) = calls.find(|view| view.call.id == result.result.call) {
                    view.result = Some(result);
                }
            }
            Update::Arguments { .. } | Update::ReplyEnded | Update::Custom(_) | Update::Ended(_) => {}
        }
    }

    fn change_reply(&mut self, change: impl FnOnce(&mut ReplyView)) {
        self.replies().next().map(change);
    }

    /// The latest comes first.
    fn replies(&mut self) -> impl Iterator<Item = &mut ReplyView> {
        self.entries
            .iter_mut()
            .rev()
            .filter_map(|entry| if let Entry::Reply(reply) = entry { Some(reply) } else { None })
    }
}
