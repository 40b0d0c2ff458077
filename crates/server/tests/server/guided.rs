//! The routes of guided tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use axum::http::request::Parts;
use keelwork_conformance::ScriptedModel;
use keelwork_core::{Cancellation, Error, Grants, Key, Owner, Principal, Result, Role, async_trait};
use keelwork_guided::{
    ActError, Actuator, Authorization, AuthorizationRequest, Cleanup, CleanupReason, Finding, GuidedFeed, GuidedPage,
    GuidedTasks, Observation, ObserveCall, OperationCall,
};
use keelwork_server::{Caller, Server};
use keelwork_sessions::MemoryLog;
use serde_json::{Value, json};

use crate::authorize::{actions_of_refused_routes, refusing};
use crate::site::{Site, agent, fire};

#[derive(Default)]
struct Desk {
    signed_out: AtomicBool,
    signs_out_when_observed: AtomicBool,
    broken: AtomicBool,
    cleanup_is_slow: AtomicBool,
    cleaning: Cancellation,
    cleaned: Cancellation,
    reasons: std::sync::Mutex<Vec<CleanupReason>>,
}

struct Device(Arc<Desk>);

#[async_trait]
impl Actuator for Device {
    fn capabilities(&self) -> Grants {
        Grants::from(["click".into()])
    }

    async fn observe(&self, call: ObserveCall) -> Result<Observation> {
        self.0.signed_out.fetch_or(self.0.signs_out_when_observed.load(SeqCst), SeqCst);
        self.0.check().map(|()| Observation::new(call.task.observed + 1, json!("secret page")))
    }

    async fn act(&self, _: OperationCall) -> Result<Finding, ActError> {
        Ok(Finding::Unknown)
    }

    async fn clean_up(&self, cleanup: Cleanup) -> Result<()> {
        self.0.reasons.lock().unwrap().push(cleanup.reason);
        if self.0.cleanup_is_slow.load(SeqCst) {
            fire(&self.0.cleaning);
            self.0.cleaned.cancelled().await;
        }
        self.0.check()
    }
}

impl Desk {
    fn check(&self) -> Result<()> {
        if self.broken.load(SeqCst) { Err(Error::new("device.broken", "on the secret page")) } else { Ok(()) }
    }

    /// The header `x-as` names another caller than `ada`.
    fn caller(&self, request: &Parts) -> Option<Caller> {
        request.headers.get("authorization").filter(|_| !self.signed_out.load(SeqCst))?;
        match request.headers.get("x-as").map_or("ada", |name| name.to_str().unwrap()) {
            "guest" => Some(Caller::new(ada(), Principal::new("guest", Role::Guest))),
            owner => Caller::owner(owner).ok(),
        }
    }
}

fn ada() -> Owner {
    Owner::new("ada").unwrap()
}

async fn start() -> (Site, GuidedTasks, Arc<Desk>) {
    let desk = Arc::new(Desk::default());
    let policy = |request: &AuthorizationRequest| {
        (request.goal != "Forbidden").then(|| Authorization::new(Key::random(), ["click"]))
    };
    let builder = GuidedTasks::builder(Arc::new(MemoryLog::new()), Device(desk.clone()), policy);
    let (tasks, door) = (builder.allow_volatile().build().unwrap(), desk.clone());
    let served = agent(&ScriptedModel::new([])).build().await.unwrap();
    let server = Server::new(served, move |request: &Parts| door.caller(request)).unwrap().guided(tasks.clone());
    (Site::start(agent(&ScriptedModel::new([])), |_| server).await, tasks, desk)
}

/// The path of a new task.
async fn create(site: &Site) -> String {
    let task = site.post("/tasks", json!({ "goal": "A secret goal" })).expect(201).await;
    format!("/tasks/{}", task["id"].as_str().unwrap())
}

fn at(revision: u64) -> Value {
    json!({ "expected_revision": revision })
}

#[tokio::test]
async fn no_route_of_guided_tasks_escapes_the_authorize_hook() {
    let (_site, tasks, _) = start().await;
    let asked = Arc::default();
    let site =
        Site::start(agent(&ScriptedModel::new([])), |server| server.guided(tasks).authorize(refusing(&asked))).await;
    let mut actions = actions_of_refused_routes(&site, &asked).await;
    actions.retain(|(route, _)| route.contains(" /tasks"));
    assert_eq!(actions.len(), 8);
    for (route, action) in actions {
        assert!(format!("{:?}", action.kind).ends_with("GuidedTask") && action.session.is_none(), "{route}");
    }
}

