//! Who gets which service: presets, bindings, lists and scopes.

use std::time::Duration;

use keelwork_core::plugin::Scope;
use keelwork_runtime::{Graph, ProblemKind, Running};

use crate::probe::{Clock, End, Log, Model, Tool, Trace, kinds, named, order, probe};
use crate::turn::turn;

async fn start(graph: Graph) -> Running {
    graph.resolve().unwrap().start().await.unwrap()
}

#[test]
fn preset_gives_way_to_its_id_or_to_its_port() {
    let preset = Graph::new().preset(probe("memory").provides::<Log>());
    assert_eq!(order(&preset), ["memory"]);
    assert_eq!(order(&preset.clone().plugin(probe("sqlite").provides::<Log>())), ["sqlite"]);
    assert_eq!(order(&preset.clone().provide("mine", named::<0>("mine"))), ["mine"]);
    let same_id = preset.plugin(probe("memory").per_turn()).resolve().unwrap();
    assert_eq!(same_id.plugins().map(|manifest| manifest.scope).collect::<Vec<_>>(), [Scope::Turn]);
}

#[test]
fn preset_stays_beside_another_scope_another_preset_or_a_removed_rival() {
    let preset = Graph::new().preset(probe("memory").provides::<Log>());
    let rival = || probe("rival").provides::<Log>();
    assert_eq!(order(&preset.clone().plugin(rival().per_turn())), ["memory", "rival"]);
    assert_eq!(order(&preset.clone().plugin(rival()).without("rival")), ["memory"]);
    assert_eq!(kinds(&preset.preset(rival())), [ProblemKind::AmbiguousPort]);
}

#[test]
fn preset_may_be_both_removed_and_replaced() {
    let graph = Graph::new().preset(probe("memory").provides::<Log>()).plugin(probe("sqlite").provides::<Log>());
    assert_eq!(order(&graph.without("memory")), ["sqlite"]);
}

#[tokio::test]
async fn wrapper_keeps_the_preset_and_takes_it() {
    let trace = Trace::default();
    let graph = Graph::new()
        .preset(trace.probe("memory").provides::<Log>())
        .plugin(trace.probe("cache").wraps::<Log>())
        .plugin(trace.probe("app").requires::<Log>());
    assert_eq!(kinds(&graph), [ProblemKind::AmbiguousPort]);
    let running = start(graph.bind("log", "cache")).await;
    assert_eq!(trace.take(), ["start memory", "start cache log=memory", "start app log=cache"]);
    assert_eq!(running.get::<Log>().unwrap().0, "cache");
}

#[tokio::test]
async fn instances_of_one_plugin_are_bound_consumer_by_consumer() {
    let trace = Trace::default();
    let graph = Graph::new()
        .plugin_as("large", probe("router").provides::<Model>())
        .plugin_as("small", probe("router").provides::<Model>())
        .plugin(trace.probe("loop").requires::<Model>())
        .plugin(trace.probe("summary").uses::<Model>().uses::<Clock>())
        .bind("model", "large")
        .bind_for("summary", "model", "small");
    let running = start(graph).await;
    assert_eq!(trace.take(), ["start loop model=large", "start summary model=small clock="]);
    assert!(running.get::<Clock>().is_none());
}

#[tokio::test]
async fn contributions_go_by_id_and_then_the_hosts_as_added() {
    let trace = Trace::default();
    let graph = Graph::new()
        .contribute(named::<3>("second"))
        .plugin(probe("web").contributes::<Tool>().provides::<Clock>())
        .plugin(trace.probe("all").collects::<Tool>())
        .contribute(named::<3>("first"))
        .plugin(probe("files").contributes::<Tool>().requires::<Clock>());
    assert_eq!(order(&graph), ["host", "web", "files", "all"]);
    let running = start(graph).await;
    assert_eq!(trace.take(), ["start all tool=files,web,second,first"]);
    let all: Vec<_> = running.all::<Tool>().iter().map(|tool| tool.0.clone()).collect();
    assert_eq!(all, ["files", "web", "second", "first"]);
}

