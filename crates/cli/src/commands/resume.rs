//! `keelwork resume`, `approve` and `deny`.

use keelwork::TurnStatus;
use keelwork::state::{SessionState, TurnState};

use crate::args::{Common, Resume};
use crate::failure::{Failure, Status};
use crate::host::Host;
use crate::turn::{Choices, Driver, reopen};

/// Continues the session's turn, after storing the `decision` on an approval if there is one.
pub(super) async fn resume(
    args: Resume,
    decision: Option<(String, bool)>,
    common: &Common,
    driver: &mut Driver<'_>,
) -> Result<Status, Failure> {
    let (host, choices) = (Host::load(common)?, Choices::new(args.turn)?);
    let mut store = host.store().await?;
    let past = store.past(&store.session(&args.session).await?).await?;
    let turn = match &decision {
        Some((id, _)) => past.state.approval(&id.as_str().into()).and_then(|approval| past.state.turn(approval.turn)),
        None => past.state.last_turn(),
    };
    if turn.is_some_and(|turn| can_go_on(turn, &past.state)) {
        store.close().await;
        store = driver.signals.guard(reopen(&host, &past, &choices, driver.console)).await??;
    }
    let session = store.session(&args.session).await?;
    let continuation = match decision {
        Some((approval, true)) => session.approve(approval),
        Some((approval, false)) => session.deny(approval),
        // By its number, so that a turn which another process has just begun is not taken up without a model.
        None => match turn.filter(|turn| !turn.inherited && !can_go_on(turn, &past.state)) {
            Some(over) => session.follow(over.number),
            None => session.resume(),
        },
    };
    let continuation =
        crate::telemetry::traceparent().into_iter().fold(continuation, keelwork::Continuation::traceparent);
    let typed = turn.is_some_and(|turn| turn.started.settings.output_schema.is_some());
    let result = driver.drive(&session, typed, || continuation.stream()).await;
    store.close().await;
    result
}

fn can_go_on(turn: &TurnState, state: &SessionState) -> bool {
    let is_last = state.last_turn().is_some_and(|last| last.number == turn.number);
    is_last && !turn.inherited && !matches!(turn.status(), Some(TurnStatus::Completed | TurnStatus::Partial))
}
