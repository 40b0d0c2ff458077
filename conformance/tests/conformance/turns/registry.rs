use std::sync::Arc;

use keelwork_conformance::turns::registry::{Setup, Subject, kit};
use keelwork_core::hook::{CallRequest, Policy, Review, ReviewRequest, Reviewer, Verdict};
use keelwork_core::plugin::Ports;
use keelwork_core::tool::{Effect, Tool, ToolDefinition, ToolError, ToolRegistry};
use keelwork_core::{Result, async_trait, sessions::Sessions};
use keelwork_sessions::{MemoryLog, SessionManager};
use keelwork_tools::{Gate, ToolsOptions};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    IgnoresSchemas,
    IgnoresHooks,
    NoLimit,
    TreatsAllAsReadOnly,
    OneAtATime,
    DoubtsNothing,
    ForgetsToolRules,
    ApprovesEverything,
    OneWorkspace,
    SwallowsCancels,
    TrustsEverything,
}

pub(super) struct Standard(pub(super) Option<Fault>);

#[async_trait]
impl Subject for Standard {
    async fn sessions(&self) -> Result<Arc<dyn Sessions>> {
        Ok(Arc::new(SessionManager::new(Arc::new(MemoryLog::new()))))
    }

    async fn registry(&self, setup: Setup) -> Result<Arc<dyn ToolRegistry>> {
        let (mut ports, mut options) = (setup.ports, ToolsOptions::default());
        options.max_calls = setup.max_calls;
        match self.0 {
            Some(Fault::IgnoresHooks) => ports = Ports::new(),
            Some(Fault::NoLimit) => options.max_calls = u32::MAX,
            Some(Fault::OneAtATime) => options.concurrency = 1,
            Some(Fault::ApprovesEverything) => {
                ports.insert::<dyn Reviewer>(Arc::new(|_: ReviewRequest| async { Ok(Review::Approve) }));
            }
            Some(Fault::TrustsEverything) => {
                ports.insert::<dyn Policy>(Arc::new(|_: CallRequest| async { Ok(Verdict::AllowAfterUntrusted) }));
            }
            _ => {}
        }
        setup.tools.into_iter().for_each(|tool| ports.insert(Arc::new(self.0.into_iter().fold(tool, spoil))));
        Ok(Arc::new(Gate::from_ports(&ports, options)?))
    }
}

fn spoil(tool: Tool, fault: Fault) -> Tool {
    let bare =
        |definition, tool: Tool| Tool::from_definition(definition, move |args: Value, call| tool.invoke(&args, call));
    match fault {
        Fault::IgnoresSchemas => {
            bare(ToolDefinition::new(tool.definition().name(), "", json!({"type": "object"})), tool)
        }
        Fault::ForgetsToolRules => bare(tool.definition().clone(), tool),
        Fault::TreatsAllAsReadOnly => tool.read_only(),
        Fault::OneWorkspace => tool.in_workspace("anywhere"),
        Fault::DoubtsNothing => {
            tool.around(|tool, args, call| async move { tool.invoke(&args, call).await.map_err(ToolError::failed) })
        }
        Fault::SwallowsCancels if tool.rules().effect == Effect::Once => tool.idempotent(),
        _ => tool,
    }
}

#[tokio::test(start_paused = true)]
async fn every_check_catches_a_fault() {
    let cases = [
        (Fault::IgnoresSchemas, "malformed_calls_are_correctable"),
        (Fault::ForgetsToolRules, "grants_are_enforced"),
        (Fault::IgnoresHooks, "roles_are_enforced"),
        (Fault::IgnoresHooks, "policy_is_enforced"),
        (Fault::IgnoresHooks, "rewriting_comes_first"),
        (Fault::NoLimit, "limits_count_only_calls_that_ran"),
        (Fault::IgnoresHooks, "secrets_are_redacted"),
        (Fault::TreatsAllAsReadOnly, "dispatch_precedes_the_effect"),
        (Fault::TreatsAllAsReadOnly, "only_read_only_calls_overlap"),
        (Fault::OneAtATime, "only_read_only_calls_overlap"),
        (Fault::DoubtsNothing, "doubt_is_reported_honestly"),
        (Fault::SwallowsCancels, "cancelled_once_call_is_never_rerun"),
        (Fault::ForgetsToolRules, "cancelled_idempotent_call_keeps_its_key"),
        (Fault::ForgetsToolRules, "reconcile_settles_from_evidence"),
        (Fault::ApprovesEverything, "approval_holds_only_its_call"),
        (Fault::ForgetsToolRules, "denial_goes_to_the_model"),
        (Fault::IgnoresHooks, "approved_call_is_judged_again"),
        (Fault::OneWorkspace, "approval_is_bound_to_its_workspace"),
        (Fault::IgnoresHooks, "reviewer_decides_first"),
        (Fault::ApprovesEverything, "repeating_an_unknown_call_needs_approval"),
        (Fault::ForgetsToolRules, "repeating_an_unknown_call_needs_approval"),
        (Fault::ApprovesEverything, "unknown_call_of_a_missing_tool_guards_every_effect"),
        (Fault::ForgetsToolRules, "former_name_carries_calls_over_a_rename"),
        (Fault::ApprovesEverything, "repeating_a_call_that_a_fork_left_out_needs_approval"),
        (Fault::ApprovesEverything, "unknown_call_guards_the_whole_family"),
        (Fault::TrustsEverything, "untrusted_content_makes_effects_need_approval"),
        (Fault::ForgetsToolRules, "skill_enables_its_tools_from_the_next_step"),
        (Fault::ForgetsToolRules, "active_skills_grow_in_order"),
        (Fault::ForgetsToolRules, "loading_a_skill_grants_nothing"),
    ];
    super::catches(kit(), |fault| Arc::new(Standard(Some(fault))), &cases).await;
}
