//! The plugin `guided`.

use std::{fmt, sync::Arc};

use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Wiring};
use keelwork_core::{Result, SecretSource, async_trait, log::SessionLog, port};
use keelwork_durable::Worker;

use crate::{GuidedBuilder, GuidedTasks};

port!(GuidedTasks, "guided");

type Recipe = dyn Fn(Arc<dyn SessionLog>) -> GuidedBuilder + Send + Sync;

/// The plugin `guided`: provides [`GuidedTasks`] on the agent's store, [runs](GuidedTasks::run) it for as long as the
/// agent runs, and [closes](GuidedTasks::close_all) its tasks when the agent shuts down.
#[derive(Clone)]
pub struct GuidedPlugin(Arc<Recipe>);

impl GuidedPlugin {
    /// `recipe` is given the agent's store, and passes it to [`GuidedTasks::builder`].
    pub fn new(recipe: impl Fn(Arc<dyn SessionLog>) -> GuidedBuilder + Send + Sync + 'static) -> Self {
        Self(Arc::new(recipe))
    }
}

#[async_trait]
impl Plugin for GuidedPlugin {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("guided")
            .requires::<dyn SessionLog>()
            .uses::<Worker>()
            .collects::<dyn SecretSource>()
            .provides::<GuidedTasks>()
    }

    async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
        let mut builder = (self.0)(wiring.require::<dyn SessionLog>()?);
        builder.worker = Worker::of(wiring)?;
        let tasks = wiring.collect::<dyn SecretSource>()?.into_iter().fold(builder, GuidedBuilder::secrets).build()?;
        let runner = tasks.clone();
        let closer = tasks.clone();
        wiring.on_run(|_, stop| async move {
            let _ = stop.guard(runner.run()).await;
            Ok(())
        });
        wiring.on_stop(async move { closer.close_all().await });
        wiring.provide(Arc::new(tasks))
    }
}

impl fmt::Debug for GuidedPlugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuidedPlugin").finish_non_exhaustive()
    }
}
