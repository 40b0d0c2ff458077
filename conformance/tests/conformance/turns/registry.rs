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
        (Fault::IgnoresSchemas, "malformed_calls_are_correctable", "a malformed call gave"),
        (Fault::ForgetsToolRules, "grants_are_enforced", r#"what is offered is ["write", "run"]"#),
        (Fault::IgnoresHooks, "roles_are_enforced", "guest is offered an admin's tool"),
        (Fault::IgnoresHooks, "policy_is_enforced", "the refusals is [None, None, None, None, None]"),
        (Fault::IgnoresHooks, "rewriting_comes_first", "what a person is shown is []"),
        (Fault::NoLimit, "limits_count_only_calls_that_ran", "None, None, None, None], not"),
        (Fault::IgnoresHooks, "secrets_are_redacted", "the journal is"),
        (Fault::TreatsAllAsReadOnly, "dispatch_precedes_the_effect", r#"found stored is ["0", "0"]"#),
        (Fault::TreatsAllAsReadOnly, "only_read_only_calls_overlap", r#""6 begun", "6 begun""#),
        (Fault::OneAtATime, "only_read_only_calls_overlap", "it timed out"),
        (Fault::DoubtsNothing, "doubt_is_reported_honestly", "is [Error, Error, Unknown"),
        (Fault::SwallowsCancels, "cancelled_once_call_is_never_rerun", r#""pay", "pay""#),
        (Fault::ForgetsToolRules, "cancelled_idempotent_call_keeps_its_key", "the results is [Unknown, Cancelled]"),
        (Fault::ForgetsToolRules, "reconcile_settles_from_evidence", "what is unknown is [Bool(true)]"),
        (Fault::ApprovesEverything, "approval_holds_only_its_call", "its approvals is (Completed, 0)"),
        (Fault::ForgetsToolRules, "denial_goes_to_the_model", "the number of approvals is 0"),
        (Fault::IgnoresHooks, "approved_call_is_judged_again", "who was paid is"),
        (Fault::OneWorkspace, "approval_is_bound_to_its_workspace", "in another workspace is (Completed, 1)"),
        (Fault::IgnoresHooks, "reviewer_decides_first", "the refusals is []"),
        (Fault::ApprovesEverything, "repeating_an_unknown_call_needs_approval", "is said to repeat is []"),
        (Fault::ForgetsToolRules, "repeating_an_unknown_call_needs_approval", "is said to repeat is [CallId"),
        (Fault::ApprovesEverything, "unknown_call_of_a_missing_tool_guards_every_effect", "`pay_claim` is Completed"),
        (Fault::ForgetsToolRules, "former_name_carries_calls_over_a_rename", "the turn should have been handed over"),
        (Fault::ApprovesEverything, "repeating_a_call_that_a_fork_left_out_needs_approval", "in the fork is Completed"),
        (Fault::ApprovesEverything, "unknown_call_guards_the_whole_family", "in `child` is Completed"),
        (Fault::TrustsEverything, "untrusted_content_makes_effects_need_approval", "the outcome of `save` after"),
        (Fault::ForgetsToolRules, "skill_enables_its_tools_from_the_next_step", r#"offered at first is ["knead""#),
        (Fault::ForgetsToolRules, "active_skills_grow_in_order", r#"from the journal is ["knead""#),
        (Fault::ForgetsToolRules, "loading_a_skill_grants_nothing", "the refusals is [None, None]"),
    ];
    kit().assert_covered_by(&cases);
    kit().assert_catches(|fault| Arc::new(Standard(Some(fault))) as _, &cases).await;
}
