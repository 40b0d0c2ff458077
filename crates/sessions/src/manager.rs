//! The `Sessions` port.

use std::{fmt, sync::Arc};

use keelwork_core::event::{Event, ToolRemembered};
use keelwork_core::hook::Removal;
use keelwork_core::log::{AllOwners, Create, Due, Head, Header, List, Owners, Page, Position, Read, SessionLog};
use keelwork_core::sessions::{
    Answer, Begin, Begun, Cancel, CancelCall, Decide, Deliver, EraseOwner, Export, ExportStream, Fork, Import,
    ListPending, Observations, Pending, PendingPage, Prune, Pruned, RecordEvent, Relabel, RemoveSession, ReplyCursor,
    SendSignal, Sessions, Settle, Subscribe, Subscription, Withdraw,
};
use keelwork_core::state::{Approval, SessionState};
use keelwork_core::{BlobId, Bytes, Owner, Result, SessionKey, TurnNumber, async_trait, label};
use keelwork_durable::Leases;

use crate::store::{Store, check_id, check_owner};
use crate::{
    SessionsOptions, change::Shared, erase, export, labels, left_out, pending, prune, rules::control, subscription,
    tree,
};

/// [`Sessions`] over a store. Any number of managers, in any number of processes, may share one store. Clones are one
/// manager. It needs a Tokio runtime with the time driver.
#[derive(Clone)]
pub struct SessionManager(Arc<Shared>);

impl SessionManager {
    /// A manager with the default options.
    pub fn new(log: Arc<dyn SessionLog>) -> Self {
        Self::with_options(log, SessionsOptions::default())
    }

    /// A manager with these options.
    pub fn with_options(log: Arc<dyn SessionLog>, options: SessionsOptions) -> Self {
        Self::with_hooks(log, options, Vec::new())
    }

    /// A manager that tells `hooks` of each session that it removes.
    pub fn with_hooks(log: Arc<dyn SessionLog>, options: SessionsOptions, hooks: Vec<Arc<dyn Removal>>) -> Self {
        Self::with_leases(log.clone(), options, hooks, Leases::new(log))
    }

    pub(crate) fn with_leases(
        log: Arc<dyn SessionLog>,
        options: SessionsOptions,
        hooks: Vec<Arc<dyn Removal>>,
        leases: Leases,
    ) -> Self {
        Self(Arc::new(Shared::new(Store(log), options, hooks, leases)))
    }
}

#[async_trait]
impl Sessions for SessionManager {
    async fn open(&self, header: Header) -> Result<Head> {
        check_id(&header.key)?;
        let log = &self.0.store.0;
        if let Some(head) = log.head(&header.key).await? {
            return Ok(head);
        }
        check_owner(&header)?;
        let mut create = Create::new(header);
        // A child may be given its parent's labels, and has had none of its parent's turns.
        if let Some(labels) = label::derive(&SessionState::default(), &create.header.labels) {
            create.header.labels = labels;
        }
        create.records = left_out::inherited_records(&self.0, &create.header).await?;
        self.0.store.create(&create, self.0.give_up_at()).await.map(|(head, _)| head)
    }

    async fn head(&self, session: &SessionKey) -> Result<Head> {
        self.0.store.head(session).await
    }

    async fn list(&self, list: List) -> Result<Page<Head>> {
        self.0.store.0.list(list).await
    }

    async fn list_all_owners(&self, list: List<AllOwners>) -> Result<Page<Head>> {
        self.0.store.0.list_all_owners(list).await
    }

    async fn owners(&self, mut owners: Owners) -> Result<Page<Owner>> {
        let limit = owners.limit;
        owners.limit = limit.saturating_add(1);
        let found = self.0.store.0.owners(owners).await?;
        let mut page = Page::take(found.items.into_iter().filter(|owner| !erase::is_reserved(owner)), limit);
        page.has_more |= found.has_more;
        Ok(page)
    }

    async fn pending(&self, list: ListPending) -> Result<PendingPage> {
        pending::page(&self.0, list).await
    }

    async fn pending_below(&self, session: &SessionKey) -> Result<Vec<Pending>> {
        let found = self.0.pending_below(session, &*self.state(session).await?).await?;
        Ok(found.into_iter().map(|(_, pending)| pending).collect())
    }

