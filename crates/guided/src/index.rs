//! Finding an older task in a fixed number of reads.
//!
//! The index is a tree of records, keyed by the digits of a task's number. Filing a task appends the path to it anew, so
//! that the index changes in the same commit as everything else.

use keelwork_core::{Result, Seq};
use serde_json::Value;

use crate::book::{Dossier, Line};
use crate::draft::Draft;
use crate::refusal::corrupt;

const DIGIT_BITS: u32 = 5;
const LEVELS: u32 = 4;
/// How many tasks an owner can have had.
pub(crate) const MAX_TASKS: u32 = 1 << (DIGIT_BITS * LEVELS);

/// A node, and which of its children leads on.
type Branch = (Vec<Seq>, usize);

impl Draft {
    /// The way from the root to the task of `number`, and that task's record or 0.
    async fn descend(&self, number: u32) -> Result<(Vec<Branch>, Seq)> {
        let (mut path, mut next) = (Vec::new(), self.book.index);
        for level in (0..LEVELS).rev() {
            let digit = ((number >> (level * DIGIT_BITS)) % (1 << DIGIT_BITS)) as usize;
            let mut children = Vec::new();
            if next != Seq(0) {
                let Line::Index(stored) = self.line(next).await? else { return Err(corrupt("its index is broken")) };
                children = stored;
            }
            children.resize(children.len().max(digit + 1), Seq(0));
            next = children[digit];
            path.push((children, digit));
        }
        Ok((path, next))
    }

    pub(crate) async fn filed(&self, number: u32) -> Result<Option<Dossier>> {
        if number >= self.book.tasks {
            return Ok(None);
        }
        let (_, seq) = self.descend(number).await?;
        match self.line(seq).await? {
            Line::Filed { dossier, number: found } if found == number => {
                Dossier::read(&dossier, self.owner(), number).map(Some)
            }
            _ => Err(corrupt("its index is broken")),
        }
    }

    /// A commit files at most one task.
    pub(crate) async fn file(&mut self, number: u32, dossier: Value) -> Result<()> {
        let (path, _) = self.descend(number).await?;
        let mut below = self.append(&Line::Filed { number, dossier });
        for (mut children, digit) in path.into_iter().rev() {
            children[digit] = below;
            below = self.append(&Line::Index(children));
        }
        self.book.index = below;
        Ok(())
    }

    /// Takes the newest task out of the book, valid or not.
    pub(crate) async fn file_newest(&mut self) -> Result<()> {
        let Some(dossier) = self.book.newest.take() else { return Ok(()) };
        self.book.holder = None;
        self.file(self.book.tasks.saturating_sub(1), dossier).await
    }
}
