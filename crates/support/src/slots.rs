//! A limited number of slots that no one owner can fill.

use std::collections::HashMap;

use keelwork_core::Owner;

/// How much of the slots one owner may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnerLimit {
    /// This many.
    AtMost(usize),
    /// An owner gets more only while it holds less than this many times what is free. So with 1, a busy owner gets half,
    /// the next gets half of the rest, and an owner who holds none can have the very last.
    TimesFree(usize),
}

/// Why no slot was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoSlot {
    /// Too few are free.
    Full,
    /// The owner has its share.
    OwnerHasShare {
        /// How many it holds.
        held: usize,
    },
}

/// Counts the slots that each owner holds. It remembers only the owners who hold some.
#[derive(Debug)]
pub struct Slots {
    total: usize,
    limit: OwnerLimit,
    taken: usize,
    held: HashMap<Owner, usize>,
}

impl Slots {
    /// `total` free slots.
    pub fn new(total: usize, limit: OwnerLimit) -> Self {
        Self { total, limit, taken: 0, held: HashMap::new() }
    }

    /// How many there are.
    pub fn total(&self) -> usize {
        self.total
    }

    /// How many are held.
    pub fn taken(&self) -> usize {
        self.taken
    }

    /// Gives `owner` `count` slots.
    pub fn take(&mut self, owner: &Owner, count: usize) -> Result<(), NoSlot> {
        let free = self.total - self.taken;
        if count > free {
            return Err(NoSlot::Full);
        }
        let held = self.held.get(owner).copied().unwrap_or(0);
        let is_within_share = match self.limit {
            OwnerLimit::AtMost(most) => held + count <= most,
            OwnerLimit::TimesFree(times) => held < free.saturating_mul(times),
        };
        if !is_within_share {
            return Err(NoSlot::OwnerHasShare { held });
        }
        self.taken += count;
        self.held.insert(owner.clone(), held + count);
        Ok(())
    }

    /// Frees `count` of the slots that `owner` holds.
    pub fn release(&mut self, owner: &Owner, count: usize) {
        let Some(held) = self.held.get_mut(owner) else { return };
        let count = count.min(*held);
        *held -= count;
        self.taken -= count;
        if *held == 0 {
            self.held.remove(owner);
        }
    }
}
