//! Where a turn stands.

use std::sync::Arc;

use super::Delegation;
use crate::budget::{Share, Spend};
use crate::event::{
    AcceptedOutput, EventBody, ModelCharged, Origin, Purpose, Retry, TurnEnded, TurnStarted, TurnStatus,
};
use crate::message::{Parts, ToolResult, ToolStatus};
use crate::{Error, Key, Timestamp, TurnNumber, Usage, Usd};

const MAX_WARNINGS: usize = 16;

/// One turn, over all its resumptions.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TurnState {
    /// Its number.
    pub number: TurnNumber,
    /// How it began.
    pub started: Arc<TurnStarted>,
    /// The named agent that takes its next step. `None` is the root agent.
    pub agent: Option<Arc<str>>,
    /// How it ended. `None` while it is open.
    pub ended: Option<TurnEnded>,
    /// The index in the history of its first message.
    pub first_message: usize,
    /// The person's message that began it, as it was stored. `None` for the host's own call, and for a turn that answers
    /// the result of a task or of a pending call.
    pub message: Option<Parts>,
    /// The inbox entry that it answers.
    pub entry: Option<Key>,
    /// How many replies it has had.
    pub steps: u32,
    /// The tokens that providers reported for its replies and summaries. `None` if they reported none.
    pub usage: Option<Usage>,
    /// Their cost. `None` if there was no reply, or any reply's is unknown.
    pub cost_usd: Option<Usd>,
    /// All its model calls, failed attempts included.
    pub spend: Spend,
    /// What its calls have given away of its allowance.
    pub shares: Vec<Share>,
    /// The tasks that its calls have given to named agents. Their figures are in its [totals](Self::totals).
    pub delegations: Vec<Delegation>,
    /// How many of its replies came with no usage.
    pub unreported: u32,
    /// How often its holder has vanished, perhaps with a model call under way.
    pub abandonments: u32,
    /// The latest reply, or the typed output that was accepted of it.
    pub reply: Parts,
    /// What the model was not given, each once, and at most 16.
    pub warnings: Vec<Error>,
    /// The latest tool result, as it was settled if it was unknown.
    pub result: Option<ToolResult>,
    /// Whether someone has asked it to stop since it last began or resumed.
    pub cancel_requested: bool,
    /// How often it has ended as failed.
    pub failures: u32,
    /// How often its holder has vanished since it last made progress.
    pub crashes: u32,
    /// When an outage first stopped it, if it has made no progress since.
    pub failing_since: Option<Timestamp>,
    /// The conversation has moved past it while one of its calls waited. It goes on for that call alone.
    pub is_overtaken: bool,
    /// It was copied by a fork, and cannot be resumed here.
    pub inherited: bool,
    /// A redo has taken its place, so none of its messages are in the history.
    pub is_withdrawn: bool,
    awaits_message: bool,
    /// The provider paused the latest reply, so the next is the rest of it.
    is_paused: bool,
    images_omitted: usize,
    calls_opened: u32,
    calls_used: Vec<(Arc<str>, u32)>,
}

impl TurnState {
    /// The error code of the ending that is written for a holder that vanished.
    pub const ABANDONED: &str = "turn.abandoned";

    /// How it ended, if it has.
    pub fn status(&self) -> Option<TurnStatus> {
        self.ended.as_ref().map(|ended| ended.outcome)
    }

    /// When it is tried again, if it has ended because of an outage.
    pub fn retry(&self) -> Option<Retry> {
        self.ended.as_ref()?.retry
    }

    /// How many of its answered calls count against its limits: those of `tool`, or all. Refused, cancelled and
    /// malformed calls do not count.
    pub fn calls_used(&self, tool: Option<&str>) -> u32 {
        self.calls_used.iter().filter(|(name, _)| tool.is_none_or(|tool| **name == *tool)).map(|(_, used)| used).sum()
    }

    /// The prompt tokens and the money that count against its caps: its `spend`, its `shares` and its `delegations`.
    pub fn taken(&self) -> (u64, Usd) {
        let total = self.spend.total();
        let given =
            self.shares.iter().map(|share| share.allowance).chain(self.delegations.iter().map(Delegation::taken));
        given.fold((total.usage.input, total.cost_usd), |(tokens, cost), allowance| {
            (tokens.saturating_add(allowance.prompt_tokens.unwrap_or(0)), cost + allowance.cost_usd.unwrap_or_default())
        })
    }

    pub(super) fn new(number: TurnNumber, started: Arc<TurnStarted>, first_message: usize) -> Self {
        Self {
            number,
            agent: started.settings.agent.clone(),
            awaits_message: started.origin != Origin::Host,
            started,
            ended: None,
            first_message,
            message: None,
            entry: None,
            steps: 0,
            usage: None,
            cost_usd: None,
            spend: Spend::default(),
            shares: Vec::new(),
            delegations: Vec::new(),
            unreported: 0,
            abandonments: 0,
            reply: Parts::default(),
            warnings: Vec::new(),
            result: None,
            cancel_requested: false,
            failures: 0,
            crashes: 0,
            failing_since: None,
            is_overtaken: false,
            inherited: false,
            is_withdrawn: false,
            is_paused: false,
            images_omitted: 0,
            calls_opened: 0,
            calls_used: Vec::new(),
        }
    }

