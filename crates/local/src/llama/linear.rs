//! A matrix of weights, held in eight bits, with the fastest product that this processor has for it.

use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Module, Tensor};
use keelwork_core::Result;

#[cfg(target_arch = "x86_64")]
use super::tiles::Tiles;
use super::{failed, weights::StoredTensor};

pub(super) enum Linear {
    #[cfg(target_arch = "x86_64")]
    Tiled(Tiles),
    Portable(QMatMul),
}

impl Linear {
    pub(super) fn load(stored: &StoredTensor<'_>) -> Result<Self> {
        #[cfg(target_arch = "x86_64")]
        if let Some(tiles) = Tiles::pack(stored.rows, stored.columns, |rows| stored.values(rows))? {
            return Ok(Self::Tiled(tiles));
        }
        Self::portable(&stored.matrix()?).map_err(failed)
    }

    fn portable(matrix: &Tensor) -> candle_core::Result<Self> {
        let matrix = matrix.to_dtype(DType::F32)?;
        if !matrix.dim(1)?.is_multiple_of(GgmlDType::Q8_0.block_size()) {
            return Ok(Self::Portable(QMatMul::Tensor(matrix)));
        }
        QMatMul::from_qtensor(QTensor::quantize(&matrix, GgmlDType::Q8_0)?).map(Self::Portable)
    }

    /// `input`, a row for each token, times the transposed weights.
    pub(super) fn apply(&self, input: &Tensor) -> candle_core::Result<Tensor> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Tiled(tiles) => input.apply_op1_no_bwd(tiles),
            Self::Portable(weights) => weights.forward(input),
        }
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    fn random(rng: &mut fastrand::Rng, rows: usize, columns: usize) -> Tensor {
        let values: Vec<_> = (0..rows * columns).map(|_| rng.f32() * 2.0 - 1.0).collect();
        Tensor::from_vec(values, (rows, columns), &Device::Cpu).unwrap()
    }

    /// Every kernel that this processor has for `weights`.
    fn kernels(weights: &Tensor) -> Vec<Linear> {
        let portable = Linear::portable(weights).unwrap();
        #[cfg(target_arch = "x86_64")]
        {
            let (rows, columns) = weights.dims2().unwrap();
            let all = weights.to_vec2::<f32>().unwrap();
            if let Some(tiles) = Tiles::pack(rows, columns, |rows| Ok(all[rows].concat())).unwrap() {
                return vec![portable, Linear::Tiled(tiles)];
            }
        }
        vec![portable]
    }

    fn assert_close(input: &Tensor, weights: &Tensor) {
        let norm = |matrix: &Tensor| matrix.sqr().unwrap().sum_all().unwrap().to_scalar::<f32>().unwrap().sqrt();
        let exact = input.matmul(&weights.t().unwrap()).unwrap();
        for kernel in kernels(weights) {
            let error = norm(&(kernel.apply(input).unwrap() - &exact).unwrap());
            assert!(error <= 0.01 * norm(&exact), "{error} for {input:?} by {weights:?}");
        }
    }

    #[test]
    fn every_kernel_agrees_with_the_exact_product() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (rows, columns) in [(48, 192), (16, 64), (35, 96), (16, 40)] {
            for tokens in 1..=9 {
                assert_close(&random(&mut rng, tokens, columns), &random(&mut rng, rows, columns));
            }
        }
    }

    #[test]
    fn the_largest_values_do_not_overflow_and_zeros_stay_zero() {
        let full = |value: f32, rows| Tensor::full(value, (rows, 128), &Device::Cpu).unwrap().contiguous().unwrap();
        assert_close(&full(3000.0, 5), &full(-2.0, 16));
        assert_close(&full(0.0, 5), &full(1.0, 16));
        assert_close(&full(1.0, 5), &full(0.0, 16));
    }
}
