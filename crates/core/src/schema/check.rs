//! Holding a value against the rules.

use std::collections::{HashMap, HashSet};
use std::{fmt, ops::ControlFlow, ptr};

use serde_json::Value;

use super::compare::{are_distinct, has_type, is_multiple, order, same};
use super::rule::{Id, Node, Rule, Unit};

/// The most subschemas that may be open at once, which keeps a check within a thread's stack.
pub(super) const MAX_OPEN: usize = 400;

/// The way from a value to a part of it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// Why a value fails one rule.
#[derive(Clone, Copy)]
pub(super) enum Failure<'a> {
    Broken(&'a Rule),
    Missing(&'a str),
    BadKey(&'a str),
    /// More than one branch of a `oneOf` fits.
    Ambiguous,
    /// It fails another subschema, which it must also fit.
    Also(Id),
    Part {
        rule: &'a Rule,
        step: Step<'a>,
        node: Id,
        value: &'a Value,
    },
}

/// One check of one value.
pub(super) struct Checker<'a> {
    nodes: &'a [Node],
    /// Branches and references reach a part of the value in many ways. Each verdict is worked out once.
    verdicts: HashMap<(Id, *const Value), bool>,
    open: usize,
    /// A verdict was cut short, so none can be trusted.
    pub(super) gave_up: bool,
}

type Report<'r, 'a> = &'r mut dyn FnMut(Failure<'a>) -> ControlFlow<()>;

impl<'a> Checker<'a> {
    pub(super) fn new(nodes: &'a [Node]) -> Self {
        Self { nodes, verdicts: HashMap::new(), open: 0, gave_up: false }
    }

    pub(super) fn fits(&mut self, node: Id, value: &'a Value) -> bool {
        self.gave_up |= self.open >= MAX_OPEN;
        if self.gave_up {
            return false;
        }
        self.open += 1;
        let fits = self.failures(node, value, &mut |_| ControlFlow::Break(())).is_continue();
        self.open -= 1;
        fits
    }

    fn fits_once(&mut self, node: Id, value: &'a Value) -> bool {
        let key = (node, ptr::from_ref(value));
        let fits = self.verdicts.get(&key).copied().unwrap_or_else(|| self.fits(node, value));
        *self.verdicts.entry(key).or_insert(fits)
    }

    /// Tells `report` of each rule of `node` that `value` fails, until it breaks.
    pub(super) fn failures(&mut self, node: Id, value: &'a Value, report: Report<'_, 'a>) -> ControlFlow<()> {
        for rule in &self.nodes[node] {
            let mut evaluated = HashSet::new();
            if matches!(rule, Rule::UnevaluatedProperties(_) | Rule::UnevaluatedItems(_)) {
                evaluated = self.evaluated(node, value);
            }
            each_part(
                rule,
                value,
                &mut |step, node, value| match evaluated.contains(&step) || self.fits(node, value) {
                    true => ControlFlow::Continue(()),
                    false => report(Failure::Part { rule, step, node, value }),
                },
            )?;
            self.keys(rule, value, report)?;
            if let Some(failure) = self.whole(rule, value) {
                report(failure)?;
            }
        }
        ControlFlow::Continue(())
    }

    fn keys(&mut self, rule: &'a Rule, value: &'a Value, report: Report<'_, 'a>) -> ControlFlow<()> {
        match (rule, value) {
            (Rule::Required { if_key, keys }, Value::Object(fields)) if applies(if_key, value) => {
                keys.iter().filter(|key| !fields.contains_key(*key)).try_for_each(|key| report(Failure::Missing(key)))
            }
            (Rule::PropertyNames(node), Value::Object(fields)) => fields.keys().try_for_each(|key| {
                // A verdict is kept by the value's address, which this one does not hold for long.
                let (name, mut apart) = (key.as_str().into(), Checker { open: self.open, ..Checker::new(self.nodes) });
                let fits = apart.fits(*node, &name);
                self.gave_up |= apart.gave_up;
                if fits { ControlFlow::Continue(()) } else { report(Failure::BadKey(key)) }
            }),
            _ => ControlFlow::Continue(()),
        }
    }

