//! The plugins, activated as the runtime does it.

use std::sync::Arc;

use keelwork_core::log::SessionLog;
use keelwork_core::plugin::{Activated, Plugin, Ports, Wiring};
use keelwork_sqlite::{Sqlite, SqliteOptions, Synchronous};
use serde_json::json;

use crate::fixture::{Site, key};

async fn activate(plugin: &impl Plugin) -> (Arc<dyn SessionLog>, Activated) {
    let mut wiring = Wiring::new(Arc::new(plugin.manifest()), Ports::new(), None);
    plugin.activate(plugin.defaults(), &mut wiring).await.unwrap();
    let activated = wiring.finish();
    (activated.ports.get::<dyn SessionLog>().unwrap().clone(), activated)
}

#[tokio::test]
async fn plugin_opens_at_activation_and_closes_at_stop() {
    let site = Site::new();
    let plugin = Sqlite::at(&site.path);
    assert_eq!((&*plugin.manifest().id, plugin.check(&plugin.defaults())), ("sqlite", Vec::new()));
    assert!(site.names().is_empty());

    let (log, mut activated) = activate(&plugin).await;
    assert_eq!(log.head(&key("s")).await, Ok(None));
    activated.stop.pop().unwrap().await.unwrap();
    assert_eq!(site.names(), ["sessions.db"]);
    assert!(log.head(&key("s")).await.is_err());
}

#[tokio::test]
async fn open_store_is_a_plugin_that_its_host_closes() {
    let site = Site::new();
    let (log, activated) = activate(&site.open().await).await;
    assert_eq!((log.head(&key("s")).await, activated.stop.len()), (Ok(None), 0));
}

#[test]
fn options_are_checked_without_io() {
    let plugin = Sqlite::default();
    assert!(plugin.check(&plugin.defaults())[0].contains("`path` is empty"));
    let options: SqliteOptions = serde_json::from_value(json!({"path": "s.db", "synchronous": "normal"})).unwrap();
    assert_eq!((options.synchronous, options.busy_timeout_ms), (Synchronous::Normal, 5000));
    assert!(serde_json::from_value::<SqliteOptions>(json!({"pth": "s.db"})).is_err());
}
