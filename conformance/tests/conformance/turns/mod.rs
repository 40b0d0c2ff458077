//! Each check of the kits for turns catches a fault. The standard implementations run the kits in their own crates.

mod registry;
mod sessions;
mod step_loop;
mod whole_turn;

use std::{collections::BTreeSet, fmt::Debug, sync::Arc};

use keelwork_conformance::{Kit, Verdict};

/// Each fault is caught by the check named with it, and every check is named.
async fn catches<S: ?Sized, F: Copy + Debug>(kit: Kit<S>, broken: impl Fn(F) -> Arc<S>, cases: &[(F, &str)]) {
    for (fault, check) in cases {
        let verdict = kit.check(check, broken(*fault)).await;
        assert!(matches!(verdict, Verdict::Failed(_)), "{check} did not catch {fault:?}: {verdict:?}");
    }
    let named: BTreeSet<_> = cases.iter().map(|(_, check)| *check).collect();
    assert_eq!(named, kit.names().collect());
}
