//! Plugins' clean-up, run last first however their scope ends.

use std::{mem, sync::Arc};

use keelwork_core::plugin::{Activated, Manifest, Wiring};
use keelwork_core::{BoxFuture, Error, Result, catch_panic};
use tokio::runtime::Handle;

/// The stop hooks of a scope. Dropping it runs those that remain on a task.
#[derive(Default)]
pub(crate) struct Teardown {
    hooks: Hooks,
    /// The wiring of the activation in progress. It is kept here so that its hooks outlive a dropped future.
    open: Option<(Arc<Manifest>, Wiring)>,
}

#[derive(Default)]
struct Hooks {
    pending: Vec<(Arc<Manifest>, BoxFuture<'static, Result<()>>)>,
    failures: Vec<(Arc<Manifest>, Error)>,
}

impl Teardown {
    /// Holds `wiring` while its plugin is activated.
    pub(crate) fn open(&mut self, plugin: Arc<Manifest>, wiring: Wiring) -> &mut Wiring {
        &mut self.open.insert((plugin, wiring)).1
    }

    /// Takes the stop hooks from the open wiring, and gives the rest.
    pub(crate) fn close(&mut self) -> Activated {
        let Some((plugin, wiring)) = self.open.take() else { return Activated::default() };
        let mut left = wiring.finish();
        self.hooks.pending.extend(left.stop.drain(..).map(|hook| (plugin.clone(), hook)));
        left
    }

    /// Runs every hook. If this future is dropped, the next call goes on where it was; later calls repeat the result.
    pub(crate) async fn run(&mut self) -> Result<()> {
        self.hooks.run().await;
        let Some((_, first)) = self.hooks.failures.first() else { return Ok(()) };
        let line = |(plugin, error): &(Arc<Manifest>, Error)| format!("plugin `{}` failed to stop: {error}", plugin.id);
        let lines: Vec<_> = self.hooks.failures.iter().map(line).collect();
        Err(Error::new("plugin.stop_failed", lines.join("; ")).with_source(first.clone()))
    }

    /// Runs the remaining hooks on a task, once `first` has ended.
    pub(crate) fn detach(&mut self, first: impl Future<Output = ()> + Send + 'static) {
        self.close();
        if self.hooks.pending.is_empty() {
            return;
        }
        let mut hooks = mem::take(&mut self.hooks);
        match Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn(async move {
                first.await;
                hooks.run().await;
            })),
            Err(_) => tracing::warn!("plugins were dropped outside a tokio runtime, so their clean-up did not run"),
        }
    }
}

impl Hooks {
    async fn run(&mut self) {
        // A hook is removed only once it has ended, so that an interrupted one is resumed and not lost.
        while let Some((plugin, hook)) = self.pending.last_mut() {
            let outcome = catch_panic(hook).await;
            if let Err(error) = outcome.unwrap_or_else(|| Err(Error::panicked("plugin.panicked", "its stop hook"))) {
                tracing::error!(plugin = %plugin.id, %error, "a plugin failed to stop");
                self.failures.push((plugin.clone(), error));
            }
            self.pending.pop();
        }
    }
}

impl Drop for Teardown {
    fn drop(&mut self) {
        self.detach(async {});
    }
}
