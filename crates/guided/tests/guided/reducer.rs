//! The reducer, held against the table of transitions as it is written out again here.

use std::{collections::HashSet, time::Duration};

use keelwork_core::Timestamp;
use keelwork_guided::{GuidedStatus::*, OperationStatus as Op, *};
use proptest::{collection::vec, prelude::*, test_runner::*};
use serde_json::{Value, json};

use crate::device::{ada, key, plan, refused};

fn at(seconds: u64) -> Timestamp {
    Timestamp::default() + Duration::from_secs(seconds)
}

fn new_task() -> GuidedTask {
    GuidedTask::new(ada(), "Book", Authorization::new(key("consent"), ["click"]).until(at(5000)), at(1000)).unwrap()
}

fn see(version: u64) -> Observation {
    Observation::new(version, json!(null))
}

fn after(task: GuidedTask, transitions: impl IntoIterator<Item = Transition>) -> GuidedTask {
    transitions.into_iter().fold(task, |task, transition| task.apply(transition, at(1000)).unwrap().0)
}

/// A transition for `task`: mostly a fitting one, so that long runs come about.
fn pick(task: &GuidedTask, which: u8, twist: u8) -> Transition {
    let id = task.operation.as_ref().filter(|_| twist != 0).map_or(key("other"), |it| it.proposal.id.clone());
    let finding = match twist % 4 {
        0 => Finding::Succeeded(String::new()),
        1 => Finding::Succeeded("receipt".into()),
        2 => Finding::Failed("declined".into()),
        _ => Finding::Unknown,
    };
    let observation = see(task.observed + u64::from(twist != 0));
    let mut proposal = plan(task, &format!("op-{}", task.revision), "");
    match twist {
        0 => proposal.epoch += 1,
        1 => proposal.observation += 1,
        2 => proposal.input_revision += 1,
        3 => proposal.authorization = key("forged"),
        4 => proposal.capability = "pay".into(),
        5 => proposal.id = id.clone(),
        _ => {}
    }
    match which {
        0..8 => Transition::Observe(observation),
        8..20 => Transition::Resume(observation),
        20..40 => Transition::Prepare(proposal),
        40..60 => Transition::Dispatch(id),
        60..74 => Transition::Result(id, finding),
        74..86 => Transition::Reconcile(id, finding),
        86..89 => Transition::Pause,
        89..91 => Transition::Recover,
        91..97 => Transition::Acknowledge,
        97 => Transition::Revoke,
        98 => Transition::Cancel,
        _ => Transition::Complete,
    }
}

/// The task's status, its operation's status and the rise in epoch, or `None` for a refusal.
type Row = Option<(GuidedStatus, Option<Op>, u64)>;

