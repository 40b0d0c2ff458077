//! The kinds of work, and the prompts that ask for them.
//!
//! A prompt is a script for the model: `do KEY STEP…`. The steps `delegate` and `start` pass the rest of it on, to a named
//! agent and to a task. Every turn of a job replies with the job's key.

/// One piece of work. Unless it is a denial, it pays its key once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Payment,
    Approval,
    Denial,
    Question,
    ClientTool,
    Delegation,
    DelegatedApproval,
    Handoff,
    ModelTask,
    Task,
    DelegatingTask,
    Schedule,
}

/// The request that begins a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    Turn,
    Task,
    Schedule,
}

impl Kind {
    pub(crate) const ALL: [Self; 12] = [
        Self::Payment,
        Self::Task,
        Self::Approval,
        Self::Delegation,
        Self::Schedule,
        Self::Question,
        Self::ModelTask,
        Self::Denial,
        Self::DelegatingTask,
        Self::ClientTool,
        Self::DelegatedApproval,
        Self::Handoff,
    ];

    fn steps(self) -> &'static [&'static str] {
        match self {
            Self::Payment | Self::Task | Self::Schedule => &["pay"],
            Self::Approval | Self::Denial => &["wire"],
            Self::Question => &["ask", "pay"],
            Self::ClientTool => &["sign", "pay"],
            Self::Delegation => &["delegate", "pay"],
            Self::DelegatedApproval | Self::DelegatingTask => &["delegate", "wire"],
            Self::Handoff => &["transfer", "pay", "return"],
            Self::ModelTask => &["start", "pay"],
        }
    }

    pub(crate) fn start(self) -> Start {
        match self {
            Self::Task | Self::DelegatingTask => Start::Task,
            Self::Schedule => Start::Schedule,
            Self::Payment
            | Self::Approval
            | Self::Denial
            | Self::Question
            | Self::ClientTool
            | Self::Delegation
            | Self::DelegatedApproval
            | Self::Handoff
            | Self::ModelTask => Start::Turn,
        }
    }

    /// Whether a task does the work, and reports to the job's session.
    pub(crate) fn has_task(self) -> bool {
        self.start() != Start::Turn || self.has_step("start")
    }

    /// Whether its client may wait for the result. In an outage, a delegation that a client awaits fails for good, and the
    /// model is told so.
    pub(crate) fn may_be_awaited(self) -> bool {
        !self.has_step("delegate")
    }

    pub(crate) fn has_step(self, step: &str) -> bool {
        self.steps().contains(&step)
    }

    pub(crate) fn prompt(self, key: &str) -> String {
        prompt(key, self.steps())
    }

    /// The prompt of each turn that the job must begin, apart from the one that answers a task's report.
    pub(crate) fn prompts(self, key: &str) -> Vec<String> {
        let mut prompts = vec![self.prompt(key)];
        if let ["delegate" | "start", rest @ ..] = self.steps() {
            prompts.push(prompt(key, rest));
        }
        prompts
    }
}

pub(crate) fn prompt(key: &str, steps: &[&str]) -> String {
    [&["do", key], steps].concat().join(" ")
}

pub(crate) fn key(number: usize) -> String {
    format!("job-{number:05}")
}

/// What a user's message asks of the model.
pub(crate) struct Script<'a> {
    pub(crate) key: &'a str,
    pub(crate) steps: Vec<&'a str>,
    /// The line that holds it, unless the message is a task's report.
    pub(crate) prompt: Option<&'a str>,
}

impl<'a> Script<'a> {
    /// A task's report quotes the task's reply, which is a key on a line of its own. It asks for no step.
    pub(crate) fn of(message: &'a str) -> Option<Self> {
        if let Some(line) = message.lines().find(|line| line.starts_with("do job-")) {
            let mut words = line.split(' ').skip(1);
            return Some(Self { key: words.next()?, steps: words.collect(), prompt: Some(line) });
        }
        let key = message.lines().find(|line| line.starts_with("job-"))?;
        Some(Self { key, steps: Vec::new(), prompt: None })
    }
}
