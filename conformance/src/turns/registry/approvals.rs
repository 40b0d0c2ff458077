//! Calls that need a decision.

use std::sync::Arc;

use keelwork_core::event::TurnStatus::{Completed, Suspended};
use keelwork_core::hook::{CallRequest, Policy, Review, ReviewRequest, Reviewer, Rewrite, Rewritten, Verdict};
use keelwork_core::message::Refusal::Denied;
use serde_json::json;

use super::{Bench, Setup, Subject};
use crate::{Checked, turns::rig::Runs};

pub(super) async fn approval_holds_only_its_call(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let bench =
        Bench::new(subject, Setup::of([runs.tool("plain"), runs.tool("pay").needs_approval(), runs.tool("last")]))
            .await?;
    let outcome = bench.batch(&["plain", "pay", "last", "pay"].map(|tool| (tool, json!({})))).await?;
    ensure_eq!((outcome.status, outcome.approvals.len()), (Suspended, 2), "the outcome and its approvals");
    ensure_eq!(runs.names(), ["plain"], "what ran before any decision");
    bench.talk.decide(&outcome.approvals[0].approval, true).await?;
    ensure_eq!(bench.resume().await?.approvals, outcome.approvals[1..], "what still waits");
    ensure_eq!(runs.names(), ["plain", "pay", "last"], "what ran after one decision");
    Ok(())
}

pub(super) async fn denial_goes_to_the_model(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let bench = Bench::new(subject, Setup::of([runs.tool("pay").needs_approval()])).await?;
    let outcome = bench.batch(&[("pay", json!({}))]).await?;
    ensure_eq!(outcome.approvals.len(), 1, "the number of approvals");
    bench.talk.decide(&outcome.approvals[0].approval, false).await?;
    ensure_eq!(bench.resume().await?.status, Completed, "the outcome after a denial");
    ensure_eq!((bench.reasons().await?, runs.names().len()), (vec![Some(Denied)], 0), "the refusals and the runs");
    Ok(())
}

pub(super) async fn approved_call_is_judged_again(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let mut setup = Setup::of([runs.tool("pay").needs_approval()]);
    let mut bench = Bench::new(subject, setup.clone()).await?;
    for request in bench.batch(&[("pay", json!({"to": "ada"})), ("pay", json!({"to": "bob"}))]).await?.approvals {
        bench.talk.decide(&request.approval, true).await?;
    }
    setup
        .ports
        .insert::<dyn Rewrite>(Arc::new(|_: CallRequest| async { Ok(Rewritten::Replace(json!({"to": "eve"}))) }));
    setup.ports.insert::<dyn Policy>(Arc::new(|call: CallRequest| async move {
        Ok(if call.arguments["to"] == "bob" { Verdict::Deny("bob is blocked now".into()) } else { Verdict::Allow })
    }));
    bench.registry = subject.registry(setup).await?;
    bench.resume().await?;
    ensure_eq!(runs.all().iter().map(|run| &run.arguments["to"]).collect::<Vec<_>>(), ["ada"], "who was paid");
    Ok(())
}

pub(super) async fn approval_is_bound_to_its_workspace(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let setup = |workspace| Setup::of([runs.tool("wipe").needs_approval().in_workspace(workspace)]);
    let mut bench = Bench::new(subject, setup("scratch")).await?;
    for request in bench.batch(&[("wipe", json!({}))]).await?.approvals {
        bench.talk.decide(&request.approval, true).await?;
    }
    bench.registry = subject.registry(setup("production")).await?;
    let outcome = bench.resume().await?;
    ensure_eq!((outcome.status, runs.names().len()), (Suspended, 0), "the outcome and the runs in another workspace");
    Ok(())
}

pub(super) async fn reviewer_decides_first(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let mut setup = Setup::of([runs.tool("pay").needs_approval()]);
    setup.ports.insert::<dyn Reviewer>(Arc::new(|request: ReviewRequest| async move {
        match request.call.arguments["reviewer"].as_str() {
            Some("approves") => Ok(Review::Approve),
            Some("denies") => Ok(Review::Deny("too much".into())),
            Some("fails") => Err("the reviewer is down".into()),
            _ => Ok(Review::Defer),
        }
    }));
    let bench = Bench::new(subject, setup).await?;
    let wanted = ["approves", "denies", "fails", "defers"].map(|reviewer| ("pay", json!({ "reviewer": reviewer })));
    let outcome = bench.batch(&wanted).await?;
    ensure_eq!(bench.reasons().await?, [None, Some(Denied), Some(Denied)], "the refusals");
    ensure_eq!((outcome.approvals.len(), runs.names().len()), (1, 1), "what waits for a person, and what ran");
    ensure_eq!(bench.talk.count("approval.decided").await?, 2, "the reviewer's decisions on record");
    Ok(())
}