    async fn effects(&self, session: &SessionKey) -> Result<Vec<ToolRemembered>> {
        left_out::of_delegated(&self.0, session).await
    }

    async fn relabel(&self, session: &SessionKey, change: Relabel) -> Result<Head> {
        labels::relabel(&self.0, session, &change).await
    }

    async fn events(&self, read: Read) -> Result<Vec<Event>> {
        self.0.store.events(read).await
    }

    async fn state(&self, session: &SessionKey) -> Result<Arc<SessionState>> {
        self.0.load(&self.0.slots.slot(session)).await.map(|(_, folded)| folded.state)
    }

    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        self.0.store.0.blob(owner, id).await
    }

    async fn begin(&self, begin: Begin) -> Result<Begun> {
        self.0.begin(begin).await
    }

    async fn cancel(&self, cancel: Cancel) -> Result<Option<TurnNumber>> {
        self.0.cancel(&cancel).await
    }

    async fn decide(&self, decide: Decide) -> Result<Approval> {
        self.0.decide(&decide).await
    }

    async fn answer(&self, answer: Answer) -> Result<TurnNumber> {
        self.0.answer(&answer).await
    }

    async fn signal(&self, send: SendSignal) -> Result<bool> {
        self.0.signal(&send).await
    }

    async fn cancel_call(&self, cancel: CancelCall) -> Result<TurnNumber> {
        self.0.cancel_call(cancel).await
    }

    async fn deliver(&self, deliver: Deliver) -> Result<bool> {
        let Deliver { session, mut entry, .. } = deliver;
        entry.steers = None;
        self.0
            .control(&session, |draft, at| control::deliver(draft, entry.clone(), at, self.0.options.max_waiting))
            .await
    }

    async fn steer(&self, deliver: Deliver) -> Result<bool> {
        let Deliver { session, entry, .. } = deliver;
        self.0.control(&session, |draft, at| control::steer(draft, entry.clone(), at, self.0.options.max_waiting)).await
    }

    async fn withdraw(&self, withdraw: Withdraw) -> Result<bool> {
        self.0.control(&withdraw.session, |draft, _| control::withdraw(draft, &withdraw)).await
    }

    async fn settle(&self, settle: Settle) -> Result<()> {
        self.0.settle(settle).await
    }

    async fn record(&self, record: RecordEvent) -> Result<()> {
        let recorded = self.0.control(&record.session, |draft, _| {
            let is_repeat = record.once && draft.state().all_plugin_events().any(|event| **event == record.event);
            if is_repeat { Ok(()) } else { draft.push(None, record.event.clone().into()) }
        });
        recorded.await
    }

    async fn fork(&self, fork: Fork) -> Result<Head> {
        crate::fork::fork(&self.0, fork).await
    }

    async fn import(&self, import: Import) -> Result<Head> {
        crate::import::import(&self.0, import).await
    }

    async fn remove(&self, remove: RemoveSession) -> Result<()> {
        tree::remove(&self.0, &remove).await
    }

    async fn prune(&self, prune: Prune) -> Result<Pruned> {
        prune::page(&self.0, prune).await
    }

    async fn erase_owner(&self, erase: EraseOwner) -> Result<()> {
        erase::erase_owner(&self.0, &erase).await
    }

    fn export(&self, export: Export) -> ExportStream {
        export::stream(self.0.clone(), export)
    }

    async fn due(&self, due: Due) -> Result<Page<Position>> {
        self.0.store.0.due(due).await
    }

    fn subscribe(&self, subscribe: Subscribe) -> Subscription {
        subscription::subscribe(self.0.slots.slot(&subscribe.session), self.0.store.clone(), subscribe)
    }

    async fn reply_elsewhere(&self, head: &Head, cursor: &mut ReplyCursor) -> Vec<Event> {
        crate::reply::elsewhere(&self.0, head, cursor).await
    }

    fn subscribe_all(&self) -> Observations {
        self.0.slots.observers.subscribe()
    }
}

impl fmt::Debug for SessionManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionManager").field("options", &self.0.options).finish_non_exhaustive()
    }
}
