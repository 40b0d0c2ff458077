//! Causal attention, over the keys and values of all that a layer has read.

use rayon::prelude::*;

pub(super) struct Attention {
    /// The number of values in a head.
    size: usize,
    caches: Vec<KvCache>,
}

/// What one key head has read, position after position.
#[derive(Clone, Default)]
struct KvCache {
    keys: Vec<f32>,
    values: Vec<f32>,
}

impl Attention {
    pub(super) fn new(key_heads: usize, size: usize) -> Self {
        Self { size, caches: vec![KvCache::default(); key_heads] }
    }

    /// Attends from the tokens that begin at `start`. Arguments and result are by token and then by head.
    pub(super) fn attend(&mut self, start: usize, queries: &[f32], keys: &[f32], values: &[f32]) -> Vec<f32> {
        let size = self.size;
        let key_heads = self.caches.len();
        for (head, cache) in self.caches.iter_mut().enumerate() {
            for (cached, new) in [(&mut cache.keys, keys), (&mut cache.values, values)] {
                cached.truncate(start * size);
                new.chunks(size).skip(head).step_by(key_heads).for_each(|row| cached.extend_from_slice(row));
            }
        }

        let heads_per_key = queries.len() / keys.len();
        let mut attended = vec![0.0; queries.len()];
        attended.par_chunks_mut(size).zip(queries.par_chunks(size)).enumerate().for_each(|(place, (sum, query))| {
            let token = place / heads_per_key / key_heads;
            let cache = &self.caches[place / heads_per_key % key_heads];
            let seen = &cache.keys[..(start + token + 1) * size];
            let scores = seen.chunks(size).map(|key| dot(query, key)).collect();
            for (weight, value) in softmax(scores, (size as f32).sqrt().recip()).iter().zip(cache.values.chunks(size)) {
                sum.iter_mut().zip(value).for_each(|(sum, value)| *sum += weight * value);
            }
        });
        attended
    }
}

/// It keeps several sums apart, so that the compiler may vectorise them.
pub(super) fn dot(left: &[f32], right: &[f32]) -> f32 {
    let (left, left_rest) = left.as_chunks::<16>();
    let (right, right_rest) = right.as_chunks::<16>();
    let mut sums = [0.0; 16];
    for (left, right) in left.iter().zip(right) {
        sums = std::array::from_fn(|lane| sums[lane] + left[lane] * right[lane]);
    }
    sums.iter().sum::<f32>() + left_rest.iter().zip(right_rest).map(|(left, right)| left * right).sum::<f32>()
}

fn softmax(mut scores: Vec<f32>, scale: f32) -> Vec<f32> {
    let top = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let mut sum = 0.0;
    for score in &mut scores {
        // The floor keeps weights out of the subnormal range, where arithmetic is very slow.
        *score = ((*score - top) * scale).max(-50.0).exp();
        sum += *score;
    }
    scores.iter_mut().for_each(|score| *score /= sum);
    scores
}
