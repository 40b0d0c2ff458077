//! What to leave out, as a pure function of sizes.

use std::ops::Range;

use keelwork_support::estimate::fair_share;

use crate::stand_in::FRAME;

/// The tokens of a header that shows nothing of the past.
const BARE_HEADER: u64 = 32;
/// The least that a preview is given.
const LEAST_PREVIEW: u64 = FRAME + 20;
/// The most that a summary is given.
const MAX_SUMMARY: u64 = 2250;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    User,
    Reply,
    Result,
}

/// A message that requests hold now.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Item {
    pub(crate) place: usize,
    pub(crate) role: Role,
    pub(crate) tokens: u64,
    /// Its tokens once old results are pointers.
    pub(crate) least: u64,
    /// Where its exchange begins, if one of that exchange's results is pinned.
    pub(crate) pin: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct Situation {
    pub(crate) items: Vec<Item>,
    /// The turns that are not wholly left out. The last is the current one.
    pub(crate) turns: Vec<Range<usize>>,
    /// The tokens of the [line](crate::lines) of each turn before the current one, with the place where the turn ends.
    /// They begin with the session's first turn, and may stop once they pass a fifth of `limit`, which is the most
    /// that a header takes.
    pub(crate) lines: Vec<(usize, u64)>,
    /// Turns that are left out get a summary as well.
    pub(crate) summarises: bool,
    pub(crate) cut: usize,
    pub(crate) pointers: usize,
    /// The most tokens that the messages may have.
    pub(crate) limit: u64,
    /// The provider's window is smaller than was thought.
    pub(crate) overflowed: bool,
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) cut: usize,
    pub(crate) kept: Vec<usize>,
    pub(crate) pointers: usize,
    /// The tokens for the summary and the ledger.
    pub(crate) past: u64,
    /// The part of those that a summary may take.
    pub(crate) summary: u64,
    pub(crate) bare: bool,
    /// The latest results that must be cut down, and to how many tokens each.
    pub(crate) previews: (Vec<usize>, u64),
    /// How many tokens it saves, the header aside.
    pub(crate) saved: u64,
}

#[derive(Clone, Copy, Debug)]
struct Shape {
    cut: usize,
    pointers: usize,
    /// Exchanges that begin before this are no longer pinned.
    released: usize,
}

impl Situation {
    /// The error is the least size that can be reached, if that is still over the limit.
    pub(crate) fn plan(&self) -> Result<Plan, u64> {
        let target = self.target();
        let lines = self.lines.iter().map(|(_, tokens)| tokens).sum::<u64>();
        let summary = (target / 4).min(MAX_SUMMARY);
        let usual = summary / 3 * 4;
        let set_aside = if self.summarises { summary } else { 0 };
        // The header grows to hold the user's words, unless the request then has no room for it at all.
        let grown = (set_aside + lines).min(target / 2).max(usual);
        match self.plan_with(grown, summary, grown - set_aside) {
            Ok(plan) if !plan.bare => Ok(plan),
            _ => self.plan_with(usual, summary, usual.saturating_sub(set_aside)),
        }
    }

    /// Far below the limit, so that many requests extend this one before the next cut.
    fn target(&self) -> u64 {
        if self.overflowed { self.before().min(self.limit) / 3 } else { self.limit / 5 * 2 }
    }

    fn before(&self) -> u64 {
        self.items.iter().map(|item| item.tokens).sum()
    }

