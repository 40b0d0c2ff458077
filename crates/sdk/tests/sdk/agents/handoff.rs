//! The conversation passes from one agent to another.

use super::*;

fn billing(runs: &Runs) -> NamedAgent {
    NamedAgent::new("billing", "Handles invoices").system("You bill.").handoff().tool(runs.tool("invoice"))
}

fn prompts(model: &ScriptedModel) -> Vec<String> {
    model.requests().iter().map(|request| request.system.to_string()).collect()
}

#[tokio::test]
async fn next_step_and_later_turns_are_the_other_agents_until_it_hands_back() {
    let runs = Runs::default();
    let (builder, model) = obedient();
    let session = session(builder.agent(billing(&runs))).await;
    let outcome = session.turn("transfer_to_billing then invoice 1").await.unwrap();
    assert_eq!(outcome.agent.as_deref(), Some("billing"));
    assert_eq!(tools_of(&model.requests()[0]), ["transfer_to_billing"]);
    assert_eq!(tools_of(&model.requests()[1]), ["invoice", "transfer_back"]);

    session.turn("invoice 2").await.unwrap();
    assert_eq!(session.turn("transfer_back then invoice 3").await.unwrap().agent, None);
    assert_eq!(runs.all(), ["invoice1", "invoice2"]);
    let (root, billing) = ("You are the root.", "You bill.");
    assert_eq!(prompts(&model), [root, billing, billing, billing, billing, billing, root, root]);
}

#[tokio::test]
async fn host_can_choose_the_agent_and_a_fork_keeps_it() {
    let session = session(obedient().0.agent(billing(&Runs::default()))).await;
    session.turn("say hello").agent("billing").await.unwrap();
    let fork = session.fork("copy").await.unwrap();
    assert_eq!(fork.turn("say hello").await.unwrap().agent.as_deref(), Some("billing"));
    assert_eq!(session.turn("say hello").agent("default").await.unwrap().agent, None);
    assert_eq!(session.turn("say hello").await.unwrap().agent, None);
}

#[tokio::test]
async fn one_reply_hands_off_once_and_its_other_calls_stay_the_callers() {
    let runs = Runs::default();
    let sales = NamedAgent::new("sales", "Sells").handoff();
    let session = session(obedient().0.tool(runs.tool("note")).agent(billing(&runs)).agent(sales)).await;
    let outcome = session.turn("transfer_to_billing & transfer_to_sales & note & invoice").await.unwrap();
    assert_eq!(outcome.agent.as_deref(), Some("billing"));
    assert_eq!(runs.all(), ["note"]);
}

#[tokio::test]
async fn agents_that_pass_a_turn_back_and_forth_reach_its_limit() {
    let session = session(obedient().0.agent(billing(&Runs::default()))).await;
    let orders = ["transfer_to_billing then transfer_back"; 20].join(" then ");
    assert_eq!(session.turn(orders).max_steps(6).await.unwrap().status, TurnStatus::Partial);
}

#[tokio::test]
async fn renamed_agent_goes_on_with_formerly_and_without_it_nothing_is_closed() {
    let log = Arc::new(MemoryLog::new());
    let runs = Runs::default();
    let deploy = async |agent: NamedAgent| {
        let agent = agent.handoff().tool(runs.tool("refund").needs_approval());
        let store: Arc<dyn keelwork_core::log::SessionLog> = log.clone();
        session(obedient().0.provide("store", store).agent(agent)).await
    };
    let old = deploy(NamedAgent::new("billing", "Bills")).await;
    let asked = old.turn("transfer_to_billing then refund").await.unwrap();

    let careless = deploy(NamedAgent::new("accounts", "Bills")).await;
    assert_eq!(code(careless.approve(&asked.approvals[0].approval).await), "agent.missing");
    assert!(runs.all().is_empty());

    let careful = deploy(NamedAgent::new("accounts", "Bills").formerly("billing")).await;
    assert_eq!(careful.resume().await.unwrap().reply, "refund");
    assert_eq!(careful.turn("refund").await.unwrap().approvals.len(), 1);
}
