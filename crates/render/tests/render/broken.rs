//! Feeds and surfaces with one bug each, and the check that must catch it.

use std::sync::Arc;

use futures_util::{StreamExt, future::ready, stream};
use keelwork_conformance::render::{Process, Subject, feeds, surfaces};
use keelwork_core::event::{Delta, Event, EventBody};
use keelwork_core::sessions::{Sessions, Subscribe};
use keelwork_core::{Error, Key, Result, Seq, SessionKey, async_trait, model::DeltaKind, tool::ToolContext};
use keelwork_render::*;
use keelwork_sessions::{MemoryLog, SessionManager};
use tokio::sync::Mutex;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    ReadyFirst,
    OnlyThisProcess,
    RepeatsAnEvent,
    NoLiveEvents,
    LateDeltas,
    CutsTheTextSoFar,
    FeedSkipsProjection,
    NeverMore,
    LosesEventsWhenLagging,
    AheadMeansStart,
    EndsSilently,
    IgnoresIncarnation,
    ListsBackwards,
    ListsOnlyItsOwnWrites,
    ForgetsOperations,
    IgnoresVersions,
    ChecksThenWrites,
    ToolWritesAsHost,
    CutsLargeContent,
}

struct Store(MemoryLog, Bug);

struct Broken {
    bug: Bug,
    sessions: Arc<dyn Sessions>,
    feeds: JournalFeeds,
    surfaces: JournalSurfaces,
    has_written: Mutex<bool>,
}

#[async_trait]
impl Subject for Store {
    async fn open(&self) -> Result<Process> {
        let log = Arc::new(self.0.clone());
        let sessions = Arc::new(SessionManager::new(log.clone()));
        let (feeds, surfaces) = (JournalFeeds::new(sessions.clone(), log), JournalSurfaces::new(sessions.clone()));
        let broken =
            Arc::new(Broken { bug: self.1, sessions: sessions.clone(), feeds, surfaces, has_written: false.into() });
        Ok(Process::new(sessions, broken.clone(), broken))
    }
}

fn garble(bug: Bug, frame: Result<Frame>) -> Vec<Result<Frame>> {
    let Ok(Frame::Event(event)) = &frame else { return vec![frame] };
    match bug {
        Bug::RepeatsAnEvent if event.seq == Some(Seq(11)) => vec![frame.clone(), frame],
        Bug::NoLiveEvents if event.seq.is_none() => vec![],
        Bug::LosesEventsWhenLagging if event.seq == Some(Seq(1100)) => vec![],
        Bug::LateDeltas if event.kind() == "assistant.message" => {
            let late =
                Event::live(event.session.clone(), event.turn, EventBody::Delta(Delta::new(DeltaKind::Text, "Hi")));
            vec![frame, Ok(Frame::Event(late))]
        }
        Bug::CutsTheTextSoFar if event.text_delta().is_some_and(|text| text.len() > 1000) => vec![],
        _ => vec![frame],
    }
}

#[async_trait]
impl Feeds for Broken {
    async fn follow(&self, mut follow: Follow) -> Result<Feed> {
        let bug = self.bug;
        match bug {
            Bug::FeedSkipsProjection => follow.projection = Projection::default(),
            Bug::IgnoresIncarnation => follow.incarnation = None,
            Bug::AheadMeansStart => follow.after = Seq(0),
            _ => {}
        }
        let feed = self.feeds.follow(follow.clone()).await?;
        Ok(match bug {
            Bug::ReadyFirst => stream::iter([Ok(Frame::Ready(follow.after))]).chain(feed).boxed(),
            Bug::OnlyThisProcess => {
                self.sessions.subscribe(Subscribe::new(follow.session)).map(|event| event.map(Frame::Event)).boxed()
            }
            Bug::EndsSilently => feed.take_while(|frame| ready(frame.is_ok())).boxed(),
            _ => feed.flat_map(move |frame| stream::iter(garble(bug, frame))).boxed(),
        })
    }

    async fn page(&self, follow: Follow, limit: usize) -> Result<FeedPage> {
        let mut page = self.feeds.page(follow, limit).await?;
        page.has_more &= self.bug != Bug::NeverMore;
        Ok(page)
    }
}

