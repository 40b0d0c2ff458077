use std::{future::ready, sync::Arc, time::Duration};

use futures_util::StreamExt;
use keelwork_conformance::turns::sessions::{Subject, kit};
use keelwork_core::event::Event;
use keelwork_core::log::{AllOwners, Due, Head, Header, List, Order, Owners, Page, Position, Read};
use keelwork_core::sessions::{
    Answer, Begin, Begun, Cancel, CancelCall, Decide, Deliver, EraseOwner, Export, ExportStream, Exported, Fork, Input,
    ListPending, Observations, Pending, PendingPage, Prune, Pruned, RecordEvent, Relabel, RemoveSession, SendSignal,
    Sessions, Settle, Start, Subscribe, Subscription,
};
use keelwork_core::state::{Approval, SessionState};
use keelwork_core::{BlobId, Bytes, Key, Owner, Result, Role, SessionKey, TurnNumber, async_trait};
use keelwork_sessions::{MemoryLog, SessionManager, SessionsOptions};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    StorePerProcess,
    SkipsEvents,
    IgnoresOwner,
    RepairsOnRead,
    IgnoresKeys,
    LeaksTurns,
    ResumesNothing,
    StealsTurns,
    ForgetsCancels,
    EndlessLeases,
    NeverParks,
    AlwaysApproves,
    NothingIsDue,
    ForgetsSettlements,
    RenamesEntries,
    EndlessInbox,
    SteersByInbox,
    ForksEverything,
    ForkIsTheOriginal,
    RemovesNothing,
    CancelsAnyTurn,
    AnyoneCancels,
    AnyoneResumes,
    AnyoneSettles,
    AnyoneSupersedes,
    AnyoneRemoves,
    AnyoneDecides,
    AlwaysForces,
    ForgetsParents,
    HostCallsAreMessages,
    ListsWithoutLabels,
    ListsInOrderOfId,
    ForgetsRelabels,
    TakesAnyLabel,
    HidesOwners,
    PendingIgnoresOwner,
    NothingIsOverdue,
    ExportsNoBlobs,
    ErasesByForce,
    ErasesNothing,
    PrunesAtAnyAge,
}

struct Standard {
    log: MemoryLog,
    fault: Option<Fault>,
}

#[async_trait]
impl Subject for Standard {
    async fn open(&self) -> Result<Arc<dyn Sessions>> {
        let mut options = SessionsOptions::default();
        let mut log = self.log.handle();
        match self.fault {
            Some(Fault::StorePerProcess) => log = MemoryLog::new(),
            Some(Fault::EndlessLeases) => options.lease_seconds = u32::MAX,
            Some(Fault::NeverParks) => options.max_crashes = u32::MAX,
            Some(Fault::EndlessInbox) => options.max_waiting = usize::MAX,
            _ => {}
        }
        let inner = SessionManager::with_options(Arc::new(log), options);
        Ok(match self.fault {
            Some(fault) => Arc::new(Broken { inner, fault, log: self.log.clone() }),
            None => Arc::new(inner),
        })
    }

    async fn pass_time(&self, time: Duration) -> keelwork_conformance::Checked {
        self.log.advance(time);
        Ok(())
    }
}

struct Broken {
    inner: SessionManager,
    fault: Fault,
    log: MemoryLog,
}

#[async_trait]
impl Sessions for Broken {
    async fn open(&self, mut header: Header) -> Result<Head> {
        if self.fault == Fault::ForgetsParents {
            header.parent = None;
        }
        self.inner.open(header).await
    }

    async fn head(&self, session: &SessionKey) -> Result<Head> {
        match self.fault {
            Fault::IgnoresOwner => self.inner.head(&SessionKey::new("ada", &session.id)?).await,
            _ => self.inner.head(session).await,
        }
    }

    async fn list(&self, mut list: List) -> Result<Page<Head>> {
        if self.fault == Fault::ListsWithoutLabels {
            list.labels.clear();
        }
        if self.fault == Fault::ListsInOrderOfId {
            list.order = Order::Id;
        }
        self.inner.list(list).await
    }

