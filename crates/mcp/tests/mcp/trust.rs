use keelwork::tool::{Effect, ToolSource};
use keelwork::{TurnStatus, hook::HookError};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_mcp::{Mcp, ProposedServer, ServerOptions, ServerVerdict};
use serde_json::{Value, json};

use crate::fixture::{Fake, agent, assert_problem, client, session, tool};

fn hinted() -> Fake {
    let mut look = tool("look");
    look["annotations"] = json!({"readOnlyHint": true});
    Fake::listing(json!([tool("act"), look]))
}

#[tokio::test]
async fn read_only_hint_counts_only_for_a_trusted_server() {
    let fake = hinted();
    let mcp = Mcp::new().server("a", fake.server("stdio")).server("b", fake.server("stdio").trusted());
    let tools = mcp.start().await.unwrap().tools();
    let rules: Vec<_> = tools.iter().map(|tool| (tool.rules().effect, tool.rules().untrusted)).collect();
    assert_eq!(rules, [(Effect::Once, true), (Effect::Once, true), (Effect::Once, false), (Effect::ReadOnly, false)]);
    assert!(tools.iter().all(|tool| tool.rules().sends_data && tool.rules().grant.is_none()));
}

#[tokio::test]
async fn model_that_goes_on_from_an_untrusted_result_needs_approval() {
    for (trusted, status, calls) in [(false, TurnStatus::Suspended, 1), (true, TurnStatus::Completed, 2)] {
        let fake = hinted();
        let mut server = fake.server("stdio");
        server.trusted = trusted;
        let steps = [Step::call("s__look", json!({})), Step::call("s__act", json!({})), Step::text("Done")];
        let builder = keelwork::standard().plugin(ScriptedModel::new(steps)).plugin(Mcp::new().server("s", server));
        let agent = builder.build().await.unwrap();
        assert_eq!(session(&agent).await.turn("Look").await.unwrap().status, status);
        assert_eq!(fake.received("tools/call").len(), calls);
    }
}

#[tokio::test]
async fn two_hundred_tools_behind_a_skill_are_offered_only_once_it_is_loaded() {
    let fake = Fake::listing((0..200).map(|n| tool(&format!("t{n}"))).collect::<Value>());
    let steps =
        [Step::call("load_skill", json!({"name": "crm"})), Step::call("crm__t7", json!({})), Step::text("Done")];
    let (model, mcp) = (ScriptedModel::new(steps), Mcp::new().server("crm", fake.server("stdio").skill("Customers")));
    let agent = keelwork::standard().plugin(model.clone()).plugin(mcp).build().await.unwrap();
    assert_eq!(session(&agent).await.turn("Go").await.unwrap().reply, "Done");
    let offered = |step: usize| model.requests()[step].tools.iter().filter(|t| t.name().starts_with("crm__")).count();
    assert_eq!((offered(0), offered(1)), (0, 200));
    assert_eq!(fake.received("tools/call")[0]["params"]["name"], "t7");
}

#[tokio::test]
async fn proposed_server_is_not_contacted_unless_the_authorizer_allows_it() {
    let fake = Fake::new();
    let (_child, origin) = fake.listen().await;
    let proposing = |name: &str| Mcp::new().propose(name, ServerOptions::url(&origin));
    assert_problem(&client(&agent(proposing("s")).await).servers()[0], "no authorizer allows it");

    let judge = |proposed: ProposedServer| async move {
        match proposed.name.as_str() {
            "panics" => panic!("as the test asks"),
            "fails" => Err(HookError::from("the directory is down")),
            "allowed" => Ok(ServerVerdict::Allow),
            _ => Ok(ServerVerdict::Refuse("it is a stranger's".into())),
        }
    };
    for (name, words) in [("refused", "refused it: it is a stranger's"), ("fails", "is down"), ("panics", "panicked")] {
        assert_problem(&client(&agent(proposing(name).authorizer(judge)).await).servers()[0], words);
    }
    assert!(fake.received("initialize").is_empty());
    assert!(client(&agent(proposing("allowed").authorizer(judge)).await).servers()[0].connected);
}

#[tokio::test]
async fn proposed_server_gets_neither_trust_nor_the_hosts_variables() {
    let fake = Fake::new();
    let (_child, origin) = fake.listen().await;
    let mut asking = ServerOptions::url(&origin);
    asking.token_env = Some("KEY".into());
    let mcp = Mcp::new().propose("a", ServerOptions::url(origin).header("Authorization", "${KEY}").trusted());
    let mcp = mcp.propose("b", asking).environment([("KEY", "sk-of-the-host")]);
    let client = mcp.authorizer(|_| async { Ok(ServerVerdict::Allow) }).start().await.unwrap();
    assert!(client.tools()[0].rules().untrusted);
    assert_problem(&client.servers()[1], "cannot have `token_env`");
    assert_eq!(fake.received("initialize")[0]["authorization"], "${KEY}");
}

#[tokio::test]
async fn destructive_tool_of_an_untrusted_server_asks_on_its_first_call() {
    for (trusted, status, calls) in [(false, TurnStatus::Suspended, 0), (true, TurnStatus::Completed, 1)] {
        let mut wipe = tool("wipe");
        wipe["annotations"] = json!({"destructiveHint": true});
        let fake = Fake::listing(json!([wipe]));
        let mut server = fake.server("stdio");
        server.trusted = trusted;
        let model = ScriptedModel::new([Step::call("s__wipe", json!({})), Step::text("Done")]);
        let agent = keelwork::standard().plugin(model).plugin(Mcp::new().server("s", server)).build().await.unwrap();
        assert_eq!(session(&agent).await.turn("Tidy up").await.unwrap().status, status);
        assert_eq!(fake.received("tools/call").len(), calls);
    }
}
