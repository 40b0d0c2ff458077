//! Values derived from something that never changes.

use std::{any::Any, fmt, sync::OnceLock};

/// Keeps what was computed from an immutable value, such as a tool's definition in one protocol, for as long as that
/// value lives.
///
/// Entries are told apart by their type and a key. Nothing is evicted, so take keys from configuration (one for each
/// way of encoding), never from a request.
#[derive(Default)]
pub struct Memo(OnceLock<Box<Entry>>);

struct Entry<T: ?Sized = dyn Any + Send + Sync> {
    key: u64,
    rest: Memo,
    value: T,
}

impl Memo {
    /// The `T` kept under `key`, made now if there is none.
    pub fn get_or_insert_with<T: Any + Send + Sync>(&self, key: u64, make: impl Fn() -> T) -> &T {
        let mut memo = self;
        loop {
            let entry = memo.0.get_or_init(|| Box::new(Entry { key, value: make(), rest: Memo::default() }));
            match entry.value.downcast_ref() {
                Some(value) if entry.key == key => return value,
                _ => memo = &entry.rest,
            }
        }
    }
}

/// What was derived from a value plays no part in comparing it.
impl PartialEq for Memo {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Memo {}

impl fmt::Debug for Memo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Memo")
    }
}
