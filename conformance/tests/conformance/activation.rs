//! A plugin that is activated alone is held to what an agent would hold it to.

use std::sync::{Arc, Mutex};

use keelwork_conformance::Activation;
use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Ports, Wiring};
use keelwork_core::{Error, Result, async_trait, manifest, model::Model};

/// Declares a model and never gives one.
#[derive(Default)]
struct Forgetful {
    fault: Option<String>,
    stopped: Arc<Mutex<Vec<u8>>>,
}

#[async_trait]
impl Plugin for Forgetful {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        manifest!("forgetful").provides::<dyn Model>()
    }

    fn check(&self, _: &NoOptions) -> Vec<String> {
        self.fault.iter().cloned().collect()
    }

    async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
        for hook in [1, 2] {
            let stopped = self.stopped.clone();
            wiring.on_stop(async move {
                stopped.lock().unwrap().push(hook);
                Err(Error::new("test.stuck", "it will not stop"))
            });
        }
        Ok(())
    }
}

#[tokio::test]
async fn undelivered_port_fails_the_start_and_runs_every_stop_hook() {
    let plugin = Forgetful::default();
    let error = Activation::start(&plugin, NoOptions::default(), Ports::new()).await.unwrap_err();
    assert_eq!(error.code(), "plugin.undelivered_port");
    assert_eq!(*plugin.stopped.lock().unwrap(), [2, 1]);
}

#[tokio::test]
async fn faulty_options_activate_nothing() {
    let plugin = Forgetful { fault: Some("Name a model.".into()), ..Forgetful::default() };
    let error = Activation::start(&plugin, NoOptions::default(), Ports::new()).await.unwrap_err();
    assert_eq!((error.code(), error.message()), ("config.invalid", "plugin `forgetful`: Name a model."));
    assert!(plugin.stopped.lock().unwrap().is_empty());
}
