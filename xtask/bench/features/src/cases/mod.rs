//! The rows of the table.

mod agents;
mod chats;
mod content;
mod front_ends;
mod lists;
mod operations;
mod tools;
mod undo;
mod waits;

use crate::Result;
use crate::case::{Case, Start};
use crate::seed::Seed;
use crate::site::Interface::{Command, Http, Library};

const TURNS: (usize, &str, Seed) = (100, "turns in the session", Seed::Turns);
const SESSIONS: (usize, &str, Seed) = (300, "sessions in the store", Seed::Sessions);
const IDLE: (usize, &str, Seed) = (50, "idle sessions", Seed::Idle);
const WAITING: (usize, &str, Seed) = (100, "sessions that wait", Seed::Waiting);

/// A size that the case itself brings, to an empty store.
const fn own(size: usize, unit: &'static str) -> (usize, &'static str, Seed) {
    (size, unit, Seed::Empty)
}

macro_rules! case {
    ($name:literal, $job:literal, $size:expr, $run:path) => {
        Case::new($name, $job, $size, |site| Box::pin($run(site)))
    };
}

#[rustfmt::skip]
pub(crate) static ALL: &[Case] = &[
    case!("first-turn", "a turn in a new session", SESSIONS, chats::plain_turn),
    case!("next-turn", "a turn in a stored session", TURNS, chats::plain_turn),
    case!("approval", "approve with edited arguments", TURNS, waits::approval).prepare(waits::ask_before_write),
    case!("question", "answer a question", TURNS, waits::question),
    case!("client-tool", "give a client tool's result", TURNS, waits::client_tool).only(&[Library, Http]),
    case!("steps", "run a durable tool", own(50, "steps in the call"), waits::steps)
        .only(&[Library, Http]).start(Start::WarmWithCode),
    case!("signals", "send each signal and resume", own(20, "signals in the call"), waits::signals)
        .only(&[Library, Http]).start(Start::WarmWithCode),
    case!("timers", "resume after each timer", own(20, "timers in the call"), waits::timers)
        .only(&[Library, Http]).start(Start::WarmWithCode),
    case!("notifier", "start and send every notice", WAITING, waits::notifier)
        .only(&[Library, Http]).start(Start::Timed).prepare(waits::notify),
    case!("pending", "list all that is pending", WAITING, lists::all_pending),
    case!("pending-few", "find the ten that wait", SESSIONS, lists::few_pending),
    case!("list", "list all by activity", SESSIONS, lists::by_activity),
    case!("list-status", "find ten by status", SESSIONS, lists::by_status).only(&[Library, Http]),
    case!("list-label", "find ten by label", SESSIONS, lists::by_label).only(&[Library, Http]),
    case!("search", "find ten by a word", SESSIONS, lists::by_word).only(&[Library, Http]),
    case!("relabel", "set a title and a label", TURNS, chats::relabel).only(&[Library, Http]),
    case!("redo", "edit the last turn", TURNS, chats::redo),
    case!("fork", "copy a session", TURNS, chats::fork),
    case!("import", "import a history", own(100, "turns"), chats::import).only(&[Library, Http]),
    case!("export", "export a session", TURNS, operations::export).only(&[Library, Command]),
    case!("export-owner", "export an owner", SESSIONS, operations::export_owner).only(&[Library]),
    case!("prune", "remove old sessions", IDLE, operations::prune).only(&[Library, Command]),
    case!("erase", "erase an owner", IDLE, operations::erase).only(&[Library]),
    case!("spend", "a turn under an owner's cap", SESSIONS, operations::spend).prepare(operations::cap_owner),
    case!("delegation", "delegate in one reply", own(10, "tasks"), agents::delegation).prepare(agents::team),
    case!("handoff", "a turn with a handoff", TURNS, agents::handoff).prepare(agents::team),
    case!("guardrail", "mask a streamed reply", own(200, "sentences"), content::guardrail)
        .only(&[Library, Http]).start(Start::WarmWithCode),
    case!("typed-output", "stream a typed reply", own(100, "items"), content::typed_output).only(&[Library, Command]),
    case!("text-file", "a turn with a text file", own(100, "kB"), content::text_file).prepare(content::large_context),
    case!("pdf", "a turn with a PDF", own(20, "pages"), content::pdf).prepare(content::large_context),
    case!("notes", "a turn that adds a note", (50, "notes", Seed::Notes), tools::notes).prepare(tools::allow_notes),
    case!("skills", "start, and load a skill", own(20, "skills"), tools::skill)
        .start(Start::Timed).prepare(tools::write_skills),
    case!("mcp-client", "start, search and call", own(100, "tools of the server"), tools::mcp_search)
        .start(Start::Timed).prepare(tools::connect_mcp),
    case!("undo", "undo an earlier turn", own(15, "files written"), undo::written_files).only(&[Library, Command]),
    case!("undo-late", "undo a turn of one file", TURNS, undo::one_file).only(&[Library, Command]),
    case!("undo-copy", "a first shell command", own(200, "files in the workspace"), undo::first_command)
        .prepare(undo::fill_workspace),
    case!("mcp-server", "a turn for an MCP client", TURNS, front_ends::mcp).only(&[Http, Command]),
    case!("use-chat", "load a chat and send a message", TURNS, front_ends::use_chat).only(&[Http]),
    case!("ag-ui", "load a thread and send a message", TURNS, front_ends::ag_ui).only(&[Http]),
];

pub(crate) fn names() -> String {
    ALL.iter().map(|case| case.name).collect::<Vec<_>>().join(", ")
}

pub(crate) fn named(name: &str) -> Result<&'static Case> {
    let found = ALL.iter().find(|case| case.name == name);
    found.ok_or_else(|| format!("no row is called `{name}`; choose among {}", names()).into())
}
