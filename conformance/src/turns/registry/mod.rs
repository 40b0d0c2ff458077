//! What a [`ToolRegistry`] promises.

mod approvals;
mod checks;
mod effects;
mod outside;
mod repeats;

use std::sync::Arc;

use keelwork_core::message::{Refusal, ToolResult};
use keelwork_core::plugin::Ports;
use keelwork_core::sessions::{NewTurn, Sessions, Start};
use keelwork_core::tool::{Tool, ToolRegistry};
use keelwork_core::turn::{Ending, Outcome, Turn};
use keelwork_core::{Result, async_trait};
use serde_json::Value;

use self::{approvals::*, checks::*, effects::*, outside::*, repeats::*};
use super::rig::{Talk, calls};
use crate::Checked;

/// A registry under test.
#[async_trait]
pub trait Subject: Send + Sync + 'static {
    /// Sessions on an empty store, for the registry's turns.
    async fn sessions(&self) -> Result<Arc<dyn Sessions>>;

    /// A registry of what `setup` holds, with no grants of its own.
    async fn registry(&self, setup: Setup) -> Result<Arc<dyn ToolRegistry>>;
}

/// What one check's registry is made of.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// The tools, in order.
    pub tools: Vec<Tool>,
    /// The skills, the secret sources, and the rewrite, policy, reviewer and roles hooks.
    pub ports: Ports,
    /// The most calls in a turn.
    pub max_calls: u32,
}

impl Setup {
    pub(super) fn of(tools: impl IntoIterator<Item = Tool>) -> Self {
        Self { tools: tools.into_iter().collect(), ports: Ports::new(), max_calls: 200 }
    }
}

/// A registry and a session for it to work in.
struct Bench {
    talk: Talk,
    registry: Arc<dyn ToolRegistry>,
}

impl Bench {
    async fn new(subject: &dyn Subject, setup: Setup) -> Checked<Self> {
        Ok(Self { talk: Talk::new(subject.sessions().await?).await?, registry: subject.registry(setup).await? })
    }

    /// A turn in which the model has just made these calls.
    async fn asked(&self, start: NewTurn, wanted: &[(&str, Value)]) -> Checked<Turn> {
        let turn = self.talk.hold(start).await?;
        calls(&turn, wanted)?;
        Ok(turn)
    }

    async fn finish(&self, turn: &Turn) -> Checked<Outcome> {
        let batch = self.registry.run(turn).await?;
        Ok(turn.end(batch.ending().unwrap_or(Ending::Completed)).await?)
    }

    async fn batch(&self, wanted: &[(&str, Value)]) -> Checked<Outcome> {
        self.finish(&self.asked(NewTurn::message("go"), wanted).await?).await
    }

    async fn resume(&self) -> Checked<Outcome> {
        self.finish(&self.talk.hold(Start::Resume).await?).await
    }

    async fn reasons(&self) -> Result<Vec<Option<Refusal>>> {
        Ok(self.talk.results().await?.iter().map(|result: &ToolResult| result.reason).collect())
    }
}

kit! { $ registry_tests, turns::registry::kit, dyn Subject;
    malformed_calls_are_correctable: "An unknown tool or bad arguments run nothing, and the result says what is wrong.",
    grants_are_enforced: "A tool is offered and run only with its grant, and only if it is active.",
    roles_are_enforced: "A tool is offered and run only for its least role or above, and a failed look-up refuses.",
    policy_is_enforced: "A policy's denial, error or panic refuses the call.",
    rewriting_comes_first: "Policy, approval, the journal and the tool all get the rewritten arguments.",
    limits_count_only_calls_that_ran: "Calls past the turn's or the tool's limit are refused, and refusals are free.",
    secrets_are_redacted: "A known secret is in no result, error or details.",

    dispatch_precedes_the_effect: "A tool with effects runs only after its dispatch is committed.",
    only_read_only_calls_overlap: "Read-only calls run together, others alone, and results keep the calls' order.",
    doubt_is_reported_honestly: "A once call's panic, timeout or converted error is unknown; only `failed` is an error.",
    cancelled_once_call_is_never_rerun: "A once call that is cancelled as it runs is unknown, and resume leaves it.",
    cancelled_idempotent_call_keeps_its_key: "A repeatable call runs again on resume, with a key that no other has.",
    reconcile_settles_from_evidence: "A tool's reconcile is given the call's key, and its answer is stored.",

    approval_holds_only_its_call: "Calls before a pending one run once, and none after it runs until it is decided.",
    denial_goes_to_the_model: "A denied call does not run, and its result says so.",
    approved_call_is_judged_again: "An approved call runs with the stored arguments, and only if policy still allows.",
    approval_is_bound_to_its_workspace: "An approval does not hold in another workspace.",
    reviewer_decides_first: "A reviewer may approve, deny or leave it to a person, and its failure refuses.",

    repeating_an_unknown_call_needs_approval: "After an unknown call its tool needs approval, or only the same effect does.",
    unknown_call_of_a_missing_tool_guards_every_effect: "If an unknown call's tool is gone, every effect needs approval.",
    former_name_carries_calls_over_a_rename: "Approvals, the guard and reconcile follow a tool to its new name.",
    repeating_a_call_that_a_fork_left_out_needs_approval: "In a fork, a left-out call's effect needs approval again.",
    unknown_call_guards_the_whole_family: "An unknown call guards its tool in the session's parent and children too.",

    untrusted_content_makes_effects_need_approval: "After an untrusted result, effects and outgoing data need approval.",
    skill_enables_its_tools_from_the_next_step: "`load_skill` gives the instructions, each time, and then the tools.",
    active_skills_grow_in_order: "Skills' tools are offered in the order of loading, which the journal keeps.",
    loading_a_skill_grants_nothing: "A skill's tool still needs its grant.",
}
