//! The Llama architecture on candle.
//!
//! `candle-transformers` has one too, but it cannot cut its cache back to a prefix, and its quantised form needs GGUF.

mod attention;
mod config;
mod linear;
#[cfg(target_arch = "x86_64")]
mod tiles;
mod weights;

use std::path::Path;

use attention::Attention;
use candle_core::{DType, Device, Tensor};
use candle_nn::{ops::rms_norm, rotary_emb::rope};
pub(crate) use config::Config;
use keelwork_core::{Error, Result, model::ModelErrorKind};
use linear::Linear;
use rayon::prelude::*;
use weights::Weights;

use crate::network::Network;

pub(crate) struct Llama {
    embeddings: Tensor,
    layers: Vec<Layer>,
    norm: Tensor,
    head: Linear,
    frequencies: Tensor,
    epsilon: f32,
}

struct Layer {
    attention_norm: Tensor,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    attention: Attention,
    mlp_norm: Tensor,
    gate: Linear,
    up: Linear,
    down: Linear,
}

/// Where a run of tokens stands in the sequence.
struct Positions {
    start: usize,
    cos: Tensor,
    sin: Tensor,
}

fn failed(cause: candle_core::Error) -> Error {
    ModelErrorKind::Server.error(format!("the local model's arithmetic failed: {cause}")).with_source(cause)
}

impl Llama {
    pub(crate) fn load(folder: &Path, config: &Config) -> Result<Self> {
        let weights = Weights::open(folder)?;
        let table = [config.vocab_size, config.hidden_size];
        let embeddings = weights.get("model.embed_tokens.weight", &table)?;
        let head = if config.tie_word_embeddings { None } else { Some(weights.get("lm_head.weight", &table)?) };
        let layers = (0..config.num_hidden_layers).into_par_iter().map(|place| Layer::load(&weights, config, place));
        let (ends, layers) = rayon::join(
            || Ok::<_, Error>((embeddings.matrix()?, Linear::load(head.as_ref().unwrap_or(&embeddings))?)),
            || layers.collect::<Result<Vec<_>>>(),
        );
        let (embeddings, head) = ends?;
        let layers = layers?;
        let norm = weights.get("model.norm.weight", &[config.hidden_size])?.vector()?;
        let frequencies = Tensor::new(config.frequencies(), &Device::Cpu).map_err(failed)?;
        Ok(Self { embeddings, layers, norm, head, frequencies, epsilon: config.rms_norm_eps })
    }

    fn forward(&mut self, start: usize, tokens: &[u32]) -> candle_core::Result<Vec<f32>> {
        let places = Tensor::from_iter((start..start + tokens.len()).map(|place| place as f32), &Device::Cpu)?;
        let angles = places.unsqueeze(1)?.broadcast_mul(&self.frequencies)?;
        let positions = Positions { start, cos: angles.cos()?, sin: angles.sin()? };
        let mut state = self.embeddings.index_select(&Tensor::new(tokens, &Device::Cpu)?, 0)?.to_dtype(DType::F32)?;
        for layer in &mut self.layers {
            state = layer.forward(&state, &positions, self.epsilon)?;
        }
        let last = rms_norm(&state.narrow(0, tokens.len() - 1, 1)?, &self.norm, self.epsilon)?;
        self.head.apply(&last)?.squeeze(0)?.to_vec1()
    }
}

impl Network for Llama {
    fn read(&mut self, start: usize, tokens: &[u32]) -> Result<Vec<f32>> {
        self.forward(start, tokens).map_err(failed)
    }
}

impl Layer {
    fn load(weights: &Weights, config: &Config, place: usize) -> Result<Self> {
        let get = |name: &str, shape: &[usize]| weights.get(&format!("model.layers.{place}.{name}.weight"), shape);
        let linear = |name: &str, rows: usize, columns: usize| Linear::load(&get(name, &[rows, columns])?);
        let width = config.hidden_size;
        let inner = config.intermediate_size;
        let [queries, keys] = [config.num_attention_heads, config.key_heads()].map(|heads| heads * config.head_size());
        Ok(Self {
            attention_norm: get("input_layernorm", &[width])?.vector()?,
            query: linear("self_attn.q_proj", queries, width)?,
            key: linear("self_attn.k_proj", keys, width)?,
            value: linear("self_attn.v_proj", keys, width)?,
            output: linear("self_attn.o_proj", width, queries)?,
            attention: Attention::default(),
            mlp_norm: get("post_attention_layernorm", &[width])?.vector()?,
            gate: linear("mlp.gate_proj", inner, width)?,
            up: linear("mlp.up_proj", inner, width)?,
            down: linear("mlp.down_proj", width, inner)?,
        })
    }

    fn forward(&mut self, state: &Tensor, positions: &Positions, epsilon: f32) -> candle_core::Result<Tensor> {
        let Positions { start, cos, sin } = positions;
        let (tokens, pairs) = cos.dims2()?;
        let input = rms_norm(state, &self.attention_norm, epsilon)?;
        let by_head = |of: &Linear| of.apply(&input)?.reshape((tokens, (), 2 * pairs))?.transpose(0, 1)?.contiguous();
        let turned = |of: &Linear| rope(&by_head(of)?.unsqueeze(0)?, cos, sin)?.squeeze(0);
        let queries = turned(&self.query)?;
        let keys = turned(&self.key)?;
        let values = by_head(&self.value)?;
        let attended = self.attention.attend(*start, &queries, &keys, &values)?;
        let state = (state + self.output.apply(&attended.transpose(0, 1)?.reshape((tokens, ()))?)?)?;

        let input = rms_norm(&state, &self.mlp_norm, epsilon)?;
        let inner = (self.gate.apply(&input)?.silu()? * self.up.apply(&input)?)?;
        state + self.down.apply(&inner)?
    }
}
