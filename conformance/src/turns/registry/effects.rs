//! How calls run, and what is said when they do not end well.

use std::{future::pending, sync::Arc, time::Duration};

use keelwork_core::event::{Settlement, TurnStatus};
use keelwork_core::message::ToolStatus::{self, Error, Unknown};
use keelwork_core::tool::{ReconcileContext, Tool, ToolError};
use keelwork_core::{CancelReason, sessions::NewTurn};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use super::{Bench, Setup, Subject};
use crate::Checked;
use crate::turns::rig::{Runs, Talk};

/// Runs a batch, and cancels it once `count` runs have begun.
async fn cancel_after(bench: &Bench, runs: &Runs, count: usize, wanted: &[(&str, Value)]) -> Checked {
    let turn = bench.asked(NewTurn::message("go"), wanted).await?;
    let cancel = async {
        runs.wait_for(count).await;
        turn.info().cancellation.cancel(CancelReason::Requested);
    };
    ensure_eq!(tokio::join!(bench.finish(&turn), cancel).0?.status, TurnStatus::Cancelled, "the outcome");
    Ok(())
}

pub(super) async fn dispatch_precedes_the_effect(subject: &dyn Subject) -> Checked {
    let (runs, talk) = (Runs::default(), Talk::new(subject.sessions().await?).await?);
    let witness = |name| {
        let talk = talk.clone();
        runs.doing(name, move |_, _| {
            let talk = talk.clone();
            async move { Ok(talk.count("tool.dispatched").await?.to_string()) }
        })
    };
    let registry = subject.registry(Setup::of([witness("once"), witness("again").idempotent()])).await?;
    let bench = Bench { talk, registry };
    bench.batch(&[("once", json!({})), ("again", json!({}))]).await?;
    ensure_eq!(bench.talk.transcript().await?[2..], ["1", "2"], "the dispatches that each tool found stored");
    Ok(())
}

pub(super) async fn only_read_only_calls_overlap(subject: &dyn Subject) -> Checked {
    let (runs, both) = (Runs::default(), Arc::new(Barrier::new(2)));
    let look = runs.doing("look", move |run, _| {
        let both = both.clone();
        async move {
            both.wait().await;
            Ok(format!("look {run}"))
        }
    });
    let seen = runs.clone();
    let act = runs.doing("act", move |_, _| {
        let seen = seen.clone();
        async move {
            tokio::time::sleep(Duration::from_millis(20)).await;
            Ok(format!("{} begun", seen.names().len()))
        }
    });
    let bench = Bench::new(subject, Setup::of([look.read_only().timeout(Duration::from_secs(2)), act])).await?;
    bench.batch(&["look", "look", "act", "act", "look", "look"].map(|tool| (tool, json!({})))).await?;
    let texts: Vec<_> = bench.talk.results().await?.iter().map(|result| result.parts.text().into_owned()).collect();
    ensure_eq!(texts, ["look 1", "look 2", "3 begun", "4 begun", "look 3", "look 4"], "the results");
    Ok(())
}

pub(super) async fn doubt_is_reported_honestly(subject: &dyn Subject) -> Checked {
    let faulty = |name| {
        let tool = Tool::new(name, "Fail", |arguments: Value, _| async move {
            match arguments["how"].as_str() {
                Some("fails") => Err(ToolError::failed("no such order")),
                Some("converts") => Err(std::io::Error::other("connection reset").into()),
                Some("panics") => std::panic::resume_unwind(Box::new("on purpose")),
                _ => pending::<Result<(), _>>().await,
            }
        });
        tool.timeout(Duration::from_millis(20)).same_effect(|arguments: Value| arguments)
    };
    let bench = Bench::new(subject, Setup::of([faulty("once"), faulty("look").read_only()])).await?;
    for tool in ["once", "look"] {
        bench.batch(&["fails", "converts", "panics", "hangs"].map(|how| (tool, json!({ "how": how })))).await?;
    }
    let expected = [Error, Unknown, Unknown, Unknown, Error, Error, Error, Error];
    ensure_eq!(bench.talk.statuses().await?, expected, "the results of a once tool and a read-only one");
    Ok(())
}

pub(super) async fn cancelled_once_call_is_never_rerun(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let bench = Bench::new(subject, Setup::of([runs.tool("first"), runs.stuck_once("pay"), runs.tool("last")])).await?;
    cancel_after(&bench, &runs, 2, &["first", "pay", "last"].map(|tool| (tool, json!({})))).await?;
    ensure_eq!(runs.names(), ["first", "pay"], "what ran before the resume");
    bench.resume().await?;
    ensure_eq!(runs.names(), ["first", "pay", "last"], "what ran in all");
    ensure_eq!(bench.talk.statuses().await?, [ToolStatus::Ok, Unknown, ToolStatus::Ok], "the results");
    Ok(())
}

pub(super) async fn cancelled_idempotent_call_keeps_its_key(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let bench = Bench::new(subject, Setup::of([runs.stuck_once("save").idempotent()])).await?;
    cancel_after(&bench, &runs, 1, &[("save", json!({})), ("save", json!({}))]).await?;
    bench.resume().await?;
    bench.batch(&[("save", json!({}))]).await?;
    ensure_eq!(bench.talk.statuses().await?, [ToolStatus::Ok; 3], "the results");
    let keys: Vec<_> = runs.all().into_iter().map(|run| run.key).collect();
    ensure!(matches!(&keys[..], [a, b, c, d] if a == b && b != c && c != d && d != a), "the keys are {keys:?}");
    Ok(())
}

pub(super) async fn reconcile_settles_from_evidence(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let ledger = runs.clone();
    let pay = runs.doing("pay", |_, _| async { Err("timed out".into()) }).reconcile(
        move |args: Value, call: ReconcileContext| {
            let paid = args["traced"] == true && ledger.all().iter().any(|run| run.key == call.idempotency_key());
            async move { Ok(paid.then(|| Settlement::happened("it is in the ledger"))) }
        },
    );
    let bench = Bench::new(subject, Setup::of([pay])).await?;
    let outcome = bench.batch(&[("pay", json!({"traced": true})), ("pay", json!({"traced": false}))]).await?;
    ensure_eq!(
        outcome.unknown.iter().map(|it| &it.arguments["traced"]).collect::<Vec<_>>(),
        [false],
        "what is unknown"
    );
    ensure_eq!((bench.talk.count("tool.reconciled").await?, runs.names().len()), (1, 2), "settlements and runs");
    Ok(())
}