#[async_trait]
impl Surfaces for Broken {
    async fn publish(&self, session: &SessionKey, mut publish: Publish) -> Result<u64> {
        *self.has_written.lock().await = true;
        match self.bug {
            Bug::ForgetsOperations => publish.operation = Key::random(),
            Bug::IgnoresVersions => publish.replaces = None,
            Bug::CutsLargeContent if publish.content.to_string().len() > 32 << 10 => publish.content = "".into(),
            Bug::ChecksThenWrites => {
                let current = self.surfaces.list(session).await?.first().map_or(0, |surface| surface.version);
                if publish.replaces.take().is_some_and(|seen| seen != current) {
                    return Err(Error::new("surface.stale", "stale"));
                }
                tokio::task::yield_now().await;
            }
            _ => {}
        }
        self.surfaces.publish(session, publish).await
    }

    async fn publish_from(&self, call: &ToolContext, publish: Publish) -> Result<u64> {
        match self.bug {
            Bug::ToolWritesAsHost => self.surfaces.publish(call.session(), publish).await,
            _ => self.surfaces.publish_from(call, publish).await,
        }
    }

    async fn list(&self, session: &SessionKey) -> Result<Vec<Surface>> {
        let mut surfaces = self.surfaces.list(session).await?;
        match self.bug {
            Bug::ListsBackwards => surfaces.reverse(),
            Bug::ListsOnlyItsOwnWrites if !*self.has_written.lock().await => surfaces.clear(),
            _ => {}
        }
        Ok(surfaces)
    }
}

#[tokio::test(start_paused = true)]
async fn each_check_catches_its_bug_and_passes_another_kits() {
    let feed_bugs = [
        (Bug::ReadyFirst, "backlog_precedes_ready", "Ready(Seq(2)) came for 3"),
        (Bug::OnlyThisProcess, "other_processes_are_followed", "no answer within"),
        (Bug::RepeatsAnEvent, "racing_writers_leave_no_gap_or_repeat", "10, 11, 11, 12"),
        (Bug::NoLiveEvents, "live_events_come_in_place", r#"is ["turn.started", "user.message", "assistant.message""#),
        (Bug::LateDeltas, "replayed_message_is_not_followed_by_its_deltas", r#"the rest is ["assistant.delta""#),
        (Bug::CutsTheTextSoFar, "reply_is_joined_midway", "no answer within"),
        (Bug::FeedSkipsProjection, "projection_sees_every_event", "the frame after the backlog"),
        (Bug::NeverMore, "pages_cover_the_journal", "`has_more` is (3, false)"),
        (Bug::LosesEventsWhenLagging, "idle_reader_loses_nothing_stored", "events were lost or repeated"),
        (Bug::AheadMeansStart, "bad_requests_are_refused", r#"not Some("feed.cursor_ahead")"#),
        (Bug::EndsSilently, "removal_ends_the_feed", "the feed's error is None"),
        (Bug::IgnoresIncarnation, "removal_ends_the_feed", "a new feed of the removed incarnation"),
    ];
    let surface_bugs = [
        (Bug::ListsBackwards, "versions_count_snapshots", r#"the list is [Surface { name: "cart""#),
        (Bug::ListsOnlyItsOwnWrites, "journal_holds_the_surfaces", "is [], not [Surface"),
        (Bug::ForgetsOperations, "repeated_operation_changes_nothing", "[surface.stale]"),
        (Bug::IgnoresVersions, "stale_writer_is_refused", "the error for version 0 is None"),
        (Bug::ChecksThenWrites, "one_racing_writer_wins", "the writers got"),
        (Bug::ToolWritesAsHost, "tool_publishes_only_while_its_turn_is_held", "a tool published after its turn"),
        (Bug::CutsLargeContent, "limits_are_kept", "the error past it is None"),
    ];
    let kits = [(feeds::kit(), &feed_bugs[..], Bug::ListsBackwards), (surfaces::kit(), &surface_bugs, Bug::NeverMore)];
    for (kit, bugs, harmless) in kits {
        let broken = |bug| Arc::new(Store(MemoryLog::new(), bug)) as _;
        kit.run(|| async { broken(harmless) }).await.assert_clean();
        kit.assert_covered_by(bugs);
        kit.assert_catches(broken, bugs).await;
    }
}
