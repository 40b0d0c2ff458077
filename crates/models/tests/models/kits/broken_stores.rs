//! The store kits catch each of these flaws, which are built into an otherwise sound store.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use keelwork_conformance::Kit;
use keelwork_conformance::models::{auth_store, catalog, settings_store};
use keelwork_conformance::store::Store;
use keelwork_core::{Result, async_trait};
use keelwork_models::{
    AuthStore, Credential, MemoryAuthStore, ModelCatalog, ModelInfo, RefreshLock, Settings, SettingsStore,
};
use parking_lot::Mutex;
use tokio::task::yield_now;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    /// A new store has something in it.
    Haunted,
    /// Some of what is written is not kept.
    Lossy,
    /// A handle never reads a second time.
    Stale,
    /// A write touches more, or less, than it names.
    Sloppy,
    /// A write reads, waits and writes back.
    Racy,
    ReplacesBlindly,
    LockIsPerHandle,
    LockBlocksWrites,
    None,
}

/// One handle to a value that all handles share.
struct Handle<T> {
    flaw: Flaw,
    shared: Arc<Mutex<T>>,
    first_read: Mutex<Option<T>>,
    locks: MemoryAuthStore,
}

impl<T: Clone> Handle<T> {
    fn read(&self) -> T {
        let now = self.shared.lock().clone();
        if self.flaw == Flaw::Stale { self.first_read.lock().get_or_insert(now).clone() } else { now }
    }

    async fn write<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        *self.first_read.lock() = None;
        if self.flaw != Flaw::Racy {
            return change(&mut self.shared.lock());
        }
        let mut copy = self.read();
        yield_now().await;
        let result = change(&mut copy);
        *self.shared.lock() = copy;
        result
    }
}

#[async_trait]
impl AuthStore for Handle<BTreeMap<String, Credential>> {
    async fn all(&self) -> Result<BTreeMap<String, Credential>> {
        Ok(self.read())
    }

    async fn set(&self, provider: &str, mut credential: Credential) -> Result<()> {
        match (&mut credential, self.flaw) {
            (Credential::OAuth(token), Flaw::Lossy) => token.expires_at = None,
            (_, Flaw::LockBlocksWrites) => drop(self.locks.lock().await?),
            _ => {}
        }
        self.write(|all| all.insert(provider.into(), credential)).await;
        Ok(())
    }

    async fn replace(&self, provider: &str, old: &Credential, new: Credential) -> Result<bool> {
        let expected = |found: &&mut Credential| *found == old || self.flaw == Flaw::ReplacesBlindly;
        Ok(self.write(|all| all.get_mut(provider).filter(expected).map(|found| *found = new).is_some()).await)
    }

    async fn remove(&self, provider: &str) -> Result<bool> {
        let doomed = |name: &String| name == provider || (self.flaw == Flaw::Sloppy && name.starts_with(provider));
        Ok(self.write(|all| all.extract_if(.., |name, _| doomed(name)).count() > 0).await)
    }

    async fn lock(&self) -> Result<RefreshLock> {
        if self.flaw == Flaw::LockIsPerHandle { Ok(RefreshLock::new(())) } else { self.locks.lock().await }
    }
}

#[async_trait]
impl SettingsStore for Handle<Settings> {
    async fn load(&self) -> Result<Settings> {
        Ok(self.read())
    }

    async fn save(&self, mut settings: Settings) -> Result<()> {
        match self.flaw {
            Flaw::Lossy => settings.effort = None,
            Flaw::Sloppy => settings.model = settings.model.or(self.read().model),
            Flaw::Racy => self.shared.lock().model = settings.model.clone(),
            _ => {}
        }
        self.write(|stored| *stored = settings).await;
        Ok(())
    }
}

#[async_trait]
impl ModelCatalog for Handle<BTreeMap<String, ModelInfo>> {
    async fn all(&self) -> Result<BTreeMap<String, ModelInfo>> {
        Ok(self.read())
    }

