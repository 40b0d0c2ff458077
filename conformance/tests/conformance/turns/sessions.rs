use std::{future::ready, sync::Arc, time::Duration};

use futures_util::StreamExt;
use keelwork_conformance::turns::sessions::{Subject, kit};
use keelwork_core::event::Event;
use keelwork_core::log::{AllOwners, Due, Head, Header, List, Order, Owners, Page, Position, Read};
use keelwork_core::sessions::{
    Answer, Begin, Begun, Cancel, CancelCall, Decide, Deliver, EraseOwner, Export, ExportStream, Exported, Fork,
    Import, Input, ListPending, Observations, Pending, PendingPage, Prune, Pruned, RecordEvent, Relabel, RemoveSession,
    ReplyCursor, SendSignal, Sessions, Settle, Start, Subscribe, Subscription, Withdraw,
};
use keelwork_core::state::{Approval, SessionState};
use keelwork_core::{BlobId, Bytes, Key, Owner, Principal, Result, Role, SessionKey, TurnNumber, async_trait};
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
    EveryAnswerWins,
    AnyoneAnswers,
    DropsEarlySignals,
    RenamesSignals,
    CancelsNoCall,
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

    async fn pending_below(&self, session: &SessionKey) -> Result<Vec<keelwork_core::sessions::Pending>> {
        self.inner.pending_below(session).await
    }

    async fn effects(&self, session: &SessionKey) -> Result<Vec<keelwork_core::event::ToolRemembered>> {
        self.inner.effects(session).await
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

    async fn answer(&self, mut answer: Answer) -> Result<TurnNumber> {
        if self.fault == Fault::AnyoneAnswers {
            answer.principal = Principal::owner("ada");
        }
        let answered = self.inner.answer(answer).await;
        if self.fault == Fault::EveryAnswerWins { Ok(TurnNumber::FIRST) } else { answered }
    }

    async fn signal(&self, mut send: SendSignal) -> Result<bool> {
        if self.fault == Fault::DropsEarlySignals && self.inner.state(&send.session).await?.open_waits().count() == 0 {
            return Ok(true);
        }
        if self.fault == Fault::RenamesSignals {
            send.signal.key = Key::random();
        }
        self.inner.signal(send).await
    }

    async fn cancel_call(&self, cancel: CancelCall) -> Result<TurnNumber> {
        if self.fault == Fault::CancelsNoCall { Ok(TurnNumber::FIRST) } else { self.inner.cancel_call(cancel).await }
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

    async fn withdraw(&self, withdraw: Withdraw) -> Result<bool> {
        self.inner.withdraw(withdraw).await
    }

    async fn import(&self, import: Import) -> Result<Head> {
        self.inner.import(import).await
    }

    async fn reply_elsewhere(&self, head: &Head, cursor: &mut ReplyCursor) -> Vec<Event> {
        self.inner.reply_elsewhere(head, cursor).await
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
        (Fault::StorePerProcess, "acknowledged_events_are_stored", "the history after begin is []"),
        (Fault::SkipsEvents, "subscribers_hear_stored_events_in_order", "the next event's place is Some(Seq(2))"),
        (Fault::IgnoresOwner, "owners_are_isolated", r#"what another owner is told is ["ok""#),
        (Fault::RepairsOnRead, "reads_write_nothing", "the revision after reads"),
        (Fault::IgnoresKeys, "key_replays_the_outcome", "an outcome should have been given"),
        (Fault::IgnoresKeys, "key_attaches_to_the_running_turn", "[turn.busy]"),
        (Fault::LeaksTurns, "dropped_turn_is_cancelled", "[turn.busy]"),
        (Fault::ResumesNothing, "resume_keeps_the_number", r#"resuming an empty session is "turn.not_found""#),
        (Fault::StealsTurns, "one_turn_is_open_at_a_time", r#"four rivals are told is ["ok", "ok""#),
        (Fault::ForgetsCancels, "cancel_reaches_another_process", "no answer within"),
        (Fault::EndlessLeases, "lost_lease_commits_nothing", "the turn should have been handed over"),
        (Fault::NothingIsDue, "next_holder_repairs_the_history", "not due once its lease has expired"),
        (Fault::NeverParks, "crash_loop_is_parked", "resumed after 20 crashes"),
        (Fault::AlwaysApproves, "first_decision_wins", r#"two rivals are told is ["ok", "ok"]"#),
        (Fault::NothingIsDue, "decision_makes_the_session_due", "a decided session is not due"),
        (Fault::AlwaysApproves, "approval_expires", r#"a late decision is "ok""#),
        (Fault::AlwaysApproves, "new_message_cancels_approvals", r#"not "approval.cancelled""#),
        (Fault::ForgetsSettlements, "unknown_call_can_be_settled", r#"settling it again is "ok""#),
        (Fault::CancelsAnyTurn, "cancel_stops_only_the_turn_it_names", "the turn that was cancelled is Some"),
        (Fault::AnyoneCancels, "lesser_role_directs_no_greater_turn", "a user's cancel of the owner's turn"),
        (Fault::AnyoneResumes, "lesser_role_directs_no_greater_turn", "a user's resume of it"),
        (Fault::AnyoneSettles, "lesser_role_directs_no_greater_turn", "a user's evidence for it"),
        (Fault::AnyoneSupersedes, "lesser_role_voids_no_usable_approval", r#"is ("undecided", ["ok","#),
        (Fault::AnyoneRemoves, "lesser_role_voids_no_usable_approval", r#"["turn.forbidden", "ok"]), not"#),
        (Fault::RenamesEntries, "inbox_takes_each_id_once", "a waiting entry was taken again"),
        (Fault::EndlessInbox, "inbox_is_bounded", r#"the 21st entry is "ok""#),
        (Fault::ResumesNothing, "inbox_entry_whose_turn_fails_is_dropped", "[turn.not_found]"),
        (Fault::SteersByInbox, "steering_reaches_the_holder", r#"steering nothing is "ok""#),
        (Fault::ForksEverything, "fork_copies_closed_turns", r#"a fork at the running turn is "ok""#),
        (Fault::ForkIsTheOriginal, "fork_inherits_no_claims", r#"a decision in the fork is "ok""#),
        (Fault::RemovesNothing, "remove_refuses_a_live_turn", r#"a removal during a turn is "ok""#),
        (Fault::AnyoneDecides, "lesser_role_decides_no_greater_roles_approval", "an admin's decision for the owner"),
        (Fault::ForgetsSettlements, "fork_remembers_what_it_leaves_out", r#"remembers is ["paid", "bounced""#),
        (Fault::ForgetsParents, "family_hears_of_unknown_calls", "the root hears of is []"),
        (Fault::AlwaysForces, "removing_an_unknown_call_needs_force", "a removal above an unknown call"),
        (Fault::ListsWithoutLabels, "labels_follow_the_journal", "the running sessions during a turn"),
        (
            Fault::ListsInOrderOfId,
            "turns_and_messages_are_activity_and_titles_are_not",
            "the order after a turn's start",
        ),
        (Fault::ForgetsRelabels, "holder_keeps_labels_that_others_change", "the title is None"),
        (Fault::TakesAnyLabel, "labels_are_bounded_and_the_engines_are_reserved", r#"one label too many is "ok""#),
        (Fault::ForksEverything, "fork_has_labels_of_its_own_journal", "where the fork `none` stands"),
        (Fault::HidesOwners, "owners_are_listed_without_the_reserved_one", "a page of owners is ([]"),
        (Fault::PendingIgnoresOwner, "pending_lists_approvals_and_unknown_calls", "what is pending for one owner"),
        (Fault::NothingIsOverdue, "pending_lists_overdue_queues", "what is pending after an hour is []"),
        (Fault::ExportsNoBlobs, "export_is_complete", "lacks is Some(Blob("),
        (
            Fault::ErasesByForce,
            "erasure_refuses_running_turns_and_unknown_calls",
            r#"an erasure of an unknown call is "ok""#,
        ),
        (Fault::ErasesNothing, "erasure_leaves_nothing_of_the_owner", "the export afterwards is [Session"),
        (Fault::PrunesAtAnyAge, "pruning_keeps_what_is_in_use", r#"is [("ada/new", None)"#),
        (Fault::SkipsEvents, "observer_hears_every_session_and_is_told_of_lag", "the next observation is"),
        (Fault::HostCallsAreMessages, "host_call_completes_only_if_it_succeeded", "the number of open calls is 0"),
        (Fault::EveryAnswerWins, "first_answer_wins", r#"two rivals are told is ["ok", "ok"]"#),
        (Fault::AnyoneAnswers, "bad_answer_leaves_the_wait_open", r#"an answer by someone else is "ok""#),
        (Fault::EveryAnswerWins, "timeout_is_stored_before_it_is_acted_on", r#"a late answer is "ok""#),
        (Fault::DropsEarlySignals, "early_signal_is_kept", "keeps the signal it waits for is not due"),
        (Fault::RenamesSignals, "signal_is_taken_once_for_its_key", "its key with another payload"),
        (Fault::AnyoneDecides, "second_person_decides_and_a_message_leaves_that_open", "the decision of the user bob"),
        (Fault::NothingIsDue, "pending_call_continues_beside_a_suspended_turn", "has its signal is not due"),
        (Fault::CancelsNoCall, "cancel_call_ends_the_wait_early", r#"a signal after that is "ok""#),
        (Fault::AlwaysForces, "waiting_call_is_unknown_in_a_fork_and_stops_a_removal", "while the call is waiting"),
        (Fault::NothingIsDue, "turn_waits_for_its_provider", "not due after its back-off"),
    ];
    kit().assert_covered_by(&cases);
    kit().assert_catches(|fault| Arc::new(Standard { log: MemoryLog::new(), fault: Some(fault) }) as _, &cases).await;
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
