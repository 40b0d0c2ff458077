//! Makes every source of randomness in this program follow one seed.
//!
//! Ids, the order of hash maps and Tokio's `select!` all start from libc's `getrandom`. This program defines that symbol
//! itself, so the engine runs unchanged.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use keelwork::Unique;

use crate::Result;

static STATE: AtomicU64 = AtomicU64::new(0);

/// Call it before anything else has asked for a random number, and once in a process.
pub(crate) fn seed(seed: u64) -> Result {
    let state = fastrand::Rng::with_seed(seed).u64(..);
    STATE.store(state, Relaxed);
    fastrand::seed(!state);
    Unique::random();
    if STATE.load(Relaxed) == state {
        return Err("random ids do not follow the seed here; run the simulation on Linux with glibc".into());
    }
    Ok(())
}

/// # Safety
///
/// As for libc's: `buffer` must be valid for writes of `length` bytes.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: u32) -> isize {
    let mut random = fastrand::Rng::with_seed(STATE.load(Relaxed));
    for offset in 0..length {
        // SAFETY: the offset is within the length that the caller vouches for.
        unsafe { buffer.add(offset).write(random.u8(..)) };
    }
    STATE.store(random.get_seed(), Relaxed);
    length.cast_signed()
}
