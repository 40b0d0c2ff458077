//! Choosing the next token.

/// A token drawn by its logit. `chance` is from 0 to 1. At a temperature of 0 it is the likeliest. There is none if no
/// logit is finite.
pub(super) fn sample(logits: &[f32], temperature: f64, chance: f64) -> Option<u32> {
    let candidates = || (0..).zip(logits.iter().copied()).filter(|(_, logit)| logit.is_finite());
    let (best, top) = candidates().max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    if temperature <= 0.0 {
        return Some(best);
    }
    let weights = || candidates().map(|(token, logit)| (token, (f64::from(logit - top) / temperature).exp()));
    let mut left = chance * weights().map(|(_, weight)| weight).sum::<f64>();
    let drawn = weights().find(|(_, weight)| {
        left -= weight;
        left < 0.0
    });
    Some(drawn.map_or(best, |(token, _)| token))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_drawn_in_proportion_and_masked_ones_never() {
        let logits = [f32::NEG_INFINITY, 1f32.ln(), f32::NAN, 3f32.ln()];
        let drawn =
            |temperature| [0.0, 0.09, 0.11, 0.24, 0.26, 1.0].map(|it| sample(&logits, temperature, it).unwrap());
        assert_eq!(drawn(0.0), [3; 6]);
        assert_eq!(drawn(1.0), [1, 1, 1, 1, 3, 3]);
        assert_eq!(drawn(0.5), [1, 1, 3, 3, 3, 3]);
        assert_eq!(sample(&[f32::NAN], 1.0, 0.5), None);
    }
}
