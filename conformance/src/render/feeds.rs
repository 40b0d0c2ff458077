//! What a [`Feeds`](keelwork_render::Feeds) promises.

use futures_util::{StreamExt, future::try_join3};
use keelwork_core::event::{Custom, Event, EventBody};
use keelwork_core::message::AssistantMessage;
use keelwork_core::sessions::{RecordEvent, RemoveSession};
use keelwork_core::{Seq, SessionKey, model::DeltaKind, turn::Ending};
use keelwork_render::{Feed, Follow, Frame, Projection};
use serde_json::json;

use super::{Process, Subject, refusal, shared};
use crate::{Checked, Failure};

kit! { $ feeds_tests, render::feeds::kit, dyn Subject;
    backlog_precedes_ready: "A feed gives the stored events after its cursor, and then says that it is ready.",
    other_processes_are_followed: "A feed gives what another process stores.",
    racing_writers_leave_no_gap_or_repeat: "A feed that begins amid writers gives each stored event once, in order.",
    live_events_come_in_place: "Live events come after the stored events before them.",
    replayed_message_is_not_followed_by_its_deltas: "No live event comes after the stored event that replaces it.",
    reply_is_joined_midway: "A feed that begins in mid-reply gives the text so far and then the rest, in any process.",
    projection_sees_every_event: "The projection applies to the backlog, to what follows and to pages.",
    pages_cover_the_journal: "Pages that follow each other's cursors give each event once, and say if more follow.",
    idle_reader_loses_nothing_stored: "A reader that stops holds up no turn, and later gets every stored event.",
    bad_requests_are_refused: "Another owner's session is not found, and a cursor past the end is refused.",
    removal_ends_the_feed: "A feed of a removed session fails, and never goes on into another of the same name.",
}

async fn note(process: &Process, key: &SessionKey, count: usize) -> Checked {
    for _ in 0..count {
        process.sessions.record(RecordEvent::new(key.clone(), Custom::new("host.note", &json!({}))?)).await?;
    }
    Ok(())
}

async fn follow(process: &Process, key: &SessionKey, after: u64) -> Checked<Feed> {
    Ok(process.feeds.follow(Follow::new(key.clone(), Seq(after))).await?)
}

async fn next(feed: &mut Feed) -> Checked<Frame> {
    Ok(feed.next().await.ok_or_else(|| Failure::new("the feed ended with no error"))??)
}

/// The events up to the stored event `last`.
async fn through(feed: &mut Feed, last: u64) -> Checked<Vec<Event>> {
    let mut events = Vec::new();
    while events.last().is_none_or(|event: &Event| event.seq < Some(Seq(last))) {
        if let Frame::Event(event) = next(feed).await? {
            events.push(event);
        }
    }
    Ok(events)
}

fn seqs(events: &[Event]) -> Vec<u64> {
    events.iter().filter_map(|event| Some(event.seq?.0)).collect()
}

fn reply(text: &str) -> EventBody {
    EventBody::AssistantMessage(AssistantMessage::new("kit:model", text))
}

async fn backlog_precedes_ready(subject: &dyn Subject) -> Checked {
    let (key, here, _) = shared(subject).await?;
    note(&here, &key, 5).await?;
    let mut feed = follow(&here, &key, 2).await?;
    for expected in 3..=5 {
        let frame = next(&mut feed).await?;
        ensure!(
            matches!(&frame, Frame::Event(event) if event.seq == Some(Seq(expected))),
            "{frame:?} came for {expected}"
        );
    }
    ensure_eq!(next(&mut feed).await?, Frame::Ready(Seq(5)), "the frame after the backlog");
    Ok(())
}

async fn other_processes_are_followed(subject: &dyn Subject) -> Checked {
    let (key, here, there) = shared(subject).await?;
    let mut feed = follow(&here, &key, 0).await?;
    for seq in 1..=3 {
        note(&there, &key, 1).await?;
        ensure_eq!(seqs(&through(&mut feed, seq).await?), [seq], "what came");
    }
    Ok(())
}

