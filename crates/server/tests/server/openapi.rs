//! The description, held against what the routes do.

use std::collections::BTreeSet;

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::tool::Tool;
use keelwork_server::{Action, Caller};
use serde_json::{Value, json};

use crate::site::{Site, agent, mail};

pub(crate) fn operations(document: &Value) -> impl Iterator<Item = (String, &String, &Value)> {
    let paths = document["paths"].as_object().unwrap();
    paths.iter().flat_map(|(path, item)| {
        item.as_object().unwrap().iter().map(move |(method, operation)| (method.to_uppercase(), path, operation))
    })
}

fn assert_fits(document: &Value, content: &Value, value: &Value) {
    let mut schema = content["application/json"]["schema"].clone();
    assert!(!schema.is_null(), "no schema for {value}");
    schema = json!({ "allOf": [schema], "components": document["components"] });
    jsonschema::validate(&schema, value).unwrap_or_else(|fault| panic!("{fault} in {value}"));
}

#[tokio::test]
async fn each_path_has_exactly_the_described_methods_and_all_but_the_probes_need_a_token() {
    let site = Site::scripted([]).await;
    let document = site.get("/openapi.json").expect(200).await;
    for (path, item) in document["paths"].as_object().unwrap() {
        for method in ["GET", "POST", "PUT", "PATCH", "DELETE"] {
            let call = site.call(method, &path.replace(['{', '}'], "")).anonymous();
            match item.get(method.to_lowercase()) {
                None => call.refused(405, "request.method").await,
                Some(operation) if path == "/ping" || path == "/ready" => {
                    assert_eq!((call.send().await.status, &operation["security"]), (200, &json!([])))
                }
                Some(_) => call.refused(401, "auth.required").await,
            }
        }
    }
    site.get("/nowhere").refused(404, "route.not_found").await;
}

#[tokio::test]
async fn requests_and_answers_fit_their_schemas() {
    let ask = || Step::call("ask_user", json!({ "question": "Which?" }));
    let steps = [
        Step::call("mail", json!({})),
        Step::call("pay", json!({})),
        ask(),
        ask(),
        Step::text("Done"),
        Step::text("Again"),
    ];
    let builder = agent(&ScriptedModel::new(steps)).tool(mail()).tool(Tool::ask_user());
    #[cfg(feature = "tasks")]
    let builder = builder.plugin(keelwork_tasks::TasksPlugin::new().without_worker());
    let site = Site::start(builder, |server| server.authorize(|_: &Caller, _: &Action| true)).await;
    let document = site.get("/openapi.json").expect(200).await;
    let mut tried = BTreeSet::new();
    let mut last_wait = json!({ "wait": "", "call": "" });
    let mut unknown = String::new();
    let of_sessions = [
        ("ping", None),
        ("ready", None),
        ("describe", None),
        ("listPlugins", None),
        ("createSession", Some(json!({ "id": "t" }))),
        ("runTurn", Some(json!({ "parts": [{ "type": "text", "text": "Pay" }] }))),
        ("getSession", None),
        ("listPending", None),
        ("listSessionPending", None),
        ("relabelSession", Some(json!({ "title": null, "labels": { "team": "red", "old": null } }))),
        ("steerTurn", Some(json!({ "text": "Quickly" }))),
        ("decideApproval", Some(json!({ "approved": true }))),
        ("answerWait", Some(json!({ "value": "That one" }))),
        ("cancelCall", None),
        ("sendSignal", Some(json!({ "value": null }))),
        ("resumeTurn", None),
        ("cancelTurn", None),
        ("settleCall", Some(json!({ "happened": true, "evidence": "It arrived" }))),
        ("withdrawMessage", None),
        ("redoTurn", Some(json!({ "turn": 1, "text": "Hello" }))),
        (
            "importSession",
            Some(json!({ "messages": [{ "role": "user", "text": "Hi", "at": "2024-03-01T10:00:00Z" }] })),
        ),
        ("forkSession", Some(json!({ "turn": 1 }))),
        ("listSessions", None),
        ("readEvents", None),
        ("getChat", None),
        ("sendMcp", Some(json!({ "jsonrpc": "2.0", "id": 1, "method": "ping" }))),
        ("listSurfaces", None),
    ];
    let of_tasks = [
        ("startBackgroundTask", Some(json!({ "id": "a", "prompt": "Count" }))),
        ("getBackgroundTask", None),
        ("cancelBackgroundTask", None),
        ("listBackgroundTasks", None),
        ("createSchedule", Some(json!({ "session": "s", "cron": "@daily", "task": { "id": "a", "prompt": "Count" } }))),
        ("listSchedules", None),
        ("removeSchedule", None),
    ];
    let of_tasks = of_tasks.into_iter().filter(|_| cfg!(feature = "tasks"));
    for (id, body) in of_sessions.into_iter().chain(of_tasks).chain([("removeSession", None)]) {
        let (method, path, operation) = operations(&document).find(|(.., one)| one["operationId"] == id).unwrap();
        let path =
            path.replace("{task}", "a").replace("{schedule}", "a").replace("{name}", "a").replace("{entry}", "a");
        let wait = last_wait["wait"].as_str().unwrap();
        let path = path.replace("{approval}", wait).replace("{wait}", wait);
        let path =
            path.replace("{call}", if id == "cancelCall" { last_wait["call"].as_str().unwrap() } else { &unknown });
        let mut call = site.call(&method, &path.replace("{id}", if id == "importSession" { "old" } else { "s" }));
        if let Some(body) = body {
            assert_fits(&document, &operation["requestBody"]["content"], &body);
            call = call.body(body.to_string());
        }
        let responses = operation["responses"].as_object().unwrap();
        let (status, response) = responses.iter().find(|(status, _)| *status != "default").unwrap();
        let answer = call.expect(status.parse().unwrap()).await;
        if status != "204" {
            assert_fits(&document, &response["content"], &answer);
        }
        last_wait = answer["waits"].get(0).cloned().unwrap_or(last_wait);
        unknown = answer["unknown"][0].as_str().map_or(unknown, str::to_owned);
        tried.insert(id);
        assert_fits(&document, &responses["default"]["content"], &site.get("/nowhere").expect(404).await);
    }
    let has_json = |operation: &Value| operation["responses"]["200"]["content"].get("application/json").is_some();
    for (.., operation) in operations(&document).filter(|(.., operation)| has_json(operation)) {
        assert!(tried.contains(operation["operationId"].as_str().unwrap()), "{operation} was not tried");
    }
}

#[tokio::test]
async fn typescript_client_needs_no_cast() {
    let site = Site::scripted([Step::call("pay", json!({})), Step::text("Paid")]).await;
    crate::node::run("typed.js", &site, || ()).await;
}

#[tokio::test]
async fn plugin_graph_names_each_wires_ends() {
    let site = Site::start(agent(&ScriptedModel::new([])), |server| server).await;
    let graph = site.get("/plugins").expect(200).await;
    let name = |place: &Value| graph["plugins"][place.as_u64().unwrap() as usize]["id"].as_str().unwrap();
    let wires = graph["wires"].as_array().unwrap().iter();
    let wires: Vec<_> =
        wires.map(|wire| (name(&wire["from"]), wire["port"].as_str().unwrap(), name(&wire["to"]))).collect();
    assert!(wires.contains(&("memory-log", "session-log", "sessions")), "{wires:?}");
    assert!(wires.contains(&("scripted-model", "model", "loop")), "{wires:?}");
}
