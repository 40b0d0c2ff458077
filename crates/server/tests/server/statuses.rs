//! The status that each error code is answered with.

use keelwork_core::Error;
use keelwork_server::{HttpError, axum::response::IntoResponse};

fn status(error: Error) -> u16 {
    HttpError::from(error).into_response().status().as_u16()
}

#[test]
fn the_status_follows_from_the_code() {
    let expected = [
        (400, "request.invalid input.empty image.too_many image.too_wide task.invalid surface.invalid"),
        (400, "wait.invalid_answer approval.invalid_arguments tool.invalid"),
        (401, "auth.required"),
        (403, "request.host turn.refused schedule.refused task.denied task.action_denied ticket.forbidden"),
        (404, "session.not_found image.not_found task.not_found ticket.not_found"),
        (405, "request.method"),
        (408, "request.timeout"),
        (409, "turn.busy approval.expired schedule.conflict task.busy task.too_deep task.removed surface.stale"),
        (409, "wait.conflict wait.expired wait.cancelled wait.key_conflict"),
        (413, "request.too_large input.too_large image.too_large event.unstorable ticket.too_large"),
        (429, "server.too_many_turns agent.overloaded inbox.full task.too_many schedule.too_many surface.too_many"),
        (429, "wait.too_many_signals"),
        (500, "output.refused model.auth local.not_found turn.panicked task.store_not_durable ticket.refused"),
        (503, "agent.stopped server.too_many_feeds turn.shut_down turn.abandoned surface.contended task.unexpected"),
    ];
    for (expected, codes) in expected {
        for code in codes.split(' ') {
            assert_eq!(status(Error::new(code, "it failed")), expected, "{code}");
        }
    }
}

#[test]
fn being_retryable_decides_only_for_a_code_with_no_status_of_its_own() {
    let retryable = |code| status(Error::new(code, "it failed").with_retryable(true));
    assert_eq!(["model.overloaded", "store.unavailable", "turn.busy"].map(retryable), [503, 503, 409]);
}