    async fn list_all_owners(&self, list: List<AllOwners>) -> Result<Page<Head>> {
        self.inner.list_all_owners(list).await
    }

    async fn owners(&self, owners: Owners) -> Result<Page<Owner>> {
        if self.fault == Fault::HidesOwners { Ok(Page::take([], 1)) } else { self.inner.owners(owners).await }
    }

    async fn pending(&self, mut list: ListPending) -> Result<PendingPage> {
        if self.fault == Fault::PendingIgnoresOwner {
            list.owner = None;
        }
        let mut page = self.inner.pending(list).await?;
        if self.fault == Fault::NothingIsOverdue {
            page.items.retain(|(_, pending)| !matches!(pending, Pending::Overdue { .. }));
        }
        Ok(page)
    }

    async fn relabel(&self, session: &SessionKey, change: Relabel) -> Result<Head> {
        if self.fault == Fault::ForgetsRelabels {
            return self.inner.head(session).await;
        }
        let changed = self.inner.relabel(session, change).await;
        if self.fault == Fault::TakesAnyLabel { self.inner.head(session).await } else { changed }
    }

    async fn prune(&self, mut prune: Prune) -> Result<Pruned> {
        if self.fault == Fault::PrunesAtAnyAge {
            self.log.advance(Duration::from_millis(1));
            prune.older_than = Duration::ZERO;
        }
        self.inner.prune(prune).await
    }

    async fn erase_owner(&self, mut erase: EraseOwner) -> Result<()> {
        erase.force |= self.fault == Fault::ErasesByForce;
        if self.fault == Fault::ErasesNothing { Ok(()) } else { self.inner.erase_owner(erase).await }
    }

    fn export(&self, export: Export) -> ExportStream {
        let drops_blobs = self.fault == Fault::ExportsNoBlobs;
        Box::pin(
            self.inner
                .export(export)
                .filter(move |item| ready(!(drops_blobs && matches!(item, Ok(Exported::Blob(_)))))),
        )
    }

    fn subscribe_all(&self) -> Observations {
        Box::pin(self.inner.subscribe_all().skip(usize::from(self.fault == Fault::SkipsEvents)))
    }

    async fn events(&self, read: Read) -> Result<Vec<Event>> {
        self.inner.events(read).await
    }

