//! `keelwork resume`, `approve` and `deny`.

use clap::Args;
use keelwork::state::{SessionState, TurnState};
use keelwork::{SessionId, TurnStatus};

use crate::failure::{Failure, Status};
use crate::flags::{Common, TurnFlags};
use crate::host::Host;
use crate::turn::{Choices, Driver, reopen};

/// A turn keeps the grants and the limits that it began with. The flags are taken all the same, so that a script
/// can pass one set of flags to every command.
#[derive(Debug, Args)]
#[command(mut_arg("allow", |arg| arg.hide(true)), mut_arg("max_steps", |arg| arg.hide(true)))]
#[command(mut_arg("max_cost", |arg| arg.hide(true)))]
pub(crate) struct Resume {
    /// The session
    pub(super) session: SessionId,
    #[command(flatten)]
    pub(super) turn: TurnFlags,
}

#[derive(Debug, Args)]
pub(crate) struct Decide {
    #[command(flatten)]
    pub(super) resume: Resume,
    /// The approval's id, as `run` or `sessions show` printed it
    pub(super) approval: String,
}

/// Continues the session's turn, after storing the `decision` on an approval if there is one.
pub(super) async fn resume(
    args: Resume,
    decision: Option<(String, bool)>,
    common: &Common,
    driver: &mut Driver<'_>,
) -> Result<Status, Failure> {
    let host = Host::load(common)?;
    let choices = Choices::new(args.turn)?;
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
