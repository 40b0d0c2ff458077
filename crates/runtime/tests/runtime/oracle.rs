//! The resolver against a plain restatement of its rules, on random graphs.

use std::{cell::RefCell, collections::HashMap, time::Duration};

use keelwork_core::{plugin::Port, turn::Turn};
use keelwork_runtime::{Graph, Plan};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::probe::{Log, Model, Probe, Tool, Trace};
use crate::turn::turn;

const IDS: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
const SERVICES: [&str; 2] = ["log", "model"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Take {
    No,
    Requires,
    Uses,
}

#[derive(Clone, Debug, PartialEq)]
struct Spec {
    id: &'static str,
    preset: bool,
    per_turn: bool,
    provides: [bool; 2],
    takes: [Take; 2],
    contributes: bool,
    collects: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Call {
    Add(Spec),
    Without(&'static str),
    Bind { consumer: Option<&'static str>, port: usize, provider: &'static str },
}

fn spec() -> impl Strategy<Value = Spec> {
    let chance = proptest::bool::weighted;
    let take = || prop_oneof![4 => Just(Take::No), 1 => Just(Take::Requires), 1 => Just(Take::Uses)];
    let parts = (chance(0.25), chance(0.3), [chance(0.45), chance(0.25)], [take(), take()], chance(0.3), chance(0.15));
    (select(&IDS), parts).prop_map(|(id, (preset, per_turn, provides, takes, contributes, collects))| Spec {
        id,
        preset,
        per_turn,
        provides,
        takes,
        contributes,
        collects,
    })
}

/// Calls that mostly name a plugin which fits, since wholly random ones would hardly ever make a valid graph.
fn calls() -> impl Strategy<Value = Vec<Call>> {
    let wish = (0..8, 0..2_usize, any::<[usize; 2]>(), proptest::bool::weighted(0.1));
    (vec(spec(), 1..6), vec(wish, 0..4)).prop_map(|(specs, wishes)| {
        let edits = wishes.into_iter().filter_map(|(kind, port, picks, wild)| {
            let pick = |roll: usize, fits: &dyn Fn(&Spec) -> bool| {
                let fitting: Vec<_> = specs.iter().filter(|spec| fits(spec)).map(|spec| spec.id).collect();
                if wild { Some(IDS[roll % IDS.len()]) } else { fitting.get(roll % fitting.len().max(1)).copied() }
            };
            let provider = pick(picks[0], &|spec| spec.provides[port])?;
            Some(match kind {
                0 => Call::Without(provider),
                1..4 => {
                    Call::Bind { consumer: Some(pick(picks[1], &|spec| spec.takes[port] != Take::No)?), port, provider }
                }
                _ => Call::Bind { consumer: None, port, provider },
            })
        });
        specs.iter().cloned().map(Call::Add).chain(edits).collect()
    })
}

fn build(calls: &[Call], trace: &Trace) -> Graph {
    fn declare<P: Port>(probe: Probe, spec: &Spec, port: usize) -> Probe {
        let probe = if spec.provides[port] { probe.provides::<P>() } else { probe };
        match spec.takes[port] {
            Take::No => probe,
            Take::Requires => probe.requires::<P>(),
            Take::Uses => probe.uses::<P>(),
        }
    }
    calls.iter().fold(Graph::new(), |graph, call| match *call {
        Call::Without(id) => graph.without(id),
        Call::Bind { consumer: None, port, provider } => graph.bind(SERVICES[port], provider),
        Call::Bind { consumer: Some(id), port, provider } => graph.bind_for(id, SERVICES[port], provider),
        Call::Add(ref spec) => {
            let probe = declare::<Model>(declare::<Log>(trace.probe(spec.id), spec, 0), spec, 1);
            let probe = if spec.contributes { probe.contributes::<Tool>() } else { probe };
            let probe = if spec.collects { probe.collects::<Tool>() } else { probe };
            let probe = if spec.per_turn { probe.per_turn() } else { probe };
            if spec.preset { graph.preset(probe) } else { graph.plugin(probe) }
        }
    })
}

/// What can be seen of a graph's life: the trace, and the host's provider of each service for the agent and the turn.
#[derive(Debug, Default, PartialEq)]
struct Life {
    trace: Vec<String>,
    chosen: [[Option<String>; 2]; 2],
}

/// Why the oracle refuses a graph.
type Refusal = &'static str;

fn ensure(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    condition.then_some(()).ok_or(refusal)
}

fn at_most_one<'a>(specs: impl Iterator<Item = &'a Spec>, refusal: Refusal) -> Result<Option<&'a Spec>, Refusal> {
    let specs: Vec<_> = specs.collect();
    ensure(specs.iter().all(|spec| spec.id == specs[0].id), refusal).map(|()| specs.first().copied())
}

struct Oracle<'a> {
    /// The agent's, then the turn's, each by id.
    plugins: Vec<&'a Spec>,
    bindings: Vec<(Option<&'static str>, usize, &'a Spec)>,
}

