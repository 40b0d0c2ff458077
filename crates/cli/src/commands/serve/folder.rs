//! A server has one workspace, and the home's sessions have many. No turn may go on in another than it began in.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use keelwork::{Agent, AgentBuilder, Error, Result};
use keelwork_core::async_trait;
use keelwork_core::hook::Admit;
use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Scope, Wiring};
use tokio::sync::SetOnce;

use crate::store::Store;

#[derive(Clone)]
struct Folder {
    path: PathBuf,
    store: Arc<SetOnce<Store>>,
}

/// An agent whose new turns are recorded as beginning in `workspace`, and which fails a turn that began elsewhere.
pub(super) async fn build_in(builder: AgentBuilder, workspace: &Path) -> Result<Agent> {
    let folder = Folder { path: workspace.to_owned(), store: Arc::default() };
    let store = folder.store.clone();
    let builder = builder.plugin(folder.clone()).admission(move |request| {
        let folder = folder.clone();
        async move {
            folder.store.wait().await.enter(&request.session.id, &folder.path).await?;
            Ok(Admit::Allow)
        }
    });
    let agent = builder.build().await?;
    let _ = store.set(Store::new(agent.clone()));
    Ok(agent)
}

#[async_trait]
impl Plugin for Folder {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("same-workspace").scope(Scope::Turn)
    }

    async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
        let Some(id) = wiring.turn().map(|turn| turn.info().session.id.clone()) else { return Ok(()) };
        match self.store.wait().await.past_of(&id).await?.and_then(|past| past.workspace) {
            Some(began) if began != self.path => {
                let message = format!("the turn began in {}; continue it with `keelwork resume`", began.display());
                Err(Error::new("turn.other_workspace", message))
            }
            _ => Ok(()),
        }
    }
}