    async fn put(&self, mut entries: BTreeMap<String, ModelInfo>) -> Result<()> {
        match self.flaw {
            Flaw::Lossy => entries.values_mut().for_each(|info| info.modalities = None),
            Flaw::Sloppy => self.shared.lock().clear(),
            _ => {}
        }
        self.write(|all| all.extend(entries)).await;
        Ok(())
    }
}

/// Asserts that each check of `kit` catches its flaw. Time is paused, so a hang costs nothing.
async fn catches<T: Clone + Default + Send + 'static, P: ?Sized + 'static>(
    kit: Kit<dyn Store<P>>,
    ghost: T,
    as_port: fn(Arc<Handle<T>>) -> Arc<P>,
    caught_by: &[(Flaw, &str, &str)],
) {
    let kit = kit.timeout(Duration::from_secs(5));
    let store = |flaw| {
        let shared = Arc::new(Mutex::new(if flaw == Flaw::Haunted { ghost.clone() } else { T::default() }));
        let locks = MemoryAuthStore::new();
        let open = move || {
            as_port(Arc::new(Handle {
                flaw,
                shared: shared.clone(),
                first_read: Mutex::default(),
                locks: locks.clone(),
            }))
        };
        Arc::new(open) as Arc<dyn Store<P>>
    };
    kit.run(|| async { store(Flaw::None) }).await.assert_clean();
    kit.assert_covered_by(caught_by);
    kit.assert_catches(store, caught_by).await;
}

#[tokio::test(start_paused = true)]
async fn the_auth_kit_catches_each_flaw() {
    let caught_by = [
        (Flaw::Haunted, "starts_empty", r#"the content is {"ghost""#),
        (Flaw::Lossy, "keeps_credentials_exactly", "expires_at: None"),
        (Flaw::Stale, "handles_see_each_others_writes", "the other handle does not see"),
        (Flaw::Sloppy, "removes_only_what_is_named", "what is left is {}"),
        (Flaw::ReplacesBlindly, "replaces_only_what_is_expected", "an unexpected credential was replaced"),
        (Flaw::Racy, "racing_writers_lose_nothing", "the number of credentials is 1"),
        (Flaw::Racy, "one_racing_replacement_wins", "the number of winners is 12"),
        (Flaw::LockIsPerHandle, "lock_excludes_other_handles", "a second lock did not wait"),
        (Flaw::LockBlocksWrites, "lock_leaves_the_store_usable", "no answer within"),
    ];
    let ghost = BTreeMap::from([("ghost".to_owned(), Credential::api_key("key"))]);
    catches(auth_store::kit(), ghost, |handle| handle, &caught_by).await;
}

#[tokio::test(start_paused = true)]
async fn the_settings_kit_catches_each_flaw() {
    let caught_by = [
        (Flaw::Haunted, "starts_unset", "temperature: Some(1.0)"),
        (Flaw::Lossy, "keeps_every_setting", "effort: None"),
        (Flaw::Sloppy, "a_save_replaces_all", "loaded is Settings { model: Some("),
        (Flaw::Stale, "handles_see_each_others_saves", "the other handle sees is None"),
        (Flaw::Racy, "racing_saves_are_never_mixed", "nobody saved"),
    ];
    let mut ghost = Settings::default();
    ghost.temperature = Some(1.0);
    catches(settings_store::kit(), ghost, |handle| handle, &caught_by).await;
}

#[tokio::test(start_paused = true)]
async fn the_catalog_kit_catches_each_flaw() {
    let caught_by = [
        (Flaw::Haunted, "starts_empty", r#"a new catalog is {"ghost""#),
        (Flaw::Lossy, "keeps_every_fact", "Some(8192), modalities: None"),
        (Flaw::Sloppy, "a_put_replaces_only_what_it_names", r#"the content is {"lab:b""#),
        (Flaw::Stale, "handles_see_each_others_puts", "the other handle sees is {}"),
        (Flaw::Racy, "racing_puts_lose_nothing", "the number of entries is 1"),
    ];
    catches(catalog::kit(), BTreeMap::from([("ghost".to_owned(), ModelInfo::default())]), |handle| handle, &caught_by)
        .await;
}
