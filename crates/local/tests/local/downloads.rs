//! Downloads, and all that can go wrong with them.

use std::{fs, path::PathBuf, sync::Arc};

use keelwork_core::{CancelReason, Cancellation, Result, SecretSource, model::Model};
use keelwork_local::{Download, Local, LocalOptions};
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;

use crate::ask;
use crate::hub::{COMMIT, Fault, Hub, hash};
use crate::tiny::{self, Files};

const NAME: &str = "local:maker/tiny";
const WEIGHTS: &str = "model.safetensors";

struct User {
    home: TempDir,
    hub: Arc<Hub>,
    reports: Arc<Mutex<Vec<Download>>>,
}

impl User {
    async fn of(files: Files, faults: impl IntoIterator<Item = Fault>) -> Self {
        Self { home: tempfile::tempdir().unwrap(), hub: Hub::start(files, faults).await, reports: Arc::default() }
    }

    fn local(&self, more: &[(&str, &str)]) -> Local {
        let (endpoint, reports) = (format!("http://{}", self.hub.address), self.reports.clone());
        let variables = [("HOME", self.home.path().to_str().unwrap()), ("HF_ENDPOINT", &endpoint)];
        let local = Local::new().environment(variables.into_iter().chain(more.iter().copied()));
        local.on_download(move |download| reports.lock().push(download.clone()))
    }

    /// Loads the model as a new process would.
    async fn load(&self, more: &[(&str, &str)]) -> Result<()> {
        self.local(more).build()?.load(NAME).await
    }

    fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join(".cache/huggingface/hub/models--maker--tiny").join(path)
    }

    fn blob(&self, name: &str) -> PathBuf {
        self.cached(&format!("blobs/{}", hash(name, &self.hub.files[name])))
    }
}

#[tokio::test]
async fn a_model_is_downloaded_once_into_the_standard_cache() {
    for files in [tiny::files(), tiny::sharded()] {
        let user = User::of(files.clone(), []).await;
        user.load(&[]).await.unwrap();
        assert_eq!(fs::read_to_string(user.cached("refs/main")).unwrap(), COMMIT);
        for (name, bytes) in &files {
            assert!(fs::read(user.cached(&format!("snapshots/{COMMIT}/{name}"))).unwrap() == *bytes, "{name}");
            assert!(user.blob(name).is_file(), "{name}");
        }

        let large = files.iter().filter(|(name, _)| name.ends_with(".safetensors") || *name == "tokenizer.json");
        let total: u64 = large.map(|(_, bytes)| bytes.len() as u64).sum();
        let reports = std::mem::take(&mut *user.reports.lock());
        let done: Vec<_> = reports.iter().map(|report| report.done_bytes).collect();
        assert!(reports.iter().all(|report| report.total_bytes == total && report.id == "maker/tiny"));
        assert!(done.is_sorted() && done[0] == 0 && done.iter().position(|it| *it == total) == Some(done.len() - 1));

        user.hub.seen.lock().clear();
        user.load(&[]).await.unwrap();
        user.load(&[("HF_HUB_OFFLINE", "1")]).await.unwrap();
        assert!(user.hub.seen.lock().is_empty() && user.reports.lock().is_empty());
    }
}

#[tokio::test]
async fn the_variables_choose_the_cache() {
    let user = User::of(tiny::files(), []).await;
    let variables = [("XDG_CACHE_HOME", "~/a"), ("HF_HOME", "~/b"), ("HF_HUB_CACHE", "~/c")];
    for (count, cache) in [(1, "a/huggingface/hub"), (2, "b/hub"), (3, "c")] {
        user.load(&variables[..count]).await.unwrap();
        assert!(user.home.path().join(cache).join("models--maker--tiny/refs/main").exists(), "{cache}");
    }
    fs::write(user.home.path().join("file"), "").unwrap();
    assert_eq!(user.load(&[("HF_HUB_CACHE", "~/file")]).await.unwrap_err().code(), "local.cache");
}

