//! A schema as a graph of rules.

use std::{cmp::Ordering, collections::BTreeMap};

use serde_json::{Number, Value};

use super::pattern::Pattern;

/// A subschema's place in the list of nodes. The root is first.
pub(super) type Id = usize;

/// A subschema's rules, those that look at the value itself first.
pub(super) type Node = Vec<Rule>;

pub(super) const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];

#[derive(Debug)]
pub(super) enum Rule {
    /// The schema `false`.
    Never,
    Type(Vec<&'static str>),
    Const(Value),
    Enum(Vec<Value>),
    /// A number must not lie on this side of the limit, nor on the limit if that is exclusive.
    Bound {
        beyond: Ordering,
        limit: Number,
        exclusive: bool,
    },
    MultipleOf(Number),
    /// A size must not lie on this side of the limit.
    Size {
        unit: Unit,
        beyond: Ordering,
        limit: u64,
    },
    Pattern(Pattern),
    Unique,
    /// These keys must be there, always or if the one named is.
    Required {
        if_key: Option<String>,
        keys: Vec<String>,
    },
    Properties(Properties),
    PropertyNames(Id),
    Items {
        first: Vec<Id>,
        rest: Option<Id>,
    },
    Contains {
        each: Id,
        least: u64,
        most: u64,
    },
    Ref(Id),
    /// The value must also fit this, always or if it has the key named.
    Also {
        if_key: Option<String>,
        node: Id,
    },
    Choice {
        branches: Vec<Id>,
        only_one: bool,
    },
    Not(Id),
    If {
        condition: Id,
        then: Option<Id>,
        otherwise: Option<Id>,
    },
    UnevaluatedProperties(Id),
    UnevaluatedItems(Id),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Unit {
    Characters,
    Items,
    Properties,
}

#[derive(Debug, Default)]
pub(super) struct Properties {
    pub(super) named: BTreeMap<String, Id>,
    pub(super) patterns: Vec<(Pattern, Id)>,
    pub(super) others: Option<Id>,
}

impl Properties {
    /// The subschemas that the value of `key` must fit.
    pub(super) fn of(&self, key: &str) -> impl Iterator<Item = Id> {
        let matching = self.patterns.iter().filter(|(pattern, _)| pattern.is_match(key)).map(|(_, node)| *node);
        let mut own = self.named.get(key).copied().into_iter().chain(matching).peekable();
        let other = self.others.filter(|_| own.peek().is_none());
        own.chain(other)
    }
}

impl Rule {
    /// The subschemas that it may apply to the value itself, and not to a part of it.
    pub(super) fn in_place(&self) -> Vec<Id> {
        match self {
            Self::Ref(node) | Self::Also { node, .. } | Self::Not(node) => vec![*node],
            Self::Choice { branches, .. } => branches.clone(),
            Self::If { condition, then, otherwise } => {
                [Some(*condition), *then, *otherwise].into_iter().flatten().collect()
            }
            _ => Vec::new(),
        }
    }
}
