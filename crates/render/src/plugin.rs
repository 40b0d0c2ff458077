//! Feeds and surfaces in a plugin graph.

use std::sync::Arc;

use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Wiring};
use keelwork_core::{Result, async_trait, log::SessionLog, sessions::Sessions};

use crate::{Feeds, JournalFeeds, JournalSurfaces, Surfaces};

/// The plugin `render`, which provides [`Feeds`] and [`Surfaces`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RenderPlugin {}

impl RenderPlugin {
    /// The plugin, which has no options.
    pub fn new() -> Self {
        Self::default()
    }
}

#[async_trait]
impl Plugin for RenderPlugin {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("render")
            .requires::<dyn Sessions>()
            .requires::<dyn SessionLog>()
            .provides::<dyn Feeds>()
            .provides::<dyn Surfaces>()
    }

    async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
        let sessions = wiring.require::<dyn Sessions>()?;
        let log = wiring.require::<dyn SessionLog>()?;
        wiring.provide::<dyn Feeds>(Arc::new(JournalFeeds::new(sessions.clone(), log)))?;
        wiring.provide::<dyn Surfaces>(Arc::new(JournalSurfaces::new(sessions)))
    }
}
