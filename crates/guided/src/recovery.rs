//! Pausing the tasks of processes that are gone, and running the cleanups that they left.

use std::{convert::Infallible, sync::Arc, time::Duration};

use keelwork_core::log::{AllOwners, Head, List, SessionKind};
use keelwork_core::{Owner, Result, async_trait, label};
use keelwork_durable::{Handler, Job, Lease, Limits, Stored, names::GUIDED_LEASED};

use crate::document::{TaskDocument, queue};
use crate::store::Loaded;
use crate::{GuidedRef, GuidedTasks, Transition};

const POLL: Duration = Duration::from_secs(5);

impl GuidedTasks {
    /// Pauses the owner's task if its process is proved dead or its lease has expired, and says whether it did.
    ///
    /// A dispatched operation becomes unknown, and a process that survives is fenced. Every call that works on a task
    /// does this first.
    pub async fn recover(&self, owner: &Owner) -> Result<bool> {
        let Some(newest) = self.0.store.newest(owner).await? else { return Ok(false) };
        self.recover_if_abandoned(&newest).await
    }

    /// [Recovers](Self::recover) the tasks of every owner and runs pending cleanups, until it is dropped. It looks now
    /// and every five seconds.
    pub async fn run(self) -> Infallible {
        let mut limits = Limits::default();
        limits.poll = POLL;
        let settings = &self.0.settings;
        settings.worker.serve(settings.log.clone(), queue(), Arc::new(Recovery(self.clone())), limits).await
    }

    /// The task that `target` names, after its recovery if it needed one.
    pub(crate) async fn load_recovered(&self, target: &GuidedRef) -> Result<Loaded> {
        let stored = self.0.store.find(target).await?;
        if self.abandoned_lease(&stored).await.is_none() {
            return Loaded::new(stored, target);
        }
        self.recover_if_abandoned(&stored).await?;
        self.0.store.load(target).await
    }

    async fn abandoned_lease(&self, stored: &Stored<TaskDocument>) -> Option<Lease> {
        let lease = stored.value.lease?;
        (!self.is_held(&lease, stored.head.now).await).then_some(lease)
    }

    async fn recover_if_abandoned(&self, stored: &Stored<TaskDocument>) -> Result<bool> {
        let Some(abandoned) = self.abandoned_lease(stored).await else { return Ok(false) };
        let target = GuidedRef::from(&stored.value.task(&stored.head.header.key)?).at_any_revision();
        let recovery = self.0.store.edit(&target, |edit| {
            // The lease may have been renewed since it was read, or another process may have recovered the task.
            if edit.document.lease != Some(abandoned) {
                return Ok(false);
            }
            edit.apply(Transition::Recover).map(|_| true)
        });
        recovery.await
    }
}

struct Recovery(GuidedTasks);

#[async_trait]
impl Handler for Recovery {
    async fn handle(&self, job: Job) -> Result<()> {
        let Self(tasks) = self;
        let Some(stored) = tasks.0.store.tasks.get(&job.session).await? else { return Ok(()) };
        tasks.recover_if_abandoned(&stored).await?;
        if stored.value.cleanups.is_empty() {
            return Ok(());
        }
        tasks.finish_cleanups(&job.session.owner).await
    }

    fn leased(&self) -> Option<List<AllOwners>> {
        let mut list = List::all_owners().label(GUIDED_LEASED, label::YES);
        list.kind = Some(SessionKind::Internal);
        Some(list)
    }

    fn lease(&self, head: &Head) -> Option<Lease> {
        Stored::<TaskDocument>::decode(head.clone()).ok()??.value.lease
    }
}