impl<'a> Oracle<'a> {
    fn new(calls: &'a [Call]) -> Result<Self, Refusal> {
        let added: Vec<_> =
            calls.iter().filter_map(|call| if let Call::Add(spec) = call { Some(spec) } else { None }).collect();
        let kept: Vec<_> = added.iter().copied().filter(|spec| !calls.contains(&Call::Without(spec.id))).collect();
        let beats = |rival: &Spec, preset: &Spec| {
            let by_port = |port: usize| preset.provides[port] && rival.provides[port] && rival.takes[port] == Take::No;
            preset.preset
                && !rival.preset
                && (rival.id == preset.id || rival.per_turn == preset.per_turn && (0..2).any(by_port))
        };
        let mut plugins: Vec<_> =
            kept.iter().copied().filter(|spec| !kept.iter().any(|rival| beats(rival, spec))).collect();
        plugins.sort_by_key(|spec| (spec.per_turn, spec.id));
        let called = |id| plugins.iter().copied().filter(move |spec| spec.id == id);
        ensure(plugins.iter().all(|spec| called(spec.id).count() == 1), "duplicate")?;

        let mut bindings = Vec::new();
        for call in calls {
            match *call {
                Call::Add(_) => {}
                Call::Without(id) => ensure(added.iter().any(|spec| spec.id == id), "unknown")?,
                Call::Bind { consumer, port, provider } => {
                    ensure(consumer.is_none_or(|id| called(id).any(|spec| spec.takes[port] != Take::No)), "binding")?;
                    bindings.push((
                        consumer,
                        port,
                        called(provider).find(|spec| spec.provides[port]).ok_or("binding")?,
                    ));
                }
            }
        }
        Ok(Self { plugins, bindings })
    }

