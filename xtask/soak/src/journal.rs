//! The journals, read from the database's tables with no server in between.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use xtask::Cluster;

use crate::Result;
use crate::event::{Event, text_of, timestamp};
use crate::job::Script;

const QUERY: &str = "\
    SELECT json_build_object('session', id, 'seq', seq, 'turn', turn, 'at', r.at, 'type', r.kind,
                             'body', convert_from(payload, 'UTF8')::json)
    FROM keelwork.sessions s JOIN keelwork.records r ON session = number
    WHERE s.kind <> 'internal' ORDER BY session, seq";

/// Each session's events, by its id.
pub(crate) type Journals = BTreeMap<String, Vec<Event>>;

pub(crate) fn read(cluster: &Cluster) -> Result<Journals> {
    let mut journals = Journals::new();
    for line in cluster.query(QUERY)?.lines() {
        let mut row: Value = serde_json::from_str(line)?;
        let mut event = row["body"].take();
        for field in ["session", "seq", "turn", "type"].into_iter().filter(|field| !row[field].is_null()) {
            event[field] = row[field].clone();
        }
        let millis = row["at"].as_u64().ok_or("a record has no time")?;
        event["at"] = json!(timestamp(UNIX_EPOCH + Duration::from_millis(millis)));
        journals.entry(text_of(&row, "session").to_owned()).or_default().push(Event(event));
    }
    Ok(journals)
}

/// The events of one turn.
pub(crate) struct Turn<'a> {
    pub(crate) session: &'a str,
    pub(crate) number: u64,
    /// Its prompt, unless it answers a task's report.
    pub(crate) prompt: Option<String>,
    pub(crate) events: Vec<&'a Event>,
}

impl<'a> Turn<'a> {
    pub(crate) fn last(&self, kind: &str) -> Option<&'a Event> {
        self.events.iter().copied().rfind(|event| event.is(kind))
    }
}

/// Every turn, under the key of the job that its first message names. One that names none is under the empty key.
pub(crate) fn turns_by_job(journals: &Journals) -> BTreeMap<String, Vec<Turn<'_>>> {
    let mut jobs: BTreeMap<String, Vec<Turn<'_>>> = BTreeMap::new();
    for (session, journal) in journals {
        for number in journal.iter().filter(|event| event.is("turn.started")).filter_map(Event::turn) {
            let events: Vec<_> = journal.iter().filter(|event| event.turn() == Some(number)).collect();
            let message = events.iter().find(|event| event.is("user.message")).map(|event| event.text());
            let script = message.as_deref().and_then(Script::of);
            let key = script.as_ref().map_or("", |script| script.key);
            let prompt = script.as_ref().and_then(|script| script.prompt).map(str::to_owned);
            jobs.entry(key.to_owned()).or_default().push(Turn { session, number, prompt, events });
        }
    }
    jobs
}
