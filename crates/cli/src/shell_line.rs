//! Commands that the user can paste to go on.

use keelwork::SessionId;

use crate::flags::{Common, Switch};

/// The flags that a later command needs in order to meet the same home, configuration and workspace.
pub(crate) struct ShellLine {
    common: Vec<String>,
    /// The one choice for a turn that is not stored with it.
    sandbox: Option<Switch>,
}

impl ShellLine {
    pub(crate) fn new(common: &Common, sandbox: Option<Switch>) -> Self {
        let paths = [("--home", &common.home), ("--config", &common.config), ("--workspace", &common.workspace)];
        let flags = paths.into_iter().filter_map(|(flag, path)| {
            Some([flag.to_owned(), crate::home::absolute(path.as_deref()?).ok()?.to_string_lossy().into_owned()])
        });
        let ignore = common.ignore_workspace_config.then(|| "--ignore-workspace-config".to_owned());
        Self { common: flags.flatten().chain(ignore).collect(), sandbox }
    }

    /// The same for a command that runs no turn.
    pub(crate) fn without_sandbox(&self) -> Self {
        Self { common: self.common.clone(), sandbox: None }
    }

    /// `keelwork VERB SESSION [APPROVAL | CALL]`.
    pub(crate) fn command(&self, verb: &str, session: &SessionId, subject: Option<&str>) -> String {
        let operands = [session.as_str()].into_iter().chain(subject);
        let flags = self.flags();
        if operands.clone().any(|operand| operand.starts_with('-')) {
            line(verb, flags.chain(["--"]).chain(operands))
        } else {
            line(verb, operands.chain(flags))
        }
    }

    /// `keelwork chat --session=SESSION`.
    pub(crate) fn chat(&self, session: &SessionId) -> String {
        line("chat", self.flags()) + " --session=" + &quote(session.as_str())
    }

    fn flags(&self) -> impl Iterator<Item = &str> {
        let sandbox = self.sandbox.map(|switch| ["--sandbox", if switch == Switch::On { "on" } else { "off" }]);
        self.common.iter().map(String::as_str).chain(sandbox.into_iter().flatten())
    }
}

fn line<'a>(verb: &str, words: impl Iterator<Item = &'a str>) -> String {
    words.fold(format!("keelwork {verb}"), |line, word| line + " " + &quote(word))
}

fn quote(word: &str) -> String {
    // The only error is for a NUL, which no argument or id can hold.
    shlex::try_quote(word).unwrap_or_default().into_owned()
}
