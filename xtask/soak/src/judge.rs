//! Whether the promises were kept, and whether the faults put them to the test. It does no I/O.

use std::collections::BTreeMap;

use crate::faults::{Fault, Kind};
use crate::{client::Sent, http::Frame};

/// All that a run leaves behind. Feeds and journals are in the order of the sessions.
#[derive(Clone)]
pub(crate) struct Evidence {
    pub(crate) planned: usize,
    pub(crate) turns: BTreeMap<String, Sent>,
    /// The key that the tool wrote each time that it ran.
    pub(crate) effects: Vec<String>,
    pub(crate) feeds: Vec<Vec<Frame>>,
    pub(crate) journals: Vec<Vec<Frame>>,
    pub(crate) faults: Vec<Fault>,
}

impl Evidence {
    /// A sentence for each thing that went wrong.
    pub(crate) fn breaches(&self) -> Vec<String> {
        let turns = self.turns.iter().filter_map(|(key, sent)| Some(format!("{key} {}", self.turn(key, sent).err()?)));
        let mut found: Vec<_> = turns.collect();
        for (session, (feed, journal)) in self.feeds.iter().zip(&self.journals).enumerate() {
            found.extend(feed_breach(feed, journal).map(|breach| format!("the feed of session {session} {breach}")));
        }
        let strays = self.effects.iter().filter(|key| !self.turns.contains_key(*key));
        found.extend(strays.map(|key| format!("nobody asked for the effect {key:?}")));
        if self.turns.len() != self.planned {
            found.push(format!("{} turns were sent, not {}", self.turns.len(), self.planned));
        }
        let misses = Kind::ALL.into_iter().filter(|kind| self.hits(*kind) == 0);
        found.extend(misses.map(|kind| format!("no turn in flight was hit by this fault: {}", kind.name())));
        if self.unknown().next().is_none() {
            found.push("no fault fell between a dispatch and its result".into());
        }
        found
    }

    pub(crate) fn figures(&self) -> String {
        let stored = || self.journals.iter().flatten();
        let unknown_that_ran = self.unknown().filter(|key| self.effects.contains(key)).count();
        let mut lines = vec![
            format!("turns sent: {}", self.turns.len()),
            format!("requests for them: {}", self.turns.values().map(|sent| sent.requests).sum::<usize>()),
            format!("turns completed: {}", stored().filter(|frame| frame.completes()).count()),
            format!("resumptions: {}", stored().filter(|frame| frame.is("turn.resumed")).count()),
            format!("effects: {}", self.effects.len()),
            format!("calls left unknown: {} ({unknown_that_ran} had their effect)", self.unknown().count()),
            format!("events stored: {}", stored().count()),
            format!("events followed: {}", self.feeds.iter().flatten().count()),
        ];
        lines.extend(Kind::ALL.map(|kind| {
            let times = self.faults.iter().filter(|fault| fault.kind == kind).count();
            format!("{}: {times} times, hitting {} turns", kind.name(), self.hits(kind))
        }));
        lines.join("\n")
    }

    /// The stored events of each turn that was begun with `key`.
    fn story(&self, key: &str) -> Vec<&Frame> {
        let journal = &self.journals[self.turns[key].session];
        let starts = journal.iter().filter(|frame| frame.is("turn.started") && frame.key.as_deref() == Some(key));
        starts.flat_map(|start| journal.iter().filter(|frame| frame.turn == start.turn)).collect()
    }