    /// The failure of a rule that is about the value as a whole.
    fn whole(&mut self, rule: &'a Rule, value: &'a Value) -> Option<Failure<'a>> {
        let holds = match (rule, value) {
            (Rule::Ref(node), _) => return (!self.fits_once(*node, value)).then_some(Failure::Also(*node)),
            (Rule::Also { .. } | Rule::If { .. }, _) => {
                let node = self.also(rule, value)?;
                return (!self.fits_once(node, value)).then_some(Failure::Also(node));
            }
            (Rule::Choice { branches, only_one }, _) => {
                let mut fitting = branches.iter().filter(|branch| self.fits_once(**branch, value));
                match fitting.next() {
                    Some(_) if *only_one && fitting.next().is_some() => return Some(Failure::Ambiguous),
                    first => first.is_some(),
                }
            }
            (Rule::Not(node), _) => !self.fits_once(*node, value),
            (Rule::Contains { each, least, most }, Value::Array(items)) => {
                (*least..=*most).contains(&(items.iter().filter(|item| self.fits_once(*each, item)).count() as u64))
            }
            _ => holds(rule, value),
        };
        (!holds).then_some(Failure::Broken(rule))
    }

    /// The subschema that a conditional rule picks for `value`.
    fn also(&mut self, rule: &Rule, value: &'a Value) -> Option<Id> {
        match rule {
            Rule::Also { if_key, node } => applies(if_key, value).then_some(*node),
            Rule::If { condition, then, otherwise } => {
                *if self.fits_once(*condition, value) { then } else { otherwise }
            }
            _ => None,
        }
    }

    /// The parts of `value` that `root` has a subschema for, itself or through those that it applies in place.
    fn evaluated(&mut self, root: Id, value: &'a Value) -> HashSet<Step<'a>> {
        let (mut parts, mut seen, mut waiting) = (HashSet::new(), HashSet::from([root]), vec![root]);
        while let Some(node) = waiting.pop() {
            for rule in &self.nodes[node] {
                let mut next = Vec::from_iter(self.also(rule, value));
                match rule {
                    Rule::UnevaluatedProperties(_) | Rule::UnevaluatedItems(_) if node == root => {}
                    Rule::Ref(node) => next.push(*node),
                    Rule::Choice { branches, .. } => {
                        next.extend(branches.iter().filter(|it| self.fits_once(**it, value)))
                    }
                    Rule::If { condition, .. } => next.extend(self.fits_once(*condition, value).then_some(*condition)),
                    Rule::Contains { each, .. } => {
                        let items = value.as_array().into_iter().flatten().enumerate();
                        parts.extend(
                            items.filter(|(_, item)| self.fits_once(*each, item)).map(|(at, _)| Step::Index(at)),
                        );
                    }
                    _ => {
                        let _ = each_part(rule, value, &mut |step, _, _| {
                            parts.insert(step);
                            ControlFlow::Continue(())
                        });
                    }
                }
                waiting.extend(next.into_iter().filter(|node| seen.insert(*node)));
            }
        }
        parts
    }
}

fn applies(if_key: &Option<String>, value: &Value) -> bool {
    if_key.as_ref().is_none_or(|key| value.get(key).is_some())
}

/// Visits each part of `value` with each subschema that `rule` has for it.
fn each_part<'a>(
    rule: &Rule,
    value: &'a Value,
    visit: &mut dyn FnMut(Step<'a>, Id, &'a Value) -> ControlFlow<()>,
) -> ControlFlow<()> {
    match (rule, value) {
        (Rule::Properties(properties), Value::Object(fields)) => fields
            .iter()
            .try_for_each(|(key, field)| properties.of(key).try_for_each(|node| visit(Step::Key(key), node, field))),
        (Rule::UnevaluatedProperties(node), Value::Object(fields)) => {
            fields.iter().try_for_each(|(key, field)| visit(Step::Key(key), *node, field))
        }
        (Rule::Items { first, rest }, Value::Array(items)) => {
            let nodes = first.iter().chain(rest.iter().cycle());
            items.iter().zip(nodes).enumerate().try_for_each(|(at, (item, node))| visit(Step::Index(at), *node, item))
        }
        (Rule::UnevaluatedItems(node), Value::Array(items)) => {
            items.iter().enumerate().try_for_each(|(at, item)| visit(Step::Index(at), *node, item))
        }
        _ => ControlFlow::Continue(()),
    }
}

/// Whether a rule with no subschema holds. One that is for another type of value does.
fn holds(rule: &Rule, value: &Value) -> bool {
    match (rule, value) {
        (Rule::Never, _) => false,
        (Rule::Type(names), _) => names.iter().any(|name| has_type(value, name)),
        (Rule::Const(only), _) => same(only, value),
        (Rule::Enum(choices), _) => choices.iter().any(|choice| same(choice, value)),
        (Rule::Bound { beyond, limit, exclusive }, Value::Number(number)) => {
            let side = order(number, limit);
            side != *beyond && !(*exclusive && side.is_eq())
        }
        (Rule::MultipleOf(factor), Value::Number(number)) => is_multiple(number, factor),
        (Rule::Size { unit, beyond, limit }, _) => {
            let size = match unit {
                Unit::Characters => value.as_str().map(|text| text.chars().count()),
                Unit::Items => value.as_array().map(Vec::len),
                Unit::Properties => value.as_object().map(|fields| fields.len()),
            };
            size.is_none_or(|size| (size as u64).cmp(limit) != *beyond)
        }
        (Rule::Pattern(pattern), Value::String(text)) => pattern.is_match(text),
        (Rule::Unique, Value::Array(items)) => are_distinct(items),
        _ => true,
    }
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(key) => key.fmt(f),
            Self::Index(index) => index.fmt(f),
        }
    }
}
