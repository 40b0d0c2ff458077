//! The product with eight-bit weights on AVX2, chosen at run time.
//!
//! Without VNNI, candle multiplies such weights one row by one token at a time, which makes a prompt slow. Here sixteen
//! rows are interleaved, so that each load of weights serves four tokens and no sum is taken across a register. Inputs
//! are rounded to sixteen bits, which `vpmaddwd` multiplies as fast as AVX2 multiplies eight.

use std::{array, ops::Range};

use candle_core::{CpuStorage, CustomOp1, Layout, Shape};
use keelwork_core::Result;
use pulp::{NullaryFnOnce, cast, x86::V3};
use rayon::prelude::*;

/// The rows of a tile: two registers of sums.
const ROWS: usize = 16;
/// The columns that share a scale. Their sum is at most 64 × 127 × 32,767, which fits 32 bits.
const COLUMNS: usize = 64;
/// The tokens that are multiplied together. More would not fit the registers.
const TOKENS: usize = 4;

pub(super) struct Tiles {
    simd: V3,
    rows: usize,
    columns: usize,
    /// Tile after tile, each from left to right.
    blocks: Vec<Block>,
}

#[repr(align(64))]
struct Block {
    scales: [[f32; 8]; 2],
    /// For each pair of columns, for each half of the rows, each row's two weights.
    pairs: [[[[i8; 2]; 8]; 2]; COLUMNS / 2],
}

/// The part of one token's input that meets one block.
struct Input {
    scale: f32,
    pairs: [[i16; 2]; COLUMNS / 2],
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

impl Tiles {
    /// Packs the matrix whose rows `read` gives, unless the processor or the shape does not suit.
    pub(super) fn pack(
        rows: usize,
        columns: usize,
        read: impl Fn(Range<usize>) -> Result<Vec<f32>>,
    ) -> Result<Option<Self>> {
        let Some(simd) = V3::try_new().filter(|_| rows.is_multiple_of(ROWS) && columns.is_multiple_of(COLUMNS)) else {
            return Ok(None);
        };
        let across = columns / COLUMNS;
        let mut blocks = Vec::with_capacity(rows / ROWS * across);
        for first in (0..rows).step_by(ROWS) {
            let values = read(first..first + ROWS)?;
            let runs = values.as_chunks().0;
            blocks.extend(
                (0..across).map(|place| simd.vectorize(Pack(array::from_fn(|row| &runs[row * across + place])))),
            );
        }
        Ok(Some(Self { simd, rows, columns, blocks }))
    }

    fn multiply(&self, input: &[f32]) -> Vec<f32> {
        let simd = self.simd;
        let tokens = input.len() / self.columns;
        let across = self.columns / COLUMNS;
        let inputs = input.as_chunks().0.par_iter().with_min_len(256).map(|values| {
            let (scale, whole) = quantise(values, f32::from(i16::MAX));
            Input { scale, pairs: cast(whole) }
        });
        let inputs: Vec<_> = inputs.collect();

        let mut by_tile = vec![[0.0; ROWS]; self.rows / ROWS * tokens];
        by_tile.par_chunks_mut(tokens).zip(self.blocks.par_chunks(across)).for_each(|(sums, tile)| {
            for (sums, inputs) in sums.chunks_mut(TOKENS).zip(inputs.chunks(TOKENS * across)) {
                match sums.len() {
                    1 => sums.copy_from_slice(&simd.vectorize(Product::<1> { simd, tile, inputs })),
                    2 => sums.copy_from_slice(&simd.vectorize(Product::<2> { simd, tile, inputs })),
                    3 => sums.copy_from_slice(&simd.vectorize(Product::<3> { simd, tile, inputs })),
                    _ => sums.copy_from_slice(&simd.vectorize(Product::<TOKENS> { simd, tile, inputs })),
                }
            }
        });

        let mut by_token = vec![[0.0; ROWS]; by_tile.len()];
        by_token.par_chunks_mut(self.rows / ROWS).enumerate().for_each(|(token, row)| {
            row.iter_mut().zip(by_tile[token..].iter().step_by(tokens)).for_each(|(to, from)| *to = *from);
        });
        by_token.into_flattened()
    }
}

impl CustomOp1 for Tiles {
    fn name(&self) -> &'static str {
        "tiled-matmul"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> candle_core::Result<(CpuStorage, Shape)> {
        let (tokens, columns) = layout.shape().dims2()?;
        let Some((start, end)) = layout.contiguous_offsets().filter(|_| tokens > 0 && columns == self.columns) else {
            candle_core::bail!("{layout:?} is not whole rows of {} values", self.columns)
        };
        let product = self.multiply(&storage.as_slice()?[start..end]);
        Ok((CpuStorage::F32(product), (tokens, self.rows).into()))
    }
}

// These two are not closures because only `#[inline(always)]` is sure to compile them with the features of `V3`.

/// Makes a block of a run of each of a tile's rows.
struct Pack<'a>([&'a [f32; COLUMNS]; ROWS]);

impl NullaryFnOnce for Pack<'_> {
    type Output = Block;

    #[inline(always)]
    fn call(self) -> Block {
        let mut block = Block { scales: [[0.0; 8]; 2], pairs: [[[[0; 2]; 8]; 2]; COLUMNS / 2] };
        for (row, values) in self.0.into_iter().enumerate() {
            let (scale, whole) = quantise(values, f32::from(i8::MAX));
            let pairs: [[i8; 2]; COLUMNS / 2] = cast(array::from_fn::<_, COLUMNS, _>(|place| whole[place] as i8));
            block.scales[row / 8][row % 8] = scale;
            block.pairs.iter_mut().zip(pairs).for_each(|(to, pair)| to[row / 8][row % 8] = pair);
        }
        block
    }
}

/// Multiplies one tile by the inputs of `N` tokens.
struct Product<'a, const N: usize> {
    simd: V3,
    tile: &'a [Block],
    inputs: &'a [Input],
}

impl<const N: usize> NullaryFnOnce for Product<'_, N> {
    type Output = [[f32; ROWS]; N];

    #[inline(always)]
    fn call(self) -> Self::Output {
        let Self { simd: V3 { avx, avx2, fma, .. }, tile, inputs } = self;
        let mut totals = [[avx._mm256_setzero_ps(); 2]; N];
        for (place, block) in tile.iter().enumerate() {
            let inputs: [_; N] = array::from_fn(|token| &inputs[token * tile.len() + place]);
            let mut sums = [[avx._mm256_setzero_si256(); 2]; N];
            for (pair, [upper, lower]) in block.pairs.iter().enumerate() {
                let weights = [avx2._mm256_cvtepi8_epi16(cast(*upper)), avx2._mm256_cvtepi8_epi16(cast(*lower))];
                for (sums, input) in sums.iter_mut().zip(inputs) {
                    let values = avx._mm256_set1_epi32(cast(input.pairs[pair]));
                    sums[0] = avx2._mm256_add_epi32(sums[0], avx2._mm256_madd_epi16(weights[0], values));
                    sums[1] = avx2._mm256_add_epi32(sums[1], avx2._mm256_madd_epi16(weights[1], values));
                }
            }
            for ((totals, sums), input) in totals.iter_mut().zip(sums).zip(inputs) {
                for ((total, sum), scales) in totals.iter_mut().zip(sums).zip(block.scales) {
                    let scale = avx._mm256_mul_ps(cast(scales), avx._mm256_set1_ps(input.scale));
                    *total = fma._mm256_fmadd_ps(avx._mm256_cvtepi32_ps(sum), scale, *total);
                }
            }
        }
        totals.map(cast)
    }
}
