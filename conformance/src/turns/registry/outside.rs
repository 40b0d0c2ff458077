//! Skills, and content that the host does not trust.

use std::sync::Arc;

use keelwork_core::event::TurnStatus::{Completed, Suspended};
use keelwork_core::message::Refusal::{Forbidden, Inactive};
use keelwork_core::sessions::NewTurn;
use keelwork_core::tool::{Skill, Tool};
use serde_json::{Value, json};

use super::{Bench, Setup, Subject, checks::offered};
use crate::{Checked, turns::rig::Runs};

fn with_skills(tools: impl IntoIterator<Item = Tool>, names: &[&str]) -> Setup {
    let mut setup = Setup::of(tools);
    for name in names {
        setup.ports.insert(Arc::new(Skill::new(*name, "For the kit", format!("How to {name}"))));
    }
    setup
}

fn load(skill: &str) -> (&'static str, Value) {
    ("load_skill", json!({ "name": skill }))
}

pub(super) async fn untrusted_content_makes_effects_need_approval(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let fetch = runs.tool("fetch").read_only().untrusted().sends_data();
    let bench =
        Bench::new(subject, Setup::of([fetch, runs.tool("look").read_only(), runs.tool("save").idempotent()])).await?;
    for (tool, expected) in
        [("save", Completed), ("fetch", Completed), ("look", Completed), ("save", Suspended), ("fetch", Suspended)]
    {
        ensure_eq!(
            bench.batch(&[(tool, json!({}))]).await?.status,
            expected,
            "the outcome of `{tool}` after {:?}",
            runs.names()
        );
    }
    let marks: Vec<_> = bench.talk.results().await?.iter().map(|result| result.untrusted).take(3).collect();
    ensure_eq!(marks, [false, true, false], "the results' marks");
    Ok(())
}

pub(super) async fn skill_enables_its_tools_from_the_next_step(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let bench = Bench::new(subject, with_skills([runs.tool("knead").in_skill("bake")], &["bake"])).await?;
    let turn = bench.asked(NewTurn::message("go"), &[("knead", json!({})), load("bake"), ("knead", json!({}))]).await?;
    ensure_eq!(offered(&bench, &turn).await?, ["load_skill"], "what is offered at first");
    bench.finish(&turn).await?;
    bench.batch(&[("knead", json!({})), load("bake")]).await?;
    ensure_eq!(bench.reasons().await?, [Some(Inactive), None, Some(Inactive), None, None], "the refusals");
    let told = bench.talk.transcript().await?.iter().filter(|text| text.contains("How to bake")).count();
    ensure_eq!(told, 2, "how often two loads gave the instructions");
    Ok(())
}

pub(super) async fn active_skills_grow_in_order(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let tools = [runs.tool("knead").in_skill("bake"), runs.tool("stir").in_skill("cook"), runs.tool("plain")];
    let setup = with_skills(tools, &["bake", "cook"]);
    let mut bench = Bench::new(subject, setup.clone()).await?;
    for skill in ["cook", "bake", "cook"] {
        bench.batch(&[load(skill)]).await?;
    }
    bench.registry = subject.registry(setup).await?;
    let offer = offered(&bench, &bench.talk.ask("go").await?).await?;
    ensure_eq!(offer, ["plain", "load_skill", "stir", "knead"], "what a new registry offers, from the journal");
    Ok(())
}

pub(super) async fn loading_a_skill_grants_nothing(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let bench =
        Bench::new(subject, with_skills([runs.tool("write").needs_grant("fs.write").in_skill("edit")], &["edit"]))
            .await?;
    bench.batch(&[load("edit")]).await?;
    bench.batch(&[("write", json!({}))]).await?;
    ensure_eq!(bench.reasons().await?, [None, Some(Forbidden)], "the refusals");
    Ok(())
}
