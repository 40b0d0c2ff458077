//! Finding a source's many tools by search.

use std::sync::Arc;

use keelwork_conformance::Step;
use keelwork_conformance::rig::{call, results, scripted, session, statuses};
use keelwork_core::message::ToolStatus;
use keelwork_core::model::ModelRequest;
use keelwork_core::tool::{Tool, ToolSource};
use serde_json::{Value, json};

struct Listed(Arc<[Tool]>);

impl ToolSource for Listed {
    fn tools(&self) -> Arc<[Tool]> {
        self.0.clone()
    }
}

fn tool(name: &str, description: &str) -> Tool {
    Tool::new(name, description, |_: Value, _| async { Ok("done") })
}

/// Four tools of a forge, and `count` reports.
fn source(count: usize) -> Arc<dyn ToolSource> {
    let forge = [
        tool("forge__listBranches", "Shows what a repository has"),
        tool("forge__create_issue", "Opens a ticket in a repository"),
        tool("forge__close_issue", "Ends a ticket. To open one, create an issue"),
        tool("forge__wiki", "搜索文档页面"),
    ];
    let reports =
        (0..count).map(|n| tool(&format!("crm__report_{n}"), &format!("Create a report of group g{}", n / 8)));
    Arc::new(Listed(forge.into_iter().chain(reports).collect()))
}

fn search(query: &str) -> Step {
    Step::call("search_tools", json!({"query": query}))
}

fn offered(request: &ModelRequest) -> Vec<&str> {
    request.tools.iter().map(|tool| tool.name()).collect()
}

#[tokio::test]
async fn only_found_tools_are_sent_and_a_fork_keeps_them() {
    let script = [search("branch"), call("forge__listBranches"), Step::text("1"), Step::text("2")];
    let (builder, model) = scripted(script);
    let session = session(builder.tool(tool("own", "Ours")).contribute(source(300))).await;
    session.turn("go").await.unwrap();
    session.fork("copy").await.unwrap().turn("again").await.unwrap();

    let requests = model.requests();
    assert_eq!(offered(&requests[0]), ["own", "search_tools"]);
    assert!(requests[0].tools[1].description().contains("304 that you are not shown, from crm (300), forge (4)"));
    for later in &requests[1..] {
        assert_eq!(offered(later), ["own", "search_tools", "forge__listBranches"]);
    }
    assert_eq!(statuses(&session).await, [ToolStatus::Ok; 2]);
}

#[tokio::test]
async fn best_match_comes_first() {
    let cases = [
        ("Create issues", ": forge__create_issue, forge__close_issue, "),
        ("crm__report_123", ": crm__report_123, "),
        ("文档", "You can now call: forge__wiki"),
        ("weather", "No tool has any of these words"),
    ];
    let (builder, _) = scripted(cases.map(|(query, _)| search(query)).into_iter().chain([Step::text("ok")]));
    let session = session(builder.contribute(source(300))).await;
    session.turn("go").await.unwrap();
    let told = results(&session).await;
    assert_eq!(told.len(), cases.len());
    for (result, (_, expected)) in told.iter().zip(cases) {
        assert!(result.parts.text().contains(expected), "{}", result.parts.text());
    }
}

#[tokio::test]
async fn tools_found_longest_ago_give_way() {
    let (builder, model) = scripted((0..7).map(|group| search(&format!("g{group}"))).chain([Step::text("ok")]));
    session(builder.contribute(source(300))).await.turn("go").await.unwrap();
    let expected: Vec<_> = (8..56).map(|n| format!("crm__report_{n}")).collect();
    assert_eq!(offered(&model.requests()[7])[1..], expected);
}

#[tokio::test]
async fn few_tools_are_all_sent_and_so_are_those_that_a_turn_names() {
    let (builder, model) = scripted([Step::text("ok")]);
    session(builder.contribute(source(76))).await.turn("go").await.unwrap();
    assert_eq!(offered(&model.requests()[0]).len(), 80);

    let (builder, model) = scripted([Step::text("ok")]);
    let session = session(builder.contribute(source(300))).await;
    session.turn("go").only_tools(["search_tools", "forge__wiki"]).await.unwrap();
    assert_eq!(offered(&model.requests()[0]), ["forge__wiki"]);
}

#[tokio::test]
async fn tool_that_was_never_found_passes_the_gate_like_any_other() {
    let (builder, _) = scripted([call("forge__wiki"), call("forge__close_issue")]);
    let builder = builder.contribute(source(300)).configure("tools", json!({"ask": ["forge__close_issue"]}));
    let session = session(builder).await;
    assert_eq!(session.turn("go").await.unwrap().approvals.len(), 1);
    assert_eq!(statuses(&session).await, [ToolStatus::Ok]);
}