    fn bound(&self, consumer: Option<&str>, port: usize) -> impl Iterator<Item = &'a Spec> {
        self.bindings.iter().filter(move |bound| bound.0 == consumer && bound.1 == port).map(|bound| bound.2)
    }

    fn providers(&self, port: usize, per_turn: bool) -> impl Iterator<Item = &'a Spec> {
        self.plugins.iter().copied().filter(move |spec| spec.provides[port] && spec.per_turn == per_turn)
    }

    fn chosen(&self, port: usize, per_turn: bool) -> Result<Option<&'a Spec>, Refusal> {
        match at_most_one(self.bound(None, port).filter(|spec| spec.per_turn == per_turn), "binding")? {
            None => at_most_one(self.providers(port, per_turn), "ambiguous"),
            bound => Ok(bound),
        }
    }

    fn source(&self, me: &Spec, port: usize) -> Result<Option<&'a Spec>, Refusal> {
        if let Some(source) = at_most_one(self.bound(Some(me.id), port), "binding")? {
            return ensure(me.per_turn || !source.per_turn, "scope").map(|()| Some(source));
        }
        let mut source = match me.provides[port] {
            true => at_most_one(self.providers(port, me.per_turn).filter(|other| other.id != me.id), "ambiguous")?,
            false => self.chosen(port, me.per_turn)?,
        };
        if me.per_turn {
            source = source.or(self.chosen(port, false)?);
        }
        if me.takes[port] == Take::Requires {
            let only_turn_bound =
                self.bound(None, port).count() > 0 && self.bound(None, port).all(|spec| spec.per_turn);
            ensure(me.per_turn || !only_turn_bound, "scope")?;
            ensure(
                source.is_some(),
                if self.providers(port, true).any(|spec| spec != me) { "scope" } else { "missing" },
            )?;
        }
        Ok(source)
    }

    fn life(&self) -> Result<Life, Refusal> {
        let mut life = Life::default();
        for (scope, port) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            life.chosen[scope][port] = self.chosen(port, scope == 1)?.map(|spec| spec.id.to_owned());
        }
        let mut waiting = Vec::new();
        for me in &self.plugins {
            let mut inputs: Vec<(&str, Vec<&str>)> = Vec::new();
            for port in (0..2).filter(|&port| me.takes[port] != Take::No) {
                inputs.push((SERVICES[port], self.source(me, port)?.iter().map(|spec| spec.id).collect()));
            }
            if me.collects {
                let seen =
                    self.plugins.iter().filter(|it| it.contributes && it.id != me.id && me.per_turn >= it.per_turn);
                inputs.push(("tool", seen.map(|spec| spec.id).collect()));
            }
            waiting.push((me.id, inputs));
        }
        let mut started = Vec::new();
        while !waiting.is_empty() {
            let ready = waiting
                .iter()
                .position(|(_, inputs)| inputs.iter().flat_map(|input| &input.1).all(|id| started.contains(id)));
            let (id, inputs) = waiting.remove(ready.ok_or("cycle")?);
            let inputs: Vec<_> =
                inputs.iter().map(|(port, sources)| format!(" {port}={}", sources.join(","))).collect();
            life.trace.push(format!("start {id}{}", inputs.concat()));
            started.push(id);
        }
        life.trace.extend(started.iter().rev().map(|id| format!("stop {id}")));
        Ok(life)
    }
}

async fn live(plan: Plan, turn: &Turn, trace: &Trace) -> Life {
    let running = plan.start().await.unwrap();
    let scope = running.enter(turn).await.unwrap();
    let agent = [running.get::<Log>().map(|log| log.0.clone()), running.get::<Model>().map(|model| model.0.clone())];
    let ports = scope.ports();
    let turn = [ports.get::<Log>().map(|log| log.0.clone()), ports.get::<Model>().map(|model| model.0.clone())];
    scope.stop().await.unwrap();
    running.stop(Duration::ZERO).await.unwrap();
    Life { trace: trace.take(), chosen: [agent, turn] }
}

fn seeded(cases: u32) -> TestRunner {
    TestRunner::new(Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })
}

#[test]
fn resolver_accepts_wires_and_orders_as_the_oracle_does() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let turn = runtime.block_on(turn());
    let tally = RefCell::new(HashMap::<_, u32>::new());
    let outcome = seeded(8000).run(&calls(), |calls| {
        let (trace, expected) = (Trace::default(), Oracle::new(&calls).and_then(|oracle| oracle.life()));
        *tally.borrow_mut().entry(*expected.as_ref().err().unwrap_or(&"valid")).or_default() += 1;
        let actual = build(&calls, &trace).resolve().map(|plan| runtime.block_on(live(plan, &turn, &trace)));
        prop_assert_eq!(actual.as_ref().ok(), expected.as_ref().ok(), "{:?} against {:?}", actual, expected);
        Ok(())
    });
    outcome.unwrap();

    // The comparison is worth only as much as the cases that it meets.
    let tally = tally.into_inner();
    assert!(tally.len() == 8 && tally.values().all(|&count| count >= 20) && tally["valid"] >= 2000, "{tally:?}");
}

#[test]
fn order_of_builder_calls_changes_neither_plan_nor_report() {
    let shuffled = calls().prop_flat_map(|calls| (Just(calls.clone()), Just(calls).prop_shuffle()));
    let outcome = seeded(4000).run(&shuffled, |(calls, shuffled)| {
        let resolve = |calls| build(calls, &Trace::default()).resolve().map(|plan| plan.mermaid());
        prop_assert_eq!(resolve(&calls), resolve(&shuffled));
        Ok(())
    });
    outcome.unwrap();
}
