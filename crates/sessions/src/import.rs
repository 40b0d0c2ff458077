//! Making a session from a conversation that took place elsewhere.

use std::{sync::Arc, time::Duration};

use keelwork_core::event::{EventBody, TurnEnded, TurnStarted, TurnStatus};
use keelwork_core::log::{Create, Head, Labels, Record};
use keelwork_core::message::{AssistantMessage, Part, Parts, UserMessage};
use keelwork_core::sessions::{Author, Import, ImportedMessage, Relabel};
use keelwork_core::{Error, Principal, Result, Seq, Timestamp, TurnNumber, label, state::SessionState};

use crate::change::Shared;
use crate::rules::{Staged, check_message};
use crate::store::{check_id, check_owner};

/// How far the clock that dated a message may be ahead of this one.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

pub(crate) async fn import(shared: &Shared, import: Import) -> Result<Head> {
    let Import { mut header, title, messages, principal, is_trusted, .. } = import;
    check_id(&header.key)?;
    check_owner(&header)?;
    let mut labels = header.labels.iter().fold(Relabel::new(), |labels, (name, value)| labels.set(name, value));
    labels.title = title;
    header.labels = labels.apply(&Labels::new())?;
    let dates = dates_of(&messages, Timestamp::now())?;
    let started = Arc::new(TurnStarted::new(principal.unwrap_or_else(|| Principal::owner(&header.key.owner))));

    let mut journal = Journal { create: Create::new(header), state: SessionState::default(), turn: TurnNumber(0) };
    for (place, (message, at)) in messages.iter().zip(dates.iter().copied()).enumerate() {
        check(message).map_err(|error| about(place, error.code(), error.message()))?;
        match message.author {
            Author::User => {
                let mut input = UserMessage::new(message.parts.clone());
                input.untrusted = !is_trusted;
                journal.turn = journal.turn.next();
                journal.push(at, EventBody::TurnStarted(started.clone()))?;
                journal.push(at, EventBody::UserMessage(input))?;
            }
            Author::Assistant => {
                let reply = AssistantMessage::new(Import::MODEL, message.parts.text().into_owned());
                journal.push(at, EventBody::AssistantMessage(reply))?;
            }
        }
        if messages.get(place + 1).is_none_or(|next| next.author == Author::User) {
            let status = if message.author == Author::User { TurnStatus::Cancelled } else { TurnStatus::Completed };
            journal.push(at, EventBody::TurnEnded(TurnEnded::new(status)))?;
        }
    }

    let Journal { mut create, state, .. } = journal;
    create.dates = dates.first().zip(dates.last()).map(|(first, last)| *first..=*last);
    if let Some(labels) = label::derive(&state, &create.header.labels) {
        create.header.labels = labels;
    }
    shared.store.create_new(&create, shared.give_up_at()).await
}

struct Journal {
    create: Create,
    state: SessionState,
    turn: TurnNumber,
}

impl Journal {
    fn push(&mut self, at: Timestamp, event: EventBody) -> Result<()> {
        let staged = Staged::new(Some(self.turn), event)?;
        self.state.apply(Some(self.turn), &staged.body);
        self.create.records.push(Record::new(Seq(self.create.records.len() as u64 + 1), at, staged.entry));
        self.create.blobs.extend(staged.blobs);
        Ok(())
    }
}

/// The date of each message, if together they can be a conversation.
fn dates_of(messages: &[ImportedMessage], now: Timestamp) -> Result<Vec<Timestamp>> {
    if messages.len() > Import::MAX_MESSAGES {
        let message = format!("the history has over {} messages; import only the latest ones", Import::MAX_MESSAGES);
        return Err(Error::new(INVALID, message));
    }
    if messages.first().is_none_or(|first| first.author != Author::User) {
        return Err(Error::new(
            INVALID,
            "a history must begin with a user's message; leave out any greeting before it",
        ));
    }
    let mut latest = messages.iter().find_map(|message| message.at).unwrap_or(now);
    let mut dates = Vec::with_capacity(messages.len());
    for (place, message) in messages.iter().enumerate() {
        let at = message.at.unwrap_or(latest);
        if at < latest {
            return Err(about(place, INVALID, &format!("its date, {at}, is before {latest}; put the oldest first")));
        }
        if at > now + CLOCK_SKEW {
            return Err(about(place, INVALID, &format!("its date, {at}, is in the future")));
        }
        latest = at;
        dates.push(at.min(now));
    }
    Ok(dates)
}

const INVALID: &str = "input.invalid_history";

fn check(message: &ImportedMessage) -> Result<()> {
    if message.author == Author::Assistant && !is_plain_text(&message.parts) {
        return Err(Error::new("input.invalid_part", "an imported reply can hold only plain text"));
    }
    check_message(&message.parts)
}

fn is_plain_text(parts: &Parts) -> bool {
    parts.iter().all(|part| matches!(part, Part::Text(text) if text.source.is_none()))
}

fn about(place: usize, code: &str, cause: &str) -> Error {
    Error::new(code.to_owned(), format!("message {} of the history: {cause}", place + 1))
}
