//! The judge passes a sound run, and names each kind of damage to it.

use serde_json::{Value, json};

use super::{CONCURRENCY, breaches};
use crate::faults::{self, Fault};
use crate::job::Kind;
use crate::{client::Job, cron, event::Event, evidence::Evidence};

const KEY: &str = "job-1";

fn message(kind: &str, text: &str) -> Value {
    json!({"type": kind, "parts": [{"text": text}]})
}

/// The journal of a session with one completed turn, which has `steps` between its message and its reply.
fn journal(text: &str, steps: Vec<Value>, reply: &str) -> Vec<Event> {
    let start = vec![json!({"type": "turn.started"}), message("user.message", text)];
    let end = vec![message("assistant.message", reply), json!({"type": "turn.ended", "outcome": "completed"})];
    let stored = [start, steps, end].concat().into_iter().zip(1..).map(|(mut event, seq)| {
        event["seq"] = json!(seq);
        event["turn"] = json!(1);
        event["at"] = json!("2");
        Event(event)
    });
    stored.collect()
}

/// One job, which every kind of fault hit: a task delegates a payment that needs approval, and reports to `root`.
fn sound() -> Evidence {
    let delegation = json!({"type": "tool.result", "tool": "clerk", "status": "ok", "parts": [{"text": KEY}]});
    let payment = vec![
        json!({"type": "approval.requested", "approval": "a"}),
        json!({"type": "approval.decided", "approval": "a"}),
        json!({"type": "tool.dispatched", "tool": "bank__wire", "call": "c"}),
        json!({"type": "turn.ended", "outcome": "interrupted", "retry": {}}),
        json!({"type": "tool.result", "tool": "bank__wire", "call": "c", "status": "unknown"}),
        json!({"type": "approval.requested", "approval": "b", "repeats": ["c"]}),
    ];
    let prompt = Kind::DelegatingTask.prompt(KEY);
    let report = journal(KEY, Vec::new(), KEY);
    let journals = [
        ("root".into(), report.clone()),
        ("task".into(), journal(&prompt, vec![delegation], KEY)),
        ("clerk".into(), journal("do job-1 wire", payment, KEY)),
        ("run".into(), journal("do job-cron", Vec::new(), cron::KEY)),
    ];
    let job = Job { is_acknowledged: true, answered: vec!["a".into()], ..Job::new(Kind::DelegatingTask, "root") };
    Evidence {
        jobs: [(KEY.into(), job)].into(),
        effects: vec![KEY.into()],
        feeds: [("root".into(), report)].into(),
        journals: journals.into(),
        tasks: vec![
            json!({"parent": "root", "prompt": prompt, "status": "completed", "reply": KEY}),
            json!({"id": "minute", "session": "run", "status": "completed", "reply": cron::KEY}),
        ],
        cron_runs: vec!["minute".into()],
        faults: faults::Kind::ALL.map(|kind| Fault { kind, at: "1".into(), aimed_at: [KEY.into()].into() }).into(),
        planned_faults: faults::Kind::ALL.len(),
        peak_turns: CONCURRENCY,
        ..Evidence::default()
    }
}

fn job(run: &mut Evidence) -> &mut Job {
    run.jobs.get_mut(KEY).unwrap()
}

fn feed(run: &mut Evidence) -> &mut Vec<Event> {
    run.feeds.get_mut("root").unwrap()
}

fn events<'a>(run: &'a mut Evidence, session: &str) -> &'a mut Vec<Event> {
    run.journals.entry(session.into()).or_default()
}

/// The first event of that kind in the session.
fn event<'a>(run: &'a mut Evidence, session: &str, kind: &str) -> &'a mut Value {
    &mut events(run, session).iter_mut().find(|event| event.is(kind)).unwrap().0
}

type Damage = fn(&mut Evidence);

fn check(cases: &[(Damage, &str)]) {
    for (damage, expected) in cases {
        let mut run = sound();
        damage(&mut run);
        let found = breaches(&run);
        assert!(found.iter().any(|breach| breach.contains(expected)), "{expected}: {found:?}");
    }
}

#[test]
fn sound_job_lacks_only_the_other_kinds_of_work() {
    let others = Kind::ALL.into_iter().filter(|kind| *kind != Kind::DelegatingTask);
    let missing: Vec<_> = others.map(|kind| format!("no job was of the kind {kind:?}")).collect();
    assert_eq!(breaches(&sound()), missing);
}

