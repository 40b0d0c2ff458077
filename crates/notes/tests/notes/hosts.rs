//! What a host does with an owner's notes.

use futures_util::{TryStreamExt, future::join_all};
use keelwork_conformance::Step;
use keelwork_conformance::rig::{code, scripted, without_model};
use keelwork_core::{Owner, sessions::Exported};
use serde_json::json;

use crate::{remember, texts, with_notes};

#[tokio::test]
async fn host_lists_edits_and_erases() {
    let (builder, model) = scripted([remember("Likes tea"), Step::text("ok"), Step::text("ok")]);
    let (agent, notebook) = with_notes(builder).await;
    let session = agent.session("ada", "chat").await.unwrap();
    session.turn("go").await.unwrap();
    let added = notebook.add("ada", "Lives in Oslo").await.unwrap();
    let edited = notebook.edit("ada", "n1", "Likes coffee").await.unwrap();
    assert_eq!(edited.session.as_ref(), Some(session.id()));
    assert_eq!(notebook.list("ada").await.unwrap(), [edited, added.clone()]);

    assert_eq!(code(notebook.erase("bob", &added.id).await), "note.not_found");
    assert_eq!(code(notebook.edit("ada", "n1", &"x".repeat(301)).await), "input.too_large");
    notebook.erase("ada", &added.id).await.unwrap();
    session.turn("again").await.unwrap();
    let system = &model.requests()[2].system;
    assert!(system.contains("Likes coffee") && !system.contains("Oslo"), "{system}");

    assert_eq!(notebook.erase_all("ada").await.unwrap().len(), 1);
    assert_eq!(notebook.add("ada", "New").await.unwrap().id, "n3", "an id is not used again");
}

#[tokio::test]
async fn owners_export_and_erasure_cover_the_notes() {
    let (agent, notebook) = with_notes(without_model()).await;
    notebook.add("ada", "Likes tea").await.unwrap();
    notebook.add("bob", "Likes coffee").await.unwrap();
    let ada = Owner::new("ada").unwrap();
    let exported: Vec<_> = agent.export_owner(&ada).try_collect().await.unwrap();
    let [Exported::Document(document)] = &exported[..] else { panic!("{exported:?}") };
    assert!(String::from_utf8_lossy(&document.state).contains("Likes tea"));

    agent.erase_owner(&ada).await.unwrap();
    assert!(texts(&notebook, "ada").await.is_empty());
    assert_eq!(texts(&notebook, "bob").await, ["Likes coffee"]);
}

#[tokio::test(start_paused = true)]
async fn writers_at_once_stay_within_the_limit_and_lose_nothing() {
    let (_agent, notebook) = with_notes(without_model().configure("notes", json!({"max_notes": 5}))).await;
    let adding = (0..12).map(|number| {
        let notebook = notebook.clone();
        tokio::spawn(async move { notebook.add("ada", &format!("Fact {number}")).await })
    });
    let mut added: Vec<_> = join_all(adding).await.into_iter().filter_map(|note| note.unwrap().ok()).collect();
    added.sort_by(|a, b| a.id.cmp(&b.id));
    assert_eq!(added.len(), 5);
    assert_eq!(notebook.list("ada").await.unwrap(), added);
}
