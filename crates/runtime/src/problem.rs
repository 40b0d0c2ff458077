//! The report on a graph that cannot be started.

use std::fmt;

use keelwork_core::Error;

/// Every problem of a graph. As an [`Error`] its code is `graph.invalid`, and it is that error's source.
#[derive(Clone, PartialEq, Eq)]
pub struct GraphError(Vec<Problem>);

/// One mistake in a graph. It never quotes the value of an option.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    kind: ProblemKind,
    plugins: Vec<String>,
    port: Option<String>,
    option: Option<String>,
    cause: String,
    remedy: String,
}

/// The sort of a [`Problem`]. Match on this; messages may be reworded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ProblemKind {
    /// Several plugins have one id.
    DuplicateId,
    /// Options or a removal name a plugin that is not in the graph.
    UnknownPlugin,
    /// A plugin does not accept this version of the plugin API.
    IncompatibleApi,
    /// Options fail the plugin's schema, or cannot be read as its options type.
    InvalidOptions,
    /// The plugin's own [check](keelwork_core::plugin::Plugin::check) refuses its options.
    RefusedOptions,
    /// A port is given in a version that one of its takers cannot use.
    IncompatiblePort,
    /// Different Rust types go by one port name.
    PortTypeClash,
    /// A port is treated both as one service and as a list.
    MixedPort,
    /// A binding names a plugin that is absent or has no such port, or contradicts another binding.
    InvalidBinding,
    /// Nothing provides a required port.
    MissingPort,
    /// Several plugins provide a port, and no binding chooses.
    AmbiguousPort,
    /// An agent-scoped plugin needs a turn-scoped one.
    ScopeMismatch,
    /// Plugins need each other.
    Cycle,
}

impl GraphError {
    pub(crate) fn new(mut problems: Vec<Problem>) -> Self {
        problems.sort();
        problems.dedup();
        Self(problems)
    }

    /// The problems, of which there is at least one, by kind and then by plugin.
    pub fn problems(&self) -> &[Problem] {
        &self.0
    }
}

impl Problem {
    pub(crate) fn new<'a>(
        kind: ProblemKind,
        plugins: impl IntoIterator<Item = &'a str>,
        cause: impl AsRef<str>,
        remedy: impl AsRef<str>,
    ) -> Self {
        let plugins = plugins.into_iter().map(str::to_owned).collect();
        let cause = sentence(cause.as_ref());
        let remedy = sentence(remedy.as_ref());
        Self { kind, plugins, port: None, option: None, cause, remedy }
    }

    pub(crate) fn at_port(self, port: &str) -> Self {
        Self { port: Some(port.to_owned()), ..self }
    }

    pub(crate) fn at_option(self, path: String) -> Self {
        Self { option: Some(path).filter(|path| !path.is_empty()), ..self }
    }

    /// Its sort.
    pub fn kind(&self) -> ProblemKind {
        self.kind
    }

    /// The ids of the plugins that it concerns. For a cycle, each needs the next and the last needs the first.
    pub fn plugins(&self) -> &[String] {
        &self.plugins
    }

    /// The name of the port that it concerns.
    pub fn port(&self) -> Option<&str> {
        self.port.as_deref()
    }

    /// The path of the option that it concerns, as dotted keys and indices.
    pub fn option(&self) -> Option<&str> {
        self.option.as_deref()
    }

    /// What is wrong, for a person.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// What to do about it, for a person.
    pub fn remedy(&self) -> &str {
        &self.remedy
    }
}

/// `text` as one line with a capital and a full stop. Ids and keys come from files, so control characters are escaped.
fn sentence(text: &str) -> String {
    let mut line = String::with_capacity(text.len() + 1);
    for character in text.chars() {
        match character {
            _ if character.is_control() => line.extend(character.escape_default()),
            _ if line.is_empty() => line.push(character.to_ascii_uppercase()),
            _ => line.push(character),
        }
    }
    if !line.ends_with(['.', '?']) {
        line.push('.');
    }
    line
}

/// Names as prose: "`a`, `b` and `c`".
pub(crate) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    match names.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.cause, self.remedy)
    }
}

impl fmt::Display for GraphError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.0.len();
        write!(f, "the plugin graph has {count} problem{}:", if count == 1 { "" } else { "s" })?;
        self.0.iter().try_for_each(|problem| write!(f, "\n  - {}\n    {}", problem.cause, problem.remedy))
    }
}

// `main` and `unwrap` print this form.
impl fmt::Debug for GraphError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for GraphError {}

impl From<GraphError> for Error {
    fn from(report: GraphError) -> Self {
        Self::new("graph.invalid", report.to_string()).with_source(report)
    }
}
