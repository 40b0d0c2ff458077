//! The desk over HTTP with a scripted model, and under the crash explorer.

use axum::body::{Body, to_bytes};
use keelwork::model::Rates;
use keelwork::{CancelReason, Cancellation, Usage, sessions::MemoryLog};
use keelwork_conformance::{ScriptedModel, Step, explorer::Explorer};
use tower::ServiceExt;

use super::*;

fn usd(dollars: f64) -> Usd {
    Usd::try_from(dollars).unwrap()
}

/// A model that takes these steps in each ticket, each at a cost of `dollars`.
fn model(dollars: f64, steps: impl IntoIterator<Item = Step>) -> ScriptedModel {
    let steps = steps.into_iter().map(|step| step.usage(Usage::new(100, 10)).cost(usd(dollars)));
    ScriptedModel::by_history(steps).priced(Rates::new(usd(3.0), usd(15.0)))
}

fn resolved(cents: u64) -> Step {
    Step::text(json!({"summary": "Settled", "refunded_cents": cents}).to_string())
}

fn refunding() -> ScriptedModel {
    model(0.01, [Step::call("refund", json!({"order": "42", "cents": 500})), resolved(500)])
}

struct Desk {
    app: Router,
    bank: Arc<Bank>,
}

impl Desk {
    async fn new(model: ScriptedModel) -> Self {
        let bank = Arc::<Bank>::default();
        let agent = support(refund(bank.clone())).plugin(model).build().await.unwrap();
        let accounts = json!({
            "acme-token": ["acme", {"id": "customer", "role": "user"}],
            "acme-manager-token": ["acme", {"id": "manager", "role": "admin"}],
            "zenith-token": ["zenith", {"id": "manager", "role": "admin"}],
        });
        Self { app: app(agent, serde_json::from_value(accounts).unwrap()).unwrap(), bank }
    }

    async fn send(&self, tenant: &str, method: &str, path: &str, body: &str) -> (u16, Value) {
        let request = Request::builder().method(method).uri(path).header("host", "localhost");
        let request = request.header("authorization", format!("Bearer {tenant}-token"));
        let response = self.app.clone().oneshot(request.body(Body::from(body.to_owned())).unwrap()).await.unwrap();
        let status = response.status().as_u16();
        (status, serde_json::from_slice(&to_bytes(response.into_body(), 1 << 20).await.unwrap()).unwrap_or_default())
    }

    async fn open(&self, tenant: &str, id: &str) -> Value {
        let (status, ticket) = self.send(tenant, "POST", &format!("/tickets/{id}"), "Refund order 42").await;
        assert_eq!(status, 200);
        ticket
    }

