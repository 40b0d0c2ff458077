//! The examples that end each command's `--help`.

pub(crate) const TOP: &str = "\
Examples:
  keelwork run \"What does this project do?\"
  keelwork chat --allow fs.write,shell.exec
  git diff | keelwork run --model ollama:llama3.1:8b -
  keelwork sessions list

Run `keelwork COMMAND --help` for a command's options and examples.

Exit status: 0 completed, 1 failed, 2 bad usage or configuration, 3 suspended for approval,
4 stopped by a limit, 130 cancelled, 143 terminated.";

pub(crate) const RUN: &str = "\
Examples:
  keelwork run \"Summarise README.md\"
  keelwork run --session fix --allow fs.write,shell.exec \"Make the tests pass\"
  git diff | keelwork run \"Review this change\"
  keelwork run --session fix --redo 2 \"Make only the unit tests pass\"
  keelwork run --image error.png \"What went wrong here?\"
  keelwork run --output-schema person.json \"Who wrote this project?\" | jq .name
  keelwork run --json --key report-2031-01 - < prompt.txt";

pub(crate) const CHAT: &str = "\
Examples:
  keelwork chat
  keelwork chat --session fix --allow fs.write,shell.exec";

pub(crate) const RESUME: &str = "\
Examples:
  keelwork resume fix
  keelwork resume fix --model ollama:llama3.1:8b     # continue with another model";

pub(crate) const APPROVE: &str = "\
Examples:
  keelwork approve fix ap_5d41402a
  keelwork approve fix ap_5d41402a --arguments '{\"command\": \"git push --dry-run\"}'

`keelwork pending` lists the pending approvals and their ids.";

pub(crate) const DENY: &str = "\
Example:
  keelwork deny fix ap_5d41402a

`keelwork pending` lists the pending approvals and their ids.";

pub(crate) const ANSWER: &str = "\
Example:
  keelwork answer fix wt_7d793037 \"The staging database\"

To let the agent ask questions, set `ask_user = true` under [tools] in keelwork.toml.
`keelwork pending` lists the unanswered questions.";

pub(crate) const SETTLE: &str = "\
Examples:
  keelwork settle fix call_3 --happened \"The tag v1.2 is on the remote\"
  keelwork settle fix call_3 --did-not-happen \"The remote has no such tag\"

The model sees the outcome in its next request. While the outcome is unknown, repeating the call needs approval.
Settling the call removes that requirement.";

pub(crate) const PENDING: &str = "\
Examples:
  keelwork pending
  keelwork pending --json | jq -r .session";

pub(crate) const SESSIONS: &str = "\
Examples:
  keelwork sessions list
  keelwork sessions show fix
  keelwork sessions show fix --json | jq -r .type
  keelwork sessions fork fix --session fix-2
  keelwork sessions remove fix";

pub(crate) const LIST: &str = "\
Examples:
  keelwork sessions list
  keelwork sessions list --json | jq -r .id";

pub(crate) const SHOW: &str = "\
Examples:
  keelwork sessions show fix
  keelwork sessions show fix --json > journal.jsonl";

pub(crate) const EXPORT: &str = "\
Example:
  keelwork sessions export fix > fix.jsonl

The export includes the labels, events and images of the session and of its tasks and schedules.";

pub(crate) const PRUNE: &str = "\
Example:
  keelwork sessions prune --older-than 90d

A session is kept if it is running or waiting, has a tool call whose outcome is unknown, or has a schedule or an
active task. The command lists the old sessions that it kept.";

pub(crate) const REMOVE: &str = "\
Example:
  keelwork sessions remove fix

The session's tasks and schedules are also removed. Its forks are kept.";

pub(crate) const FORK: &str = "\
Examples:
  keelwork sessions fork fix
  keelwork sessions fork fix --turn 2 --session fix-2     # try turn 3 another way";

pub(crate) const SERVE: &str = "\
Examples:
  keelwork serve --allow fs.write
  keelwork serve --listen 127.0.0.1:9000 --allow-origin https://app.example.com
  keelwork serve --managed

Clients must send `Authorization: Bearer TOKEN`. The token is $KEELWORK_TOKEN if that is set, and otherwise the
content of the file `token` in the Keelwork home folder.
In keelwork.toml, [server] sets the limits and [worker] sets how interrupted turns are recovered.
SIGHUP reloads [models], including prices, and the stored credentials.
Warnings and errors are logged to stderr. RUST_LOG=info logs more, and KEELWORK_LOG_FORMAT=json logs JSON.";

pub(crate) const UNDO: &str = "\
Examples:
  keelwork undo fix
  keelwork undo fix --turn 2

Files that changed again after the turn are not restored. Nor are ignored files that a shell command changed.";

pub(crate) const CHECK: &str = "\
Examples:
  keelwork check --config agent.toml
  keelwork check --graph > plugins.mmd";

pub(crate) const SCHEMA: &str = "\
Example:
  keelwork schema > keelwork.schema.json";

pub(crate) const SKILLS: &str = "\
Example:
  keelwork skills --workspace ../other-project";

pub(crate) const TRUST: &str = "\
Examples:
  keelwork trust
  keelwork trust --revoke";

pub(crate) const MCP: &str = "\
Examples:
  keelwork mcp --json | jq .tools
  keelwork mcp login crm";

pub(crate) const MODELS: &str = "\
Examples:
  keelwork models
  keelwork models ollama --save
  keelwork models check";

pub(crate) const MODELS_CHECK: &str = "\
Examples:
  keelwork models check
  keelwork models check --model ollama:llama3.1:8b --json";

pub(crate) const LOGIN: &str = "\
Examples:
  keelwork login anthropic
  pass show groq | keelwork login groq";

pub(crate) const LOGOUT: &str = "\
Example:
  keelwork logout anthropic";

pub(crate) const COMPLETIONS: &str = "\
Examples:
  keelwork completions bash > ~/.local/share/bash-completion/completions/keelwork
  keelwork completions zsh > ~/.zfunc/_keelwork     # a folder on $fpath
  keelwork completions fish > ~/.config/fish/completions/keelwork.fish";