    /// A plan whose header has `past` tokens, of which the lines are sure to get `for_lines`.
    fn plan_with(&self, past: u64, summary: u64, for_lines: u64) -> Result<Plan, u64> {
        let before = self.before();
        let target = self.target();
        let header = |shape: Shape| if shape.cut > 0 { past + FRAME } else { 0 };

        let whole_until = self.whole_until(for_lines);
        let shapes = self.shapes(whole_until);
        let enough = shapes.partition_point(|shape| self.size(*shape) + past + FRAME > target);
        let mut shape = shapes[enough.min(shapes.len() - 1)];
        // The user's words are not cut merely to reach the target.
        let keeping_words = shapes.iter().rfind(|shape| shape.cut <= whole_until.max(self.cut));
        if let Some(gentler) = keeping_words.filter(|it| it.cut < shape.cut && !self.overflowed)
            && self.size(*gentler) + header(*gentler) <= self.limit / 3 * 2
        {
            shape = *gentler;
        }

        // Pins may take half of the room from the latest results, and no more.
        self.release(&mut shape, |shape| {
            let pinned = self.survivors(shape).filter(|item| item.place < shape.cut && item.pin.is_some());
            self.size(shape) + header(shape) > self.limit && pinned.map(|item| item.least).sum::<u64>() > self.limit / 2
        });
        let last_exchange = self.last_exchange();
        let latest = self.items.iter().filter(|item| item.role == Role::Result && item.place > last_exchange);
        let (places, sizes): (Vec<_>, Vec<_>) = latest.map(|item| (item.place, item.tokens)).unzip();
        let capped = |cap: u64| sizes.iter().map(|size| cap.min(*size)).sum::<u64>();
        let rest = |shape| self.size(shape).saturating_sub(capped(u64::MAX));
        let least = |shape| rest(shape) + capped(LEAST_PREVIEW);

        let bare = least(shape) + header(shape) > self.limit
            || (self.overflowed && before - self.size(shape) < 2 * header(shape));
        let header = if bare { header(shape).min(BARE_HEADER) } else { header(shape) };
        self.release(&mut shape, |shape| least(shape) + header > self.limit);
        if least(shape) + header > self.limit {
            return Err(least(shape) + header);
        }

        let goal = if self.overflowed { target } else { self.limit };
        let cap = fair_share(&sizes, goal.saturating_sub(rest(shape) + header)).max(LEAST_PREVIEW);
        let too_large = places.iter().zip(&sizes).filter(|(_, size)| **size > cap).map(|(place, _)| *place);
        Ok(Plan {
            cut: shape.cut,
            kept: self.survivors(shape).map(|item| item.place).take_while(|place| *place < shape.cut).collect(),
            pointers: shape.pointers,
            past,
            summary,
            bare,
            previews: (too_large.collect(), cap),
            saved: before.saturating_sub(rest(shape) + capped(cap)),
        })
    }

    /// The furthest cut at which lines of `room` tokens still hold all that the user said.
    fn whole_until(&self, mut room: u64) -> usize {
        let mut fitting = 0;
        for (end, tokens) in &self.lines {
            let Some(left) = room.checked_sub(*tokens) else { return fitting };
            room = left;
            fitting = *end;
        }
        usize::MAX
    }

    /// Each way to compact, from none to the most. A turn that ends after `whole_until` goes only once every answered
    /// result has. So does the turn before the current one, since the current request often refers to it.
    fn shapes(&self, whole_until: usize) -> Vec<Shape> {
        let mut shapes = vec![Shape { cut: self.cut, pointers: self.pointers, released: 0 }];
        let mut go_to = |cut: usize, pointers: usize| {
            let last = shapes[shapes.len() - 1];
            shapes.push(Shape { cut: last.cut.max(cut), pointers: last.pointers.max(pointers).max(cut), ..last });
        };
        let current = self.current();
        let last_exchange = self.last_exchange();
        let replies = self.items.iter().filter(|item| item.role == Role::Reply).map(|item| item.place);
        let old_turns = self.turns.iter().map(|turn| turn.start).filter(|start| *start < current);
        old_turns.clone().for_each(|start| go_to(0, start));
        old_turns.clone().filter(|start| *start <= whole_until).for_each(|start| go_to(start, 0));
        replies.clone().chain([last_exchange]).for_each(|reply| go_to(0, reply));
        old_turns.chain([current]).for_each(|start| go_to(start, 0));
        // With no earlier exchange to drop, a cut here would only add a header.
        replies.filter(|reply| *reply > current).skip(1).for_each(|reply| go_to(reply, 0));
        shapes
    }

    /// Unpins exchanges, oldest first, for as long as it is `needed`.
    fn release(&self, shape: &mut Shape, needed: impl Fn(Shape) -> bool) {
        let pins = self.items.iter().filter_map(|item| item.pin).filter(|pin| *pin >= shape.released);
        let stops: Vec<_> = pins.chain([shape.cut]).filter(|stop| *stop <= shape.cut).collect();
        let enough = stops.partition_point(|released| needed(Shape { released: *released, ..*shape }));
        shape.released = stops[enough.min(stops.len() - 1)];
    }

    /// A turn that is cut in the middle keeps what its user said.
    fn survivors(&self, shape: Shape) -> impl Iterator<Item = &Item> {
        let begun = self.turns.iter().rfind(|turn| turn.start <= shape.cut).map_or(shape.cut, |turn| turn.start);
        self.items.iter().filter(move |item| {
            item.place >= shape.cut
                || (item.role == Role::User && item.place >= begun)
                || item.pin.is_some_and(|pin| pin >= shape.released)
        })
    }

    fn size(&self, shape: Shape) -> u64 {
        self.survivors(shape).map(|item| if item.place < shape.pointers { item.least } else { item.tokens }).sum()
    }

    fn current(&self) -> usize {
        self.turns.last().map_or(self.cut, |turn| turn.start)
    }

    /// Where the messages begin that the model is now to answer.
    fn last_exchange(&self) -> usize {
        let reply = self.items.iter().rfind(|item| item.role == Role::Reply);
        reply.map_or(0, |reply| reply.place).max(self.current())
    }
}