fn table(task: &GuidedTask, transition: &Transition, now: Timestamp, used: &HashSet<String>) -> Row {
    let status = task.status;
    let op = task.operation_status();
    let open = !task.status.has_ended();
    let authorized = !task.revoked && now < at(5000);
    let is = |id, status| task.operation.as_ref().is_some_and(|it| (&it.proposal.id, it.status) == (id, status));
    let resolved = !matches!(op, Some(Op::Prepared | Op::Dispatched | Op::Unknown));
    let valid = |it: &Proposal| {
        let seen = task.observation.as_ref().map(|seen| (seen.version, seen.input_revision));
        (it.epoch, Some((it.observation, it.input_revision))) == (task.epoch, seen)
            && (it.authorization.as_str(), it.capability.as_str()) == ("consent", "click")
            && authorized
            && now < it.expires_at
    };
    let stopped = op.map(|op| match op {
        Op::Prepared => Op::Cancelled,
        Op::Dispatched => Op::Unknown,
        other => other,
    });
    let sees = |it: &Observation| open && authorized && stopped != Some(Op::Unknown) && it.version > task.observed;
    let found = |finding: &Finding| match finding {
        Finding::Succeeded(text) if !text.is_empty() => Op::Succeeded,
        Finding::Failed(_) => Op::Failed,
        _ => Op::Unknown,
    };
    let halted = if open { Paused } else { status };
    match transition {
        Transition::Observe(it) if sees(it) => Some((status, stopped, 0)),
        Transition::Resume(it) if sees(it) && status == Paused => Some((Active, stopped, 0)),
        Transition::Prepare(it) if status == Active && valid(it) && resolved && !used.contains(it.id.as_str()) => {
            Some((Active, Some(Op::Prepared), 0))
        }
        Transition::Dispatch(id) if is(id, Op::Prepared) && valid(&task.operation.as_ref()?.proposal) => {
            Some((Waiting, Some(Op::Dispatched), 0))
        }
        Transition::Result(id, it) if is(id, Op::Dispatched) => {
            Some((if found(it) == Op::Unknown { Blocked } else { Active }, Some(found(it)), 0))
        }
        Transition::Pause if open => Some((Paused, stopped, 1)),
        Transition::Recover | Transition::Revoke => Some((halted, stopped, 1)),
        Transition::Cancel if open => Some((Cancelled, stopped, 1)),
        Transition::Reconcile(id, it) if is(id, Op::Unknown) && !task.revoked => match found(it) {
            Op::Unknown => Some((status, op, 0)),
            settled => Some((halted, Some(settled), 1)),
        },
        Transition::Acknowledge if task.revoked && op == Some(Op::Unknown) && !task.acknowledged => {
            Some((Cancelled, op, 1))
        }
        Transition::Complete if open && resolved => Some((Completed, op, 1)),
        _ => None,
    }
}

fn assert_invariants(task: &GuidedTask) {
    let status = task.status;
    let op = task.operation_status();
    assert_eq!(status == Waiting, op == Some(Op::Dispatched));
    assert!(op != Some(Op::Prepared) || status == Active);
    assert!(op != Some(Op::Unknown) || [Blocked, Paused, Cancelled].contains(&status));
    assert!(status != Blocked || op == Some(Op::Unknown));
    assert!(!task.revoked || ![Active, Waiting].contains(&status));
    assert!(task.operation.iter().all(|it| it.evidence.is_some() == [Op::Succeeded, Op::Failed].contains(&it.status)));
}

