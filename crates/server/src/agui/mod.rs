//! The AG-UI protocol: a thread is a session, a run is a turn, and an interrupt is an approval or a question.

mod events;
mod input;
mod output;
mod place;
mod snapshot;
mod state;

use std::mem;

use axum::{extract::OriginalUri, http::HeaderMap};
use futures_util::{StreamExt, stream};
pub(crate) use input::RunInput;
use keelwork_core::{Result, SessionKey};
use output::Translator;
use place::Page;
use state::SharedState;

use crate::chat::{Chat, Conclusion, Ending, FileLinks, Launch, Place, Run, Say, Transcript, Update};
use crate::extract::{Body, State, TurnSlot, Unchecked, invalid};
use crate::outlet::{Message, Outlet};
use crate::{ActionKind, app::new_id, failure::Reply};

/// What a run sends.
struct Response {
    /// The conversation, if the page's own is not the same.
    transcript: Option<Transcript>,
    run: Option<Run>,
}

pub(crate) async fn run(
    app: State,
    caller: Unchecked,
    TurnSlot(slot): TurnSlot,
    OriginalUri(uri): OriginalUri,
    headers: HeaderMap,
    Body(mut input): Body<RunInput>,
) -> Reply {
    let id = new_id(Some(input.thread_id.clone()))?;
    let action = input.action();
    let caller = caller.permitted(&app, action, Some(id.as_str())).await?;
    let state = mem::take(&mut input.state);
    let page_has_messages = input.has_messages();
    let launch = Launch { headers, slot };
    let (state, response) = if action == ActionKind::RunTurn {
        let (chat, mut say) = Chat::receive(&app, &caller, &id, input.take_message()?).await?;
        let state = SharedState::new(state, Some(&chat));
        let surfaces = app.surfaces.list(&SessionKey::new(&caller.owner, &id)?).await?;
        say.note = state.note(input.context.as_deref().unwrap_or_default(), &surfaces)?;
        let response = send_message(&chat, say, &mut input, &state, launch).await?;
        (state, response)
    } else if let Some(chat) = Chat::find(&app, &caller, &id).await? {
        (SharedState::new(state, Some(&chat)), go_on(&chat, &mut input, launch).await?)
    } else if action == ActionKind::ReadEvents && !page_has_messages {
        (SharedState::new(state, None), Response { transcript: Some(Transcript::default()), run: None })
    } else {
        return Err(invalid("this thread is new, so `messages` must end with a user's message").into());
    };

    let answered = input.answered_calls();
    let mut translator = Translator::new(input.thread_id, input.run_id, state, answered);
    let mut ending = Ending::new(Conclusion::Completed);
    if let Some(mut transcript) = response.transcript {
        // A reload is no failure, whatever became of the last turn.
        ending = transcript.ending.take().filter(|it| matches!(it.conclusion, Conclusion::Suspended)).unwrap_or(ending);
        translator.replace_messages(transcript, &FileLinks::new(&uri, 1, &id), page_has_messages);
    }
    let updates = match response.run {
        Some(run) => {
            translator.begin(run.turn);
            run.updates
        }
        None => stream::iter([Update::Ended(Box::new(ending))]).boxed(),
    };
    let opening = stream::iter(translator.take_events());
    let events = opening.chain(updates.flat_map(move |update| stream::iter(translator.tell(update))));
    Ok(Outlet::new(&app, events.map(|event| Message::new(None, &event)).boxed()).into_sse())
}

async fn send_message(
    chat: &Chat,
    say: Say,
    input: &mut RunInput,
    state: &SharedState,
    launch: Launch,
) -> Result<Response> {
    let has = input.user_ids().find_map(|id| chat.turn_of(id)).map(|turn| turn.number);
    let page = Page { has, seen: state.seen() };
    let place = page.place(chat, &say)?;
    if let Place::End = place {
        // A page may run its tool, and send the result only with the next message.
        chat.store_answers(input.take_answers()).await?;
    }
    let must_replace = page.is_behind(chat, place) && chat.permit(ActionKind::ReadEvents).await.is_ok();
    let run = chat.say(say, place, launch).await?;
    if must_replace {
        replay(&chat.reopen().await?, Some(run)).await
    } else {
        Ok(Response { transcript: None, run: Some(run) })
    }
}

/// A run with no new message answers waits, tries a failed turn again, or only reads.
async fn go_on(chat: &Chat, input: &mut RunInput, launch: Launch) -> Result<Response> {
    if let Some(turn) = chat.store_answers(input.take_answers()).await? {
        return Ok(Response { transcript: None, run: Some(chat.go_on(turn, launch).await?) });
    }
    chat.permit(ActionKind::ReadEvents).await?;
    let own_turn = input.user_ids().next().and_then(|id| chat.turn_of(id));
    let run = match own_turn.filter(|turn| chat.can_retry(turn.number)) {
        Some(failed) => {
            chat.permit(ActionKind::RunTurn).await?;
            Some(chat.repeat(failed.number, launch).await?)
        }
        None => chat.watch().await?,
    };
    replay(chat, run).await
}

/// The whole conversation, apart from the replies that `run` tells from their start.
async fn replay(chat: &Chat, run: Option<Run>) -> Result<Response> {
    let mut transcript = chat.transcript().await?;
    let is_told = |turn| run.as_ref().is_some_and(|run| run.turn == turn);
    transcript.turns.iter_mut().filter(|turn| is_told(turn.number)).for_each(|turn| turn.entries.clear());
    Ok(Response { transcript: Some(transcript), run })
}
