//! `keelwork run`.

use std::{io::IsTerminal, path::PathBuf};

use clap::Args;
use keelwork::{Digest, Error, Key, Session, SessionId, TurnNumber, TurnRequest, TurnStatus};
use keelwork::{message::Parts, state::TurnState};
use serde_json::Value;

use crate::failure::{Failure, Status};
use crate::flags::{Common, TurnFlags};
use crate::store::{Past, Store};
use crate::terminal::Tone;
use crate::turn::{Choices, Driver, Piped, Start, reopen};
use crate::{host::Host, input};

#[derive(Debug, Args)]
pub(crate) struct Run {
    /// The message. Piped input is appended to it. With `-` or no prompt, the message is read from stdin
    prompt: Option<String>,
    /// Wait for piped input with no time limit [default: wait 3 seconds if a prompt is given]
    #[arg(long)]
    stdin: bool,
    /// Continue this session, or create it [default: a new one]
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    /// Withdraw this turn and all later turns, then run it again, with PROMPT as its text if given. Tools' effects are
    /// not undone
    #[arg(long, value_name = "TURN", requires = "session")]
    redo: Option<u64>,
    /// Redo even if a withdrawn turn has a tool call that is pending or whose outcome is unknown
    #[arg(long, requires = "redo")]
    force: bool,
    /// Idempotency key: running again with the same key returns the stored outcome without calling the model
    #[arg(long)]
    key: Option<Key>,
    /// Attach a PNG, JPEG, GIF or WebP; may be repeated
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// Attach a PDF, a text file, a recording or an image; may be repeated
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// Require a reply that matches this JSON Schema, and print only that reply
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
    #[command(flatten)]
    pub(super) turn: TurnFlags,
}

/// A turn to run, with every flag and file checked.
struct CheckedRun {
    session: SessionId,
    key: Option<Key>,
    /// It may be empty in a redo.
    message: Parts,
    redo: Option<TurnNumber>,
    force: bool,
    schema: Option<Value>,
    choices: Choices,
}

/// The session that the flags name. A key alone names one too, so that a repeat finds the first.
pub(super) fn named_session(args: &Run) -> Option<SessionId> {
    let of_key =
        |key: &Key| SessionId::new(format!("key-{:.24}", Digest::of(key.as_str().as_bytes()).to_string())).ok();
    args.session.clone().or_else(|| of_key(args.key.as_ref()?))
}

pub(super) async fn run(args: Run, common: &Common, driver: &mut Driver<'_>) -> Result<Status, Failure> {
    let host = Host::load(common)?;
    let (checked, piped) = driver.signals.guard(CheckedRun::new(args)).await??;
    if let Some(warning) = piped.as_ref().and_then(Piped::warning) {
        driver.console.note(Tone::Warning, warning);
    }
    let status = carry_out(checked, &host, driver).await?;
    if status == Status::Completed && piped.as_ref().is_some_and(Piped::came_late) {
        let message = "input arrived on stdin after the turn had started, so the model has not seen it; \
                       pass --stdin to wait for the input";
        driver.console.error(&Error::new("input.late", message));
        return Ok(Status::Failed);
    }
    Ok(status)
}

async fn carry_out(checked: CheckedRun, host: &Host, driver: &mut Driver<'_>) -> Result<Status, Failure> {
    let store = host.store().await?;
    let past = store.past_of(&checked.session).await?;
    if checked.redo.is_some() && past.is_none() {
        store.close().await;
        let message = format!(
            "cannot redo a turn, because there is no session `{}`; see `keelwork sessions list`",
            checked.session
        );
        return Err(Failure::usage("session.not_found", message));
    }
    let first = past.as_ref().zip(checked.key.as_ref()).and_then(|(past, key)| past.state.keyed_turn(key));
    if let Some((first, past)) = first.zip(past.as_ref()) {
        return repeat(checked, first, past, store, host, driver).await;
    }
    store.close().await;
    let start = Start::prepare(host, past.as_ref(), &checked.choices, driver.console);
    let Start { store, workspace, model } = driver.signals.guard(start).await??;
    let begin = async |store: &Store| {
        if past.is_none() {
            checked.choices.check_first(store.agent(), &checked.session, &checked.message, &model).await?;
        }
        let session = store.enter(&checked.session, &workspace).await?;
        let typed = checked.schema.is_some();
        let request = checked.choices.apply(checked.request(&session), &model);
        let request = checked.schema.into_iter().fold(request, TurnRequest::output_schema);
        driver.drive(&session, typed, || request.stream()).await
    };
    store.close_after(begin).await
}

/// The run's key began the turn `first`. Its stored outcome needs no model, provider key or workspace; if it is
/// unfinished, it goes on as it began.
async fn repeat(
    checked: CheckedRun,
    first: &TurnState,
    past: &Past,
    mut store: Store,
    host: &Host,
    driver: &mut Driver<'_>,
) -> Result<Status, Failure> {
    let typed = first.started.settings.output_schema.is_some();
    if !is_settled(first, past) {
        store.close().await;
        store = driver.signals.guard(reopen(host, past, &checked.choices, driver.console)).await??;
    }
    let go_on = async |store: &Store| {
        let session = store.session(&checked.session).await?;
        let request = checked.request(&session);
        driver.drive(&session, typed, || request.stream()).await
    };
    store.close_after(go_on).await
}

/// Whether a repeat of the key of `turn` only reports it.
fn is_settled(turn: &TurnState, past: &Past) -> bool {
    let is_last = past.state.last_turn().is_some_and(|last| last.number == turn.number);
    !is_last || !matches!(turn.status(), None | Some(TurnStatus::Interrupted | TurnStatus::Suspended))
}

impl CheckedRun {
    fn request(&self, session: &Session) -> TurnRequest {
        let request = match self.redo {
            Some(turn) => self.message.iter().cloned().fold(session.redo(turn), TurnRequest::part),
            None => session.turn(self.message.clone()),
        };
        let request = if self.force { request.force() } else { request };
        self.key.iter().fold(request, TurnRequest::key)
    }

    /// The checked run, and what stdin had if the prompt did not come from there.
    async fn new(args: Run) -> Result<(Self, Option<Piped>), Failure> {
        let session = named_session(&args).unwrap_or_else(SessionId::random);
        let choices = Choices::new(args.turn)?;
        let attachments = input::attachments(&args.image, &args.file)?;
        let schema = args.output_schema.as_deref().map(input::schema).transpose()?;
        let prompt = args.prompt.clone().filter(|prompt| prompt != "-");
        let is_stdin_optional = prompt.is_some() || (args.redo.is_some() && args.prompt.is_none());
        let piped = if is_stdin_optional && !args.stdin { Some(Piped::read().await?) } else { None };
        let from_stdin = match &piped {
            Some(Piped::Text(text)) => text.clone(),
            Some(Piped::Silent | Piped::InUse) => String::new(),
            None if args.prompt.is_none() && !args.stdin && std::io::stdin().is_terminal() => String::new(),
            None => input::stdin(input::MAX_MESSAGE_BYTES).await?,
        };
        let texts: Vec<_> = prompt.into_iter().chain([from_stdin]).filter(|text| !text.trim().is_empty()).collect();
        let redo = args.redo.map(TurnNumber);
        let keeps_message = redo.is_some() && args.prompt.is_none() && texts.is_empty() && attachments.is_empty();
        let message = if keeps_message { Parts::default() } else { input::message(texts.join("\n\n"), attachments)? };
        Ok((Self { session, key: args.key, message, redo, force: args.force, schema, choices }, piped))
    }
}
