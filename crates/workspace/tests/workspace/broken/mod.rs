//! Each check of the kits, against an implementation that breaks its promise.

mod bash;
mod file_system;

use std::sync::Arc;

use keelwork_conformance::{Kit, Verdict};

/// Asserts that each named check fails its subject for the reason given, and that no check goes untried.
async fn assert_caught<S: ?Sized + Send + Sync + 'static>(kit: Kit<S>, cases: Vec<(&'static str, &str, Arc<S>)>) {
    let kit = Arc::new(kit);
    for check in kit.names() {
        assert!(cases.iter().any(|(name, ..)| *name == check), "nothing broken for `{}`", check);
    }
    let start = |(name, reason, subject)| {
        let kit = kit.clone();
        (name, reason, tokio::spawn(async move { kit.check(name, subject).await }))
    };
    for (name, reason, running) in cases.into_iter().map(start).collect::<Vec<_>>() {
        match running.await.unwrap() {
            Verdict::Failed(failure) => assert!(failure.to_string().contains(reason), "`{name}`: {failure}"),
            other => panic!("`{name}` missed its flaw: {other:?}"),
        }
    }
}