#[test]
fn repeated_or_unasked_work_is_a_breach() {
    check(&[
        (|run| run.effects.push(KEY.into()), "had its effect 2 times"),
        (|run| run.effects.push("other".into()), "nobody asked for the effect"),
        (|run| *events(run, "other") = journal("Hello", Vec::new(), ""), "nobody asked for turn 1 of other"),
        (|run| *events(run, "other") = journal(KEY, Vec::new(), KEY), "began the turns [None, None,"),
        (|run| run.tasks.extend_from_within(..1), r#"has the tasks [("completed", "job-1"), ("#),
        (|run| events(run, "run").extend_from_within(..1), "minute began 2 turns"),
        (|run| event(run, "clerk", "tool.dispatched")["type"] = json!(""), "do not fit its 1 effects"),
        (|run| events(run, "clerk").retain(|event| !event.is("approval.requested")), "asked for no approval"),
    ]);
}

#[test]
fn lost_or_unfinished_work_is_a_breach() {
    check(&[
        (|run| events(run, "task").clear(), "was acknowledged and never ran"),
        (|run| events(run, "root").clear(), "began the turns [Some("),
        (|run| _ = events(run, "clerk").pop(), "did not complete turn 1 of clerk"),
        (|run| run.tasks[0]["status"] = json!("running"), r#"has the tasks [("running""#),
        (|run| run.tasks[1]["status"] = json!("queued"), "minute did not complete"),
        (|run| event(run, "clerk", "approval.decided")["type"] = json!(""), "lost the acknowledged answer to a"),
        (|run| job(run).answered.push("a".into()), "was asked again for a"),
        (|run| event(run, "task", "tool.result")["status"] = json!("error"), "one right result of clerk"),
        (|run| job(run).acknowledged_as.push(2), "acknowledged as [2]"),
        (|run| job(run).replies.push("job-2".into()), "another's reply"),
        (|run| job(run).is_given_up = true, "was given up"),
        (|run| run.pending.push(json!({})), "still pending"),
        (|run| run.panics.push(String::new()), "panicked"),
    ]);
}

#[test]
fn payment_that_was_denied_or_never_made_is_a_breach() {
    check(&[
        (
            |run| {
                event(run, "clerk", "tool.result")["status"] = json!("ok");
                run.effects.clear();
            },
            "do not fit its 0 effects",
        ),
        (
            |run| {
                job(run).kind = Kind::Denial;
                run.journals.retain(|session, _| session == "clerk");
                run.tasks.clear();
            },
            "do not fit its 1 effects",
        ),
    ]);
}

#[test]
fn schedule_that_ran_twice_is_a_breach() {
    let damage: Damage = |run| {
        let prompt = Kind::Schedule.prompt(KEY);
        job(run).kind = Kind::Schedule;
        events(run, "clerk").clear();
        *events(run, "task") = journal(&prompt, Vec::new(), KEY);
        run.tasks[0]["prompt"] = json!(prompt);
        run.schedules.push(json!({"id": KEY, "runs": 2}));
    };
    check(&[(damage, "count of runs is [Some(2)]")]);
}

#[test]
fn feed_that_differs_from_its_journal_is_a_breach() {
    check(&[
        (|run| _ = feed(run).remove(2), "event 4 came in place of 3"),
        (|run| feed(run).extend_from_within(3..), "event 4 came in place of 5"),
        (|run| feed(run).truncate(3), "has 3 events"),
        (|run| feed(run)[0].0["key"] = json!("other"), "but the journal has"),
    ]);
}

#[test]
fn run_that_tested_too_little_is_a_breach() {
    check(&[
        (|run| run.faults[4].at = "3".into(), "hit by this fault: server cut off"),
        (|run| event(run, "clerk", "turn.ended")["retry"] = Value::Null, "hit by this fault: provider down"),
        (|run| event(run, "clerk", "turn.ended")["outcome"] = json!("suspended"), "hit by this fault: server killed"),
        (|run| event(run, "clerk", "tool.result")["status"] = json!("ok"), "no fault fell"),
        (|run| events(run, "clerk").retain(|event| event.0["repeats"].is_null()), "guard against repeats was never"),
        (|run| run.planned_faults = 7, "after 6 of 7 faults"),
        (|run| run.peak_turns = 16, "at most 16 turns"),
    ]);
}
