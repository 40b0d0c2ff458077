//! Pages of events, and a client's merging of them.

use keelwork_guided::*;

use crate::device::{ada, observed, refused, rig};
use crate::store::Probe;

#[tokio::test]
async fn every_cursor_gives_the_events_after_it() {
    let (tasks, ..) = rig();
    let mut task = observed(&tasks).await;
    while task.revision < 300 {
        task = tasks.observe(&task).await.unwrap();
    }
    for (after, first, cursor) in
        [(None, 0, 127), (Some(0), 1, 128), (Some(171), 172, 299), (Some(172), 173, 300), (Some(255), 256, 300)]
    {
        let page = tasks.events(&task, after).await.unwrap();
        assert!(page.events.iter().map(|event| event.revision).eq(first..=cursor), "after {after:?}");
        assert_eq!((page.cursor, page.has_more), (cursor, cursor < 300));
    }
    let last = tasks.events(&task, Some(300)).await.unwrap();
    assert_eq!((last.events.len(), last.cursor, last.has_more), (0, 300, false));
    refused(tasks.events(&task, Some(301)).await, "task.invalid");
}

#[tokio::test]
async fn stored_gap_is_corruption() {
    let (tasks, device, log) = rig();
    let task = tasks.pause(&observed(&tasks).await).await.unwrap();
    let damaged = device.on(Probe::hiding(&log, Some(r#""kind":"observe""#)));
    refused(damaged.events(&task, None).await, "store.corrupt");
    refused(damaged.history(&ada()).await, "store.corrupt");
}

#[tokio::test]
async fn merger_ignores_repeats_and_refuses_what_does_not_fit() {
    let (tasks, ..) = rig();
    let task = tasks.pause(&observed(&tasks).await).await.unwrap();
    let early = tasks.events(&task, None).await.unwrap();
    let task = tasks.cancel(&tasks.resume(&task).await.unwrap()).await.unwrap();
    let page = async |after| tasks.events(&task, Some(after)).await.unwrap();
    let overlapping = page(0).await;
    let next = page(2).await;
    let late = page(3).await;
    let empty = page(4).await;
    let foreign = tasks.events(&observed(&tasks).await, None).await.unwrap();

    let mut feed = GuidedFeed::new(task.id);
    refused(feed.merge(&overlapping), "task.invalid_page");
    assert_eq!(feed.merge(&early).unwrap().len(), 3);
    let altered = |page: &GuidedPage, change: fn(&mut GuidedPage)| {
        let mut page = page.clone();
        change(&mut page);
        page
    };
    let before = feed.clone();
    for (fault, bad) in [
        ("leaves a gap", late),
        ("leaves a gap", empty.clone()),
        ("belongs to another task", foreign),
        ("different content", altered(&overlapping, |page| page.events[0].kind = TransitionKind::Resume)),
        ("has a gap", altered(&overlapping, |page| drop(page.events.remove(2)))),
        ("epoch that decreases", altered(&overlapping, |page| page.events[2].epoch = 0)),
        ("epoch that decreases", altered(&next, |page| page.events[0].epoch = 0)),
        ("event of another task", altered(&next, |page| page.events[0].task = "0".repeat(32).parse().unwrap())),
        ("does not fit the task's revision", altered(&next, |page| page.task.revision = 5)),
        ("not its last event", altered(&next, |page| drop(page.events.pop()))),
        ("differs from the task", altered(&next, |page| page.task.status = GuidedStatus::Active)),
        ("schema version", altered(&next, |page| page.task.schema_version = 2)),
        ("changes the task", altered(&early, |page| page.task.has_unknown_outcome = true)),
    ] {
        let message = feed.merge(&bad).unwrap_err().to_string();
        assert!(message.contains(fault), "{message}, not {fault}");
        assert_eq!(feed, before);
    }
    assert_eq!(feed.merge(&overlapping).unwrap(), next.events);
    assert!(feed.merge(&early).unwrap().is_empty() && feed.merge(&empty).unwrap().is_empty());
    assert_eq!((feed.cursor(), feed.task()), (Some(4), Some(&GuidedView::from(&task))));
}
