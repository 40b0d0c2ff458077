//! Wall and processor time.

use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

/// The processor time of this process and of its finished children.
#[allow(unsafe_code)]
fn cpu() -> Duration {
    let of = |who| {
        let mut usage = MaybeUninit::<libc::rusage>::zeroed();
        // SAFETY: the pointer is to a whole `rusage`, and zeroes are a valid one should the call fail.
        let usage = unsafe {
            libc::getrusage(who, usage.as_mut_ptr());
            usage.assume_init()
        };
        [usage.ru_utime, usage.ru_stime].map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
    };
    [libc::RUSAGE_SELF, libc::RUSAGE_CHILDREN].into_iter().flat_map(of).sum()
}

/// What `work` gives, and its wall and processor time.
pub(crate) async fn timed<T>(work: impl IntoFuture<Output = T>) -> (T, [Duration; 2]) {
    let (started, used) = (Instant::now(), cpu());
    (work.await, [started.elapsed(), cpu() - used])
}

pub(crate) fn median_ms(samples: &[[Duration; 2]], which: usize) -> f64 {
    let mut times: Vec<_> = samples.iter().map(|sample| sample[which]).collect();
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}
