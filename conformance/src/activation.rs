//! One plugin at work, with no graph.

use std::{fmt, sync::Arc};

use keelwork_core::plugin::{Plugin, Ports, Relation, Wiring};
use keelwork_core::{BoxFuture, Error, Result};

/// A plugin that was activated alone, so that its author can test it with no agent and no runtime.
///
/// It has no [turn](Wiring::turn), and its [run hooks](Wiring::on_run) are not started. For those, build an agent.
///
/// ```
/// use keelwork_conformance::{Activation, ScriptedModel, Step};
/// use keelwork_core::model::Model;
/// use keelwork_core::plugin::{NoOptions, Ports};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> keelwork_core::Result<()> {
/// let plugin = ScriptedModel::new([Step::text("Hello")]);
/// let active = Activation::start(&plugin, NoOptions::default(), Ports::new()).await?;
/// assert!(active.ports().get::<dyn Model>().is_some());
/// active.stop().await
/// # }
/// ```
#[must_use = "its stop hooks run only in `stop`"]
pub struct Activation {
    ports: Ports,
    stop: Vec<BoxFuture<'static, Result<()>>>,
}

impl Activation {
    /// Activates `plugin` with `options`. It reaches those of `inputs` that its manifest declares.
    ///
    /// # Errors
    ///
    /// `config.invalid` if its [`check`](Plugin::check) finds fault, whatever its `activate` returns, and
    /// `plugin.undelivered_port` if it does not provide what it declares. Its stop hooks have then run.
    pub async fn start<P: Plugin>(plugin: &P, options: P::Options, inputs: Ports) -> Result<Self> {
        let (manifest, faults) = (Arc::new(plugin.manifest()), plugin.check(&options));
        if !faults.is_empty() {
            return Err(Error::new("config.invalid", format!("plugin `{}`: {}", manifest.id, faults.join(" "))));
        }
        let mut wiring = Wiring::new(manifest.clone(), inputs, None);
        let result = plugin.activate(options, &mut wiring).await;
        let left = wiring.finish();
        let active = Self { ports: left.ports, stop: left.stop };

        let mut provided = manifest.ports.iter().filter(|(relation, _)| *relation == Relation::Provides);
        let undelivered = provided.find(|(_, port)| !active.ports.contains(port.name)).map(|(_, port)| {
            let message = format!("plugin `{}` did not provide `{}`; call `wiring.provide`", manifest.id, port.name);
            Error::new("plugin.undelivered_port", message)
        });
        let Some(error) = result.err().or(undelivered) else { return Ok(active) };
        // The first error is the one to tell.
        let _ = active.stop().await;
        Err(error)
    }

    /// What it provided and contributed.
    pub fn ports(&self) -> &Ports {
        &self.ports
    }

    /// Runs all its stop hooks, last registered first.
    ///
    /// # Errors
    ///
    /// That of the first hook to fail.
    pub async fn stop(self) -> Result<()> {
        let mut result = Ok(());
        for hook in self.stop.into_iter().rev() {
            result = result.and(hook.await);
        }
        result
    }
}

impl fmt::Debug for Activation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Activation").field("ports", &self.ports).finish_non_exhaustive()
    }
}
