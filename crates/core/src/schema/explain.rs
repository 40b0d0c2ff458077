//! Saying why a value fails, in words.

use std::collections::HashSet;
use std::{cmp::Ordering, ops::ControlFlow, ptr};

use serde_json::Value;

use super::check::{Checker, Failure, MAX_OPEN, Step};
use super::rule::{Id, Node, Rule, Unit};
use super::{Violation, closest, join};

/// The most violations reported for one value.
const MAX_VIOLATIONS: usize = 20;
/// The most failures of one subschema that are looked at.
const MAX_CAUSES: usize = 100;

pub(super) fn violations(nodes: &[Node], value: &Value) -> Vec<Violation> {
    let mut checker = Checker::new(nodes);
    let fits = checker.fits(0, value);
    if checker.gave_up {
        return vec![Violation { path: String::new(), message: "value is nested too deeply to be checked".into() }];
    }
    if fits {
        return Vec::new();
    }
    let mut explainer = Explainer { nodes, checker, explained: HashSet::new(), open: 0, found: Vec::new() };
    explainer.explain(0, value, "");
    if explainer.found.is_empty() {
        explainer.add("", "value is not allowed".into());
    }
    explainer.found
}

struct Explainer<'a> {
    nodes: &'a [Node],
    checker: Checker<'a>,
    explained: HashSet<(Id, *const Value)>,
    open: usize,
    found: Vec<Violation>,
}

/// A branch of a choice that the value does not fit, and why.
struct Branch<'a> {
    node: Id,
    causes: Vec<Failure<'a>>,
    /// The fields that differ from the constant that this branch has for them.
    tags: Vec<(Step<'a>, &'a Value)>,
}

impl<'a> Explainer<'a> {
    fn add(&mut self, path: &str, message: String) {
        if self.found.len() < MAX_VIOLATIONS {
            insert_once(&mut self.found, Violation { path: path.into(), message });
        }
    }

