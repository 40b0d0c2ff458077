//! Many owners on one server: their contexts, and their shares.

use std::{convert::Infallible, net::SocketAddr};

use axum::{body::Body, http::request::Parts};
use futures_util::{StreamExt, stream};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_sdk::{Agent, AgentBuilder};
use keelwork_server::{Caller, Limits, Server};
use serde_json::{Value, json};

use crate::client::Call;
use crate::site::{Site, agent, limited};

struct Shared {
    address: SocketAddr,
    agent: Agent,
}

impl Shared {
    /// The header `x-user` names the owner, whose context is `{tenant: NAME}`.
    async fn start(builder: AgentBuilder, change: impl FnOnce(&mut Limits)) -> Self {
        let auth = |request: &Parts| {
            let name = request.headers.get("x-user")?.to_str().ok()?;
            Caller::owner(name).ok()?.with_context(json!({ "tenant": name })).ok()
        };
        let agent = builder.build().await.unwrap();
        let router = limited(change)(Server::new(agent.clone(), auth).unwrap()).router::<()>();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { address, agent }
    }

    /// A request about `user`'s session `id`, which is made if it is missing.
    async fn call(&self, user: &str, method: &str, id: usize, path: &str) -> Call {
        self.agent.session(user, id.to_string()).await.unwrap();
        Call::new(self.address, method, &format!("/sessions/{id}/{path}")).header("x-user", user)
    }

    async fn turn(&self, user: &str, id: usize) -> Call {
        self.call(user, "POST", id, "turns").await.body(r#"{"text":"Work"}"#)
    }

    async fn feed(&self, user: &str) -> Call {
        self.call(user, "GET", 0, "events").await.header("accept", "text/event-stream")
    }

    async fn latest_context(&self, user: &str, id: &str) -> Value {
        let state = self.agent.existing_session(user, id).await.unwrap().state().await.unwrap();
        state.latest_context().get().unwrap()
    }
}

fn answering() -> AgentBuilder {
    agent(&ScriptedModel::from_fn(|_| Step::text("Hi")))
}

fn hanging() -> AgentBuilder {
    agent(&ScriptedModel::from_fn(|_| Step::hang()))
}

#[tokio::test]
async fn context_comes_from_authentication_and_never_from_the_request() {
    let site = Shared::start(answering(), |_| {}).await;
    let forged = json!({ "tenant": "bob" });
    for body in [json!({ "text": "Hi", "context": forged }), json!({ "text": "Hi", "settings": { "context": forged } })]
    {
        site.call("ada", "POST", 0, "turns").await.body(body.to_string()).refused(400, "request.invalid").await;
    }
    site.turn("ada", 0).await.expect(200).await;
    assert_eq!(site.latest_context("ada", "0").await, json!({ "tenant": "ada" }));

    let run = json!({
        "threadId": "chat", "runId": "r", "messages": [{ "id": "m", "role": "user", "content": "Hi" }],
        "context": [{ "description": "tenant", "value": "bob" }], "state": forged, "forwardedProps": forged,
    });
    Call::new(site.address, "POST", "/agui").header("x-user", "ada").body(run.to_string()).send().await.bytes().await;
    assert_eq!(site.latest_context("ada", "chat").await, json!({ "tenant": "ada" }));
}

#[cfg(feature = "tasks")]
#[tokio::test]
async fn task_has_the_callers_context() {
    let site = Shared::start(answering().plugin(keelwork_tasks::TasksPlugin::new()), |_| {}).await;
    site.call("ada", "POST", 0, "tasks").await.body(r#"{"id":"t","prompt":"Dig"}"#).expect(202).await;
    let parent = keelwork_core::SessionKey::new("ada", "0").unwrap();
    let task = site.agent.port::<dyn keelwork_tasks::Tasks>().unwrap().wait(&parent, "t").await.unwrap();
    assert_eq!(site.latest_context("ada", task.session.as_str()).await, json!({ "tenant": "ada" }));
}

#[tokio::test]
async fn each_busy_owner_gets_half_of_the_turns_and_feeds_that_are_left() {
    let site = Shared::start(hanging(), |limits| {
        limits.turns = 8;
        limits.feeds = 8;
    })
    .await;
    let mut open = Vec::new();
    for (user, share) in [("ada", 4), ("bob", 2), ("cy", 1), ("di", 1)] {
        for id in 0..share {
            open.push(site.turn(user, id).await.stream().await);
            open.push(site.feed(user).await.stream().await);
        }
        site.turn(user, share).await.refused(429, "server.too_many_turns").await;
        site.feed(user).await.refused(503, "server.too_many_feeds").await;
    }
}

#[tokio::test]
async fn host_can_set_each_owners_share() {
    let site = Shared::start(hanging(), |limits| {
        limits.turns_per_owner = Some(1);
        limits.feeds_per_owner = Some(0);
    })
    .await;
    let _ada = site.turn("ada", 0).await.stream().await;
    site.turn("ada", 1).await.refused(429, "server.too_many_turns").await;
    let _bob = site.turn("bob", 0).await.stream().await;
    site.feed("ada").await.refused(503, "server.too_many_feeds").await;
}

#[tokio::test]
async fn one_owners_slow_bodies_leave_room_for_anothers() {
    let site = Shared::start(answering(), |limits| {
        limits.body_bytes = 100;
        limits.upload_bytes = 200;
    })
    .await;
    let upload = async || {
        let endless = stream::iter([Ok::<_, Infallible>(" ".repeat(95))]).chain(stream::pending());
        let call = site.call("ada", "POST", 0, "turns").await.body(Body::from_stream(endless));
        call.refused(503, "server.too_many_uploads").await;
    };
    let mut uploads = [Box::pin(upload()), Box::pin(upload())];
    // Whichever comes second is refused, and the other goes on holding its room.
    futures_util::future::select_all(&mut uploads).await;
    site.turn("bob", 0).await.expect(200).await;
}

#[tokio::test]
async fn only_owner_of_a_server_may_take_all_of_it() {
    let site = Site::start(hanging(), limited(|limits| limits.feeds = 2)).await;
    let _first = site.get("/sessions/s/events").stream().await;
    let _second = site.get("/sessions/s/events").stream().await;
}
