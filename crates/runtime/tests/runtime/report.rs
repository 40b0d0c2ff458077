//! What the report says of each mistake in the wiring.

use std::error::Error as _;

use insta::assert_snapshot;
use keelwork_core::{Error, port};
use keelwork_runtime::{Graph, GraphError, ProblemKind as Kind};
use serde_json::json;

use crate::probe::{Clock, Log, Model, Named, Tool, kinds, named, probe};

type LogTwo = Named<10>;
type NewerLog = Named<11>;
type OtherLog = Named<12>;
port!(LogTwo, "log", 2, 0);
port!(NewerLog, "log", 1, 3);
port!(OtherLog, "log");

/// The text of a graph's one problem, which must be of `kind`.
#[track_caller]
pub(crate) fn sole(kind: Kind, graph: Graph) -> String {
    let report = graph.resolve().unwrap_err();
    assert_eq!(kinds(&graph), [kind], "{report}");
    format!("{}\n{}", report.problems()[0].cause(), report.problems()[0].remedy())
}

fn app() -> Graph {
    Graph::new().plugin(probe("sessions").requires::<Log>())
}

fn two_logs() -> Graph {
    app().plugin(probe("sqlite").provides::<Log>()).plugin(probe("postgres").provides::<Log>())
}

fn replaced() -> Graph {
    app().preset(probe("memory").provides::<Log>()).plugin(probe("sqlite").provides::<Log>())
}

