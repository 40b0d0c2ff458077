//! Getting between a durable tool and its steps.

use std::sync::Arc;

use keelwork_core::tool::{Effect, FlowJournal, StepSpec, ToolContext, ToolError, WaitSpec};
use keelwork_core::{BoxFuture, async_trait};
use serde_json::Value;

/// A step's own code, about to run.
pub(super) struct StepRun<'a> {
    pub(super) name: String,
    pub(super) effect: Effect,
    pub(super) key: String,
    pub(super) work: BoxFuture<'a, Result<Value, ToolError>>,
}

type Around = dyn for<'a> Fn(StepRun<'a>) -> BoxFuture<'a, Result<Value, ToolError>> + Send + Sync;

/// `context`, in which `around` is given each step that really runs.
pub(super) fn around_steps(
    context: ToolContext,
    around: impl for<'a> Fn(StepRun<'a>) -> BoxFuture<'a, Result<Value, ToolError>> + Send + Sync + 'static,
) -> ToolContext {
    let Some(journal) = context.flow_journal() else { return context };
    context.with_flow_journal(Arc::new(Wrapped { journal, around: Arc::new(around) }))
}

struct Wrapped {
    journal: Arc<dyn FlowJournal>,
    around: Arc<Around>,
}

#[async_trait]
impl FlowJournal for Wrapped {
    async fn step(&self, mut step: StepSpec<'_>) -> Result<Arc<Value>, ToolError> {
        let around = self.around.clone();
        let name = step.name.clone();
        let effect = step.effect;
        let run = step.run;
        step.run = Box::new(move |key: String| {
            let given = key.clone();
            around(StepRun { name, effect, key, work: Box::pin(async move { run(given).await }) })
        });
        self.journal.step(step).await
    }

    async fn wait(&self, wait: WaitSpec) -> Result<Option<Arc<Value>>, ToolError> {
        self.journal.wait(wait).await
    }
}
