//! `keelwork pending`: what needs attention, in every session.

use keelwork::sessions::{ListPending, Pending};
use keelwork::{Owner, Result, SessionId};
use serde::Serialize;

use crate::failure::{Failure, Status};
use crate::store::{OWNER, Store};
use crate::terminal::{Console, Tone};
use crate::{host::Host, shell_line::ShellLine, turn::open::describe};

#[derive(Serialize)]
struct Line<'a> {
    session: &'a SessionId,
    #[serde(flatten)]
    pending: &'a Pending,
}

pub(super) async fn pending(host: &Host, shell: &ShellLine, console: &mut Console) -> Result<Status, Failure> {
    Ok(host.store().await?.close_after(async |store| list(store, shell, console).await).await?)
}

async fn list(store: &Store, shell: &ShellLine, console: &mut Console) -> Result<Status> {
    let mut list = ListPending::new(Owner::new(OWNER)?);
    let mut is_empty = true;
    let mut status = Status::Completed;
    loop {
        let page = store.agent().pending(list.clone()).await?;
        for (session, pending) in &page.items {
            is_empty = false;
            if console.is_json() {
                console.record("pending", &Line { session: &session.id, pending });
            } else {
                console.print(Tone::Strong, &format!("Session {}", session.id));
                describe(&session.id, pending, shell).iter().for_each(|(tone, line)| console.print(*tone, line));
            }
        }
        for session in &page.damaged {
            status = Status::Failed;
            console.error(&super::sessions::damaged(&session.id));
        }
        list.after = page.next;
        if list.after.is_none() {
            break;
        }
    }
    if is_empty && status == Status::Completed && !console.is_json() {
        console.note(Tone::Plain, "Nothing is pending.");
    }
    Ok(status)
}
