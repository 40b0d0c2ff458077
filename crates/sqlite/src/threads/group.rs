//! Many writes under one sync.

use keelwork_core::Error;
use rusqlite::{Connection, ErrorCode};
use tokio::sync::oneshot;

use super::erase::Eraser;
use crate::fault::{Fault, Faulty};
use crate::tables::write::{Change, Effects};
use crate::tables::{Transaction, format, heads::Heads};
use crate::watchers::Watchers;

/// Why a write has no outcome.
#[derive(Clone)]
pub(crate) enum Unwritten {
    Certainly(Error),
    Perhaps(Error),
}

impl From<Unwritten> for Error {
    fn from(unwritten: Unwritten) -> Self {
        let (Unwritten::Certainly(error) | Unwritten::Perhaps(error)) = unwritten;
        error
    }
}

/// A change and its caller, whatever the type of its outcome.
pub(super) trait Member: Send {
    fn weight(&self) -> usize;
    /// Applies the change and keeps the outcome, which is not yet true.
    fn apply(&mut self, db: &Connection, heads: &mut Heads, effects: &mut Effects) -> Faulty<()>;
    fn answer(self: Box<Self>, committed: Result<(), Unwritten>);
}

pub(super) struct Pending<C: Change> {
    pub(super) change: C,
    pub(super) outcome: Option<C::Outcome>,
    pub(super) caller: oneshot::Sender<Result<C::Outcome, Unwritten>>,
}

impl<C: Change> Member for Pending<C> {
    fn weight(&self) -> usize {
        self.change.weight()
    }

    fn apply(&mut self, db: &Connection, heads: &mut Heads, effects: &mut Effects) -> Faulty<()> {
        self.outcome = Some(self.change.apply(db, heads, effects)?);
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<(), Unwritten>) {
        let Self { outcome, caller, .. } = *self;
        if let Some(answer) = committed.map(|()| outcome).transpose() {
            let _ = caller.send(answer);
        }
    }
}

/// Where a transaction failed.
enum Stage {
    Begin,
    Apply,
    Commit,
}

pub(super) struct Writer<'a> {
    pub(super) db: &'a Connection,
    pub(super) name: &'a str,
    pub(super) watchers: &'a Watchers,
    /// Whether we opened the connection, and so know its settings.
    pub(super) is_ours: bool,
    /// Whether a failed `COMMIT` may have left its frames in the log, unseen now but found by recovery after a crash.
    pub(super) in_doubt: bool,
    pub(super) heads: Heads,
    pub(super) eraser: Eraser<'a>,
}

impl Writer<'_> {
    /// Commits `group` and answers each member.
    ///
    /// A savepoint for each member would tax every commit. Instead a group that fails is undone and its members are
    /// tried one by one, so that the fault stays with its cause.
    pub(super) fn commit(&mut self, mut group: Vec<Box<dyn Member>>) {
        let unwritten = match self.attempt(&mut group).inspect_err(|_| self.heads.forget_all()) {
            Ok(effects) => {
                self.in_doubt = false;
                return group.into_iter().zip(effects).for_each(|(member, effects)| self.conclude(member, effects));
            }
            Err((Stage::Commit, fault)) if !self.left_nothing(&fault) => {
                self.in_doubt = true;
                Unwritten::Perhaps(fault.explain(self.name))
            }
            // A lock is no member's fault, and each would wait for it again.
            Err((Stage::Apply | Stage::Commit, fault)) if group.len() > 1 && !fault.is(ErrorCode::DatabaseBusy) => {
                return group.into_iter().for_each(|member| self.commit(vec![member]));
            }
            Err((_, fault)) => Unwritten::Certainly(fault.explain(self.name)),
        };
        group.into_iter().for_each(|member| member.answer(Err(unwritten.clone())));
    }

    /// Answers a member that is committed. One that has removed sessions waits until they have left the files.
    fn conclude(&mut self, member: Box<dyn Member>, effects: Effects) {
        self.watchers.announce(effects.moves);
        if effects.unlinked.is_empty() {
            member.answer(Ok(()));
        } else {
            self.eraser.add(effects.unlinked, Some(member));
        }
    }

    /// Returns each member's effects.
    fn attempt(&mut self, group: &mut [Box<dyn Member>]) -> Result<Vec<Effects>, (Stage, Fault)> {
        let transaction = Transaction::writing(self.db).map_err(|fault| (Stage::Begin, fault))?;
        self.heads.verify(self.db).map_err(|fault| (Stage::Begin, fault))?;
        if self.in_doubt {
            // A repeat that is refused writes nothing, but its answer is final only once those frames are overwritten.
            format::touch(self.db).map_err(|fault| (Stage::Begin, fault))?;
        }
        let mut all = Vec::with_capacity(group.len());
        for member in group {
            let mut effects = Effects::default();
            member.apply(self.db, &mut self.heads, &mut effects).map_err(|fault| (Stage::Apply, fault))?;
            all.push(effects);
        }
        transaction.commit().map_err(|fault| (Stage::Commit, fault))?;
        Ok(all)
    }

    /// Whether a `COMMIT` that failed so can never be found on the disk.
    ///
    /// The frame that commits is the last to be written, so a write that found no room left none. That is not so
    /// under every setting that a host can choose, nor after any other I/O error, such as a failed sync.
    fn left_nothing(&self, fault: &Fault) -> bool {
        fault.is(ErrorCode::DatabaseBusy) || (self.is_ours && fault.is(ErrorCode::DiskFull))
    }
}