#[tokio::test]
async fn task_is_created_paused_resumed_and_cancelled_as_described() {
    let (site, ..) = start().await;
    let document = site.get("/openapi.json").expect(200).await;
    let mut id = String::new();
    for (method, path, body, status, expected) in [
        ("post", "/tasks", Some(json!({ "goal": "Book" })), "201", (0, 0, "active")),
        ("get", "/tasks/current", None, "200", (0, 0, "active")),
        ("post", "/tasks/{id}/pause", Some(at(0)), "200", (1, 1, "paused")),
        ("post", "/tasks/{id}/resume", Some(at(1)), "200", (2, 1, "active")),
        ("post", "/tasks/current/pause", None, "200", (3, 2, "paused")),
        ("post", "/tasks/{id}/cancel", Some(at(3)), "200", (4, 3, "cancelled")),
        ("get", "/tasks/{id}", None, "200", (4, 3, "cancelled")),
        ("get", "/tasks/{id}/events", None, "200", (4, 3, "cancelled")),
    ] {
        let fits = |part: &Value, value: &Value| {
            let schema = &part["content"]["application/json"]["schema"];
            assert!(schema.is_object(), "{method} {path} is not described");
            jsonschema::validate(&json!({ "allOf": [schema], "components": document["components"] }), value).unwrap();
        };
        let (operation, url) = (&document["paths"][path][method], path.replace("{id}", &id));
        let call =
            || site.call(&method.to_uppercase(), &url).body(body.as_ref().map(Value::to_string).unwrap_or_default());
        call().anonymous().refused(401, "auth.required").await;
        site.call("PUT", &url).refused(405, "request.method").await;
        let answer = call().send().await;
        assert_eq!(answer.status.to_string(), status, "{method} {path}");
        assert_eq!(answer.headers["cache-control"], "no-store");
        let answer: Value = serde_json::from_slice(&answer.bytes().await).unwrap();
        body.iter().for_each(|body| fits(&operation["requestBody"], body));
        fits(&operation["responses"][status], &answer);

        let (task, (revision, epoch, status)) = (answer.get("task").unwrap_or(&answer), expected);
        id = task["id"].as_str().unwrap().to_owned();
        let view = json!({
            "schema_version": 1, "id": id, "revision": revision, "epoch": epoch, "status": status,
            "has_unknown_outcome": false,
        });
        assert_eq!(*task, view);
    }
    site.get("/tasks/current").refused(404, "task.not_found").await;
}

#[tokio::test]
async fn pause_tells_the_actuator_its_reason() {
    for (names_task, body, expected) in [
        (true, at(0), CleanupReason::Pause),
        (true, json!({ "expected_revision": 0, "reason": "close" }), CleanupReason::Close),
        (false, json!({ "reason": "pause" }), CleanupReason::Pause),
        (false, json!({ "reason": "close" }), CleanupReason::Close),
    ] {
        let (site, tasks, desk) = start().await;
        let task = create(&site).await;
        let route = if names_task { format!("{task}/pause") } else { "/tasks/current/pause".to_owned() };
        let mut unknown = body.clone();
        unknown["reason"] = "cancel".into();
        site.post(&route, unknown).refused(400, "request.invalid").await;
        assert_eq!(site.post(&route, body).expect(200).await["status"], "paused");
        tasks.finish_cleanups(&ada()).await.unwrap();
        assert_eq!(desk.reasons.lock().unwrap().last(), Some(&expected));
    }
}

