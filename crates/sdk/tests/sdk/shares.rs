//! No owner takes all of an agent's turns.

use std::time::Duration;

use keelwork_conformance::rig::{code, standard};
use keelwork_conformance::{ScriptedModel, Step};
use serde_json::json;

#[tokio::test(start_paused = true)]
async fn busy_owner_leaves_room_for_another_and_gets_its_share_back() {
    for (options, share) in [(json!({"max_turns": 20}), 18), (json!({"max_turns_per_owner": 2}), 2)] {
        let model = ScriptedModel::from_fn(|request| match &*request.messages.last().unwrap().parts().text() {
            "work" => Step::hang(),
            _ => Step::text("hi"),
        });
        let agent = standard().plugin(model.clone()).configure("agent", options).build().await.unwrap();
        let open = async |owner: &str, id: usize| agent.session(owner, id.to_string()).await.unwrap();
        let mut running = Vec::new();
        for id in 0..share {
            running.push(open("ada", id).await.turn("work").spawn());
        }
        model.wait_for_requests(share).await;
        assert_eq!(code(open("ada", share).await.turn("hello").await), "agent.overloaded");
        assert_eq!(code(open("bob", 0).await.turn("hello").await), "ok");

        drop(running);
        agent.await_idle().await;
        assert_eq!(code(open("ada", share).await.turn("hello").await), "ok");
        agent.shutdown(Duration::ZERO).await.unwrap();
    }
}
