//! A recording of the real client: under the model kit, and in the standard preset.

use std::{path::PathBuf, sync::Arc};

use keelwork::Tool;
use keelwork_conformance::models::model::{Scene, Subject};
use keelwork_conformance::{Recording, model_tests};
use keelwork_core::message::{AssistantMessage, Message};
use keelwork_core::model::{DeltaKind, Model, ModelObserver, ModelRequest};
use keelwork_core::{CancelReason, Cancellation, Result, async_trait};
use keelwork_models::Protocol;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::stage::Stage;
use crate::server::{Reply, Server, models};

const KEY: &str = "sk-live-0123456789abcdef";

struct Recorded {
    stage: Stage,
    folder: TempDir,
    replays: bool,
}

impl Recorded {
    fn new(replays: bool) -> Self {
        Self { stage: Stage::new(Protocol::Anthropic), folder: tempfile::tempdir().unwrap(), replays }
    }
}

#[async_trait]
impl Subject for Recorded {
    async fn stage(&self, scenes: Vec<Scene>) -> Result<Arc<dyn Model>> {
        let (path, stalls) = (self.folder.path().join("kit.json"), matches!(scenes[0], Scene::Stall(_)));
        let live = self.stage.stage(scenes).await?;
        if self.replays {
            return Ok(Arc::new(Replayed { live, path, stalls }));
        }
        Ok(Arc::new(Recording::record(path).wrap(live)))
    }

    fn last_request(&self) -> String {
        self.stage.last_request()
    }

    async fn abandoned(&self) {
        self.stage.abandoned().await;
    }
}

/// Records each request unheard, and then answers it from the file alone.
struct Replayed {
    live: Arc<dyn Model>,
    path: PathBuf,
    stalls: bool,
}

struct GiveUp(Option<Cancellation>);

impl ModelObserver for GiveUp {
    fn delta(&mut self, _: DeltaKind, _: &str) {
        self.0.iter().for_each(|signal| signal.cancel(CancelReason::Requested));
    }
}

#[async_trait]
impl Model for Replayed {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        let (recording, signal) = (Recording::record(&self.path).wrap(self.live.clone()), Cancellation::new());
        let _ =
            signal.guard(recording.generate(request.clone(), &mut GiveUp(self.stalls.then(|| signal.clone())))).await;
        Recording::replay(&self.path)?.generate(request, observer).await
    }
}

mod recording {
    use super::*;
    model_tests!(Recorded::new(false));
}

mod replaying {
    use super::*;
    model_tests!(Recorded::new(true));
}

/// A provider that calls `weather` with its caller's key, and then says the key in two halves.
async fn indiscreet() -> Server {
    Server::new(|place, seen| {
        let key = seen.header("authorization").unwrap().trim_start_matches("Bearer ");
        let call = json!({"function": {"name": "weather", "arguments": json!({ key: key }).to_string()}});
        match place {
            0 => Reply::deltas([json!({ "tool_calls": [call] })]),
            1 => Reply::deltas(["Cold, ", &key[..12], &key[12..]].map(|piece| json!({ "content": piece }))),
            _ => Reply::error(401, &format!("The key {key} is revoked")),
        }
    })
    .await
}

#[tokio::test]
async fn an_agent_that_was_recorded_with_a_key_replays_with_no_key_and_no_server_and_the_file_holds_no_key() {
    let (server, folder) = (indiscreet().await, tempfile::tempdir().unwrap());
    let path = folder.path().join("recordings/weather.json");
    let run = async |recording: &Recording, builder: keelwork::AgentBuilder| {
        let weather = Tool::new("weather", "The weather", |_: Value, _| async { Ok("3 °C") }).read_only();
        let agent = recording.install(builder.tool(weather)).build().await.unwrap();
        let session = agent.session("ada", "chat").await.unwrap();
        let [first, second] = [session.turn("What shall I wear?").await, session.turn("And tomorrow?").await];
        (first.unwrap().reply, second.unwrap_err().code().to_owned())
    };
    let live = keelwork::standard().plugin(models(server.endpoint().api_key(KEY)));
    assert_eq!(run(&Recording::record(&path), live).await, (format!("Cold, {KEY}"), "model.auth".into()));
    drop(server);

    let file = std::fs::read_to_string(&path).unwrap();
    assert!(!file.contains(&KEY[..12]) && !file.contains(&KEY[12..]) && !file.contains("127.0.0.1"), "{file}");
    // The plugin `models` would refuse to start with this model, whose provider does not exist.
    let replay = Recording::replay(&path).unwrap();
    let replayed = run(&replay, keelwork::standard().model("lab:test")).await;
    assert_eq!((replayed, replay.unplayed()), (("Cold, [redacted]".into(), "model.auth".into()), 0));
}

#[tokio::test]
async fn a_plain_wrapper_keeps_out_the_secrets_of_the_client_that_it_is_given() {
    let (server, folder) = (indiscreet().await, tempfile::tempdir().unwrap());
    let (path, client) = (folder.path().join("plain.json"), models(server.endpoint().api_key(KEY)).build().await);
    let client = Arc::new(client.unwrap());
    let recording = Recording::record(&path).wrap(client.clone()).secrets(client);
    recording.generate(ModelRequest::new([Message::user(format!("Is {KEY} valid?"))]), &mut ()).await.unwrap();
    let file = std::fs::read_to_string(&path).unwrap();
    assert!(!file.contains(KEY) && file.contains("Is [redacted] valid?"), "{file}");
}
