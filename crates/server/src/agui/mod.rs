//! The AG-UI protocol: a thread is a session, a run is a turn, and an interrupt is an approval.

mod input;
mod output;

use axum::http::HeaderMap;
use futures_util::{StreamExt, stream};
pub(crate) use input::RunInput;
use input::Wish;
use keelwork_core::{Result, TurnNumber};
use keelwork_sdk::Session;
use output::Translator;

use crate::app::{decision_of, new_id};
use crate::extract::{Body, State, TurnSlot, Unchecked};
use crate::outlet::{Message, Outlet};
use crate::{ActionKind, failure::Reply, run::Work};

pub(crate) async fn run(
    app: State,
    caller: Unchecked,
    TurnSlot(slot): TurnSlot,
    headers: HeaderMap,
    Body(input): Body<RunInput>,
) -> Reply {
    let mut translator = Translator::new(input.thread_id.clone(), input.run_id.clone());
    let id = new_id(Some(input.thread_id.clone()))?;
    let wish = input.into_wish(&app.decoder).await?;
    let kind = match wish {
        Wish::Say { .. } => ActionKind::RunTurn,
        Wish::Decide(..) => ActionKind::DecideApproval,
    };
    let caller = caller.permitted(&app, kind, Some(id.as_str())).await?;
    let session = match app.session(&caller, id.as_str()).await {
        Err(error) if error.code() == "session.not_found" && kind == ActionKind::RunTurn => {
            app.permit(&caller, ActionKind::CreateSession, Some(id.as_str())).await?;
            app.create(&caller, &id).await?;
            app.session(&caller, id.as_str()).await?
        }
        found => found?,
    };
    let work = match wish {
        Wish::Say { parts, key } => Work::New { parts, key: Some(key), tools: Vec::new(), hosted_tools: Vec::new() },
        Wish::Decide(first, rest) => {
            let turn = decide(&session, first).await?;
            for decision in rest {
                decide(&session, decision).await?;
            }
            Work::Continue(session.follow(turn))
        }
    };
    let progress = work.stream(&app, &session, &headers, slot, app.projection_for(&caller)).await?;
    let events =
        stream::iter([translator.start()]).chain(progress.flat_map(move |one| stream::iter(translator.tell(one))));
    Ok(Outlet::new(&app, events.map(|event| Message::new(None, &event)).boxed()).into_sse())
}

async fn decide(session: &Session, decision: input::Decision) -> Result<TurnNumber> {
    Ok(session.decide(decision.approval, decision_of(decision.approved, decision.comment)).await?.turn)
}
