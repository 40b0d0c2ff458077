//! What is pending in one session.

use std::sync::Arc;

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::Role;
use keelwork_core::event::{ApprovalRequested, Event, EventBody};
use keelwork_core::tool::Tool;
use keelwork_server::Caller;
use serde_json::{Value, json};

use crate::site::{Site, agent, mail};

async fn pending(site: &Site) -> Value {
    site.get("/sessions/s/pending").expect(200).await["pending"].take()
}

#[tokio::test]
async fn item_says_whether_a_message_would_end_it() {
    let wire = Tool::new("wire", "Wire", |_: Value, _| async { Ok("sent") }).needs_approval_by(Role::Admin);
    let steps = [Step::call("pay", json!({ "sum": 1 })), Step::call("wire", json!({})), Step::text("Still waiting")];
    let site = Site::start(agent(&ScriptedModel::new(steps)).tool(wire), |server| server).await;
    let shown = |items: Value| {
        assert_eq!(items.as_array().unwrap().len(), 1, "{items}");
        json!([items[0]["tool"], items[0]["is_ended_by_message"]])
    };
    site.say("Pay").expect(200).await;
    assert_eq!(shown(pending(&site).await), json!(["pay", true]));
    site.say("Wire it instead").expect(200).await;
    assert_eq!(shown(pending(&site).await), json!(["wire", false]));
    site.say("Any news?").expect(200).await;
    assert_eq!(shown(pending(&site).await), json!(["wire", false]));
    site.get("/sessions/other/pending").refused(404, "session.not_found").await;
}

#[tokio::test]
async fn projection_decides_what_is_shown_of_an_item() {
    let mask = |_: &Caller, event: &Event| match &event.body {
        EventBody::ApprovalRequested(request) => {
            let mut request = ApprovalRequested::clone(request);
            request.arguments = Arc::new(json!("masked"));
            Some(EventBody::ApprovalRequested(Arc::new(request)))
        }
        _ => None,
    };
    let account = json!({ "account": "SE-77" });
    let model = ScriptedModel::new([Step::call("mail", account.clone()), Step::call("pay", account)]);
    let site = Site::start(agent(&model).tool(mail()), |server| server.projection(mask)).await;
    site.say("Pay").expect(200).await;
    let items = pending(&site).await;
    assert_eq!(json!([items[0]["arguments"], items[1]["kind"]]), json!(["masked", "unknown"]));
    assert!(!items.to_string().contains("SE-77"), "{items}");
}
