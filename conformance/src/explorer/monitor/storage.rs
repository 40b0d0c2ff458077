//! Holding what a store has against what it said.

use keelwork_core::log::{Read, SessionLog};
use keelwork_core::{Incarnation, Result, Seq, SessionKey, event::Event};

use super::Promise;
use super::seen::{Stored, Traffic};
use super::violation::Violations;

/// The whole of one incarnation, or `None` if it is gone.
pub(super) async fn read(log: &dyn SessionLog, key: &SessionKey, incarnation: Incarnation) -> Result<Option<Stored>> {
    let Some(head) = log.head(key).await?.filter(|head| head.header.incarnation == incarnation) else {
        return Ok(None);
    };
    let (mut records, mut after) = (Vec::new(), Seq(0));
    while after < head.last_seq {
        let page = log.read(Read::new(key.clone(), after)).await?;
        let Some(last) = page.last().map(|record| record.seq).filter(|last| *last > after) else { break };
        records.extend(page.into_iter().filter(|record| record.seq <= head.last_seq));
        after = last;
    }
    Ok(Some(Stored { head, records }))
}

/// Checks a session's records, and returns its events.
pub(super) async fn check(log: &dyn SessionLog, traffic: &Traffic, found: &mut Violations) -> Result<Vec<Event>> {
    let id = &traffic.key.id;
    let stranger = log.head(&SessionKey::new("an owner of nothing", id)?).await?;
    if stranger.is_some() {
        found.add(Promise::OwnersAreApart, format!("another owner can read the head of session `{id}`"));
    }
    let stored = read(log, &traffic.key, traffic.incarnation).await?;
    if stored.is_some() && traffic.removed {
        found.add(Promise::AcknowledgedIsStored, format!("session `{id}` is still there after its removal"));
    }
    let Some(Stored { head, records }) = stored.as_ref().or(traffic.remains.as_ref()) else {
        found.add(Promise::AcknowledgedIsStored, format!("session `{id}` is gone, and nobody removed it"));
        return Ok(Vec::new());
    };

    if let Some(seq) = (1..=head.last_seq.0).find(|seq| records.get(*seq as usize - 1).is_none_or(|r| r.seq.0 != *seq))
    {
        found.add(Promise::GaplessJournal, format!("event {seq} of session `{id}` is missing or out of place"));
    }
    if head.revision > traffic.reachable {
        let seen = format!("session `{id}` is at revision {}, which no commit can have made", head.revision);
        found.add(Promise::ReadsNeverWrite, seen);
    }
    let mut written = traffic.acks.iter().flat_map(|ack| ack.written());
    if let Some((seq, entry)) =
        written.find(|(seq, entry)| !records.iter().any(|r| r.seq == *seq && r.entry == **entry))
    {
        let seen =
            format!("the store acknowledged `{}` as event {seq} of session `{id}`, and has not got it", entry.kind);
        found.add(Promise::AcknowledgedIsStored, seen);
    } else if let Some(ack) = traffic.acks.iter().find(|ack| ack.revision > head.revision) {
        let seen = format!("the store acknowledged revision {} of session `{id}`, and has not got it", ack.revision);
        found.add(Promise::AcknowledgedIsStored, seen);
    }
    records.iter().map(|record| Event::decode(id, record)).collect()
}
