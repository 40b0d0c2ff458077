//! Signals: each is kept first, and then given to the wait that has its name, at once or when that wait has opened.

use std::sync::Arc;

use keelwork_core::event::{EventBody, Signal, SignalRejected, WaitEnd};
use keelwork_core::sessions::SendSignal;
use keelwork_core::state::WaitState;
use keelwork_core::{Error, Result};

use super::{Draft, Situation, waits};

/// `false` if it was received before.
pub(crate) fn send(draft: &mut Draft<'_>, send: &SendSignal, at: &Situation<'_>, max_kept: usize) -> Result<bool> {
    let signal = &send.signal;
    waits::check_host(send.role)?;
    waits::check_size(&signal.value, "wait.invalid_answer")?;
    match draft.state().has_received(signal) {
        Some(true) => return Ok(false),
        Some(false) => {
            let message = format!("the key `{}` was used for another signal; use a new key", signal.key);
            return Err(Error::new("wait.key_conflict", message));
        }
        None => {}
    }
    // One that was kept for an open wait came first.
    waits::end_those_due(draft, at.now)?;
    let Some(state) = draft.state().signal_wait(signal.name.as_str()).cloned() else {
        return store_early(draft, signal, max_kept);
    };
    if !waits::is_new_ending(draft, &state, &answer(signal), at.now)? {
        return Ok(false);
    }
    waits::check_value(&state.wait, &signal.value)?;
    draft.push(None, EventBody::Signal(Arc::new(signal.clone())))?;
    waits::end(draft, &state, answer(signal)).map(|()| true)
}

fn store_early(draft: &mut Draft<'_>, signal: &Signal, max_kept: usize) -> Result<bool> {
    let kept = draft.state().kept_signals();
    if kept.iter().any(|earlier| earlier.name == signal.name && earlier.value == signal.value) {
        return Ok(false);
    }
    if kept.len() >= max_kept {
        let message = format!(
            "this session already holds {max_kept} signals that nothing is waiting for, which is the limit; check \
             the signal's name"
        );
        return Err(Error::new("wait.too_many_signals", message).with_retryable(true));
    }
    draft.push(None, EventBody::Signal(Arc::new(signal.clone()))).map(|()| true)
}

/// Ends an open wait with the first kept signal that fits it, and rejects the others of its name. `true` if it ended.
pub(super) fn deliver(draft: &mut Draft<'_>, state: &WaitState) -> Result<bool> {
    let mut taken = None;
    for signal in draft.state().signals_for(&state.wait).cloned().collect::<Vec<_>>() {
        let reason = match waits::check_value(&state.wait, &signal.value) {
            Err(misfit) => misfit.message().to_owned(),
            Ok(()) if taken.is_some() => "an earlier signal of this name answered the wait".to_owned(),
            Ok(()) => {
                taken = Some(signal);
                continue;
            }
        };
        draft.push(None, EventBody::SignalRejected(SignalRejected::new(signal.key.clone(), reason)))?;
    }
    let Some(signal) = taken else { return Ok(false) };
    waits::end(draft, state, answer(&signal)).map(|()| true)
}

fn answer(signal: &Signal) -> WaitEnd {
    WaitEnd::Answered { value: signal.value.clone(), by: signal.by.clone() }
}