async fn racing_writers_leave_no_gap_or_repeat(subject: &dyn Subject) -> Checked {
    let (key, here, there) = shared(subject).await?;
    note(&here, &key, 10).await?;
    let reading = async { through(&mut follow(&here, &key, 0).await?, 70).await };
    let (events, ..) = try_join3(reading, note(&here, &key, 30), note(&there, &key, 30)).await?;
    ensure_eq!(seqs(&events), Vec::from_iter(1..=70), "the order of events");
    Ok(())
}

async fn live_events_come_in_place(subject: &dyn Subject) -> Checked {
    let (key, here, _) = shared(subject).await?;
    let mut feed = follow(&here, &key, 0).await?;
    let turn = here.hold(&key).await?;
    turn.emit_delta(DeltaKind::Text, "Hi");
    turn.append(reply("Hi"))?;
    turn.end(Ending::Completed).await?;
    let events = through(&mut feed, 4).await?;
    let expected = ["turn.started", "user.message", "assistant.delta", "assistant.message", "turn.ended"];
    ensure_eq!(events.iter().map(Event::kind).collect::<Vec<_>>(), expected, "the order of events");
    Ok(())
}

async fn replayed_message_is_not_followed_by_its_deltas(subject: &dyn Subject) -> Checked {
    let (key, here, _) = shared(subject).await?;
    let turn = here.hold(&key).await?;
    // The backlog is read only now, when the journal holds more than it did as the feed began.
    let mut feed = follow(&here, &key, 0).await?;
    turn.emit_delta(DeltaKind::Text, "Hi");
    turn.append(reply("Hi"))?;
    turn.flush().await?;
    through(&mut feed, 3).await?;
    turn.end(Ending::Completed).await?;
    ensure_eq!(through(&mut feed, 4).await?.iter().map(Event::kind).collect::<Vec<_>>(), ["turn.ended"], "the rest");
    Ok(())
}

/// The text of the next deltas, until there are `bytes` of it.
async fn deltas(feed: &mut Feed, bytes: usize) -> Checked<String> {
    let mut text = String::new();
    while text.len() < bytes {
        if let Frame::Event(event) = next(feed).await? {
            text.extend(event.text_delta());
        }
    }
    Ok(text)
}

async fn reply_is_joined_midway(subject: &dyn Subject) -> Checked {
    let (key, here, there) = shared(subject).await?;
    let turn = here.hold(&key).await?;
    let mut written = String::new();
    let mut feeds = Vec::new();
    for (process, more) in [(&here, "Once "), (&there, "upon "), (&there, "a time, éé ")] {
        // A long reply, of which a store may hold only the end.
        let more = more.repeat(2000);
        turn.emit_delta(DeltaKind::Text, &more);
        written.push_str(&more);
        for feed in &mut feeds {
            ensure!(deltas(feed, more.len()).await? == more, "a feed that was following got other text");
        }
        let mut feed = follow(process, &key, 0).await?;
        ensure!(deltas(&mut feed, written.len()).await? == written, "a new feed got other text than that so far");
        feeds.push(feed);
    }
    turn.append(reply(&written))?;
    turn.end(Ending::Completed).await?;
    for feed in &mut feeds {
        let rest = through(feed, 4).await?;
        ensure_eq!(Vec::from_iter(rest.iter().map(Event::kind)), ["assistant.message", "turn.ended"], "the rest");
    }
    Ok(())
}

async fn projection_sees_every_event(subject: &dyn Subject) -> Checked {
    let (key, here, _) = shared(subject).await?;
    let mut request = Follow::new(key.clone(), Seq(0));
    request.projection = Projection::new(|event| (event.seq?.0 % 2 == 0).then(|| reply("shown")));
    note(&here, &key, 3).await?;
    let page = here.feeds.page(request.clone(), 10).await?;
    ensure_eq!((seqs(&page.events), page.cursor), (vec![2], Seq(3)), "the page and its cursor");
    let mut feed = here.feeds.follow(request).await?;
    let mut events = through(&mut feed, 2).await?;
    ensure_eq!(next(&mut feed).await?, Frame::Ready(Seq(3)), "the frame after the backlog");
    note(&here, &key, 3).await?;
    events.extend(through(&mut feed, 6).await?);
    ensure_eq!(seqs(&events), [2, 4, 6], "what was shown");
    ensure!(events.iter().all(|event| event.body == reply("shown")), "a body was not replaced in {events:?}");
    Ok(())
}

