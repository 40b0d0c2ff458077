//! The ids of a page's messages.
//!
//! An edit keeps a message's id, and a key is never used twice. So a turn's key is `chat:AFTER:RUN:MESSAGE`, with the
//! number of the turn before it and a digest of the request's own id. Copies of one request get one key, and so one turn.

use std::borrow::Cow;

use keelwork_core::{Digest, Key, Result, Seq, TurnNumber, state::TurnState};

const PREFIX: &str = "chat:";
const STEERING: &str = "steer-";

pub(super) fn key(after: Option<TurnNumber>, run: &str, message: &str) -> Result<Key> {
    Key::new(format!("{PREFIX}{}:{}:{message}", after.map_or(0, |turn| turn.0), tag(run)))
}

/// The id of the message that began `turn`. A turn that no page began gives it its key, or else its number.
pub(crate) fn of_message(turn: &TurnState) -> Cow<'_, str> {
    match &turn.started.key {
        Some(key) => split(key).map_or(key.as_str(), |(_, message)| message).into(),
        None => format!("turn-{}", turn.number).into(),
    }
}

/// The id of a message that steered a turn, and was stored at `seq`.
pub(super) fn of_steering(seq: Seq) -> String {
    format!("{STEERING}{seq}")
}

pub(super) fn is_of_steering(id: &str) -> bool {
    id.strip_prefix(STEERING).is_some_and(|seq| seq.parse::<u64>().is_ok())
}

/// Whether the request with the id `run` began `turn`.
pub(crate) fn was_begun_by(turn: &TurnState, run: &str) -> bool {
    turn.started.key.as_ref().and_then(split).is_some_and(|(its_run, _)| its_run == tag(run))
}

fn tag(run: &str) -> String {
    Digest::of(run.as_bytes()).to_string()[..8].to_owned()
}

/// The run's tag and the message's id.
fn split(key: &Key) -> Option<(&str, &str)> {
    let (_after, rest) = key.as_str().strip_prefix(PREFIX)?.split_once(':')?;
    rest.split_once(':')
}
