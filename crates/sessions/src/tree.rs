//! Forking a session, and removing one with its children.

use std::{collections::HashSet, sync::Arc};

use keelwork_core::event::{Event, EventBody, SessionForked};
use keelwork_core::log::{Create, Head, List, Record, Remove, RemoveOutcome, SessionKind};
use keelwork_core::{Error, Result, Role, Seq, SessionKey, sessions::Fork, state::SessionState};

use crate::change::{Shared, contended, read_only};
use crate::lease::{Document, Holding, busy};
use crate::rules::{Draft, close, standing};
use crate::store::{check_id, persist};

pub(crate) async fn fork(shared: &Shared, fork: Fork) -> Result<Head> {
    let (source, copy) = (&fork.session, fork.session.sibling(fork.id.clone()));
    check_id(&copy)?;
    let (head, folded) = shared.load(&shared.slots.slot(source)).await?;
    if let Some(kind) = folded.state.unreadable() {
        return Err(read_only(source, kind));
    }
    let first_left_out = match fork.turn {
        Some(number) if folded.state.turn(number).is_some_and(|turn| turn.ended.is_some()) => Some(number.next()),
        Some(number) => {
            let message = format!("session `{}` has no closed turn {number}; choose one that has ended", source.id);
            return Err(Error::new("turn.not_closed", message));
        }
        None => folded.state.last_turn().filter(|turn| turn.ended.is_none()).map(|turn| turn.number),
    };

    let (mut records, mut state) = (Vec::new(), SessionState::default());
    'copy: while (records.len() as u64) < head.last_seq.0 {
        for record in shared.store.page(&head, Seq(records.len() as u64)).await? {
            if first_left_out.is_some() && record.entry.turn >= first_left_out {
                break 'copy;
            }
            let event = Event::decode(&source.id, &record)?;
            state.apply(event.turn, &event.body);
            records.push(record);
        }
    }
    let mut state = Arc::new(state);
    let mut draft = Draft::new(&mut state);
    close::supersede(&mut draft)?;
    draft.push(None, EventBody::SessionForked(SessionForked::new(source.id.clone())))?;
    for staged in draft.events {
        records.push(Record::new(Seq(records.len() as u64 + 1), head.now, staged.entry));
    }

    let mut create = Create::new(copy.into());
    (create.header.kind, create.header.metadata, create.records) = (head.header.kind, head.header.metadata, records);
    create.header.parent = fork.parent;
    create.header.metadata.extend(fork.metadata);
    let created = persist(shared.give_up_at(), || shared.store.0.create(create.clone())).await?;
    if created.header.incarnation != create.header.incarnation {
        return Err(Error::new(
            "session.exists",
            format!("there is already a session `{}`; choose another id", fork.id),
        ));
    }
    Ok(created)
}

/// For the owner it reads no events, so that a session which is damaged or too new can still be removed.
pub(crate) async fn remove(shared: &Shared, session: &SessionKey, role: Role) -> Result<()> {
    let mut root = shared.store.head(session).await?;
    for _ in 0..20 {
        let incarnation = root.header.incarnation;
        if remove_once(shared, root, role).await? {
            return Ok(());
        }
        match shared.store.0.head(session).await? {
            Some(head) if head.header.incarnation == incarnation => root = head,
            _ => return Ok(()),
        }
    }
    Err(contended(session))
}

/// `false` if one of the family changed meanwhile.
async fn remove_once(shared: &Shared, root: Head, role: Role) -> Result<bool> {
    let family = family(shared, root).await?;
    for head in &family {
        let (slot, document) = (shared.slots.slot(&head.header.key), Document::of(head).unwrap_or_default());
        if shared.holding(&slot, head, &document).await != Holding::Free {
            return Err(busy(&head.header.key));
        }
        // A state that is newer than `head` is harmless, since the removal then meets a conflict.
        if role < Role::Owner && head.header.kind == SessionKind::Conversation {
            match shared.load(&slot).await {
                Ok((latest, folded)) => standing::check_approvals(role, &folded.state, latest.now)?,
                Err(error) if error.code() == "session.not_found" => return Ok(false),
                Err(error) => return Err(error),
            }
        }
    }
    // Children first, so that after a crash what is left can still be found.
    for Head { header, revision, .. } in family.iter().rev() {
        let remove = Remove::new(header.key.clone(), header.incarnation, *revision);
        if persist(shared.give_up_at(), || shared.store.0.remove(remove.clone())).await? == RemoveOutcome::Conflict {
            return Ok(false);
        }
        shared.cache.lock().take(&header.key);
    }
    Ok(true)
}

/// `root` and its descendants, each after its parent.
async fn family(shared: &Shared, root: Head) -> Result<Vec<Head>> {
    let (mut seen, mut family, mut next) = (HashSet::from([root.header.key.id.clone()]), vec![root], 0);
    while let Some(parent) = family.get(next).map(|head| head.header.key.clone()) {
        let mut list = List::new(parent.owner);
        (list.kind, list.parent, next) = (None, Some(parent.id), next + 1);
        loop {
            let page = shared.store.0.list(list.clone()).await?;
            list.after = page.items.last().map(|head| head.header.key.id.clone());
            family.extend(page.items.into_iter().filter(|head| seen.insert(head.header.key.id.clone())));
            if !page.has_more {
                break;
            }
        }
    }
    Ok(family)
}