async fn pages_cover_the_journal(subject: &dyn Subject) -> Checked {
    let (key, here, there) = shared(subject).await?;
    note(&there, &key, 6).await?;
    let mut seen = Vec::new();
    while seen.len() < 6 {
        let page = here.feeds.page(Follow::new(key.clone(), Seq(seen.len() as u64)), 3).await?;
        ensure!((1..=3).contains(&page.events.len()), "a page of at most 3 has {} events", page.events.len());
        seen.extend(seqs(&page.events));
        ensure_eq!((page.cursor.0, page.has_more), (seen.len() as u64, seen.len() < 6), "the cursor and `has_more`");
    }
    ensure_eq!(seen, Vec::from_iter(1..=6), "the events");
    Ok(())
}

async fn idle_reader_loses_nothing_stored(subject: &dyn Subject) -> Checked {
    let (key, here, _) = shared(subject).await?;
    let mut feed = follow(&here, &key, 0).await?;
    next(&mut feed).await?;
    let turn = here.hold(&key).await?;
    turn.append_all(vec![Custom::new("host.note", &json!({}))?.into(); 1500])?;
    turn.end(Ending::Completed).await?;
    ensure!(seqs(&through(&mut feed, 1503).await?) == Vec::from_iter(1..=1503), "events were lost or repeated");
    Ok(())
}

async fn bad_requests_are_refused(subject: &dyn Subject) -> Checked {
    let (key, here, _) = shared(subject).await?;
    let foreign = Follow::new(SessionKey::new("bob", &key.id)?, Seq(0));
    for (request, code) in [(foreign, "session.not_found"), (Follow::new(key, Seq(1)), "feed.cursor_ahead")] {
        ensure_eq!(refusal(here.feeds.page(request.clone(), 1).await).as_deref(), Some(code), "a page's error");
        ensure_eq!(refusal(here.feeds.follow(request).await).as_deref(), Some(code), "a feed's error");
    }
    Ok(())
}

async fn removal_ends_the_feed(subject: &dyn Subject) -> Checked {
    let (key, here, _) = shared(subject).await?;
    note(&here, &key, 1).await?;
    let mut feed = follow(&here, &key, 1).await?;
    next(&mut feed).await?;
    let mut stale = Follow::new(key.clone(), Seq(1));
    stale.incarnation = Some(here.sessions.head(&key).await?.header.incarnation);
    here.sessions.remove(RemoveSession::new(key.clone())).await?;
    here.sessions.open(key.clone().into()).await?;
    note(&here, &key, 3).await?;
    ensure_eq!(feed.next().await.and_then(refusal).as_deref(), Some("session.not_found"), "the feed's error");
    let page = refusal(here.feeds.page(stale.clone(), 10).await);
    ensure_eq!(page.as_deref(), Some("session.not_found"), "the error of a page of the removed incarnation");
    let feed = refusal(here.feeds.follow(stale).await);
    ensure_eq!(feed.as_deref(), Some("session.not_found"), "the error of a new feed of the removed incarnation");

    let mut bare = Follow::new(key.clone(), Seq(1));
    let page = refusal(here.feeds.page(bare.clone(), 10).await);
    ensure_eq!(page.as_deref(), Some("feed.stale_cursor"), "the error of a page after a cursor with no incarnation");
    let feed = refusal(here.feeds.follow(bare.clone()).await);
    ensure_eq!(feed.as_deref(), Some("feed.stale_cursor"), "the error of a feed after a cursor with no incarnation");
    bare.incarnation = Some(here.sessions.head(&key).await?.header.incarnation);
    ensure_eq!(here.feeds.page(bare, 10).await?.events.len(), 2, "the events after a cursor of the new incarnation");
    let whole = here.feeds.page(Follow::new(key, Seq(0)), 10).await?;
    ensure_eq!(whole.events.len(), 3, "the events of the new session from its start");
    Ok(())
}
