//! A plugin that declares whatever a test asks, and writes down what happens to it.

use std::sync::{Arc, Mutex};

use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Port, Relation, Scope, Wiring};
use keelwork_core::{Error, Result, async_trait, port};
use keelwork_runtime::{Graph, ProblemKind};

/// A service that is the id of the plugin that gave it.
pub(crate) struct Named<const PORT: usize>(pub(crate) String);

pub(crate) type Log = Named<0>;
pub(crate) type Model = Named<1>;
pub(crate) type Clock = Named<2>;
pub(crate) type Tool = Named<3>;
port!(Log, "log");
port!(Model, "model");
port!(Clock, "clock");
port!(Tool, "tool");

pub(crate) fn named<const PORT: usize>(name: &str) -> Arc<Named<PORT>> {
    Arc::new(Named(name.to_owned()))
}

#[derive(Clone, Default)]
pub(crate) struct Trace(Arc<Mutex<Vec<String>>>);

impl Trace {
    pub(crate) fn note(&self, line: impl Into<String>) {
        self.0.lock().unwrap().push(line.into());
    }

    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// A probe that writes `start ID`, followed by `PORT=SOURCES` for each port that it takes, and `stop ID` here.
    pub(crate) fn probe(&self, id: &str) -> Probe {
        let manifest = Manifest::new(id.to_owned(), keelwork_core::semver::Version::new(2, 3, 4));
        Probe { manifest, trace: self.clone(), act: Box::new(|_| Ok(())), end: End::Deliver }
    }
}

pub(crate) fn probe(id: &str) -> Probe {
    Trace::default().probe(id)
}

pub(crate) struct Probe {
    manifest: Manifest,
    trace: Trace,
    act: Act,
    end: End,
}

type Act = Box<dyn Fn(&mut Wiring) -> Result<()> + Send + Sync>;

/// How an activation ends, after the probe has registered its stop hook.
#[derive(Clone, Copy)]
pub(crate) enum End {
    Deliver,
    Withhold,
    Fail,
    Panic,
    Hang,
}

impl Probe {
    pub(crate) fn with(mut self, declare: impl FnOnce(Manifest) -> Manifest) -> Self {
        self.manifest = declare(self.manifest);
        self
    }

    pub(crate) fn provides<P: Port>(self) -> Self {
        self.with(Manifest::provides::<P>)
    }

    pub(crate) fn requires<P: Port>(self) -> Self {
        self.with(Manifest::requires::<P>)
    }

    pub(crate) fn uses<P: Port>(self) -> Self {
        self.with(Manifest::uses::<P>)
    }

    pub(crate) fn wraps<P: Port>(self) -> Self {
        self.provides::<P>().requires::<P>()
    }

    pub(crate) fn contributes<P: Port>(self) -> Self {
        self.with(Manifest::contributes::<P>)
    }

    pub(crate) fn collects<P: Port>(self) -> Self {
        self.with(Manifest::collects::<P>)
    }

    pub(crate) fn per_turn(self) -> Self {
        self.with(|manifest| manifest.scope(Scope::Turn))
    }

    pub(crate) fn acts(self, act: impl Fn(&mut Wiring) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { act: Box::new(act), ..self }
    }

    pub(crate) fn ends(self, end: End) -> Self {
        Self { end, ..self }
    }

    /// Gives what it declared of one port, and describes what it took.
    fn exchange<const PORT: usize>(&self, wiring: &mut Wiring) -> Result<String>
    where
        Named<PORT>: Port,
    {
        let mut seen = String::new();
        for (relation, port) in self.manifest.ports.iter().filter(|(_, port)| port.name == Named::<PORT>::NAME) {
            let own = named::<PORT>(wiring.id());
            let taken: Vec<Arc<Named<PORT>>> = match relation {
                Relation::Requires => vec![wiring.require()?],
                Relation::Uses => wiring.optional()?.into_iter().collect(),
                Relation::Collects => wiring.collect()?,
                _ if matches!(self.end, End::Withhold) => continue,
                Relation::Provides => {
                    wiring.provide(own)?;
                    continue;
                }
                _ => {
                    wiring.contribute(own)?;
                    continue;
                }
            };
            let sources: Vec<_> = taken.iter().map(|service| service.0.as_str()).collect();
            seen += &format!(" {}={}", port.name, sources.join(","));
        }
        Ok(seen)
    }
}

#[async_trait]
impl Plugin for Probe {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        self.manifest.clone()
    }

    async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
        let (id, trace) = (wiring.id().to_owned(), self.trace.clone());
        let seen = [Self::exchange::<0>, Self::exchange::<1>, Self::exchange::<2>, Self::exchange::<3>];
        let seen: String = seen.iter().map(|exchange| exchange(self, wiring)).collect::<Result<_>>()?;
        trace.note(format!("start {id}{seen}"));
        wiring.on_stop(async move {
            trace.note(format!("stop {id}"));
            Ok(())
        });
        (self.act)(wiring)?;
        match self.end {
            End::Deliver | End::Withhold => Ok(()),
            End::Fail => Err(Error::new("store.unavailable", "the database is locked").with_retryable(true)),
            End::Panic => panic!("the probe panics with s3cr3t"),
            End::Hang => std::future::pending().await,
        }
    }
}

pub(crate) fn kinds(graph: &Graph) -> Vec<ProblemKind> {
    graph.resolve().err().iter().flat_map(|report| report.problems()).map(|problem| problem.kind()).collect()
}

pub(crate) fn order(graph: &Graph) -> Vec<String> {
    graph.resolve().unwrap().plugins().map(|manifest| manifest.id.to_string()).collect()
}
