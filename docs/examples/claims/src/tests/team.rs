//! Triage, the specialist and the fraud check together, for both insurers.

use std::sync::Arc;

use keelwork::hook::ChosenModel;
use keelwork::{model::ModelRequest, sessions::MemoryLog};
use keelwork_conformance::explorer::Explorer;

use super::*;
use crate::team::{register, team};

/// Plays each agent, which it tells apart by their tools.
fn staff(request: &ModelRequest) -> Step {
    let has = |name| request.tools.iter().any(|tool| tool.name() == name);
    let heard = request.messages.last().unwrap().parts().text();
    let claim = json!({ "number": 7, "dollars": 1200 });
    if has("transfer_to_specialist") {
        Step::call("transfer_to_specialist", json!({}))
    } else if has("search_register") && !request.messages.iter().any(|it| it.parts().calls().next().is_some()) {
        Step::call("search_register", json!({ "number": 7 }))
    } else if has("search_register") {
        Step::text(json!({ "is_suspect": false, "reason": heard }).to_string())
    } else if request.messages.len() == 3 {
        Step::call("fraud_check", json!({ "task": "Check claim 7" }))
    } else if heard.contains("is_suspect") {
        Step::call("pay_claim", claim)
    } else {
        Step::text(heard)
    }
}

async fn customer_of(agent: &Agent, insurer: &str) -> Result<Session> {
    agent.session(format!("{insurer}/customer-1"), "claims").await?.with_context(Visit { insurer: insurer.into() })
}

#[tokio::test(start_paused = true)]
async fn each_insurers_claim_is_checked_and_paid_by_its_own_model_and_no_personal_number_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let bank = Bank(folder.path().join("bank.txt"));
    let models = [ScriptedModel::from_fn(staff), ScriptedModel::from_fn(staff)];
    let chosen = models.clone();
    let builder = team(pay_claim(bank.clone()), register()).unwrap().owner_model(move |request| {
        let model = chosen[usize::from(request.context.get::<Visit>().unwrap().insurer == "globex")].clone();
        async { Ok(ChosenModel::Custom { model: Arc::new(model), secrets: Vec::new() }) }
    });
    let agent = builder.build().await.unwrap();

    for insurer in ["acme", "globex"] {
        let host = customer_of(&agent, insurer).await.unwrap();
        let mut outcome = customer(&host).turn("I am 219-09-9999. Pay claim 7").await.unwrap();
        for tool in ["search_register", "pay_claim"] {
            assert_eq!((&*outcome.approvals[0].tool, outcome.agent.as_deref()), (tool, Some("specialist")));
            outcome = adjuster(&host).approve(&outcome.approvals[0].approval).await.unwrap();
        }
        agree(&host, &outcome.waits[0]).await.unwrap();
        agent.await_idle().await;
        assert!(was_told(&host, "Paid.").await.unwrap());

        let child = host.state().await.unwrap().delegations().next().unwrap().started.child.clone();
        let child = agent.existing_session(&host.key().owner, child).await.unwrap();
        let stored = json!([host.events().await.unwrap(), child.events().await.unwrap()]).to_string();
        assert!(stored.contains("[personal number]") && !stored.contains("219-09") && !stored.contains("078-05"));
    }
    assert_eq!(deeds(&bank), ["reserved", "notified", "reserved", "notified"]);
    for (model, (own, other)) in models.iter().zip([("acme", "globex"), ("globex", "acme")]) {
        let sent = format!("{:?}", model.requests());
        assert!(sent.contains(own) && !sent.contains(other) && !sent.contains("078-05"));
    }
}

#[test]
fn whole_team_under_every_fault() {
    let explorer = Explorer::new(|_| async { Ok(MemoryLog::new()) }).patience(3 * THREE_DAYS);
    let exploration = explorer.run(|process| async move {
        let bank = explored::bank(&process);
        let builder = team(process.tool(pay_claim(bank.clone())), process.tool(register()))?;
        let model = process.model(ScriptedModel::from_fn(staff));
        let agent = builder.provide("store", process.log()).provide("model", model).build().await?;
        let host = customer_of(&agent, "acme").await?;
        play(&agent, &host, 7, async |wait| agree(&host, wait).await).await?;
        explored::assert_paid_at_most_once(&process, &host).await
    });
    exploration.unwrap().assert_clean();
}
