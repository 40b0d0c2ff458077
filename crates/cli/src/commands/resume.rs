//! `keelwork resume`, `approve`, `deny` and `answer`.

use std::sync::Arc;

use clap::Args;
use keelwork::state::{SessionState, TurnState};
use keelwork::{Decision, Session, SessionId, TurnStatus, Wait};
use serde_json::Value;

use crate::failure::{Failure, Status};
use crate::flags::{Common, TurnFlags};
use crate::host::Host;
use crate::turn::{Choices, Driver, question::read_answer, reopen};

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

#[derive(Debug, Args)]
pub(crate) struct Approve {
    #[command(flatten)]
    pub(super) decide: Decide,
    /// Run the call with these arguments instead of the model's
    #[arg(long, value_name = "JSON", value_parser = crate::flags::json)]
    pub(super) arguments: Option<Value>,
}

#[derive(Debug, Args)]
pub(crate) struct Answer {
    #[command(flatten)]
    pub(super) resume: Resume,
    /// The question's id, as `run` or `pending` printed it
    pub(super) wait: String,
    /// The answer: text, an option or its number, or JSON if the question asks for structured data
    #[arg(allow_negative_numbers = true)]
    pub(super) value: String,
}

/// What is stored for a wait, whose id goes with it, before its turn continues.
pub(super) enum EndOfWait {
    Decision(Decision),
    Answer(String),
}

/// Continues the session's turn, after storing the `end` of a wait if there is one.
pub(super) async fn resume(
    args: Resume,
    end: Option<(String, EndOfWait)>,
    common: &Common,
    driver: &mut Driver<'_>,
) -> Result<Status, Failure> {
    let host = Host::load(common)?;
    let choices = Choices::new(args.turn)?;
    let mut store = host.store().await?;
    let root = store.root(&args.session).await?;
    let past = store.past(&root).await?;
    let (wait, turn) = match &end {
        Some((id, _)) => find_wait(&root, &past.state, id).await?,
        None => (None, past.state.last_turn()),
    };
    if turn.is_some_and(|turn| can_go_on(turn, &past.state)) {
        store.close().await;
        store = driver.signals.guard(reopen(&host, &past, &choices, driver.console)).await??;
    }
    let session = store.session(root.id()).await?;
    let continuation = match end {
        Some((id, EndOfWait::Decision(decision))) => session.continue_with(id, decision),
        Some((id, EndOfWait::Answer(text))) => {
            session.answer(id, wait.map_or_else(|| text.as_str().into(), |wait| read_answer(&wait, &text)))
        }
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

/// The wait `id`, which may be a delegated turn's, and the turn of `session` that goes on when it ends.
async fn find_wait<'a>(
    session: &Session,
    state: &'a SessionState,
    id: &str,
) -> Result<(Option<Arc<Wait>>, Option<&'a TurnState>), Failure> {
    if let Some(own) = state.wait(&id.into()) {
        return Ok((Some(own.wait.clone()), state.turn(own.turn)));
    }
    let below = session.waits().await?.into_iter().find(|wait| wait.wait.as_str() == id);
    Ok((below, state.open_delegations().last().and_then(|delegation| state.turn(delegation.turn))))
}

fn can_go_on(turn: &TurnState, state: &SessionState) -> bool {
    let is_last = state.last_turn().is_some_and(|last| last.number == turn.number);
    let is_over = matches!(turn.status(), Some(TurnStatus::Completed | TurnStatus::Partial));
    let has_pending_call = state.calls_of(turn.number).next().is_some();
    !turn.inherited && (has_pending_call || is_last && !is_over)
}
