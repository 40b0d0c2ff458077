//! A matrix of weights, held in eight bits, with the fastest product that this processor has for it.

use std::{array, borrow::Cow, ops::Range};

use keelwork_core::Result;
use rayon::prelude::*;

#[cfg(target_arch = "x86_64")]
use super::avx2;
use super::tile::{self, Block, COLUMNS, Input, ROWS};
use super::weights::StoredTensor;

pub(super) struct Linear {
    kernel: Kernel,
    rows: usize,
    columns: usize,
    /// Tile after tile, each from left to right. Zeros fill the last of each.
    blocks: Vec<Block>,
}

#[derive(Clone, Copy)]
enum Kernel {
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    Portable,
}

impl Kernel {
    fn fastest() -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = pulp::x86::V3::try_new() {
            return Self::Avx2(simd);
        }
        Self::Portable
    }

    fn pack(self, runs: [&[f32; COLUMNS]; ROWS]) -> Block {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => avx2::pack(simd, runs),
            Self::Portable => Block::pack(runs),
        }
    }

    fn multiply(self, tile: &[Block], inputs: &[Input], sums: &mut [[f32; ROWS]]) {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => avx2::multiply(simd, tile, inputs, sums),
            Self::Portable => tile::multiply(tile, inputs, sums),
        }
    }
}

impl Linear {
    pub(super) fn load(stored: &StoredTensor<'_>) -> Result<Self> {
        Self::pack(Kernel::fastest(), stored.rows, stored.columns, |rows| stored.values(rows))
    }

    /// Packs the matrix whose rows `read` gives.
    fn pack(
        kernel: Kernel,
        rows: usize,
        columns: usize,
        read: impl Fn(Range<usize>) -> Result<Vec<f32>>,
    ) -> Result<Self> {
        let across = columns.div_ceil(COLUMNS);
        let mut blocks = Vec::with_capacity(rows.div_ceil(ROWS) * across);
        for first in (0..rows).step_by(ROWS) {
            let values = read(first..rows.min(first + ROWS))?;
            let values = padded(&values, columns);
            let run = |row, place| values.as_chunks().0.get(row * across + place).unwrap_or(&[0.0; COLUMNS]);
            blocks.extend((0..across).map(|place| kernel.pack(array::from_fn(|row| run(row, place)))));
        }
        Ok(Self { kernel, rows, columns, blocks })
    }

    /// `input`, a row for each token, times the transposed weights.
    pub(super) fn apply(&self, input: &[f32]) -> Vec<f32> {
        let tokens = input.len() / self.columns;
        let across = self.columns.div_ceil(COLUMNS);
        let input = padded(input, self.columns);
        let inputs: Vec<_> = input.as_chunks().0.par_iter().with_min_len(256).map(Input::new).collect();

        let mut by_tile = vec![[0.0; ROWS]; self.rows.div_ceil(ROWS) * tokens];
        let tiles = by_tile.par_chunks_mut(tokens).zip(self.blocks.par_chunks(across));
        tiles.for_each(|(sums, tile)| self.kernel.multiply(tile, &inputs, sums));

        let mut by_token = vec![0.0; self.rows * tokens];
        by_token.par_chunks_mut(self.rows).enumerate().for_each(|(token, row)| {
            for (to, from) in row.chunks_mut(ROWS).zip(by_tile[token..].iter().step_by(tokens)) {
                to.copy_from_slice(&from[..to.len()]);
            }
        });
        by_token
    }
}

/// `values`, with zeros after each row of `columns` until it fills whole blocks.
fn padded(values: &[f32], columns: usize) -> Cow<'_, [f32]> {
    let zeros = &[0.0; COLUMNS][..columns.next_multiple_of(COLUMNS) - columns];
    if zeros.is_empty() {
        return Cow::Borrowed(values);
    }
    values.chunks(columns).flat_map(|row| row.iter().chain(zeros).copied()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(input: &[f32], weights: &[f32], columns: usize) {
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let by_row = |token| weights.chunks(columns).map(move |row| dot(token, row));
        let exact: Vec<_> = input.chunks(columns).flat_map(by_row).collect();
        let read = |rows: Range<usize>| Ok(weights[rows.start * columns..rows.end * columns].to_vec());
        for kernel in [Kernel::Portable, Kernel::fastest()] {
            let product = Linear::pack(kernel, weights.len() / columns, columns, read).unwrap().apply(input);
            assert_eq!(product.len(), exact.len());
            let errors: Vec<_> = product.iter().zip(&exact).map(|(got, exact)| got - exact).collect();
            let error = dot(&errors, &errors).sqrt();
            assert!(error <= 0.01 * dot(&exact, &exact).sqrt(), "{error} with {columns} columns");
        }
    }

    #[test]
    fn every_kernel_agrees_with_the_exact_product() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut random = |count| (0..count).map(|_| rng.f32() * 2.0 - 1.0).collect::<Vec<_>>();
        for (rows, columns) in [(48, 192), (16, 64), (35, 96), (16, 40)] {
            for tokens in 1..=9 {
                assert_close(&random(tokens * columns), &random(rows * columns), columns);
            }
        }
    }

    #[test]
    fn the_largest_values_do_not_overflow_and_zeros_stay_zero() {
        for (input, weight) in [(3000.0, -2.0), (0.0, 1.0), (1.0, 0.0)] {
            assert_close(&[input; 5 * 128], &[weight; 16 * 128], 128);
        }
    }
}
