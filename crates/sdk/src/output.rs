//! A Rust type, and a caller's function of it, as checks of typed output.

use std::{fmt::Display, future::ready, sync::Arc};

use keelwork_core::hook::{Checked, OutputCheck, OutputRequest};
use keelwork_core::json;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Rejects output from which no `T` can be read. A schema cannot say all that a type demands.
pub(crate) fn readable_as<T: DeserializeOwned>() -> Arc<dyn OutputCheck> {
    // A function pointer, unlike a closure, does not need `T` to be `'static`.
    let read: fn(&Value) -> Result<(), String> = |output| json::read::<T>(output).map(drop);
    hook(read)
}

/// Also rejects a `T` that fails `check`.
pub(crate) fn passing<T: DeserializeOwned + 'static, E: Display>(
    check: impl Fn(&T) -> Result<(), E> + Send + Sync + 'static,
) -> Arc<dyn OutputCheck> {
    hook(move |output| check(&json::read(output)?).map_err(|cause| cause.to_string()))
}

fn hook(check: impl Fn(&Value) -> Result<(), String> + Send + Sync + 'static) -> Arc<dyn OutputCheck> {
    Arc::new(move |request: OutputRequest| {
        ready(Ok(check(&request.output).map_or_else(Checked::Reject, |()| Checked::Accept)))
    })
}