#[tokio::test]
async fn a_cut_download_goes_on_from_where_it_was() {
    let user = User::of(tiny::files(), [1000, 0, 0, 0, 1000, 1000, 1000, 1000].map(Fault::Cut)).await;
    let error = user.load(&[]).await.unwrap_err();
    assert!(error.code() == "local.download" && error.is_retryable(), "{error}");
    assert!(!user.blob(WEIGHTS).exists());
    assert_eq!(user.load(&[("HF_HUB_OFFLINE", "true")]).await.unwrap_err().code(), "local.offline");

    // Breaks do not end a download that is getting further.
    user.load(&[]).await.unwrap();
    assert_eq!(user.hub.weights_asked_from(), [0, 1000, 1000, 1000, 1000, 2000, 3000, 4000, 5000]);
}

#[tokio::test]
async fn a_store_that_refuses_is_asked_again() {
    let user = User::of(tiny::files(), [Fault::Refuse]).await;
    user.load(&[]).await.unwrap();
    assert_eq!(user.hub.weights_asked_from(), [0, 0]);
}

#[tokio::test]
async fn a_repair_stays_on_the_cached_commit() {
    let user = User::of(tiny::files(), []).await;
    let asked_for = |revision: &str| user.hub.seen.lock().iter().any(|seen| seen.path.contains(revision));
    user.load(&[]).await.unwrap();
    assert!(asked_for("/main/"));

    user.hub.seen.lock().clear();
    fs::write(user.blob("config.json"), "{}").unwrap();
    user.load(&[]).await.unwrap();
    assert!(asked_for(COMMIT) && !asked_for("/main/"));
}

#[tokio::test]
async fn the_default_model_is_taken_at_its_pinned_commit_and_no_other() {
    let (id, pinned) = ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "31b70e2e869a7173562077fd711b654946d38674");
    let user = User::of(tiny::files(), []).await;
    let load = async |more: &[(&str, &str)]| user.local(more).build()?.load(&LocalOptions::default().model).await;
    // Another program has cached a later `main`.
    let main = user.cached("").with_file_name(format!("models--{}", id.replace('/', "--"))).join("refs/main");
    fs::create_dir_all(main.parent().unwrap()).unwrap();
    fs::write(&main, COMMIT).unwrap();

    *user.hub.serving.lock() = (id, COMMIT);
    let error = load(&[]).await.unwrap_err();
    assert!(error.code() == "local.not_found" && error.message().contains(pinned), "{error}");
    assert!(user.hub.weights_asked_from().is_empty());

    *user.hub.serving.lock() = (id, pinned);
    load(&[]).await.unwrap();
    load(&[("HF_HUB_OFFLINE", "1")]).await.unwrap();
    assert!(user.hub.seen.lock().iter().all(|seen| seen.path.contains(pinned) == seen.path.contains("/resolve/")));
    assert_eq!(fs::read_to_string(main).unwrap(), COMMIT);
}

#[tokio::test]
async fn a_loaded_model_answers_while_another_is_downloaded() {
    let release = Cancellation::new();
    let user = User::of(tiny::files(), [Fault::Hold(release.clone())]).await;
    let (_folder, name) = tiny::saved(&tiny::files());
    let model = user.local(&[]).model(&name).build().unwrap();
    model.load(&name).await.unwrap();
    let meanwhile = async {
        user.hub.holding.cancelled().await;
        model.generate(ask("Hello", 1), &mut ()).await.unwrap();
        assert!(!user.blob(WEIGHTS).exists(), "the reply waited for the download");
        release.cancel(CancelReason::Requested);
    };
    tokio::join!(model.load(NAME), meanwhile).0.unwrap();
}

#[tokio::test]
async fn a_server_that_sends_no_ranges_starts_again() {
    let user = User::of(tiny::files(), [Fault::Cut(1000), Fault::NoRange]).await;
    user.load(&[]).await.unwrap();
    assert_eq!(user.hub.weights_asked_from(), [0, 1000]);
}

#[tokio::test]
async fn a_server_that_falls_silent_is_asked_again() {
    let user = User::of(tiny::files(), [Fault::Hold(Cancellation::new())]).await;
    user.load(&[("HF_HUB_DOWNLOAD_TIMEOUT", "2")]).await.unwrap();
    assert!(user.hub.weights_asked_from().len() > 1);
}

