//! An agent with a scripted model, tools that count their runs, and a store that can be made to misbehave.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use keelwork::log::{Commit, CommitOutcome, Durability, Read, Record, SessionLog};
use keelwork::message::{ToolResult, ToolStatus};
use keelwork::sessions::MemoryLog;
use keelwork::{AgentBuilder, BoxFuture, EventBody, Result, Session, Tool, async_trait};
use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_conformance::{ScriptedModel, Step};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

pub(crate) fn scripted(steps: impl IntoIterator<Item = Step>) -> (AgentBuilder, ScriptedModel) {
    let model = ScriptedModel::new(steps);
    (keelwork::standard().plugin(model.clone()), model)
}

pub(crate) async fn session(builder: AgentBuilder) -> Session {
    builder.build().await.unwrap().session("ada", "talk").await.unwrap()
}

pub(crate) fn call(tool: &str) -> Step {
    Step::call(tool, json!({}))
}

pub(crate) fn code<T>(result: Result<T>) -> String {
    result.map_or_else(|error| error.code().to_owned(), |_| "ok".to_owned())
}

pub(crate) async fn kinds(session: &Session) -> Vec<String> {
    session.events().await.unwrap().iter().map(|event| event.kind().to_owned()).collect()
}

pub(crate) async fn results(session: &Session) -> Vec<ToolResult> {
    let events = session.events().await.unwrap().into_iter();
    events
        .filter_map(|event| if let EventBody::ToolResult(result) = event.body { Some(result) } else { None })
        .collect()
}

pub(crate) async fn statuses(session: &Session) -> Vec<ToolStatus> {
    results(session).await.iter().map(|result| result.status).collect()
}

pub(crate) async fn transcript(session: &Session) -> Vec<String> {
    session.history().await.unwrap().iter().map(|message| message.parts().text().into_owned()).collect()
}

/// The runs of the tools that it makes, each as the tool's name and its argument `n`, if any.
#[derive(Clone, Default)]
pub(crate) struct Runs(Arc<watch::Sender<Vec<String>>>);

impl Runs {
    pub(crate) fn tool(&self, name: &'static str) -> Tool {
        self.watch(Tool::new(name, "A tool", move |_: Value, _| async move { Ok(name) }))
    }

    pub(crate) fn stuck(&self, name: &'static str) -> Tool {
        self.watch(Tool::new(name, "A tool", |_: Value, _| std::future::pending::<Result<(), _>>()))
    }

    pub(crate) fn watch(&self, tool: Tool) -> Tool {
        let runs = self.0.clone();
        tool.around(move |tool, arguments, call| {
            let n = arguments.get("n").map(Value::to_string).unwrap_or_default();
            runs.send_modify(|runs| runs.push(format!("{}{n}", tool.definition().name())));
            tool.invoke(&arguments, call)
        })
    }

    pub(crate) fn all(&self) -> Vec<String> {
        self.0.borrow().clone()
    }

    pub(crate) async fn wait_for(&self, count: usize) {
        self.0.subscribe().wait_for(|runs| runs.len() >= count).await.unwrap();
    }
}

type Tap = dyn Fn(MemoryLog, Commit) -> BoxFuture<'static, CommitOutcome> + Send + Sync;

/// A store whose commits pass through a function, and which counts the records that are read.
#[derive(Clone)]
pub(crate) struct Tapped {
    pub(crate) log: MemoryLog,
    durability: Durability,
    intercept: Arc<Mutex<Option<Arc<Tap>>>>,
    read: Arc<AtomicUsize>,
}

impl Tapped {
    pub(crate) fn new() -> Self {
        Self {
            log: MemoryLog::new(),
            durability: Durability::Volatile,
            intercept: Arc::default(),
            read: Arc::default(),
        }
    }

    pub(crate) fn buffered() -> Self {
        Self { durability: Durability::Buffered, ..Self::new() }
    }

    pub(crate) fn under(&self, builder: AgentBuilder) -> AgentBuilder {
        let log = Intercepted::new(Arc::new(self.log.clone()), self.clone()).without_presence();
        builder.provide::<dyn SessionLog>("tapped", Arc::new(log))
    }

    /// Hands each commit that holds an event of `kind` to `instead`, with the number of such commits before it.
    pub(crate) fn on<F>(
        &self,
        kind: &'static str,
        instead: impl Fn(usize, MemoryLog, Commit) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = CommitOutcome> + Send + 'static,
    {
        let seen = AtomicUsize::new(0);
        *self.intercept.lock() =
            Some(Arc::new(move |log, commit| match commit.entries.iter().any(|it| it.kind == kind) {
                true => Box::pin(instead(seen.fetch_add(1, Ordering::SeqCst), log, commit)),
                false => Box::pin(async move { log.commit(commit).await }),
            }));
    }

    pub(crate) fn mend(&self) {
        *self.intercept.lock() = None;
    }

    pub(crate) fn records_read(&self) -> usize {
        self.read.load(Ordering::SeqCst)
    }
}

#[async_trait]
impl Intercept for Tapped {
    fn durability(&self, _: &dyn SessionLog) -> Durability {
        self.durability
    }

    async fn read(&self, log: &dyn SessionLog, read: Read) -> Result<Vec<Record>> {
        log.read(read).await.inspect(|records| _ = self.read.fetch_add(records.len(), Ordering::SeqCst))
    }

    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        let intercept = self.intercept.lock().clone();
        match intercept {
            Some(intercept) => intercept(self.log.clone(), commit).await,
            None => log.commit(commit).await,
        }
    }
}
