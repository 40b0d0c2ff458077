//! The memory store's indexes for lists. Each is built by the first list that needs it, so a program that lists nothing
//! pays nothing for them.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use keelwork_core::log::{Head, List, Order, Position, SessionKind};
use keelwork_core::{Owner, SessionId, SessionKey, Timestamp};

/// The sessions that one index holds.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Group {
    owner: Option<Owner>,
    kind: Option<SessionKind>,
    filter: Filter,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Filter {
    None,
    Parent(SessionId),
    Label(String, String),
}

#[derive(Default)]
struct Index {
    by_id: BTreeSet<SessionKey>,
    by_activity: BTreeSet<Position>,
}

#[derive(Default)]
pub(super) struct Lists {
    /// The shapes of list that have been asked for.
    shapes: Vec<Shape>,
    indexes: HashMap<Group, Index>,
}

/// What the lists that share a set of indexes have in common.
#[derive(Clone, PartialEq)]
struct Shape {
    has_owner: bool,
    kind: Option<SessionKind>,
    has_parent: bool,
    label: Option<String>,
}

impl Shape {
    fn of(list: &List<Option<Owner>>) -> Self {
        let has_parent = list.parent.is_some();
        let label = list.labels.first().filter(|_| !has_parent).map(|(name, _)| name.clone());
        Self { has_owner: list.owner.is_some(), kind: list.kind, has_parent, label }
    }

    /// The group of this shape that a session is in, if any.
    fn group_of(&self, head: &Head) -> Option<Group> {
        let header = &head.header;
        let filter = match &self.label {
            Some(name) => Filter::Label(name.clone(), header.labels.get(name)?.clone()),
            None if self.has_parent => Filter::Parent(header.parent.clone()?),
            None => Filter::None,
        };
        let owner = self.has_owner.then(|| header.key.owner.clone());
        self.kind.is_none_or(|kind| kind == header.kind).then_some(Group { owner, kind: self.kind, filter })
    }
}

impl Lists {
    /// Builds the indexes that `list` needs, unless an earlier list has.
    pub(super) fn prepare<'a>(&mut self, list: &List<Option<Owner>>, heads: impl Iterator<Item = &'a Head>) {
        let shape = Shape::of(list);
        if !self.shapes.contains(&shape) {
            heads.for_each(|head| add_to(&mut self.indexes, &shape, head));
            self.shapes.push(shape);
        }
    }

    pub(super) fn add(&mut self, head: &Head) {
        for shape in &self.shapes {
            add_to(&mut self.indexes, shape, head);
        }
    }

    pub(super) fn remove(&mut self, head: &Head) {
        for group in self.shapes.iter().filter_map(|shape| shape.group_of(head)) {
            let Some(index) = self.indexes.get_mut(&group) else { continue };
            index.by_id.remove(&head.header.key);
            index.by_activity.remove(&head.into());
            if index.by_id.is_empty() {
                self.indexes.remove(&group);
            }
        }
    }

    /// The sessions after the cursor of a [prepared](Self::prepare) list, in its order. Some may not match it.
    pub(super) fn candidates<'a>(
        &'a self,
        list: &'a List<Option<Owner>>,
    ) -> Box<dyn Iterator<Item = &'a SessionKey> + 'a> {
        let filter = match (&list.parent, list.labels.first()) {
            (Some(parent), _) => Filter::Parent(parent.clone()),
            (None, Some((name, value))) => Filter::Label(name.clone(), value.clone()),
            (None, None) => Filter::None,
        };
        let Some(index) = self.indexes.get(&Group { owner: list.owner.clone(), kind: list.kind, filter }) else {
            return Box::new(std::iter::empty());
        };
        match list.order {
            Order::Id => {
                let keys = index.by_id.range((first_id(list), Unbounded));
                Box::new(keys.take_while(|key| list.owner.is_none() || key.id.as_str().starts_with(&list.prefix)))
            }
            Order::Recent => {
                let end = list.after.clone().into_iter().chain(list.active_before.map(before)).min();
                let places = index.by_activity.range((Unbounded, end.map_or(Unbounded, Excluded)));
                Box::new(places.rev().map(|place| &place.session))
            }
        }
    }
}

fn add_to(indexes: &mut HashMap<Group, Index>, shape: &Shape, head: &Head) {
    if let Some(group) = shape.group_of(head) {
        let index = indexes.entry(group).or_default();
        index.by_id.insert(head.header.key.clone());
        index.by_activity.insert(head.into());
    }
}

/// Where a list in order of id begins: at its prefix or after its cursor, whichever comes later.
fn first_id(list: &List<Option<Owner>>) -> Bound<SessionKey> {
    let prefix = list.owner.as_ref().and_then(|owner| SessionKey::new(owner, &list.prefix).ok());
    match (prefix, &list.after) {
        (Some(prefix), Some(after)) if after.session < prefix => Included(prefix),
        (_, Some(after)) => Excluded(after.session.clone()),
        (prefix, None) => prefix.map_or(Unbounded, Included),
    }
}

/// The first place that a session can have at the time `at`. No name holds a character before the space.
fn before(at: Timestamp) -> Position {
    Position { at, session: SessionKey::new(" ", " ").expect("a space is a valid name") }
}
