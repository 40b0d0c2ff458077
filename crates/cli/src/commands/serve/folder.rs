//! A server has one workspace, and the home's sessions have many. No turn may go on in another than it began in,
//! or with fewer guards.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use keelwork::durable::Worker;
use keelwork::log::SessionLog;
use keelwork::sessions::{Begin, TurnWorker, WorkerOptions};
use keelwork::tasks::Tasks;
use keelwork::turn::{Outcome, TurnRunner};
use keelwork::{Agent, AgentBuilder, Cancellation, Result, SessionId};
use keelwork_core::async_trait;
use keelwork_core::hook::Admit;
use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Scope, Wiring};
use tokio::sync::SetOnce;

use crate::store::Store;

#[derive(Clone)]
pub(super) struct Folder {
    path: PathBuf,
    store: Arc<SetOnce<Store>>,
}

/// An agent whose new turns are recorded as beginning in `workspace`. A client's request for a turn that began elsewhere
/// fails.
pub(super) async fn build_in(builder: AgentBuilder, workspace: &Path) -> Result<(Agent, Folder)> {
    let folder = Folder { path: workspace.to_owned(), store: Arc::default() };
    let runner = folder.clone();
    let builder = builder.plugin(folder.clone()).admission(move |request| {
        let folder = folder.clone();
        async move {
            folder.store.wait().await.enter(&request.session.id, &folder.path).await?;
            Ok(Admit::Allow)
        }
    });
    let agent = builder.build().await?;
    let _ = runner.store.set(Store::new(agent.clone()));
    Ok((agent, runner))
}

#[async_trait]
impl Plugin for Folder {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("same-workspace").scope(Scope::Turn)
    }

    async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
        match wiring.turn() {
            Some(turn) => self.admit(&turn.info().session.id).await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl TurnRunner for Folder {
    async fn run(&self, begin: Begin) -> Result<Option<Outcome>> {
        self.admit(&begin.session.id).await?;
        self.store.wait().await.agent().run(begin).await
    }
}

impl Folder {
    /// They run until `stop`, and pass over a turn that began elsewhere or a task that was made elsewhere.
    pub(super) fn start_workers(self, agent: &Agent, options: WorkerOptions, stop: Cancellation) {
        if let Some(tasks) = agent.port::<dyn Tasks>() {
            let runner = Arc::new(self.clone());
            let stop = stop.clone();
            tokio::spawn(async move { tasks.work(runner, &stop).await });
        }
        if let Some((worker, log)) = agent.port::<Worker>().zip(agent.port::<dyn SessionLog>()) {
            let turns = TurnWorker::new(Worker::clone(&worker), log, options);
            tokio::spawn(async move { turns.run(Arc::new(self), &stop).await });
        }
    }

    async fn admit(&self, session: &SessionId) -> Result<()> {
        let store = self.store.wait().await;
        store.past_of(session).await?.map_or(Ok(()), |past| store.may_continue(&past, &self.path))
    }
}
