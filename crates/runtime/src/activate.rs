//! Activating the plugins of one scope.

use std::sync::Arc;

use keelwork_core::plugin::{Manifest, Ports, Relation, RunHook, Wiring};
use keelwork_core::{Error, Result, catch_panic, event::KnownEvents, turn::Turn};

use crate::plan::{Layout, Link, Node};
use crate::teardown::Teardown;

/// What the plugins of one scope left.
pub(crate) struct Started {
    /// What each plugin gave, by its position in the layout.
    pub(crate) outputs: Vec<Ports>,
    /// What the host can get.
    pub(crate) exports: Ports,
    pub(crate) run: Vec<(Arc<Manifest>, RunHook)>,
    pub(crate) teardown: Teardown,
}

/// Activates the agent's plugins or, given a turn and the outputs of the agent's plugins, the turn's.
pub(crate) async fn scope(layout: &Layout, within: Option<(&Turn, &[Ports])>) -> Result<Started> {
    let (turn, outer) = within.unzip();
    let gather = |outputs: &[Ports], links: &mut dyn Iterator<Item = &Link>| {
        links.fold(Ports::new(), |mut ports, link| {
            let outer = outer.filter(|_| !layout.nodes[link.source].entry.per_turn());
            ports.extend_port(&outer.unwrap_or(outputs)[link.source], link.port);
            ports
        })
    };
    let mut known_events = KnownEvents::default();
    layout.nodes.iter().for_each(|node| known_events.extend(&node.entry.manifest.known_events));
    let known_events = Arc::new(known_events);
    let outputs = vec![Ports::new(); layout.nodes.len()];
    let mut started = Started { outputs, exports: Ports::new(), run: Vec::new(), teardown: Teardown::default() };
    for &plugin in if turn.is_some() { &layout.turn } else { &layout.agent } {
        let node = &layout.nodes[plugin];
        let inputs = gather(&started.outputs, &mut node.inputs.iter());
        let wiring =
            Wiring::new(node.entry.manifest.clone(), inputs, turn.cloned()).with_known_events(known_events.clone());
        match one(node, wiring, &mut started.teardown).await {
            Ok((ports, run)) => {
                started.outputs[plugin] = ports;
                started.run.extend(run.into_iter().map(|hook| (node.entry.manifest.clone(), hook)));
            }
            Err(error) => {
                // Failures of clean-up are logged; the caller needs to hear of the one that came first.
                let _ = started.teardown.run().await;
                return Err(error);
            }
        }
    }
    started.exports = gather(&started.outputs, &mut layout.exports(turn.is_some()));
    Ok(started)
}

async fn one(node: &Node, wiring: Wiring, teardown: &mut Teardown) -> Result<(Ports, Vec<RunHook>)> {
    let Node { entry, options, .. } = node;
    let id = entry.id();
    let wiring = teardown.open(entry.manifest.clone(), wiring);
    // The call is inside the block so that a panic before its first await is caught too.
    let outcome = catch_panic(async { entry.plugin.activate(options.as_ref(), wiring).await }).await;
    let left = teardown.close();
    match outcome {
        None => return Err(Error::panicked("plugin.panicked", format_args!("plugin `{id}`, while starting,"))),
        Some(Err(cause)) => return Err(failed_to_start(id, cause)),
        Some(Ok(())) => {}
    }
    if let Some(port) = entry.ports(Relation::Provides).find(|port| !left.ports.contains(port)) {
        let message = format!(
            "plugin `{id}` declares that it provides `{port}`, but did not deliver it; call `Wiring::provide` in its \
             `activate`, or drop the port from its manifest"
        );
        return Err(Error::new("plugin.undelivered_port", message));
    }
    if entry.per_turn() && !left.run.is_empty() {
        let message = format!("plugin `{id}` is turn-scoped, so its `on_run` would never run; make it agent-scoped");
        return Err(Error::new("plugin.run_in_turn", message));
    }
    Ok((left.ports, left.run))
}

/// Names the plugin, and keeps all that a caller may act on.
fn failed_to_start(id: &str, cause: Error) -> Error {
    let message = format!("plugin `{id}` failed to start: {}", cause.message());
    let mut error = Error::new(cause.code().to_owned(), message).with_retryable(cause.is_retryable());
    if let Some(wait) = cause.retry_after() {
        error = error.with_retry_after(wait);
    }
    error.with_source(cause)
}
