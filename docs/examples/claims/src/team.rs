//! The agents: triage hands a claim to a specialist, who has it checked for fraud before paying. Each insurer has its own
//! model and key, and no model or journal sees a personal number.

use keelwork::hook::{ChosenModel, HookError, OwnerModelRequest};
use keelwork::model::ModelAccount;
use keelwork::{AgentBuilder, NamedAgent, Result, Role, Secret, Tool, ToolError, guardrail::mask};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The context of every turn.
#[derive(Serialize, Deserialize)]
pub struct Visit {
    pub insurer: String,
}

/// What the fraud check must answer.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "the specialist reads it, as JSON")]
struct Verdict {
    is_suspect: bool,
    reason: String,
}

#[derive(Deserialize, JsonSchema)]
struct ClaimNumber {
    number: u32,
}

/// Every agent, still without a store and a model.
pub fn team(pay_claim: Tool, register: Tool) -> Result<AgentBuilder> {
    let fraud_check = NamedAgent::new("fraud_check", "Checks a claim for fraud. Give it the claim's number")
        .system("Search the register for the claim, and say whether it is suspect.")
        .tool(register)
        .output::<Verdict>()
        .max_steps(4);
    let specialist = NamedAgent::new("specialist", "Settles and pays insurance claims")
        .system("You settle insurance claims. Have each checked for fraud, and pay it unless it is suspect. Be brief.")
        .handoff()
        .agent(fraud_check)
        .tool(pay_claim);
    Ok(keelwork::standard()
        .name("triage")
        .system("You greet an insurer's customers. Transfer anything about a claim to the specialist.")
        .agent(specialist)
        .guardrail(mask(r"\b\d{3}-\d{2}-\d{4}\b", "[personal number]")?))
}

/// Stands in for the register that insurers share. A search of it needs an adjuster's approval.
pub fn register() -> Tool {
    async fn search(claim: ClaimNumber, call: keelwork::ToolContext) -> Result<String, ToolError> {
        let Visit { insurer } = call.turn_context()?;
        Ok(format!("Claim {} at {insurer} is by 078-05-1120, who has no other claims.", claim.number))
    }
    Tool::new("search_register", "Look a claim up in the fraud register", search)
        .read_only()
        .needs_approval_by(Role::Admin)
}

/// The model and key of the insurer that a turn is for.
pub async fn model_of(request: OwnerModelRequest) -> Result<ChosenModel, HookError> {
    let Visit { insurer } = request.context.get()?;
    let (model, variable) = match insurer.as_str() {
        "acme" => ("anthropic:claude-sonnet-5", "ANTHROPIC_API_KEY"),
        "globex" => ("openai:gpt-5", "OPENAI_API_KEY"),
        other => return Err(format!("there is no insurer `{other}`").into()),
    };
    let key = std::env::var(variable).map_err(|_| format!("set {variable}"))?;
    Ok(ChosenModel::Account(ModelAccount::new(model, Secret::from(key))))
}