#[tokio::test]
async fn turn_scope_overrides_and_adds_for_one_turn() {
    let trace = Trace::default();
    let graph = Graph::new()
        .plugin(probe("router").provides::<Model>().provides::<Log>().contributes::<Tool>())
        .plugin(trace.probe("loop").requires::<Model>().collects::<Tool>())
        .plugin(trace.probe("meter").per_turn().wraps::<Model>().contributes::<Tool>())
        .plugin(trace.probe("audit").per_turn().requires::<Model>().requires::<Log>().collects::<Tool>());
    let running = start(graph).await;
    assert_eq!(trace.take(), ["start loop model=router tool=router"]);
    assert!(running.has_turn_plugins() && running.provides_per_turn::<Model>());
    assert!(!running.provides_per_turn::<Log>() && !running.provides_per_turn::<Tool>());

    for _ in 0..2 {
        let scope = running.enter(&turn().await).await.unwrap();
        assert_eq!(trace.take(), ["start meter model=router", "start audit log=router model=meter tool=router,meter"]);
        assert_eq!(format!("{:?}", scope.ports()), r#"["model", "tool"]"#);
        assert_eq!(scope.ports().get::<Model>().unwrap().0, "meter");
        assert_eq!(running.get::<Model>().unwrap().0, "router");
        scope.stop().await.unwrap();
        assert_eq!(trace.take(), ["stop audit", "stop meter"]);
    }
}

#[tokio::test]
async fn only_a_turn_scoped_plugin_is_told_the_turn() {
    let trace = Trace::default();
    let curious = |id: &str| {
        let trace = trace.clone();
        probe(id).acts(move |wiring| {
            trace.note(format!("{:?}", wiring.turn().map(|turn| turn.info().session.id.as_str())));
            Ok(())
        })
    };
    let running = start(Graph::new().plugin(curious("once")).plugin(curious("each").per_turn())).await;
    running.enter(&turn().await).await.unwrap();
    assert_eq!(trace.take(), ["None", r#"Some("chat")"#]);
}

#[tokio::test]
async fn optional_port_with_only_a_turn_scoped_provider_is_absent() {
    let trace = Trace::default();
    start(Graph::new().plugin(trace.probe("loop").uses::<Model>()).plugin(probe("a").per_turn().provides::<Model>()))
        .await;
    assert_eq!(trace.take(), ["start loop model="]);
}

#[tokio::test]
async fn failed_entry_releases_the_turns_plugins_and_no_others() {
    let trace = Trace::default();
    let graph = Graph::new()
        .plugin(trace.probe("store"))
        .plugin(trace.probe("a").per_turn())
        .plugin(trace.probe("b").per_turn().ends(End::Fail));
    let running = start(graph).await;
    assert_eq!(running.enter(&turn().await).await.unwrap_err().code(), "store.unavailable");
    assert_eq!(trace.take(), ["start store", "start a", "start b", "stop b", "stop a"]);
}

#[tokio::test(start_paused = true)]
async fn dropped_turn_scope_is_released() {
    let trace = Trace::default();
    let running = start(Graph::new().plugin(trace.probe("each").per_turn())).await;
    drop(running.enter(&turn().await).await.unwrap());
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(trace.take(), ["start each", "stop each"]);
}

#[tokio::test]
async fn stopped_graph_refuses_a_turn() {
    let running = start(Graph::new()).await;
    assert!(!running.has_turn_plugins());
    running.stop(Duration::ZERO).await.unwrap();
    assert_eq!(running.enter(&turn().await).await.unwrap_err().code(), "agent.stopped");
}

#[test]
fn mermaid_shows_wires_and_scopes_and_keeps_ids_as_text() {
    let graph = Graph::new()
        .plugin(probe("end").provides::<Log>())
        .plugin(probe("a\"] --> <b>#`x`\nclick").requires::<Log>().collects::<Tool>())
        .plugin(probe("audit").per_turn().uses::<Log>())
        .contribute(named::<3>("refund"));
    insta::assert_snapshot!(graph.resolve().unwrap().mermaid(), @r#"
    flowchart LR
      p2["end"]
      p3["host"]
      p0["a#34;#93; --#62; #60;b#62;#35;#96;x#96;#10;click"]
      subgraph turn ["each turn"]
        p1["audit"]
      end
      p2 -->|"log"| p0
      p3 --o|"tool"| p0
      p2 -.->|"log"| p1
    "#);
}

#[test]
fn one_plugins_two_types_under_one_port_name_are_reported() {
    struct OtherLog;
    keelwork_core::port!(OtherLog, "log");
    let graph = Graph::new().plugin(probe("store").provides::<Log>().provides::<OtherLog>());
    assert_eq!(kinds(&graph), [ProblemKind::PortTypeClash]);
}

#[test]
fn wires_name_the_provider_that_was_bound() {
    let stores = Graph::new().plugin(probe("disk").provides::<Log>()).plugin(probe("ram").provides::<Log>());
    let plan = stores.plugin(probe("reader").requires::<Log>()).bind("log", "ram").resolve().unwrap();
    let wires: Vec<_> = plan.wires().map(|wire| (wire.from, wire.to, wire.port, wire.relation)).collect();
    assert_eq!(wires, [("ram", "reader", "log", keelwork_core::plugin::Relation::Requires)]);
}