    /// The failures of `node`, and of the subschemas that the value must also fit.
    fn causes(&mut self, node: Id, value: &'a Value) -> Vec<Failure<'a>> {
        let (mut causes, mut seen, mut waiting) = (Vec::new(), HashSet::new(), vec![node]);
        while let Some(node) = waiting.pop() {
            let _ = self.checker.failures(node, value, &mut |failure| {
                match failure {
                    Failure::Also(node) => waiting.extend(seen.insert(node).then_some(node)),
                    _ => causes.push(failure),
                }
                if causes.len() < MAX_CAUSES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
        }
        causes
    }

    fn explain(&mut self, node: Id, value: &'a Value, path: &str) {
        let is_enough = self.found.len() == MAX_VIOLATIONS || self.open == MAX_OPEN || self.checker.gave_up;
        if is_enough || !self.explained.insert((node, ptr::from_ref(value))) {
            return;
        }
        self.open += 1;
        for cause in self.causes(node, value) {
            match cause {
                Failure::Part { rule, step: step @ Step::Key(key), node, .. } if self.is_never(node) => {
                    self.add(&join(path, &step), unknown_key(key, &self.keys_of(rule)));
                }
                Failure::Part { step, node, value, .. } => self.explain(node, value, &join(path, &step)),
                Failure::Broken(Rule::Choice { branches, .. }) => self.explain_choice(branches, value, path),
                Failure::Broken(rule) => self.add(path, describe(rule)),
                Failure::Missing(key) => self.add(path, format!("{} is a required property", Value::from(key))),
                Failure::BadKey(key) => self.add(&join(path, &key), "the key does not have an allowed form".into()),
                Failure::Ambiguous => self.add(path, "value has more than one of the forms, and may have one".into()),
                Failure::Also(_) => {}
            }
        }
        self.open -= 1;
    }

    fn is_never(&self, node: Id) -> bool {
        matches!(self.nodes[node][..], [Rule::Never])
    }

    fn keys_of(&self, rule: &'a Rule) -> Vec<&'a str> {
        let Rule::Properties(properties) = rule else { return Vec::new() };
        properties.named.iter().filter(|(_, node)| !self.is_never(**node)).map(|(key, _)| key.as_str()).collect()
    }

    /// An `Option` or an enum: speaks of the one branch that the value was meant for, or lists the choices.
    fn explain_choice(&mut self, branches: &[Id], value: &'a Value, path: &str) {
        let branches: Vec<_> = branches.iter().map(|node| self.branch(*node, value)).collect();
        let rules_out =
            |cause: &Failure<'_>| matches!(cause, Failure::Broken(Rule::Type(_) | Rule::Enum(_) | Rule::Const(_)));
        let mut near: Vec<_> =
            branches.iter().filter(|it| it.tags.is_empty() && !it.causes.iter().any(rules_out)).collect();
        if near.len() > 1 {
            let is_inside = |cause: &Failure<'_>| matches!(cause, Failure::Part { node, .. } if !self.is_never(*node));
            near.retain(|branch| branch.causes.iter().all(is_inside));
        }
        let tags = || branches.iter().flat_map(|branch| &branch.tags);
        match (&near[..], tags().next()) {
            ([branch], _) => self.explain(branch.node, value, path),
            (_, Some((field, _))) => {
                let choices = list(tags().filter(|(other, _)| other == field).map(|(_, tag)| *tag));
                self.add(&join(path, field), format!("value is not one of {choices}"));
            }
            _ => self.add(path, forms(&branches)),
        }
    }

    fn branch(&mut self, node: Id, value: &'a Value) -> Branch<'a> {
        let (causes, mut tags) = (self.causes(node, value), Vec::new());
        for cause in &causes {
            let Failure::Part { step, node, value, .. } = *cause else { continue };
            for inner in self.causes(node, value) {
                if let Failure::Broken(Rule::Const(tag)) = inner {
                    tags.push((step, tag));
                }
            }
        }
        Branch { node, causes, tags }
    }
}

/// Says what tells untagged branches apart: their values and keys, else their types.
fn forms(branches: &[Branch<'_>]) -> String {
    let (mut values, mut keys, mut types) = (Vec::new(), Vec::new(), Vec::new());
    let mut typed_branches = 0;
    for cause in branches.iter().flat_map(|branch| &branch.causes) {
        match cause {
            Failure::Broken(Rule::Const(only)) => values.push(only),
            Failure::Broken(Rule::Enum(choices)) => values.extend(choices),
            Failure::Broken(Rule::Type(names)) if names.len() == 1 => {
                typed_branches += 1;
                insert_once(&mut types, names[0]);
            }
            Failure::Missing(key) if keys.len() < MAX_CAUSES => insert_once(&mut keys, *key),
            _ => {}
        }
    }
    let mut forms = Vec::new();
    if !values.is_empty() {
        forms.push(format!("one of {}", list(values)));
    }
    if !keys.is_empty() {
        forms.push(format!("an object with the key `{}`", keys.join("` or `")));
    }
    if forms.is_empty() && typed_branches == branches.len() {
        forms.push(format!("of type \"{}\"", types.join("\" or \"")));
    }
    match forms.is_empty() {
        true => "value has none of the allowed forms".into(),
        false => format!("value is not {}", forms.join(", or ")),
    }
}

/// Keeps a short list in order and free of repeats.
fn insert_once<T: Ord>(list: &mut Vec<T>, item: T) {
    if let Err(place) = list.binary_search(&item) {
        list.insert(place, item);
    }
}

fn list<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    const MOST: usize = 30;
    let mut values = values.into_iter();
    let shown = values.by_ref().take(MOST).map(Value::to_string).collect::<Vec<_>>().join(", ");
    match values.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

fn unknown_key(key: &str, known: &[&str]) -> String {
    match closest(key, known.iter().copied()) {
        Some(meant) => format!("unknown key; did you mean `{meant}`?"),
        None if known.is_empty() => "unknown key".to_owned(),
        None => format!("unknown key; the keys are `{}`", known.join("`, `")),
    }
}

fn describe(rule: &Rule) -> String {
    match rule {
        Rule::Type(names) => {
            format!("value is not of type{} \"{}\"", if names.len() > 1 { "s" } else { "" }, names.join("\", \""))
        }
        Rule::Const(only) => format!("value is not {only}"),
        Rule::Enum(choices) => format!("value is not one of {}", list(choices)),
        Rule::Bound { beyond, limit, exclusive } => {
            let (side, end) = if *beyond == Ordering::Less { ("less", "minimum") } else { ("greater", "maximum") };
            format!("value is {side} than {}the {end} of {limit}", if *exclusive { "or equal to " } else { "" })
        }
        Rule::MultipleOf(factor) => format!("value is not a multiple of {factor}"),
        Rule::Size { unit, beyond, limit } => {
            let (one, many) = match unit {
                Unit::Characters => ("character", "characters"),
                Unit::Items => ("item", "items"),
                Unit::Properties => ("property", "properties"),
            };
            let side = if *beyond == Ordering::Less { "fewer" } else { "more" };
            format!("value has {side} than {limit} {}", if *limit == 1 { one } else { many })
        }
        Rule::Pattern(pattern) => format!("value does not match {}", Value::from(pattern.text.as_str())),
        Rule::Unique => "value has an item twice".into(),
        Rule::Contains { least, most: u64::MAX, .. } => format!("fewer than {least} of the items fit `contains`"),
        Rule::Contains { least, most, .. } => format!("from {least} to {most} of the items must fit `contains`"),
        Rule::Not(_) => "value has a form that is ruled out".into(),
        _ => "value is not allowed".into(),
    }
}
