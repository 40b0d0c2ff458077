//! One ordered set of keys, each of which leads to a session or a blob. It holds every [index](super::index).
//!
//! Keys hold names, so they are padded to one of a few widths, with a table for each. The [parent module](super) says
//! why. No key is the start of another, so padding changes no order.

use rusqlite::{Connection, OptionalExtension};

use super::Number;
use crate::fault::{Fault, Faulty};

/// The last fits a queue, an owner and an id of 256 bytes each.
const WIDTHS: [usize; 4] = [64, 128, 256, 800];

/// Sorts after every time and every name, since UTF-8 has no such byte.
pub(super) const END: &[u8] = &[0xff; 9];

/// `key` with its padding. Its length names its table.
fn padded(key: &[u8]) -> Faulty<Vec<u8>> {
    let width = WIDTHS.into_iter().find(|width| key.len() <= *width);
    let mut padded = key.to_vec();
    padded.resize(width.ok_or_else(|| Fault::Damaged("a key".into()))?, 0);
    Ok(padded)
}

pub(super) fn insert(db: &Connection, key: &[u8], target: Number) -> Faulty<()> {
    let key = padded(key)?;
    let sql = format!("INSERT INTO keelwork_keys_{} VALUES (?, ?)", key.len());
    db.prepare_cached(&sql)?.execute((key, target.wide()))?;
    Ok(())
}

pub(super) fn get(db: &Connection, key: &[u8]) -> Faulty<Option<Number>> {
    let key = padded(key)?;
    let sql = format!("SELECT target FROM keelwork_keys_{} WHERE key = ?", key.len());
    let target = db.prepare_cached(&sql)?.query_row([key], |row| row.get(0)).optional()?;
    target.map(Number::from_wide).transpose()
}

/// Whether it was there.
pub(super) fn remove(db: &Connection, key: &[u8]) -> Faulty<bool> {
    let key = padded(key)?;
    let sql = format!("DELETE FROM keelwork_keys_{} WHERE key = ?", key.len());
    Ok(db.prepare_cached(&sql)?.execute([key])? > 0)
}

/// Removes the keys in `range` that lead to `target`. It reads the whole range, and is for when damage hides them.
pub(super) fn remove_by_target(db: &Connection, range: std::ops::Range<u8>, target: Number) -> Faulty<()> {
    for width in WIDTHS {
        let sql = format!("DELETE FROM keelwork_keys_{width} WHERE key > ? AND key < ? AND target = ?");
        db.execute(&sql, ([range.start], [range.end], target.wide()))?;
    }
    Ok(())
}

/// A walk through the keys that have one of some prefixes, in order of what follows the prefix.
pub(super) struct Scan {
    pub(super) prefixes: Vec<Vec<u8>>,
    /// What follows the prefix must be greater than this.
    pub(super) low: Vec<u8>,
    /// What follows the prefix must be less than this.
    pub(super) high: Vec<u8>,
    pub(super) is_descending: bool,
}

impl Scan {
    /// All the keys with this prefix, ascending.
    pub(super) fn of(prefix: Vec<u8>) -> Self {
        Self { prefixes: vec![prefix], low: Vec::new(), high: END.to_vec(), is_descending: false }
    }

    /// Passes over whatever sorts before `start`.
    pub(super) fn jump_to(&mut self, start: Vec<u8>) {
        if start > self.low {
            self.low = start;
        }
    }

    /// Passes over whatever sorts before `start` or begins with it.
    pub(super) fn skip(&mut self, start: &[u8]) {
        self.jump_to([start, END].concat());
    }

    /// The next key, without its prefix.
    pub(super) fn next(&mut self, db: &Connection) -> Faulty<Option<Vec<u8>>> {
        let mut select = db.prepare_cached(if self.is_descending {
            "SELECT key FROM keelwork_keys WHERE key > ?1 AND key < ?2 ORDER BY key DESC LIMIT 1"
        } else {
            "SELECT key FROM keelwork_keys WHERE key > ?1 AND key < ?2 ORDER BY key LIMIT 1"
        })?;
        let mut found = Vec::new();
        for prefix in &self.prefixes {
            let bounds = [&self.low, &self.high].map(|bound| [prefix.as_slice(), bound].concat());
            if let Some(key) = select.query_row([&bounds[0], &bounds[1]], |row| row.get::<_, Vec<u8>>(0)).optional()? {
                // A damaged page can give a key that is out of order, and the walk would then never end.
                if key <= bounds[0] || key >= bounds[1] {
                    return Err(Fault::Damaged("an index".into()));
                }
                found.push(key[prefix.len()..].to_vec());
            }
        }
        let next = if self.is_descending { found.into_iter().max() } else { found.into_iter().min() };
        if let Some(next) = &next {
            let passed = if self.is_descending { &mut self.high } else { &mut self.low };
            passed.clone_from(next);
        }
        Ok(next)
    }
}