    pub(super) fn apply(&mut self, body: &EventBody) {
        match body {
            EventBody::TurnResumed(_) => {
                self.ended = None;
                self.cancel_requested = false;
            }
            EventBody::CancelRequested(_) => self.cancel_requested = true,
            EventBody::TurnEnded(ended) => {
                let abandoned = ended.error.as_ref().is_some_and(|error| error.code() == Self::ABANDONED);
                self.crashes = if abandoned { self.crashes + 1 } else { 0 };
                self.abandonments += u32::from(abandoned);
                self.failures += u32::from(ended.outcome == TurnStatus::Failed);
                self.ended = Some(ended.clone());
                if !abandoned {
                    self.failing_since = ended.retry.map(|retry| retry.since);
                }
            }
            EventBody::HandedOff(handoff) => self.agent = handoff.agent.clone(),
            EventBody::FlowStepFinished(_) | EventBody::ChildReported(_) => self.note_progress(),
            EventBody::ToolFinished(result) => self.result = Some(result.clone()),
            EventBody::UserMessage(message) => {
                if std::mem::take(&mut self.awaits_message) && !message.is_report() {
                    self.message = Some(message.parts.clone());
                }
                if self.started.origin == Origin::Inbox {
                    self.entry = self.entry.take().or_else(|| message.entry.clone());
                }
            }
            // Its call is charged as one that was given up.
            EventBody::AssistantMessage(reply) if reply.cut_short => self.reply = reply.parts.clone(),
            EventBody::AssistantMessage(reply) => {
                self.report(reply.usage, reply.cost_usd);
                self.spend.replies.add(1, reply.usage, reply.cost_usd);
                self.unreported += u32::from(reply.usage.is_none());
                self.steps += 1;
                self.note_progress();
                let goes_on = std::mem::replace(&mut self.is_paused, reply.paused)
                    && self.started.settings.output_schema.is_none();
                self.reply = if goes_on {
                    self.reply.iter().chain(reply.parts.iter()).cloned().collect()
                } else {
                    reply.parts.clone()
                };
                reply.warnings.iter().for_each(|warning| self.warn(warning.clone()));
            }
            EventBody::ImagesOmitted(omitted) => {
                self.images_omitted += omitted.blobs.len();
                let warning = omitted.warning(self.images_omitted);
                self.warnings.retain(|earlier| earlier.code() != warning.code());
                self.warn(warning);
            }
            EventBody::MessagesOmitted(omitted) => self.warn(omitted.warning()),
            EventBody::Custom(custom) if custom.kind() == AcceptedOutput::KIND => {
                if let Ok(output) = custom.data::<AcceptedOutput>() {
                    self.reply = output.json.into();
                }
            }
            EventBody::ModelCharged(charge) => self.charge(charge),
            EventBody::Custom(custom) if custom.kind() == Share::KIND => {
                if let Ok(share) = custom.data::<Share>() {
                    self.shares.retain(|earlier| earlier.call != share.call);
                    self.shares.push(share);
                }
            }
            EventBody::ToolReconciled(reconciled) => {
                if let Some(result) = self.result.as_mut().filter(|result| result.call == reconciled.call) {
                    result.status =
                        if reconciled.settlement.has_happened() { ToolStatus::Ok } else { ToolStatus::Error };
                    result.parts = reconciled.settlement.evidence.as_str().into();
                }
            }
            _ => {}
        }
    }

    fn note_progress(&mut self) {
        self.crashes = 0;
        self.failing_since = None;
    }

    fn warn(&mut self, warning: Error) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Adds to the totals. It comes before the call is counted in `spend`.
    fn report(&mut self, usage: Option<Usage>, cost: Option<Usd>) {
        let is_first = self.spend.replies.count == 0 && self.spend.summaries.count == 0;
        let cost_so_far = if is_first { Some(Usd::default()) } else { self.cost_usd };
        self.cost_usd = cost_so_far.zip(cost).map(|(sum, cost)| sum + cost);
        self.usage = self.usage.into_iter().chain(usage).reduce(|sum, usage| sum + usage);
    }

    fn charge(&mut self, &ModelCharged { purpose, usage, cost_usd, estimated }: &ModelCharged) {
        match purpose {
            // The reply's own event counts the call.
            Purpose::Reply => self.spend.replies.add(0, usage, cost_usd),
            Purpose::Failed => self.spend.failed.add(1, usage, cost_usd),
            Purpose::Summary | Purpose::Digest => {
                self.report(usage.filter(|_| !estimated), cost_usd.filter(|_| !estimated));
                self.spend.summaries.add(1, usage, cost_usd);
            }
        }
    }

    pub(super) fn next_call(&mut self) -> u32 {
        self.calls_opened += 1;
        self.calls_opened
    }

    pub(super) fn count(&mut self, result: &ToolResult) {
        self.result = Some(result.clone());
        self.is_overtaken |= result.status == ToolStatus::Pending;
        if result.invalid || matches!(result.status, ToolStatus::Refused | ToolStatus::Cancelled) {
            return;
        }
        match self.calls_used.iter_mut().find(|(tool, _)| *tool == result.tool) {
            Some((_, used)) => *used += 1,
            None => self.calls_used.push((result.tool.clone(), 1)),
        }
    }
}
