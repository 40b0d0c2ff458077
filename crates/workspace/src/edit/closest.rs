//! The lines of a file that are most like some text that is not in it.

/// The most lines compared and shown.
const MAX_LINES: usize = 20;
const MAX_LINE_BYTES: usize = 240;

/// The set of a line's pairs of adjacent bytes, hashed into 256 bits. Comparing two takes constant time.
#[derive(Clone, Copy, Default)]
struct Signature([u128; 2]);

impl Signature {
    fn of(line: &str) -> Self {
        let mut signature = Self::default();
        let mut last = 0u8;
        for byte in line.trim().bytes().take(MAX_LINE_BYTES) {
            let bit = last.wrapping_mul(31).wrapping_add(byte);
            signature.0[usize::from(bit >> 7)] |= 1 << (bit & 127);
            last = byte;
        }
        signature
    }

    /// How many pairs both have, and how many either has.
    fn overlap(self, other: Self) -> (u32, u32) {
        let halves = self.0.into_iter().zip(other.0);
        halves.fold((0, 0), |(both, either), (a, b)| (both + (a & b).count_ones(), either + (a | b).count_ones()))
    }
}

/// The number of the first of the closest lines, and the lines. `None` if none is at all alike.
pub(super) fn lines(text: &str, wanted: &str) -> Option<(usize, String)> {
    let wanted: Vec<_> = wanted.trim().lines().take(MAX_LINES).map(Signature::of).collect();
    let mut window = std::collections::VecDeque::new();
    let mut best = None;
    let mut best_score = 0.15;
    // Blank lines are added so that a window may hang over the end.
    let padded = text.lines().chain(std::iter::repeat_n("", wanted.len().checked_sub(1)?));
    for (place, line) in padded.enumerate() {
        window.push_back(Signature::of(line));
        if window.len() < wanted.len() {
            continue;
        }
        let overlaps = window.iter().zip(&wanted).map(|(line, wanted)| line.overlap(*wanted));
        let (both, either) = overlaps.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        let score = f64::from(both) / f64::from(either.max(1));
        if score > best_score {
            best = Some(place + 1 - wanted.len());
            best_score = score;
        }
        window.pop_front();
    }
    let first = best?.saturating_sub(1);
    let shown = text.lines().skip(first).take(wanted.len() + 2);
    let shown: Vec<_> = shown.map(|line| &line[..line.floor_char_boundary(MAX_LINE_BYTES)]).collect();
    Some((first + 1, shown.join("\n")))
}