    async fn state(&self, session: &SessionKey) -> Result<Arc<SessionState>> {
        if self.fault == Fault::RepairsOnRead {
            self.inner.cancel(Cancel::new(session.clone())).await?;
        }
        self.inner.state(session).await
    }

    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        self.inner.blob(owner, id).await
    }

    async fn begin(&self, mut begin: Begin) -> Result<Begun> {
        match (self.fault, &mut begin.start) {
            (Fault::IgnoresKeys, Start::New(turn)) => turn.key = None,
            (Fault::ResumesNothing, Start::Resume | Start::Due) => begin.start = Start::Follow(TurnNumber::FIRST),
            (Fault::AnyoneResumes, Start::Resume) => begin.role = Role::Owner,
            (Fault::AnyoneSupersedes, Start::New(turn)) => turn.principal = None,
            (Fault::HostCallsAreMessages, Start::New(turn)) => turn.input = Input::Message("pay".into()),
            (Fault::StealsTurns, _) => self.log.advance(Duration::from_secs(3600)),
            _ => {}
        }
        let begun = self.inner.begin(begin).await?;
        if let (Fault::LeaksTurns, Begun::Held(turn)) = (self.fault, &begun) {
            std::mem::forget(turn.clone());
        }
        Ok(begun)
    }

    async fn cancel(&self, mut cancel: Cancel) -> Result<Option<TurnNumber>> {
        match self.fault {
            Fault::ForgetsCancels => return Ok(Some(TurnNumber::FIRST)),
            Fault::CancelsAnyTurn => cancel.turn = None,
            Fault::AnyoneCancels => cancel.role = Role::Owner,
            _ => {}
        }
        self.inner.cancel(cancel).await
    }

    async fn decide(&self, mut decide: Decide) -> Result<Approval> {
        if self.fault == Fault::AnyoneDecides {
            decide.role = Role::Owner;
        }
        let Fault::AlwaysApproves = self.fault else { return self.inner.decide(decide).await };
        decide.decision.approved = true;
        let known = self.inner.state(&decide.session).await?.approval(&decide.decision.approval);
        self.inner.decide(decide).await.or_else(|error| known.ok_or(error))
    }

    async fn answer(&self, answer: Answer) -> Result<TurnNumber> {
        self.inner.answer(answer).await
    }

    async fn signal(&self, signal: SendSignal) -> Result<bool> {
        self.inner.signal(signal).await
    }

    async fn cancel_call(&self, cancel: CancelCall) -> Result<TurnNumber> {
        self.inner.cancel_call(cancel).await
    }

    async fn deliver(&self, mut deliver: Deliver) -> Result<bool> {
        if self.fault == Fault::RenamesEntries {
            deliver.entry.entry = Key::random();
        }
        self.inner.deliver(deliver).await
    }

    async fn steer(&self, deliver: Deliver) -> Result<bool> {
        match self.fault {
            Fault::SteersByInbox => self.inner.deliver(deliver).await,
            _ => self.inner.steer(deliver).await,
        }
    }

    async fn settle(&self, mut settle: Settle) -> Result<()> {
        match self.fault {
            Fault::ForgetsSettlements => return Ok(()),
            Fault::AnyoneSettles => settle.role = Role::Owner,
            _ => {}
        }
        self.inner.settle(settle).await
    }

    async fn record(&self, record: RecordEvent) -> Result<()> {
        self.inner.record(record).await
    }

    async fn fork(&self, mut fork: Fork) -> Result<Head> {
        match self.fault {
            Fault::ForkIsTheOriginal => return self.inner.head(&fork.session).await,
            Fault::ForksEverything => fork.turn = None,
            _ => {}
        }
        self.inner.fork(fork).await
    }

    async fn remove(&self, mut remove: RemoveSession) -> Result<()> {
        match self.fault {
            Fault::RemovesNothing => return Ok(()),
            Fault::AnyoneRemoves => remove.role = Role::Owner,
            Fault::AlwaysForces => remove.force = true,
            _ => {}
        }
        self.inner.remove(remove).await
    }

    async fn due(&self, due: Due) -> Result<Page<Position>> {
        if self.fault == Fault::NothingIsDue { Ok(Page::take([], 1)) } else { self.inner.due(due).await }
    }

    fn subscribe(&self, subscribe: Subscribe) -> Subscription {
        Box::pin(self.inner.subscribe(subscribe).skip(usize::from(self.fault == Fault::SkipsEvents)))
    }
}

