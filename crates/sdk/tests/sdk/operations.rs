//! An operator's calls on a whole agent.

use futures_util::StreamExt;
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::TurnStatus;
use keelwork_core::log::{Header, List, Owners};
use keelwork_core::sessions::Observed;
use keelwork_core::{Owner, SessionKey, label};
use keelwork_sdk::Agent;

async fn agent() -> Agent {
    let builder = Agent::builder()
        .plugin(keelwork_sessions::MemoryLog::new())
        .plugin(keelwork_sessions::SessionsPlugin::new())
        .plugin(keelwork_tools::ToolsPlugin::new())
        .plugin(keelwork_loop::LoopPlugin::new())
        .plugin(ScriptedModel::from_fn(|_| Step::text("Hi")));
    builder.build().await.unwrap()
}

#[tokio::test]
async fn host_cannot_open_a_session_with_the_engines_labels_or_past_the_limits() {
    let agent = agent().await;
    for (name, value) in [(label::QUEUE, "tasks".to_owned()), ("note", "x".repeat(label::MAX_VALUE_BYTES + 1))] {
        let mut header = Header::from(SessionKey::new("ada", "s").unwrap());
        header.labels.insert(name.to_owned(), value);
        assert_eq!(agent.open(header).await.unwrap_err().code(), "input.invalid_label");
    }
    assert_eq!(agent.owners(Owners::default()).await.unwrap().items, []);
}

#[tokio::test]
async fn session_is_watched_listed_exported_and_erased() {
    let agent = agent().await;
    let ada = Owner::new("ada").unwrap();
    let mut observations = agent.subscribe();
    let session = agent.session(&ada, "s").await.unwrap();
    session.turn("Hello").await.unwrap();
    session.set_title("Greeting").await.unwrap();

    let mut reply = String::new();
    while let Some(Observed::Event(owner, event)) = observations.next().await {
        assert_eq!(owner, ada);
        reply.extend(event.text_delta());
        if event.kind() == "turn.ended" {
            break;
        }
    }
    assert_eq!(reply, "Hi");

    let summary = session.summary().await.unwrap();
    assert_eq!((summary.title.as_deref(), summary.preview.as_deref()), (Some("Greeting"), Some("Hello")));
    let completed = List::all_owners().status(TurnStatus::Completed);
    assert_eq!(agent.sessions_of_all_owners(completed).await.unwrap().items, [summary]);
    assert_eq!(agent.export_owner(&ada).count().await, 1 + session.events().await.unwrap().len());
    agent.erase_owner(&ada).await.unwrap();
    assert_eq!(agent.sessions(List::new(ada)).await.unwrap().items, []);
}
