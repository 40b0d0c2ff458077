//! The product of a tile on AVX2, chosen at run time.
//!
//! Inputs have sixteen bits, which `vpmaddwd` multiplies as fast as AVX2 multiplies eight.

use std::array;

use pulp::{NullaryFnOnce, cast, x86::V3};

use super::tile::{Block, COLUMNS, Input, ROWS};

/// The tokens that are multiplied together. More would not fit the registers.
const TOKENS: usize = 4;

/// As [`Block::pack`].
pub(super) fn pack(simd: V3, runs: [&[f32; COLUMNS]; ROWS]) -> Block {
    simd.vectorize(Pack(runs))
}

/// As [`multiply`](super::tile::multiply).
pub(super) fn multiply(simd: V3, tile: &[Block], inputs: &[Input], sums: &mut [[f32; ROWS]]) {
    for (sums, inputs) in sums.chunks_mut(TOKENS).zip(inputs.chunks(TOKENS * tile.len())) {
        match sums.len() {
            1 => sums.copy_from_slice(&simd.vectorize(Product::<1> { simd, tile, inputs })),
            2 => sums.copy_from_slice(&simd.vectorize(Product::<2> { simd, tile, inputs })),
            3 => sums.copy_from_slice(&simd.vectorize(Product::<3> { simd, tile, inputs })),
            _ => sums.copy_from_slice(&simd.vectorize(Product::<TOKENS> { simd, tile, inputs })),
        }
    }
}

// These two are not closures because only `#[inline(always)]` is sure to compile them with the features of `V3`.

struct Pack<'a>([&'a [f32; COLUMNS]; ROWS]);

impl NullaryFnOnce for Pack<'_> {
    type Output = Block;

    #[inline(always)]
    fn call(self) -> Block {
        Block::pack(self.0)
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