#[tokio::test]
async fn a_file_with_the_wrong_hash_is_never_kept() {
    let user = User::of(tiny::files(), [Fault::Flip]).await;
    let (error, partial) = (user.load(&[]).await.unwrap_err(), user.blob(WEIGHTS).with_extension("incomplete"));
    assert!(error.code() == "local.damaged" && error.message().contains(WEIGHTS), "{error}");
    assert!(!user.blob(WEIGHTS).exists() && !partial.exists());

    // What a crash left is tried first, and then given up.
    fs::write(partial, [0; 500]).unwrap();
    user.load(&[]).await.unwrap();
    assert_eq!(user.hub.weights_asked_from(), [0, 500, 0]);
}

#[tokio::test]
async fn a_file_that_was_damaged_in_the_cache_is_fetched_again() {
    let user = User::of(tiny::files(), []).await;
    user.load(&[]).await.unwrap();
    for (name, whole) in &user.hub.files {
        let mut flipped = whole.clone();
        flipped[whole.len() - 9] ^= 1;
        fs::write(user.blob(name), flipped).unwrap();
        let error = user.load(&[("HF_HUB_OFFLINE", "1")]).await.unwrap_err();
        assert!(error.code() == "local.damaged" && error.message().contains(name), "{error}");
        user.load(&[]).await.unwrap();
        assert!(fs::read(user.blob(name)).unwrap() == *whole, "{name}");
    }
    assert!(user.reports.lock().last().unwrap().damaged.as_ref().unwrap().ends_with("tokenizer.json"));
    assert_eq!(user.hub.weights_asked_from(), [0, 0]);

    fs::remove_file(user.blob(WEIGHTS)).unwrap();
    user.load(&[]).await.unwrap();
}

/// The two share nothing but the cache, whose locks hold between open files as they do between processes.
#[tokio::test]
async fn two_at_once_download_the_weights_once() {
    let release = Cancellation::new();
    let user = User::of(tiny::files(), [Fault::Hold(release.clone())]).await;
    // Its second report comes from waiting for the lock.
    let reports = Mutex::new(0);
    let second = user.local(&[]).on_download(move |_| {
        *reports.lock() += 1;
        if *reports.lock() == 2 {
            release.cancel(CancelReason::Requested);
        }
    });
    let second = async {
        user.hub.holding.cancelled().await;
        second.build()?.load(NAME).await
    };
    tokio::try_join!(user.load(&[]), second).unwrap();
    assert_eq!(user.hub.weights_asked_from(), [0]);
}

#[tokio::test]
async fn a_cancelled_download_leaves_the_cache_usable() {
    let user = User::of(tiny::files(), [Fault::Hold(Cancellation::new())]).await;
    user.hub.holding.guard(user.load(&[])).await.unwrap_err();
    user.load(&[]).await.unwrap();
}

#[tokio::test]
async fn the_token_goes_to_the_hub_alone_and_is_a_secret() {
    for (variables, token) in [(&[("HF_TOKEN", "hf_variable")][..], "hf_variable"), (&[], "hf_stored")] {
        let user = User::of(tiny::files(), []).await;
        fs::create_dir_all(user.home.path().join(".cache/huggingface")).unwrap();
        fs::write(user.home.path().join(".cache/huggingface/token"), "hf_stored\n").unwrap();
        let model = user.local(variables).build().unwrap();
        model.load(NAME).await.unwrap();
        for seen in user.hub.seen.lock().iter() {
            assert_eq!(seen.authorization, (!seen.for_weights).then(|| format!("Bearer {token}")));
        }
        assert_eq!(model.secrets()[0].expose(), token);
    }
}

#[tokio::test]
async fn a_model_that_is_absent_or_cannot_be_run_is_refused_before_its_weights_are_fetched() {
    let user = User::of(tiny::with(tiny::files(), "config.json", "model_type", json!("bert")), []).await;
    assert_eq!(user.load(&[]).await.unwrap_err().code(), "local.unsupported");
    let error = user.local(&[]).build().unwrap().load("local:maker/absent").await.unwrap_err();
    assert!(error.code() == "local.not_found" && error.message().contains("HF_TOKEN"), "{error}");
    assert!(user.hub.weights_asked_from().is_empty() && user.reports.lock().is_empty());
}