    /// Approves what the ticket `t1` waits for, and gives the response's status.
    async fn approve(&self, tenant: &str, ticket: &Value) -> u16 {
        let path = format!("/agent/sessions/t1/approvals/{}", ticket["approvals"][0]["approval"].as_str().unwrap());
        self.send(tenant, "POST", &path, r#"{"approved": true}"#).await.0
    }

    fn payments(&self) -> Vec<(String, String, u64)> {
        self.bank.lock().unwrap().clone()
    }
}

#[tokio::test]
async fn refund_is_paid_once_a_manager_approves_it_over_http() {
    let desk = Desk::new(refunding()).await;
    let ticket = desk.open("acme", "t1").await;
    assert_eq!(ticket["status"], "suspended");
    assert_eq!(ticket["approvals"][0]["arguments"], json!({"order": "42", "cents": 500}));
    assert_eq!(desk.approve("acme", &ticket).await, 403);
    assert_eq!(desk.payments(), []);

    assert_eq!(desk.approve("acme-manager", &ticket).await, 200);
    assert_eq!(desk.payments(), [("acme".into(), "42".into(), 500)]);
    let (_, ticket) = desk.send("acme", "GET", "/tickets/t1", "").await;
    assert_eq!(ticket["resolution"], json!({"summary": "Settled", "refunded_cents": 500}));
}

#[tokio::test]
async fn tenant_cannot_see_or_approve_anothers_ticket() {
    let desk = Desk::new(refunding()).await;
    let ticket = desk.open("acme", "t1").await;
    for path in ["/tickets/t1", "/agent/sessions/t1/events"] {
        for (tenant, status) in [("acme", 200), ("zenith", 404), ("stranger", 401)] {
            assert_eq!(desk.send(tenant, "GET", path, "").await.0, status, "{tenant} at {path}");
        }
    }
    desk.open("zenith", "t1").await;
    assert_eq!(desk.approve("zenith", &ticket).await, 404);
    assert_eq!(desk.payments(), []);
}

#[tokio::test]
async fn client_that_disconnects_finds_its_ticket_resolved() {
    let go_on = Cancellation::new();
    let model = model(0.01, [resolved(0).after(go_on.clone())]);
    let desk = Desk::new(model.clone()).await;
    // When its client disconnects, a handler's future is dropped.
    tokio::select! {
        ticket = desk.open("acme", "t1") => panic!("the model has not answered, and the ticket is {ticket}"),
        () = model.wait_for_requests(1) => go_on.cancel(CancelReason::Requested),
    }
    assert_eq!(desk.open("acme", "t1").await["status"], "completed");
    assert_eq!(model.requests().len(), 1);
}

#[tokio::test]
async fn faulty_ticket_id_is_a_bad_request() {
    let (status, body) = Desk::new(refunding()).await.send("acme", "POST", "/tickets/a%00b", "Hello").await;
    assert_eq!((status, &body["error"]["code"]), (400, &json!("input.invalid_id")));
}

#[tokio::test]
async fn reply_that_is_no_resolution_is_asked_for_again() {
    let desk = Desk::new(model(0.01, [Step::text("Nothing to refund"), resolved(0)])).await;
    assert_eq!(desk.open("acme", "t1").await["resolution"], json!({"summary": "Settled", "refunded_cents": 0}));
}

#[tokio::test]
async fn each_tenant_is_stopped_at_its_own_cap() {
    let model = model(10.0, [resolved(0)]);
    let desk = Desk::new(model.clone()).await;
    for (tenant, affordable) in [("acme", 2), ("zenith", 3)] {
        for n in 0..affordable {
            assert_eq!(desk.open(tenant, &format!("t{n}")).await["status"], "completed");
        }
        let ticket = desk.open(tenant, "one-more").await;
        assert_eq!((&ticket["status"], &ticket["limit"]), (&json!("partial"), &json!("owner_cost")));
    }
    assert_eq!(model.requests().len(), 5);
}

#[test]
fn no_crash_pays_twice_or_loses_the_ticket() {
    let exploration = Explorer::new(|_| async { Ok(MemoryLog::new()) }).run(|process| async move {
        let bank = process.world::<Bank>();
        let agent = support(process.tool(refund(bank.clone())));
        let agent = agent.provide("store", process.log()).provide("model", process.model(refunding())).build().await?;

        let ticket = agent.session("acme", "t1").await?;
        let mut outcome = ticket.turn("Refund order 42").key("opened").output_as::<Resolution>().await?;
        if let Some(request) = outcome.approvals.first() {
            outcome = ticket.acting_as(Principal::new("manager", Role::Admin)).approve(&request.approval).await?;
        }
        assert_eq!(outcome.output::<Resolution>()?.refunded_cents, 500);
        // A payment that a crash interrupted may not have been made, and is then reported as unknown.
        let payments = bank.lock().unwrap().len();
        assert!(payments == 1 || (payments == 0 && !outcome.unknown.is_empty()), "{payments} payments");
        Ok(())
    });
    let exploration = exploration.unwrap();
    exploration.assert_clean();
    assert!(exploration.points().iter().any(|point| point.step().contains("the tool `refund`")));
}

#[test]
fn application_is_under_100_lines() {
    assert!(include_str!("main.rs").lines().count() < 100);
}
