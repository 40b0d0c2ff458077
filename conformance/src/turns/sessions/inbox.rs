//! Messages that arrive while a session may be busy.

use keelwork_core::event::{EventBody, InboxDelivered, Origin};
use keelwork_core::message::AssistantMessage;
use keelwork_core::sessions::{Begun, Cancel, Deliver, Start};
use keelwork_core::{Error, Principal, TurnNumber, turn::Ending};

use super::{Subject, two};
use crate::Checked;
use crate::turns::rig::{answer, code};

pub(super) fn entry(id: &str) -> Checked<InboxDelivered> {
    Ok(InboxDelivered::new(id.parse()?, format!("message {id}"), Principal::owner("ada")))
}

pub(super) async fn inbox_takes_each_id_once(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let turn = here.ask("work").await?;
    ensure!(
        there.sessions.deliver(Deliver::new(there.key.clone(), entry("a")?)).await?,
        "a new entry was taken for a repeat"
    );
    ensure!(
        !here.sessions.deliver(Deliver::new(here.key.clone(), entry("a")?)).await?,
        "a waiting entry was taken again"
    );
    ensure!(matches!(there.begin(Start::Due).await?, Begun::Idle), "an entry began a turn while one was in flight");
    answer(turn, "done").await?;

    ensure!(there.is_due().await?, "a session with a waiting entry is not due");
    let turn = there.hold(Start::Due).await?;
    ensure_eq!(turn.info().started.origin, Origin::Inbox, "the origin of the entry's turn");
    answer(turn, "read").await?;
    ensure!(
        !here.sessions.deliver(Deliver::new(here.key.clone(), entry("a")?)).await?,
        "an answered entry was taken again"
    );
    ensure_eq!(here.transcript().await?, ["work", "done", "message a", "read"], "the history");
    ensure!(!here.is_due().await?, "a session with nothing waiting is due");
    Ok(())
}

pub(super) async fn inbox_is_bounded(subject: &dyn Subject) -> Checked {
    let (here, _) = two(subject).await?;
    for id in 0..20 {
        here.sessions.deliver(Deliver::new(here.key.clone(), entry(&id.to_string())?)).await?;
    }
    ensure_eq!(
        code(here.sessions.deliver(Deliver::new(here.key.clone(), entry("last")?)).await),
        "inbox.full",
        "the 21st entry"
    );
    here.exchange(Start::Due, "read").await?;
    ensure!(
        here.sessions.deliver(Deliver::new(here.key.clone(), entry("last")?)).await?,
        "a refused entry counts as delivered"
    );
    Ok(())
}

pub(super) async fn inbox_entry_whose_turn_fails_is_dropped(subject: &dyn Subject) -> Checked {
    let (here, _) = two(subject).await?;
    here.sessions.deliver(Deliver::new(here.key.clone(), entry("a")?)).await?;
    here.hold(Start::Due).await?.end(Ending::Failed(Error::new("model.auth", "no"))).await?;
    ensure_eq!(here.count("inbox.dropped").await?, 1, "the number of dropped entries");
    ensure!(!here.is_due().await?, "a session is due for a dropped entry");
    ensure_eq!(here.transcript().await?, ["message a"], "the history after that");

    here.sessions.deliver(Deliver::new(here.key.clone(), entry("b")?)).await?;
    let turn = here.hold(Start::Due).await?;
    here.sessions.cancel(Cancel::new(here.key.clone())).await?;
    turn.end(Ending::ProviderAway(Error::new("model.server", "down"))).await?;
    let state = here.sessions.state(&here.key).await?;
    let retry = state.last_turn().and_then(|turn| turn.retry());
    ensure_eq!(retry, None, "the retry of a turn that was cancelled as it failed");
    Ok(())
}

pub(super) async fn steering_reaches_the_holder(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    ensure_eq!(
        code(there.sessions.steer(Deliver::new(there.key.clone(), entry("a")?)).await),
        "turn.not_running",
        "steering nothing"
    );
    let turn = here.ask("work").await?;
    there.sessions.steer(Deliver::new(there.key.clone(), entry("a")?)).await?;
    turn.append(EventBody::AssistantMessage(AssistantMessage::new("kit:model", "done")))?;
    turn.flush().await?;
    let steers: Vec<_> = turn.with_state(|state| state.inbox().iter().map(|entry| entry.steers).collect());
    ensure_eq!(steers, [Some(TurnNumber::FIRST)], "the entries that the holder sees after its next commit");

    turn.end(Ending::Completed).await?;
    ensure!(there.is_due().await?, "a session with unread steering is not due");
    there.exchange(Start::Due, "read").await?;
    ensure_eq!(here.transcript().await?, ["work", "done", "message a", "read"], "the history");
    Ok(())
}
