//! Faults in the description of named agents.

use super::*;

async fn fault(agents: impl IntoIterator<Item = NamedAgent>) -> String {
    let builder = agents.into_iter().fold(obedient().0.tool(Runs::default().tool("search")), AgentBuilder::agent);
    let error = builder.build().await.unwrap_err();
    assert_eq!(error.code(), "graph.invalid", "{error}");
    error.message().to_owned()
}

#[tokio::test]
async fn tools_that_do_not_exist_are_all_named_with_the_nearest() {
    let message = fault([clerk([]).tools(["serch", "transfer_to_nobody"])]).await;
    for expected in ["agents.clerk.tools", "serch", "search", "transfer_to_nobody"] {
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn faults_of_several_agents_come_in_one_report() {
    let typed_handoff = NamedAgent::new("billing", "Bills").handoff().output::<u32>();
    let message = fault([NamedAgent::new("two words", "Reads"), NamedAgent::new("mute", " "), typed_handoff]).await;
    for expected in ["`two words` needs a name", "`mute` has no `description`", "`billing` talks to the user"] {
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn a_name_belongs_to_one_agent() {
    assert!(fault([clerk([]), clerk([])]).await.contains("agents.clerk"));
    assert!(fault([clerk([]), NamedAgent::new("other", "Works").formerly("clerk")]).await.contains("former name"));
    assert!(fault([NamedAgent::new("default", "Works")]).await.contains("root agent's name"));
}

#[tokio::test]
async fn an_agent_cannot_have_a_tools_name() {
    let builder = obedient().0.tool(Runs::default().tool("clerk")).agent(clerk([]));
    assert!(builder.build().await.unwrap_err().message().contains("clerk"));
}

#[tokio::test]
async fn a_parent_must_exist_and_lead_back_to_the_root() {
    let agents = json!({
        "a": {"description": "A", "parent": "b"},
        "b": {"description": "B", "parent": "a"},
        "orphan": {"description": "C", "parent": "clerck"},
    });
    let error = obedient().0.agent(clerk([])).configure("agents", agents).build().await.unwrap_err();
    for expected in ["`a` is its own ancestor", "did you mean `clerk`?"] {
        assert!(error.message().contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_turn_that_names_no_agent_of_this_one_stores_nothing() {
    let session = session(obedient().0.agent(clerk([]))).await;
    let error = session.turn("say hello").agent("clerck").await.unwrap_err();
    assert_eq!(error.code(), "input.unknown_agent");
    assert!(error.message().contains("did you mean `clerk`?"), "{error}");
    assert!(session.events().await.unwrap().is_empty());
}
