//! Sixteen rows of eight-bit weights, and their product on any processor.
//!
//! The rows are interleaved, so that one load of weights serves them all and no sum is taken across a register.

use std::array;

/// The rows of a tile: two AVX2 registers of sums.
pub(super) const ROWS: usize = 16;
/// The columns that share a scale. Their sum is at most 64 × 127 × 32,767, which fits 32 bits.
pub(super) const COLUMNS: usize = 64;

/// A tile's part of [`COLUMNS`] columns.
#[repr(align(64))]
pub(super) struct Block {
    pub(super) scales: [[f32; 8]; 2],
    /// For each pair of columns, for each half of the rows, each row's two weights.
    pub(super) pairs: [[[[i8; 2]; 8]; 2]; COLUMNS / 2],
}

impl Block {
    /// Makes a block of a run of each of a tile's rows.
    #[inline(always)]
    pub(super) fn pack(runs: [&[f32; COLUMNS]; ROWS]) -> Self {
        let mut block = Self { scales: [[0.0; 8]; 2], pairs: [[[[0; 2]; 8]; 2]; COLUMNS / 2] };
        for (row, values) in runs.into_iter().enumerate() {
            let (scale, whole) = quantise(values, f32::from(i8::MAX));
            let narrow = whole.map(|weight| weight as i8);
            block.scales[row / 8][row % 8] = scale;
            block.pairs.iter_mut().zip(narrow.as_chunks().0).for_each(|(to, pair)| to[row / 8][row % 8] = *pair);
        }
        block
    }
}

/// The part of one token's input that meets one block.
pub(super) struct Input {
    pub(super) scale: f32,
    pub(super) pairs: [[i16; 2]; COLUMNS / 2],
}

impl Input {
    pub(super) fn new(values: &[f32; COLUMNS]) -> Self {
        let (scale, whole) = quantise(values, f32::from(i16::MAX));
        Self { scale, pairs: array::from_fn(|pair| [whole[2 * pair], whole[2 * pair + 1]]) }
    }
}

/// A scale, and `values` as whole multiples of it, none beyond `top`.
#[inline(always)]
fn quantise(values: &[f32; COLUMNS], top: f32) -> (f32, [i16; COLUMNS]) {
    // Adding this leaves the nearest integer in the low bits. Unlike `round` and `as`, that is vectorised everywhere.
    const ROUNDER: f32 = (3 << 22) as f32;
    let largest = f32::from_bits(values.iter().fold(0, |most, value| value.abs().to_bits().max(most)));
    let inverse = if largest > 1e-30 { top / largest } else { 0.0 };
    (largest / top, array::from_fn(|place| (values[place] * inverse + ROUNDER).to_bits() as i16))
}

/// Adds to `sums` the product of `tile` with each token's `inputs`.
pub(super) fn multiply(tile: &[Block], inputs: &[Input], sums: &mut [[f32; ROWS]]) {
    for (totals, inputs) in sums.iter_mut().zip(inputs.chunks(tile.len())) {
        for (block, input) in tile.iter().zip(inputs) {
            let mut sums = [0; ROWS];
            for (rows, [left, right]) in block.pairs.iter().zip(input.pairs) {
                for (sum, weights) in sums.iter_mut().zip(rows.as_flattened()) {
                    *sum += i32::from(weights[0]) * i32::from(left) + i32::from(weights[1]) * i32::from(right);
                }
            }
            for ((total, sum), scale) in totals.iter_mut().zip(sums).zip(block.scales.as_flattened()) {
                *total += sum as f32 * scale * input.scale;
            }
        }
    }
}
