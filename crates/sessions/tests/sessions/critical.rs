//! Events that a plugin marks as critical.

use keelwork_conformance::Step;
use keelwork_conformance::rig::{call, code, kinds, results, scripted, session, transcript};
use keelwork_core::event::{Custom, EventBody};
use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Wiring};
use keelwork_core::tool::{Tool, ToolContext};
use keelwork_core::{Result, async_trait, sessions::Sessions};
use keelwork_sdk::Session;
use keelwork_sessions::MemoryLog;
use serde_json::{Value, json};

const FROZEN: &str = "vault.frozen";

/// A plugin that knows its event up to this version. It needs the sessions, so it starts after them.
struct Vault(u16);

#[async_trait]
impl Plugin for Vault {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("vault").requires::<dyn Sessions>().knows_event(FROZEN, self.0)
    }

    async fn activate(&self, _: NoOptions, _: &mut Wiring) -> Result<()> {
        Ok(())
    }
}

/// A session whose first turn stores version 2 of the event, and then answers how many such events the state holds.
async fn open(log: &MemoryLog, vault: Option<Vault>) -> Session {
    let freeze = Tool::new("freeze", "Freeze", |_: Value, call: ToolContext| async move {
        call.record(Custom::new(FROZEN, &json!({}))?.with_version(2).critical()).await?;
        Ok(call.with_state(|state| state.plugin_events().iter().filter(|it| it.kind() == FROZEN).count()).to_string())
    });
    let (builder, _) = scripted([call("freeze"), Step::text("frozen"), Step::text("again")]);
    let builder = builder.plugin(log.handle()).tool(freeze.read_only());
    session(vault.into_iter().fold(builder, |builder, vault| builder.plugin(vault))).await
}

#[tokio::test]
async fn only_an_agent_that_knows_the_kind_and_version_may_change_the_session() {
    let log = MemoryLog::new();
    let writer = open(&log, Some(Vault(2))).await;
    assert_eq!(writer.turn("go").await.unwrap().reply, "frozen");
    assert_eq!(results(&writer).await[0].parts.text(), "1");

    for stranger in [None, Some(Vault(1))] {
        let stranger = open(&log, stranger).await;
        let error = stranger.turn("more").await.unwrap_err();
        assert_eq!(error.code(), "session.read_only");
        assert!(error.message().contains(FROZEN), "{error}");
        assert_eq!(code(stranger.fork("copy").await), "session.read_only");
        assert_eq!(transcript(&stranger).await, ["go", "", "1", "frozen"]);
    }

    assert_eq!(writer.turn("more").await.unwrap().reply, "again");
    let copy = open(&log, Some(Vault(3))).await.fork("copy").await.unwrap();
    let stored = copy.events().await.unwrap().into_iter().find(|event| event.kind() == FROZEN).unwrap();
    assert!(matches!(stored.body, EventBody::Custom(event) if event.version() == 2 && event.is_critical()));
}

#[tokio::test]
async fn undeclared_event_is_refused_before_it_can_lock_its_writer_out() {
    let session = open(&MemoryLog::new(), Some(Vault(1))).await;
    session.turn("go").await.unwrap();
    assert!(results(&session).await[0].parts.text().contains("Manifest::knows_event"));
    let sealed = Custom::new("host.sealed", &json!({})).unwrap().critical();
    assert_eq!(code(session.record(sealed).await), "event.unstorable");

    assert!(!kinds(&session).await.iter().any(|kind| kind == FROZEN || kind == "host.sealed"));
    assert_eq!(session.turn("more").await.unwrap().reply, "again");
}

#[tokio::test]
async fn host_declares_its_own_events_in_the_options() {
    let (builder, _) = scripted([Step::text("hi")]);
    let session = session(builder.configure("sessions", json!({"known_events": {"host.sealed": 1}}))).await;
    session.record(Custom::new("host.sealed", &json!({})).unwrap().critical()).await.unwrap();
    assert_eq!(session.turn("go").await.unwrap().reply, "hi");
}
