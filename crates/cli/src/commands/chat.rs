//! `keelwork chat`.

use clap::Args;
use keelwork::{Session, SessionId, TurnStatus};

use super::lines::Lines;
use crate::failure::{Failure, Status};
use crate::flags::TurnFlags;
use crate::terminal::{Tone, shield};
use crate::turn::{Choices, Driver, Start, report_failure};
use crate::{host::Host, input, store::Past};

const HELP: &str = "\
/resume  continue the last turn, or answer its approval
/undo    restore the files that the last turn changed
/NAME    use the skill NAME; text after the name is sent with it
/exit    leave, as Ctrl-D does
Ctrl-C cancels a turn. Ctrl-R searches what you typed before. Pasted lines stay one message.";

#[derive(Debug, Args)]
pub(crate) struct Chat {
    /// Continue this session, or create it [default: a new one]
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    #[command(flatten)]
    pub(super) turn: TurnFlags,
}

struct Conversation<'a> {
    id: SessionId,
    start: Start,
    choices: Choices,
    host: &'a Host,
    driver: Driver<'a>,
    /// The session, once a message has been sent to it from here. Until then nothing is created.
    entered: Option<Session>,
}

pub(super) async fn chat<'a>(args: Chat, host: &'a Host, driver: Driver<'a>) -> Result<Status, Failure> {
    let id = args.session.unwrap_or_else(SessionId::random);
    let choices = Choices::new(args.turn)?;
    let store = host.store().await?;
    let past = store.past_of(&id).await?;
    store.close().await;
    let start = driver.signals.guard(Start::prepare(host, past.as_ref(), &choices, driver.console)).await??;

    let mut conversation = Conversation { id, start, choices, host, driver, entered: None };
    if conversation.driver.in_chat {
        conversation.greet(past.as_ref());
    }
    let result = conversation.hold().await;
    let Conversation { id, start, driver, entered, .. } = conversation;
    if !driver.console.is_json() && (entered.is_some() || past.is_some()) {
        driver.console.note(Tone::Quiet, &format!("To come back: {}", driver.shell.chat(&id)));
    }
    start.store.close().await;
    result
}

impl Conversation<'_> {
    fn greet(&mut self, past: Option<&Past>) {
        let mut grants = self.host.grants().unwrap_or_default();
        grants.extend(self.choices.grants.iter().cloned());
        let grants: Vec<_> = grants.iter().map(|grant| grant.as_str()).collect();
        let rights = if grants.is_empty() { "read-only; see --allow".to_owned() } else { grants.join(", ") };
        let place = format!(" in {} ({rights})", self.start.workspace.display());
        let console = &mut *self.driver.console;
        console.note_spans(&[(Tone::Strong, &self.start.model), (Tone::Quiet, &place)]);
        console.note(Tone::Quiet, &format!("session {} · /help for commands · Ctrl-D to leave", self.id));

        let Some(last) = past.and_then(|past| past.state.last_turn()) else { return };
        let note = match last.status() {
            Some(TurnStatus::Completed | TurnStatus::Partial) => {
                format!("ended: {}", shield::line(&last.reply.text(), 200))
            }
            _ if last.inherited => return,
            Some(TurnStatus::Suspended) => {
                "waits for approval: use /resume to decide, or send a new message to cancel the request".into()
            }
            None | Some(TurnStatus::Failed | TurnStatus::Cancelled | TurnStatus::Interrupted) => {
                "is unfinished: /resume continues it".into()
            }
        };
        console.note(Tone::Plain, &format!("Turn {} {note}", last.number));
    }

    /// Takes lines until there are no more. A script is told how its last turn ended; a person has seen it.
    async fn hold(&mut self) -> Result<Status, Failure> {
        let interactive = self.driver.in_chat;
        let mut lines = if interactive {
            Lines::edited(&self.host.home, self.start.store.agent().clone())?
        } else {
            Lines::piped()
        };
        let mut status = Status::Completed;
        loop {
            if interactive {
                self.driver.console.note(Tone::Plain, "");
            }
            let line = match self.driver.signals.guard(lines.next()).await {
                Ok(line) => line?,
                Err(signal) => return Ok(Failure::from(signal).status),
            };
            let Some(line) = line.filter(|line| !matches!(line.trim(), "/exit" | "/quit")) else { break };
            let result = self.answer(line).await;
            status = result.unwrap_or_else(|failure| report_failure(self.driver.console, Some(&self.id), &failure));
            self.driver.signals.forget_interrupt();
            // The next line of a script would cancel the approval unseen.
            if status == Status::Suspended && !interactive {
                break;
            }
        }
        Ok(if interactive { Status::Completed } else { status })
    }

    async fn answer(&mut self, line: String) -> Result<Status, Failure> {
        // A message may begin with a path.
        let command = line.trim().strip_prefix('/').filter(|word| word.chars().all(|c| c.is_ascii_alphabetic()));
        match command {
            None => self.send(line).await,
            Some("resume") => self.resume().await,
            Some("undo") => {
                super::undo::restore(&self.id, None, &self.start.store, self.host, self.driver.console).await
            }
            Some("help") => {
                self.driver.console.note(Tone::Plain, HELP);
                Ok(Status::Completed)
            }
            Some(word) if self.host.has_skill(word)? => self.send(line).await,
            Some(word) => {
                Err(Failure::usage("input.unknown_command", format!("there is no command /{word}; see /help")))
            }
        }
    }

    async fn send(&mut self, line: String) -> Result<Status, Failure> {
        let message = input::message(line, Vec::new())?;
        // Each time, since another process may have run a turn of this session elsewhere or with other guards.
        let session = self.entered.insert(self.start.store.enter(&self.id, &self.start.workspace).await?);
        let request = self.choices.apply(session.turn(message), &self.start.model);
        self.driver.drive(session, false, || request.stream()).await
    }

    async fn resume(&mut self) -> Result<Status, Failure> {
        let session = self.start.store.session(&self.id).await?;
        self.start.store.may_continue(&self.start.store.past(&session).await?, &self.start.workspace)?;
        self.driver.drive(&session, false, || session.resume().stream()).await
    }
}