#[test]
fn one_report_holds_every_problem() {
    let graph = two_logs()
        .plugin(probe("twin"))
        .plugin(probe("twin"))
        .plugin(probe("old").with(|manifest| manifest.api("^0.3".parse().unwrap())))
        .plugin(probe("loop").requires::<Model>().collects::<Tool>().provides::<Clock>())
        .plugin(probe("timer").requires::<Clock>().contributes::<Tool>())
        .configure("sqlite", json!({"path": "x"}))
        .configure("sesions", json!({}))
        .bind("cache", "redis");
    let error = Error::from(graph.resolve().unwrap_err());
    assert_snapshot!(error, @r#"
    the plugin graph has 8 problems:
      - 2 plugins have the id `twin`.
        Keep one, or give each an id of its own with `plugin_as`.
      - Options are given for `sesions`, which is not in the graph.
        Did you mean `sessions`?
      - Plugin `old` 2.3.4 accepts plugin API ^0.3, but this runtime has 1.0.0.
        Use releases of the plugin and of Keelwork that match.
      - Plugin `sqlite` has an invalid option `path`: unknown key.
        Correct or remove the option.
      - The binding of `cache` names `redis`, which is not in the graph.
        Remove the binding, or add the plugin; the graph has `loop`, `old`, `postgres`, `sessions`, `sqlite`, `timer` and `twin`.
      - Port `model` is required by `loop`, but no plugin provides it.
        Add a plugin that provides `model`, or remove `loop`.
      - Port `log` is provided by `postgres` and `sqlite`, and no binding says which to use.
        Remove all but one, or choose one, as in `bind("log", "postgres")`.
      - Plugins form a cycle, loop -> timer -> loop: `loop` takes `tool` from `timer`, `timer` takes `clock` from `loop`.
        Remove one of these plugins, or bind one to a different provider with `bind_for`. [graph.invalid]
    "#);

    let report: &GraphError = error.source().unwrap().downcast_ref().unwrap();
    let problem = |kind| report.problems().iter().find(|problem| problem.kind() == kind).unwrap();
    assert_eq!(problem(Kind::AmbiguousPort).plugins(), ["postgres", "sqlite"]);
    assert_eq!(problem(Kind::AmbiguousPort).port(), Some("log"));
    assert_eq!(problem(Kind::InvalidOptions).option(), Some("path"));
    assert_eq!(problem(Kind::Cycle).plugins(), ["loop", "timer"]);
}

#[test]
fn duplicate_id_is_not_also_two_providers() {
    let sqlite = || probe("sqlite").provides::<Log>();
    assert_snapshot!(sole(Kind::DuplicateId, app().plugin(sqlite()).plugin(sqlite()).bind("log", "sqlite")), @"
    2 plugins have the id `sqlite`.
    Keep one, or give each an id of its own with `plugin_as`.
    ");
    sole(Kind::DuplicateId, app().plugin(sqlite()).plugin(sqlite()));
    sole(Kind::DuplicateId, Graph::new().plugin(probe("host")).contribute(named::<3>("refund")));
}

#[test]
fn misspelt_removal_is_not_also_two_providers() {
    assert_snapshot!(sole(Kind::UnknownPlugin, two_logs().without("postgress")), @"
    `without` names `postgress`, which is not in the graph.
    Did you mean `postgres`?
    ");
}

#[test]
fn options_for_an_absent_plugin_say_what_became_of_it() {
    let of = |graph: Graph, id| sole(Kind::UnknownPlugin, graph.configure(id, json!({"size": 1})));
    assert_snapshot!(of(replaced(), "memory"), @"
    Options are given for `memory`, a preset plugin that `sqlite` has replaced.
    Remove the options, or name `sqlite` instead.
    ");
    assert_snapshot!(of(replaced().without("memory"), "memory"), @"
    Options are given for `memory`, which `without` has removed.
    Remove the options, or keep the plugin.
    ");
    assert_snapshot!(of(replaced(), "telemetry\u{1b}[2J"), @r"
    Options are given for `telemetry\u{1b}[2J`, which is not in the graph.
    Remove the options, or add the plugin; the graph has `sessions` and `sqlite`.
    ");
}

#[test]
fn missing_port_is_one_problem_for_all_who_need_it() {
    assert_snapshot!(sole(Kind::MissingPort, app().plugin(probe("tasks").requires::<Log>())), @"
    Port `log` is required by `sessions` and `tasks`, but no plugin provides it.
    Add a plugin that provides `log`, or remove `sessions` and `tasks`.
    ");
    assert_snapshot!(sole(Kind::MissingPort, Graph::new().plugin(probe("cache").wraps::<Log>())), @"
    Port `log` is required by `cache`, but no other plugin provides it.
    Add a plugin that provides `log`, or remove `cache`.
    ");
}

#[test]
fn missing_port_says_where_its_provider_went() {
    let graph = app().preset(probe("memory").provides::<Log>().provides::<Clock>());
    assert_snapshot!(sole(Kind::MissingPort, graph.clone().without("memory")), @"
    Port `log` is required by `sessions`, but no plugin provides it since `without` has removed `memory`.
    Add a plugin that provides `log`, or remove `sessions`.
    ");
    assert_snapshot!(sole(Kind::MissingPort, graph.plugin(probe("ntp").provides::<Clock>())), @"
    Port `log` is required by `sessions`, but no plugin provides it since `ntp` has replaced the preset `memory`.
    Add a plugin that provides `log`, or remove `sessions`.
    ");
}

#[test]
fn wrapper_of_several_providers_needs_its_own_binding() {
    let graph = two_logs().plugin(probe("cache").wraps::<Log>()).bind("log", "cache");
    assert_snapshot!(sole(Kind::AmbiguousPort, graph.clone()), @r#"
    Plugin `cache` wraps port `log`, which `postgres` and `sqlite` also provide.
    Choose which provider to wrap, as in `bind_for("cache", "log", "postgres")`.
    "#);
    sole(Kind::InvalidBinding, graph.clone().bind_for("cach", "log", "sqlite"));
    assert_eq!(kinds(&graph.bind_for("cache", "log", "sqlite")), []);
}

#[test]
fn faulty_binding_is_not_also_two_providers() {
    let of = |graph| sole(Kind::InvalidBinding, graph);
    assert_snapshot!(of(two_logs().bind("log", "sqlit")), @"
    The binding of `log` names `sqlit`, which is not in the graph.
    Did you mean `sqlite`?
    ");
    assert_snapshot!(of(two_logs().bind("logs", "sqlite")), @"
    The binding of `logs` names `sqlite`, which does not provide that port.
    Did you mean the port `log`?
    ");
    assert_snapshot!(of(two_logs().bind("log", "sessions")), @"
    The binding of `log` names `sessions`, which does not provide that port.
    Bind it to a provider; the graph has `postgres` and `sqlite`.
    ");
    assert_snapshot!(of(two_logs().bind("log", "sqlite").bind("log", "postgres")), @"
    The binding of `log` is made twice, to `postgres` and `sqlite`.
    Keep one of the two.
    ");
    assert_snapshot!(of(replaced().bind("log", "memory")), @"
    The binding of `log` names `memory`, a preset plugin that `sqlite` has replaced.
    Remove the binding, or name `sqlite` instead.
    ");
    assert_snapshot!(of(replaced().bind_for("sqlite", "log", "sqlite")), @"
    The binding of `log` for `sqlite` has no effect, because `sqlite` neither requires nor uses that port.
    Remove the binding, or apply it to a plugin that uses the port.
    ");
    assert_snapshot!(of(app().bind("log", "sessions")), @"
    The binding of `log` names `sessions`, which does not provide that port.
    Remove the binding: no plugin provides that port.
    ");
}

#[test]
fn port_versions_must_be_compatible_and_no_older() {
    let two = app().plugin(probe("redb").provides::<LogTwo>());
    assert_snapshot!(sole(Kind::IncompatiblePort, two), @"
    Port `log` is provided as 2.0.0 by `redb`, but used as 1.0.0 by `sessions`.
    Use releases of these plugins that are built on one version of the port.
    ");
    sole(
        Kind::IncompatiblePort,
        Graph::new().plugin(probe("a").provides::<Log>()).plugin(probe("b").uses::<NewerLog>()),
    );
}

#[test]
fn one_port_name_cannot_have_two_types() {
    assert_snapshot!(sole(Kind::PortTypeClash, app().plugin(probe("logger").provides::<OtherLog>())), @"
    Port `log` is one Rust type in `logger`, and another in `sessions`.
    Rename one of the ports or, if two copies of a crate define it, keep one (see `cargo tree -d`).
    ");
    sole(Kind::PortTypeClash, app().plugin(probe("redb").provides::<NewerLog>()));
    sole(Kind::PortTypeClash, Graph::new().contribute(named::<0>("a")).contribute(named::<12>("b")));
}

#[test]
fn port_is_one_service_or_a_list_but_not_both() {
    let of = |graph| sole(Kind::MixedPort, graph);
    assert_snapshot!(of(two_logs().contribute(named::<0>("mine"))), @"
    Port `log` is provided by `postgres` and `sqlite` as one service, but contributed to by `host` as a list.
    Choose one: provide and require it, or contribute to it and collect it.
    ");
    assert_snapshot!(of(app().contribute(named::<0>("mine"))), @"
    Port `log` is taken by `sessions` as one service, but contributed to by `host` as a list.
    Choose one: provide and require it, or contribute to it and collect it.
    ");
    assert_snapshot!(of(Graph::new().plugin(probe("gate").collects::<Tool>()).provide("pay", named::<3>("pay"))), @"
    Port `tool` is provided by `pay` as one service, but collected by `gate` as a list.
    Choose one: provide and require it, or contribute to it and collect it.
    ");
}

#[test]
fn agent_scoped_plugin_cannot_need_a_turn_scoped_one() {
    let scratch = || probe("scratch").per_turn().provides::<Log>();
    assert_snapshot!(sole(Kind::ScopeMismatch, app().plugin(scratch())), @"
    Plugin `sessions` is agent-scoped, but needs port `log` from `scratch`, which is turn-scoped.
    Add an agent-scoped provider of `log`, or make `sessions` turn-scoped.
    ");
    let both = replaced().plugin(scratch());
    assert_snapshot!(sole(Kind::ScopeMismatch, both.clone().bind("log", "scratch")), @r#"
    Plugin `sessions` is agent-scoped, but needs port `log` from `scratch`, which is turn-scoped.
    Give it an agent-scoped provider, as in `bind_for("sessions", "log", "sqlite")`.
    "#);
    sole(Kind::ScopeMismatch, both.clone().bind_for("sessions", "log", "scratch"));
    assert_eq!(kinds(&both.bind("log", "scratch").bind("log", "sqlite")), []);
}

#[test]
fn cycle_is_printed_as_its_path_without_those_who_wait_on_it() {
    let graph = app()
        .plugin(probe("store").provides::<Log>().requires::<Clock>())
        .plugin(probe("timer").provides::<Clock>().uses::<Model>())
        .plugin(probe("router").provides::<Model>().requires::<Log>());
    assert_snapshot!(sole(Kind::Cycle, graph), @"
    Plugins form a cycle, router -> store -> timer -> router: `router` takes `log` from `store`, `store` takes `clock` from `timer`, `timer` takes `model` from `router`.
    Remove one of these plugins, or bind one to a different provider with `bind_for`.
    ");
    let own_tail = Graph::new().plugin(probe("cache").wraps::<Log>()).bind_for("cache", "log", "cache");
    assert_snapshot!(sole(Kind::Cycle, own_tail), @"
    Plugins form a cycle, cache -> cache: `cache` takes `log` from `cache`.
    Remove one of these plugins, or bind one to a different provider with `bind_for`.
    ");
}