#[test]
fn any_run_follows_the_table_and_keeps_the_invariants() {
    let config = Config { cases: 600, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let met = parking_lot::Mutex::new(HashSet::new());
    let leap = prop_oneof![30 => 0..20_i64, 3 => -500..0_i64, 1 => 0..2000_i64];
    let runs = vec((0..100_u8, 0..16_u8, leap), 1..100);
    let outcome = runner.run(&runs, |steps| {
        let mut task = new_task();
        let mut clock = 1000_u64;
        let mut used = HashSet::new();
        for (which, twist, leap) in steps {
            clock = clock.saturating_add_signed(leap);
            let transition = pick(&task, which, twist);
            let now = at(clock).max(task.updated_at);
            let expected = table(&task, &transition, now, &used);
            let applied = task.apply(transition, at(clock)).ok();
            let seen =
                applied.as_ref().map(|(next, _)| (next.status, next.operation_status(), next.epoch - task.epoch));
            prop_assert_eq!(seen, expected);
            let Some((next, event)) = applied else { continue };
            assert_invariants(&next);
            prop_assert_eq!((next.revision, next.updated_at), (task.revision + 1, now));
            prop_assert_eq!(next.revoked, task.revoked || event.kind == TransitionKind::Revoke);
            prop_assert_eq!((event.revision, event.epoch, event.status), (next.revision, next.epoch, next.status));
            let was_settled = task.has_unknown_outcome() && !next.has_unknown_outcome();
            prop_assert!(!was_settled || next.observation.is_none());
            prop_assert_eq!(&serde_json::from_value::<GuidedTask>(json!(next)).unwrap(), &next);
            used.extend(next.operation.iter().map(|it| it.proposal.id.to_string()));
            met.lock().insert(format!("{:?}", event.kind));
            task = next;
        }
        Ok(())
    });
    outcome.unwrap();
    assert_eq!(met.lock().len(), 12, "some transition never applied: {met:?}");
}

#[test]
fn each_bad_proposal_has_its_code() {
    let task = after(new_task(), [Transition::Observe(see(1))]);
    let tried = |change: fn(&mut Proposal), code| {
        let mut proposal = plan(&task, "one", "");
        change(&mut proposal);
        refused(task.apply(Transition::Prepare(proposal), at(1000)), code);
    };
    tried(|it| it.epoch = 1, "task.stale_action");
    tried(|it| it.observation = 2, "task.stale_action");
    tried(|it| it.input_revision = 1, "task.stale_action");
    tried(|it| it.expires_at = at(1000), "task.stale_action");
    tried(|it| it.capability = "pay".into(), "task.action_denied");
    tried(|it| it.authorization = key("forged"), "task.action_denied");
    tried(|it| it.arguments = json!("x".repeat(8191)), "task.invalid");
    tried(|it| it.arguments = (0..65).fold(Value::Null, |inner, _| json!([inner])), "task.invalid");

    let prepare = |id| Transition::Prepare(plan(&task, id, ""));
    let prepared = after(task.clone(), [prepare("one")]);
    refused(prepared.apply(prepare("two"), at(1000)), "task.busy");
    refused(prepared.apply(prepare("one"), at(1000)), "task.replay");
    refused(prepared.apply(Transition::Dispatch(key("one")), at(1300)), "task.stale_action");
    refused(after(prepared, [Transition::Cancel]).apply(Transition::Pause, at(1000)), "task.ended");
}

#[test]
fn task_that_breaks_an_invariant_takes_no_transition() {
    let task = after(new_task(), [Transition::Observe(see(1))]);
    let task = after(task.clone(), [Transition::Prepare(plan(&task, "one", ""))]);
    for (status, operation, revoked) in [
        (Waiting, Op::Cancelled, false),
        (Active, Op::Dispatched, false),
        (Paused, Op::Prepared, false),
        (Completed, Op::Unknown, false),
        (Blocked, Op::Cancelled, false),
        (Active, Op::Succeeded, false),
        (Active, Op::Failed, false),
        (Active, Op::Cancelled, true),
    ] {
        let mut broken = task.clone();
        broken.status = status;
        broken.revoked = revoked;
        broken.operation.as_mut().unwrap().status = operation;
        refused(broken.apply(Transition::Recover, at(1000)), "task.quarantined");
    }
}

#[test]
fn task_takes_a_thousand_operations_and_can_then_still_be_ended() {
    let mut task = after(new_task(), [Transition::Observe(see(1))]);
    for number in 0..1000 {
        let prepare = Transition::Prepare(plan(&task, &number.to_string(), ""));
        task = after(task, [prepare, Transition::Observe(see(number + 2))]);
    }
    refused(task.apply(Transition::Prepare(plan(&task, "more", "")), at(1000)), "task.limit");
    assert_eq!(after(task, [Transition::Complete]).status, Completed);
}

#[test]
fn task_takes_no_work_past_its_last_revision_and_can_then_still_be_stopped() {
    let mut task = new_task();
    task.revision = 99_999;
    let task = after(task, [Transition::Observe(see(1))]);
    refused(task.apply(Transition::Observe(see(2)), at(1000)), "task.limit");
    refused(task.apply(Transition::Prepare(plan(&task, "one", "")), at(1000)), "task.limit");
    let paused = after(task, [Transition::Pause]);
    refused(paused.apply(Transition::Resume(see(2)), at(1000)), "task.limit");
    assert_eq!(after(paused, [Transition::Cancel]).status, Cancelled);
}
