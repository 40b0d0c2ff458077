//! Causal attention, over the keys and values of all that a layer has read.

use candle_core::{CpuStorage, CustomOp1, DType, Device, Layout, Result, Shape, Tensor};
use rayon::prelude::*;

/// The cache grows by this many tokens, so that a short conversation takes little memory.
const GROWTH: usize = 512;

/// Keys or values, by head and then by position.
#[derive(Default)]
struct KvCache(Option<Tensor>);

impl KvCache {
    /// Writes `new` at the position `start`, and gives all up to its end.
    fn write(&mut self, start: usize, new: &Tensor) -> Result<Tensor> {
        let (heads, tokens, size) = new.dims3()?;
        let end = start + tokens;
        let all = match &self.0 {
            Some(all) if all.dim(1)? >= end => all.clone(),
            old => {
                let grown = Tensor::zeros((heads, end.next_multiple_of(GROWTH), size), DType::F32, &Device::Cpu)?;
                old.iter().try_for_each(|old| grown.slice_set(old, 1, 0))?;
                grown
            }
        };
        all.slice_set(new, 1, start)?;
        self.0.insert(all).narrow(1, 0, end)
    }
}

#[derive(Default)]
pub(super) struct Attention {
    keys: KvCache,
    values: KvCache,
}

impl Attention {
    /// Attends from the tokens that begin at `start`. All tensors are by head and then by token.
    pub(super) fn attend(&mut self, start: usize, queries: &Tensor, keys: &Tensor, values: &Tensor) -> Result<Tensor> {
        let keys = self.keys.write(start, keys)?;
        let values = self.values.write(start, values)?;
        let (heads, tokens, size) = queries.dims3()?;
        let key_heads = keys.dim(0)?;
        // The heads that share their keys are stacked, so that those are read once.
        let queries = queries.reshape((key_heads, (), size))?;
        let softmax = CausalSoftmax { start, tokens, scale: (size as f32).sqrt().recip() };
        let attended = (0..key_heads).into_par_iter().map(|head| {
            let scores = queries.get(head)?.matmul(&keys.get(head)?.t()?)?;
            scores.apply_op1_no_bwd(&softmax)?.matmul(&values.get(head)?)
        });
        Tensor::cat(&attended.collect::<Result<Vec<_>>>()?, 0)?.reshape((heads, tokens, size))
    }
}

/// Scales scores, hides from each token those that follow it, and takes the softmax, in one operation.
struct CausalSoftmax {
    start: usize,
    tokens: usize,
    scale: f32,
}

impl CustomOp1 for CausalSoftmax {
    fn name(&self) -> &'static str {
        "causal-softmax"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let Some((first, end)) = layout.contiguous_offsets() else { candle_core::bail!("the scores are scattered") };
        let mut scores = storage.as_slice::<f32>()?[first..end].to_vec();
        for (place, row) in scores.chunks_mut(self.start + self.tokens).enumerate() {
            let (seen, hidden) = row.split_at_mut(self.start + place % self.tokens + 1);
            let top = seen.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let mut sum = 0.0;
            for score in seen.iter_mut() {
                // The floor keeps weights out of the subnormal range, where arithmetic is very slow.
                *score = ((*score - top) * self.scale).max(-50.0).exp();
                sum += *score;
            }
            seen.iter_mut().for_each(|score| *score /= sum);
            hidden.fill(0.0);
        }
        Ok((CpuStorage::F32(scores), layout.shape().clone()))
    }
}
