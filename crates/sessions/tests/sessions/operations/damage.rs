//! Exporting and removing sessions that cannot be read whole.

use super::*;

/// Makes some heads and records unreadable.
#[derive(Default)]
struct Damage {
    /// The starts of the ids whose heads are damaged.
    heads: Vec<&'static str>,
    records: Vec<Seq>,
}

impl Damage {
    fn manager(self, log: &MemoryLog, hooks: Vec<Arc<dyn Removal>>) -> SessionManager {
        let log = Arc::new(Intercepted::new(Arc::new(log.handle()), self));
        SessionManager::with_hooks(log, SessionsOptions::default(), hooks)
    }

    fn check(&self, session: &SessionKey) -> Result<()> {
        let is_damaged = self.heads.iter().any(|start| session.id.as_str().starts_with(start));
        if is_damaged { Err(Error::new("store.corrupt", "the head is damaged")) } else { Ok(()) }
    }
}

#[async_trait]
impl Intercept for Damage {
    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        self.check(session)?;
        log.head(session).await
    }

    async fn create(&self, log: &dyn SessionLog, create: Create) -> Result<Head> {
        self.check(&create.header.key)?;
        log.create(create).await
    }

    async fn list(&self, log: &dyn SessionLog, list: List) -> Result<Page<Head>> {
        let mut page = log.list(list).await?;
        let damaged = page.items.extract_if(.., |head| self.check(&head.header.key).is_err());
        page.damaged.extend(damaged.map(|head| head.header.key));
        Ok(page)
    }

    async fn read(&self, log: &dyn SessionLog, read: Read) -> Result<Vec<Record>> {
        let records = log.read(read).await?;
        let is_damaged = records.iter().any(|record| self.records.contains(&record.seq));
        if is_damaged { Err(Error::new("store.corrupt", "a record is damaged")) } else { Ok(records) }
    }

    async fn remove_damaged(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<RemoveOutcome> {
        let head = log.head(session).await?.unwrap();
        log.remove(Remove::new(session.clone(), head.header.incarnation, head.revision)).await
    }
}

#[tokio::test]
async fn damaged_document_blocks_neither_removal_nor_erasure() {
    for id in ["keelwork:costs-from", "keelwork:removed:"] {
        let log = MemoryLog::new();
        let sessions = Damage { heads: vec![id], ..Damage::default() }.manager(&log, Vec::new());
        exchange(&sessions, &key("a")).await;
        exchange(&sessions, &key("b")).await;
        sessions.remove(RemoveSession::new(key("a"))).await.unwrap();
        assert_eq!(log.head(&key("a")).await.unwrap(), None, "{id}");
        sessions.erase_owner(EraseOwner::new(ada())).await.unwrap();
        assert_eq!(log.owners(Owners::default()).await.unwrap().items, [], "{id}");
    }
}

#[tokio::test]
async fn hooks_clean_up_after_a_session_whose_head_is_damaged() {
    let log = MemoryLog::new();
    for id in ["bad-root", "bad-child", "bad-erased"] {
        let mut header = Header::from(key(id));
        header.parent = (id == "bad-child").then(|| key("bad-root").id);
        log.create(Create::new(header)).await.unwrap();
    }
    let removed = Arc::new(Mutex::new(Vec::new()));
    let noted = removed.clone();
    let hook: Arc<dyn Removal> = Arc::new(move |header: Header| {
        noted.lock().push(header.key);
        async { Ok::<(), HookError>(()) }
    });
    let sessions = Damage { heads: vec!["bad"], ..Damage::default() }.manager(&log, vec![hook]);
    sessions.remove(RemoveSession::new(key("bad-root"))).await.unwrap();
    sessions.erase_owner(EraseOwner::new(ada())).await.unwrap();
    assert_eq!(*removed.lock(), ["bad-child", "bad-root", "bad-erased"].map(key));
}

#[tokio::test]
async fn export_has_every_readable_record_around_the_damaged_ones() {
    let log = MemoryLog::new();
    let plain = SessionManager::new(Arc::new(log.handle()));
    exchange(&plain, &key("s")).await;
    exchange(&plain, &key("s")).await;
    let sessions = Damage { records: vec![Seq(3), Seq(4), Seq(7)], ..Damage::default() }.manager(&log, Vec::new());
    let items: Vec<_> = sessions.export(Export::Owner(ada())).skip(1).try_collect().await.unwrap();
    let numbers = items.iter().map(|item| match item {
        Exported::Event(event) => event.seq.map(|seq| seq.0),
        Exported::Damaged(_) => None,
        other => panic!("{other:?}"),
    });
    assert_eq!(numbers.collect::<Vec<_>>(), [Some(1), Some(2), None, None, Some(5), Some(6), None, Some(8)]);
}

#[tokio::test]
async fn customer_with_the_reserved_name_is_exported_and_erased_without_the_shared_documents() {
    let log = MemoryLog::new();
    let sessions = Damage { heads: vec!["bad"], ..Damage::default() }.manager(&log, Vec::new());
    let owner = Owner::new(Owner::RESERVED).unwrap();
    let key = |id| SessionKey::new(&owner, id).unwrap();
    assert_eq!(sessions.open(key("new").into()).await.unwrap_err().code(), "input.invalid_id");
    log.create(Create::new(key("old").into())).await.unwrap();
    log.create(Create::new(key("bad").into())).await.unwrap();
    exchange(&sessions, &key("old")).await;
    log.create(Create::internal(key("keelwork:wallet"))).await.unwrap();
    let mut task = Create::internal(key("keelwork:task"));
    task.header.parent = Some(key("old").id);
    log.create(task).await.unwrap();

    let items: Vec<_> = sessions.export(Export::Owner(owner.clone())).try_collect().await.unwrap();
    let ids = items.iter().filter_map(|item| match item {
        Exported::Session(head) | Exported::Document(head) => Some(head.header.key.id.as_str()),
        Exported::Damaged(id) => Some(id.as_str()),
        _ => None,
    });
    assert_eq!(ids.collect::<Vec<_>>(), ["keelwork:task", "old", "bad"]);

    sessions.erase_owner(EraseOwner::new(owner.clone())).await.unwrap();
    let mut everything = List::new(owner.clone());
    everything.kind = None;
    let [left] = log.list(everything).await.unwrap().items.try_into().unwrap();
    assert_eq!(left.header.key, key("keelwork:wallet"));
}