#[tokio::test]
async fn each_refusal_has_its_status() {
    let (site, ..) = start().await;
    site.call("POST", "/tasks/current/pause").refused(404, "task.not_found").await;
    site.post("/tasks", json!({ "goal": "Forbidden" })).refused(403, "task.denied").await;
    site.post("/tasks", json!({ "goal": "Book" })).header("x-as", "guest").refused(403, "auth.forbidden").await;
    site.post("/tasks", json!({ "goal": " " })).refused(400, "task.invalid").await;
    let goal = |bytes: usize| json!({ "goal": "x".repeat(bytes - r#"{"goal":""}"#.len()) });
    for body in [json!({}), json!(["Book"]), json!({ "goal": "Book", "owner": "bob" }), goal(2049)] {
        site.post("/tasks", body).refused(400, "request.invalid").await;
    }
    site.post("/tasks", goal(2048)).header("x-as", "bob").expect(201).await;

    let task = create(&site).await;
    site.post("/tasks", json!({ "goal": "Another" })).refused(409, "task.busy").await;
    site.post(&format!("{task}/pause"), at(7)).refused(409, "task.conflict").await;
    site.post(&format!("{task}/pause"), json!({})).refused(400, "request.invalid").await;
    site.post(&format!("{task}/resume"), at(0)).refused(409, "task.wrong_state").await;
    site.post("/tasks/current/pause", at(0)).refused(400, "request.invalid").await;
    site.get(&format!("{task}/events?after=1")).refused(400, "task.invalid").await;
    site.get(&format!("{task}/events?after=-1")).refused(400, "request.invalid").await;
    site.get("/tasks/nonsense").refused(404, "task.not_found").await;
    for stranger in ["bob", "eve"] {
        site.get(&task).header("x-as", stranger).refused(404, "task.not_found").await;
        site.get(&format!("{task}/events")).header("x-as", stranger).refused(404, "task.not_found").await;
        site.post(&format!("{task}/cancel"), at(0)).header("x-as", stranger).refused(404, "task.not_found").await;
    }
    assert_eq!(site.call("POST", "/tasks/current/pause").header("x-as", "guest").expect(200).await["status"], "paused");
}

#[tokio::test]
async fn pages_merge_and_show_no_content() {
    let (site, tasks, _) = start().await;
    let path = create(&site).await;
    for _ in 0..130 {
        tasks.observe(&ada()).await.unwrap();
    }
    let task = tasks.get(&ada()).await.unwrap();
    tasks.act(&task, task.propose(Key::random(), "click", json!("secret button"))).await.unwrap();

    let (mut feed, mut sizes) = (GuidedFeed::new(task.id), Vec::new());
    loop {
        let query = feed.cursor().map(|cursor| format!("?after={cursor}")).unwrap_or_default();
        let page = site.get(&format!("{path}/events{query}")).expect(200).await;
        assert!(!page.to_string().contains("secret"), "{page}");
        let page: GuidedPage = serde_json::from_value(page).unwrap();
        sizes.push(feed.merge(&page).unwrap().len());
        if !page.has_more {
            break;
        }
    }
    assert_eq!(sizes, [128, 6]);
    assert!(feed.task().unwrap().has_unknown_outcome);
}

#[tokio::test]
async fn stop_does_not_wait_for_an_older_cleanup_and_a_waiting_caller_is_checked_again() {
    let (site, _, desk) = start().await;
    let task = create(&site).await;
    desk.cleanup_is_slow.store(true, SeqCst);
    let waiting = tokio::spawn(site.post(&format!("{task}/pause"), at(0)).refused(401, "auth.required"));
    desk.cleaning.cancelled().await;
    assert_eq!(site.call("POST", "/tasks/current/pause").expect(200).await["epoch"], 2);
    desk.signed_out.store(true, SeqCst);
    fire(&desk.cleaned);
    waiting.await.unwrap();
}

#[tokio::test]
async fn caller_who_is_signed_out_during_the_observation_resumes_nothing() {
    let (site, tasks, desk) = start().await;
    let task = create(&site).await;
    site.post(&format!("{task}/pause"), at(0)).expect(200).await;
    desk.signs_out_when_observed.store(true, SeqCst);
    site.post(&format!("{task}/resume"), at(1)).refused(401, "auth.required").await;
    assert_eq!(tasks.get(&ada()).await.unwrap().revision, 1);
}

#[tokio::test]
async fn broken_device_is_503_and_its_words_are_kept_back() {
    let (site, tasks, desk) = start().await;
    let task = create(&site).await;
    desk.broken.store(true, SeqCst);
    site.post(&format!("{task}/pause"), at(0)).refused(503, "task.cleanup_unconfirmed").await;
    assert_eq!(site.get(&task).expect(200).await["status"], "paused");
    desk.broken.store(false, SeqCst);
    tasks.finish_cleanups(&ada()).await.unwrap();

    desk.broken.store(true, SeqCst);
    let failure = site.post(&format!("{task}/resume"), at(1)).expect(503).await;
    assert_eq!(failure["error"]["code"], "task.unexpected");
    assert!(!failure.to_string().contains("secret"), "{failure}");
}

#[tokio::test]
async fn server_without_a_runtime_has_no_such_routes() {
    Site::scripted([]).await.get("/tasks/current").refused(404, "route.not_found").await;
}
