//! A model that calls whichever tools it is offered, at random, and a provider that is sometimes away.

use std::sync::Arc;

use keelwork::message::{AssistantMessage, Part, ToolCall};
use keelwork::model::{DeltaKind, Model, ModelChoice, ModelErrorKind, ModelObserver, ModelProfile, ModelRequest};
use keelwork::{CallId, Result, Unique, async_trait};
use keelwork_conformance::ScriptedModel;
use serde_json::{Value, json};

use crate::{host::Host, tools::old_name, world::World};

pub(crate) struct RandomModel(pub(crate) Arc<Host>);

/// Chooses the tools that the model calls in one run. With only a few, their calls meet each other far more often.
pub(crate) fn choose_tools(random: &mut fastrand::Rng) -> Vec<&'static str> {
    const GROUPS: [&[&str]; 11] = [
        &["look_up", "survey"],
        &["notify"],
        &["pay"],
        &["refund"],
        &["wire"],
        &["enrol"],
        &["book"],
        &["ship"],
        &["claim"],
        &["claim", "clerk", "auditor"],
        &["transfer_to_billing", "transfer_back"],
    ];
    let count = if random.u8(..4) == 0 { GROUPS.len() } else { random.usize(1..=4) };
    let mut tools = random.choose_multiple(GROUPS, count).concat();
    if random.bool() {
        tools.extend(["clerk", "auditor"]);
    }
    tools
}

/// There are few orders, so that calls often repeat earlier ones.
pub(crate) fn arguments(world: &World) -> Value {
    json!({ "order": world.number(0..=2) })
}

impl RandomModel {
    fn calls(&self, request: &ModelRequest) -> Vec<Part> {
        let world = &self.0.world;
        let is_used = |name: &str| world.tools_in_use.contains(&old_name(name));
        let offered: Vec<_> = request.tools.iter().map(|tool| tool.name()).filter(|name| is_used(name)).collect();
        let count = world.weighted(&[(11, 0), (7, 1), (2, 2), (1, 3)]);
        // Reads and delegations run side by side, so some batches hold nothing else.
        let only_concurrent = count > 1 && world.one_in(2);
        let is_concurrent = |name: &&str| matches!(*name, "look_up" | "survey" | "clerk" | "auditor");
        let offered: Vec<_> = offered.into_iter().filter(|name| !only_concurrent || is_concurrent(name)).collect();
        let call = |name: &&str| {
            let arguments = match *name {
                "clerk" | "auditor" => json!({ "task": format!("Task {}", world.number(0..=2)) }),
                name if name.starts_with("transfer_") => json!({}),
                _ => arguments(world),
            };
            let id = CallId::from(format!("c{:.8}", Unique::random().to_string()));
            Part::ToolCall(ToolCall::new(id, *name, arguments))
        };
        (0..count).filter_map(|_| world.pick(&offered)).map(call).collect()
    }
}

#[async_trait]
impl Model for RandomModel {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        let world = &self.0.world;
        self.0.after(world.millis(1..=60)).await;
        let conditions = world.conditions();
        if world.now() < conditions.provider_down_until {
            return Err(ModelErrorKind::Overloaded.error("the simulation has cut off the provider"));
        }
        if world.strikes(conditions.model_errors, "request refused by the provider") {
            return Err(ModelErrorKind::Auth.error("the simulation refuses the request"));
        }
        observer.delta(DeltaKind::Text, "Done.");
        self.0.after(world.millis(if world.one_in(30) { 200..=4000 } else { 0..=60 })).await;
        if world.strikes(conditions.model_errors, "reply cut off") {
            return Err(ModelErrorKind::TruncatedStream.error("the simulation has cut off the reply"));
        }
        let parts: Vec<_> = [Part::text("Done.")].into_iter().chain(self.calls(&request)).collect();
        Ok(AssistantMessage::new("simulated:model", parts))
    }

    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        ScriptedModel::new([]).profile(choice)
    }
}
