//! Tools that record their runs.

use std::sync::Arc;

use keelwork_core::tool::Tool;
use serde_json::Value;
use tokio::sync::watch;

/// The runs of the tools that it makes, each as the tool's name and its argument `n`, if any.
#[derive(Clone, Debug, Default)]
pub struct Runs(Arc<watch::Sender<Vec<String>>>);

impl Runs {
    /// A tool that answers with its name.
    pub fn tool(&self, name: &'static str) -> Tool {
        self.watch(Tool::new(name, "A tool", move |_: Value, _| async move { Ok(name) }))
    }

    /// A tool that never answers.
    pub fn stuck(&self, name: &'static str) -> Tool {
        self.watch(Tool::new(name, "A tool", |_: Value, _| std::future::pending::<Result<(), _>>()))
    }

    /// `tool`, with its runs recorded here.
    pub fn watch(&self, tool: Tool) -> Tool {
        let runs = self.0.clone();
        tool.around(move |tool, arguments, call| {
            let n = arguments.get("n").map(Value::to_string).unwrap_or_default();
            runs.send_modify(|runs| runs.push(format!("{}{n}", tool.definition().name())));
            tool.invoke(&arguments, call)
        })
    }

    /// The runs so far, in order.
    pub fn all(&self) -> Vec<String> {
        self.0.borrow().clone()
    }

    /// Waits until `count` runs have begun.
    pub async fn wait_for(&self, count: usize) {
        self.0.subscribe().wait_for(|runs| runs.len() >= count).await.unwrap();
    }
}
