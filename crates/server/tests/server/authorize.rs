//! The host's hook over callers and actions.

use std::sync::{Arc, Mutex};

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::{async_trait, hook::HookError};
use keelwork_server::{Action, ActionKind, Authorize, Caller};
use serde_json::{Value, json};

use crate::openapi::operations;
use crate::site::{Site, agent};

fn say(thread: &str) -> Value {
    json!({ "threadId": thread, "runId": "r", "messages": [{ "id": "m", "role": "user", "content": "Pay" }] })
}

/// Sends a request to every route that `site` describes, and returns what `asked` gained with each.
pub(crate) async fn actions_of_refused_routes(site: &Site, asked: &Mutex<Vec<Action>>) -> Vec<(String, Action)> {
    let document = site.get("/openapi.json").expect(200).await;
    assert_eq!(asked.lock().unwrap().pop(), Some(Action::new(ActionKind::ReadApi, None)));
    let mut actions = Vec::new();
    for (method, path, operation) in operations(&document) {
        let body = match operation["operationId"].as_str().unwrap() {
            "ping" | "ready" | "describe" => continue,
            "createSession" => json!({ "id": "s" }),
            "createSchedule" => json!({ "session": "s", "cron": "@daily", "task": { "prompt": "Count" } }),
            "runAgUi" => say("s"),
            "sendChat" => json!({ "id": "s", "messages": [] }),
            _ => json!({}),
        };
        let call = site.call(&method, &path.replace("{id}", "s").replace(['{', '}'], ""));
        call.body(body.to_string()).refused(403, "auth.forbidden").await;
        let [action] = std::mem::take(&mut *asked.lock().unwrap()).try_into().unwrap();
        actions.push((format!("{method} {path}"), action));
    }
    actions
}

/// A hook that allows only the description, and notes each action in `asked`.
pub(crate) fn refusing(asked: &Arc<Mutex<Vec<Action>>>) -> impl Authorize + use<> {
    let asked = asked.clone();
    move |caller: &Caller, action: &Action| {
        assert_eq!(caller.owner.as_str(), "ada");
        asked.lock().unwrap().push(action.clone());
        action.kind == ActionKind::ReadApi
    }
}

#[tokio::test]
async fn no_route_escapes_the_hook_and_each_names_its_session() {
    let asked = Arc::default();
    let site = Site::start(agent(&ScriptedModel::new([])), |server| server.authorize(refusing(&asked))).await;
    let actions = actions_of_refused_routes(&site, &asked).await;
    assert!(actions.len() >= 16, "{actions:?}");
    for (route, action) in &actions {
        let names_session = route.contains("/sessions/{id}")
            || route.contains("/chat")
            || matches!(&**route, "POST /sessions" | "POST /schedules" | "POST /agui");
        assert_eq!(action.session.as_deref(), names_session.then_some("s"), "{route}");
        let only_reads = ["Read", "List"].iter().any(|verb| format!("{:?}", action.kind).starts_with(verb));
        assert_eq!(only_reads, route.starts_with("GET"), "{route}");
    }
    site.get("/sessions/s/events").header("accept", "text/event-stream").refused(403, "auth.forbidden").await;
    assert_eq!(site.socket_refusal("/sessions/s/events").await, 403);
    assert_eq!(site.call("HEAD", "/sessions/s").send().await.status, 403);
    assert_eq!(site.agent.existing_session("ada", "s").await.unwrap().events().await.unwrap(), []);
}

#[tokio::test]
async fn customer_who_may_only_chat_cannot_approve_or_make_sessions_by_another_way() {
    let chat = |_: &Caller, action: &Action| matches!(action.kind, ActionKind::RunTurn | ActionKind::ForkSession);
    let model = ScriptedModel::new([Step::call("pay", json!({}))]);
    let site = Site::start(agent(&model), |server| server.authorize(chat)).await;
    site.post("/agui", say("s")).stream().await.until("RUN_FINISHED").await;
    let session = site.agent.existing_session("ada", "s").await.unwrap();
    let approval = session.approvals().await.unwrap()[0].approval.to_string();

    let mut approve = say("s");
    approve["resume"] = json!([{ "interruptId": approval, "status": "resolved", "payload": { "approved": true } }]);
    site.post("/agui", approve).refused(403, "auth.forbidden").await;
    assert_eq!(session.approvals().await.unwrap().len(), 1);

    site.post("/agui", say("new")).refused(403, "auth.forbidden").await;
    site.post("/sessions/s/fork", json!({ "id": "new" })).refused(403, "auth.forbidden").await;
    assert_eq!(site.agent.existing_session("ada", "new").await.unwrap_err().code(), "session.not_found");
}

#[tokio::test]
async fn forced_removal_needs_its_own_permission() {
    let hook = |_: &Caller, action: &Action| action.kind == ActionKind::RemoveSession;
    let site = Site::start(agent(&ScriptedModel::new([])), |server| server.authorize(hook)).await;
    site.call("DELETE", "/sessions/s?force=true").refused(403, "auth.forbidden").await;
    site.call("DELETE", "/sessions/s").expect(204).await;
}

struct Broken;

#[async_trait]
impl Authorize for Broken {
    async fn authorize(&self, _: &Caller, action: &Action) -> Result<bool, HookError> {
        assert_eq!(action.kind, ActionKind::RunTurn, "the hook panics");
        Err("directory.internal is away".into())
    }
}

#[tokio::test]
async fn hook_that_fails_or_panics_refuses_and_keeps_its_words_from_the_caller() {
    let site = Site::start(agent(&ScriptedModel::new([])), |server| server.authorize(Broken)).await;
    let refusal = site.say("Hello").expect(500).await;
    assert!(refusal["error"]["code"] == "hook.failed" && !refusal.to_string().contains("directory"), "{refusal}");
    site.call("DELETE", "/sessions/s").refused(500, "hook.failed").await;
    assert_eq!(site.agent.existing_session("ada", "s").await.unwrap().events().await.unwrap(), []);
}