#[tokio::test(start_paused = true)]
async fn every_check_catches_a_fault() {
    let cases = [
        (Fault::StorePerProcess, "acknowledged_events_are_stored"),
        (Fault::SkipsEvents, "subscribers_hear_stored_events_in_order"),
        (Fault::IgnoresOwner, "owners_are_isolated"),
        (Fault::RepairsOnRead, "reads_write_nothing"),
        (Fault::IgnoresKeys, "key_replays_the_outcome"),
        (Fault::IgnoresKeys, "key_attaches_to_the_running_turn"),
        (Fault::LeaksTurns, "dropped_turn_is_cancelled"),
        (Fault::ResumesNothing, "resume_keeps_the_number"),
        (Fault::StealsTurns, "one_turn_is_open_at_a_time"),
        (Fault::ForgetsCancels, "cancel_reaches_another_process"),
        (Fault::EndlessLeases, "lost_lease_commits_nothing"),
        (Fault::NothingIsDue, "next_holder_repairs_the_history"),
        (Fault::NeverParks, "crash_loop_is_parked"),
        (Fault::AlwaysApproves, "first_decision_wins"),
        (Fault::NothingIsDue, "decision_makes_the_session_due"),
        (Fault::AlwaysApproves, "approval_expires"),
        (Fault::AlwaysApproves, "new_message_cancels_approvals"),
        (Fault::ForgetsSettlements, "unknown_call_can_be_settled"),
        (Fault::CancelsAnyTurn, "cancel_stops_only_the_turn_it_names"),
        (Fault::AnyoneCancels, "lesser_role_directs_no_greater_turn"),
        (Fault::AnyoneResumes, "lesser_role_directs_no_greater_turn"),
        (Fault::AnyoneSettles, "lesser_role_directs_no_greater_turn"),
        (Fault::AnyoneSupersedes, "lesser_role_voids_no_usable_approval"),
        (Fault::AnyoneRemoves, "lesser_role_voids_no_usable_approval"),
        (Fault::RenamesEntries, "inbox_takes_each_id_once"),
        (Fault::EndlessInbox, "inbox_is_bounded"),
        (Fault::ResumesNothing, "inbox_entry_is_dropped_after_two_failures"),
        (Fault::SteersByInbox, "steering_reaches_the_holder"),
        (Fault::ForksEverything, "fork_copies_closed_turns"),
        (Fault::ForkIsTheOriginal, "fork_inherits_no_claims"),
        (Fault::RemovesNothing, "remove_refuses_a_live_turn"),
        (Fault::AnyoneDecides, "lesser_role_decides_no_greater_roles_approval"),
        (Fault::ForgetsSettlements, "fork_remembers_what_it_leaves_out"),
        (Fault::ForgetsParents, "family_hears_of_unknown_calls"),
        (Fault::AlwaysForces, "removing_an_unknown_call_needs_force"),
        (Fault::ListsWithoutLabels, "labels_follow_the_journal"),
        (Fault::ListsInOrderOfId, "turns_and_messages_are_activity_and_titles_are_not"),
        (Fault::ForgetsRelabels, "holder_keeps_labels_that_others_change"),
        (Fault::TakesAnyLabel, "labels_are_bounded_and_the_engines_are_reserved"),
        (Fault::ForksEverything, "fork_has_labels_of_its_own_journal"),
        (Fault::HidesOwners, "owners_are_listed_without_the_reserved_one"),
        (Fault::PendingIgnoresOwner, "pending_lists_approvals_and_unknown_calls"),
        (Fault::NothingIsOverdue, "pending_lists_overdue_queues"),
        (Fault::ExportsNoBlobs, "export_is_complete"),
        (Fault::ErasesByForce, "erasure_refuses_running_turns_and_unknown_calls"),
        (Fault::ErasesNothing, "erasure_leaves_nothing_of_the_owner"),
        (Fault::PrunesAtAnyAge, "pruning_keeps_what_is_in_use"),
        (Fault::SkipsEvents, "observer_hears_every_session_and_is_told_of_lag"),
        (Fault::HostCallsAreMessages, "host_call_completes_only_if_it_succeeded"),
    ];
    super::catches(kit(), |fault| Arc::new(Standard { log: MemoryLog::new(), fault: Some(fault) }), &cases).await;
}

#[tokio::test(start_paused = true)]
async fn checks_that_need_a_missing_capability_are_reported_as_skipped() {
    let fresh = || async { Arc::new(Standard { log: MemoryLog::new(), fault: None }) as _ };
    let report = kit().without("clock").run(fresh).await.to_string();
    assert!(report.contains("skipped crash_loop_is_parked: needs `clock`"), "{report}");
    assert!(report.contains("passed  first_decision_wins") && !report.contains("FAILED"), "{report}");
}

/// As a subject that was written before the kit had a clock would be.
struct Clockless(Standard);

#[async_trait]
impl Subject for Clockless {
    async fn open(&self) -> Result<Arc<dyn Sessions>> {
        self.0.open().await
    }
}

#[tokio::test(start_paused = true)]
async fn missing_method_is_named_until_its_capability_is_declared() {
    let fresh = || async { Arc::new(Clockless(Standard { log: MemoryLog::new(), fault: None })) as _ };
    let report = kit().run(fresh).await.to_string();
    assert!(report.contains("the subject has no `clock`; implement it, or declare it under `without`"), "{report}");
    kit().without("clock").run(fresh).await.assert_clean();
}