    fn turn(&self, key: &str, sent: &Sent) -> Result<(), String> {
        let (story, effects) = (self.story(key), self.effects.iter().filter(|effect| *effect == key).count());
        let all = |kind| Vec::from_iter(story.iter().filter(|frame| frame.is(kind)));
        let fail = |what: String| {
            let step = |frame: &&Frame| match frame.outcome.as_ref().or(frame.status.as_ref()) {
                Some(end) => format!(" {}:{end}", frame.r#type),
                None => format!(" {}", frame.r#type),
            };
            let (steps, error) = (story.iter().map(step).collect::<String>(), sent.last_error.as_deref());
            Err(format!("{what}; stored:{steps}; its client's last error: {}", error.unwrap_or("none")))
        };
        if effects > 1 {
            return fail(format!("had its effect {effects} times"));
        }
        let number = match (&all("turn.started")[..], sent.acknowledged_as.is_empty()) {
            ([start], _) => start.turn,
            ([], true) => return fail("was never accepted".into()),
            ([], false) => return fail("was acknowledged and is lost".into()),
            (starts, _) => return fail(format!("began {} turns", starts.len())),
        };
        if sent.acknowledged_as.iter().any(|told| Some(*told) != number) {
            return fail(format!("was acknowledged as {:?} and is stored as {number:?}", sent.acknowledged_as));
        }
        let says_key = |kind| all(kind).last().is_some_and(|message| message.whole["parts"][0]["text"] == key);
        if !all("turn.ended").last().is_some_and(|end| end.completes()) {
            return fail("did not complete".into());
        }
        if !says_key("user.message") || !says_key("assistant.message") || sent.replies.iter().any(|reply| reply != key)
        {
            return fail(format!("has another's message or reply; its client was told {:?}", sent.replies));
        }
        let results: Vec<_> = all("tool.result").iter().map(|result| result.status.as_deref()).collect();
        match (all("tool.dispatched").len(), &results[..], effects) {
            (1, [Some("ok")], 1) | (1, [Some("unknown")], _) => Ok(()),
            _ => fail(format!("has a record of its call that does not fit its {effects} effects")),
        }
    }

    /// The keys of the turns whose call has an unknown outcome.
    fn unknown(&self) -> impl Iterator<Item = &String> {
        self.turns.keys().filter(|key| self.story(key).iter().any(|frame| frame.status.as_deref() == Some("unknown")))
    }

    /// How many turns the journals show to have been hit: taken over after a server's fault, or ended after the
    /// database's.
    fn hits(&self, kind: Kind) -> usize {
        let proof = if matches!(kind, Kind::Kill | Kind::Pause) { "turn.resumed" } else { "turn.ended" };
        let was_hit =
            |fault: &Fault, key: &str| self.story(key).iter().any(|at| at.is(proof) && at.at > Some(fault.at));
        let faults = self.faults.iter().filter(|fault| fault.kind == kind);
        faults.map(|fault| fault.aimed_at.iter().filter(|key| was_hit(fault, key)).count()).sum()
    }
}

fn feed_breach(feed: &[Frame], journal: &[Frame]) -> Option<String> {
    if let Some((frame, due)) = feed.iter().zip(1..).find(|(frame, due)| frame.seq != Some(*due)) {
        return Some(format!("has a gap or a repeat: event {} came in place of {due}", frame.whole["seq"]));
    }
    if let Some((sent, stored)) = feed.iter().zip(journal).find(|(sent, stored)| sent.whole != stored.whole) {
        return Some(format!("sent {}, but the journal has {}", sent.whole, stored.whole));
    }
    (feed.len() != journal.len()).then(|| format!("has {} events, and its journal {}", feed.len(), journal.len()))
}

#[cfg(test)]
mod tests {
    use keelwork::Timestamp;
    use serde_json::json;

    use super::*;

    /// One turn, which every kind of fault hit.
    fn sound() -> Evidence {
        let parts = json!([{"text": "k"}]);
        let events = [
            json!({"type": "turn.started", "key": "k"}),
            json!({"type": "user.message", "parts": parts}),
            json!({"type": "tool.dispatched"}),
            json!({"type": "tool.result", "status": "unknown"}),
            json!({"type": "turn.resumed"}),
            json!({"type": "assistant.message", "parts": parts}),
            json!({"type": "turn.ended", "outcome": "completed"}),
        ];
        let stored = events.into_iter().zip(1..).map(|(mut event, seq)| {
            (event["seq"], event["turn"], event["at"]) = (json!(seq), json!(1), json!(Timestamp::from_millis(seq)));
            Frame::of(event).unwrap()
        });
        let journals = vec![stored.collect()];
        let sent = Sent { acknowledged_as: vec![1], replies: vec!["k".into()], ..Sent::default() };
        let faults = Kind::ALL.map(|kind| Fault { kind, at: Timestamp::from_millis(3), aimed_at: vec!["k".into()] });
        let (turns, effects) = ([("k".into(), sent)].into(), vec!["k".into()]);
        Evidence { planned: 1, turns, effects, feeds: journals.clone(), journals, faults: faults.into() }
    }

    #[test]
    fn each_broken_promise_and_each_harmless_fault_is_a_breach() {
        assert_eq!(sound().breaches(), [""; 0]);
        type Damage = fn(&mut Evidence);
        let cases: [(Damage, &str); 14] = [
            (|run| run.effects.push("k".into()), "had its effect 2 times"),
            (|run| run.effects.push("other".into()), "nobody asked"),
            (|run| run.journals[0].clear(), "acknowledged and is lost"),
            (|run| run.journals[0].truncate(6), "did not complete"),
            (|run| run.journals[0][2].r#type.clear(), "does not fit its 1 effects"),
            (|run| run.turns.values_mut().for_each(|sent| sent.acknowledged_as.push(2)), "acknowledged as [1, 2]"),
            (|run| run.turns.values_mut().for_each(|sent| sent.replies.push("j".into())), "another's message"),
            (|run| _ = run.feeds[0].remove(2), "event 4 came in place of 3"),
            (|run| run.feeds[0].extend_from_within(6..), "event 7 came in place of 8"),
            (|run| run.feeds[0].truncate(6), "has 6 events"),
            (|run| run.feeds[0][0].whole["key"] = json!("j"), "but the journal has"),
            (|run| run.faults[1].at = Timestamp::from_millis(5), "hit by this fault: server paused"),
            (|run| run.journals[0][3].status = Some("ok".into()), "no fault fell"),
            (|run| run.planned = 2, "1 turns were sent"),
        ];
        for (damage, expected) in cases {
            let mut run = sound();
            damage(&mut run);
            assert!(run.breaches().iter().any(|breach| breach.contains(expected)), "{expected}: {:?}", run.breaches());
        }
    }
}
