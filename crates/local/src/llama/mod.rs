//! The Llama architecture. Each slice of numbers has a row for each token.
//!
//! No tensor library is used. `candle-transformers` cannot cut its cache back to a prefix, candle's eight-bit product is
//! slow on a prompt, and optimising the rest of candle took a quarter of the command's whole build.

mod attention;
#[cfg(target_arch = "x86_64")]
mod avx2;
mod config;
mod linear;
mod tile;
mod weights;

use std::path::Path;

use attention::{Attention, dot};
pub(crate) use config::Config;
use keelwork_core::{Error, Result, model::ModelErrorKind};
use linear::Linear;
use rayon::prelude::*;
use weights::{Table, Weights};

use crate::network::Network;

pub(crate) struct Llama {
    embeddings: Table,
    layers: Vec<Layer>,
    norm: Norm,
    head: Linear,
    frequencies: Vec<f32>,
}

struct Layer {
    attention_norm: Norm,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    attention: Attention,
    mlp_norm: Norm,
    gate: Linear,
    up: Linear,
    down: Linear,
}

/// Scales each row by its root mean square, and then by learned weights.
struct Norm {
    weights: Vec<f32>,
    epsilon: f32,
}

/// Where a run of tokens stands in the sequence.
struct Positions {
    start: usize,
    /// For each token, the sine and cosine by which each pair of a head's values turns.
    turns: Vec<Vec<(f32, f32)>>,
}

impl Llama {
    pub(crate) fn load(folder: &Path, config: &Config) -> Result<Self> {
        let weights = Weights::open(folder)?;
        let table = [config.vocab_size, config.hidden_size];
        let embeddings = weights.get("model.embed_tokens.weight", &table)?;
        let head = if config.tie_word_embeddings { None } else { Some(weights.get("lm_head.weight", &table)?) };
        let layers = (0..config.num_hidden_layers).into_par_iter().map(|place| Layer::load(&weights, config, place));
        let (ends, layers) = rayon::join(
            || Ok::<_, Error>((embeddings.table()?, Linear::load(head.as_ref().unwrap_or(&embeddings))?)),
            || layers.collect::<Result<Vec<_>>>(),
        );
        let (embeddings, head) = ends?;
        let layers = layers?;
        let norm = Norm::load(&weights, config, "model.norm.weight")?;
        Ok(Self { embeddings, layers, norm, head, frequencies: config.frequencies() })
    }
}

impl Network for Llama {
    fn read(&mut self, start: usize, tokens: &[u32]) -> Result<Vec<f32>> {
        let mut state = Vec::new();
        for token in tokens {
            let unknown = || ModelErrorKind::Server.error(format!("the local model has no weights for token {token}"));
            state.extend(self.embeddings.row(*token as usize).ok_or_else(unknown)?);
        }
        let positions = Positions::new(start, tokens.len(), &self.frequencies);
        for layer in &mut self.layers {
            layer.forward(&mut state, &positions);
        }
        let last = &state[state.len() - self.norm.weights.len()..];
        Ok(self.head.apply(&self.norm.apply(last)))
    }
}

impl Layer {
    fn load(weights: &Weights, config: &Config, place: usize) -> Result<Self> {
        let full_name = |name: &str| format!("model.layers.{place}.{name}.weight");
        let linear = |name, rows, columns| Linear::load(&weights.get(&full_name(name), &[rows, columns])?);
        let width = config.hidden_size;
        let inner = config.intermediate_size;
        let [queries, keys] = [config.num_attention_heads, config.key_heads()].map(|heads| heads * config.head_size());
        Ok(Self {
            attention_norm: Norm::load(weights, config, &full_name("input_layernorm"))?,
            query: linear("self_attn.q_proj", queries, width)?,
            key: linear("self_attn.k_proj", keys, width)?,
            value: linear("self_attn.v_proj", keys, width)?,
            output: linear("self_attn.o_proj", width, queries)?,
            attention: Attention::new(config.key_heads(), config.head_size()),
            mlp_norm: Norm::load(weights, config, &full_name("post_attention_layernorm"))?,
            gate: linear("mlp.gate_proj", inner, width)?,
            up: linear("mlp.up_proj", inner, width)?,
            down: linear("mlp.down_proj", width, inner)?,
        })
    }

    fn forward(&mut self, state: &mut [f32], positions: &Positions) {
        let input = self.attention_norm.apply(state);
        let queries = positions.rotate(self.query.apply(&input));
        let keys = positions.rotate(self.key.apply(&input));
        let attended = self.attention.attend(positions.start, &queries, &keys, &self.value.apply(&input));
        add(state, &self.output.apply(&attended));

        let input = self.mlp_norm.apply(state);
        let mut inner = self.up.apply(&input);
        let gated = inner.par_iter_mut().zip(self.gate.apply(&input)).with_min_len(8192);
        gated.for_each(|(value, gate)| *value *= gate / (1.0 + (-gate).exp()));
        add(state, &self.down.apply(&inner));
    }
}

fn add(state: &mut [f32], change: &[f32]) {
    state.iter_mut().zip(change).for_each(|(value, change)| *value += change);
}

impl Norm {
    fn load(weights: &Weights, config: &Config, name: &str) -> Result<Self> {
        Ok(Self { weights: weights.get(name, &[config.hidden_size])?.values(0..1)?, epsilon: config.rms_norm_eps })
    }

    fn apply(&self, state: &[f32]) -> Vec<f32> {
        let mut scaled = Vec::with_capacity(state.len());
        for row in state.chunks(self.weights.len()) {
            let root = (dot(row, row) / row.len() as f32 + self.epsilon).sqrt();
            scaled.extend(row.iter().zip(&self.weights).map(|(value, weight)| value / root * weight));
        }
        scaled
    }
}

impl Positions {
    fn new(start: usize, tokens: usize, frequencies: &[f32]) -> Self {
        let turns_at = |place| frequencies.iter().map(|frequency| (place as f32 * frequency).sin_cos()).collect();
        Self { start, turns: (start..start + tokens).map(turns_at).collect() }
    }

    /// Turns each value in the first half of a head with its partner in the second half.
    fn rotate(&self, mut values: Vec<f32>) -> Vec<f32> {
        let width = values.len() / self.turns.len();
        for (row, turns) in values.chunks_mut(width).zip(&self.turns) {
            for head in row.chunks_mut(2 * turns.len()) {
                let (firsts, seconds) = head.split_at_mut(turns.len());
                for ((first, second), (sin, cos)) in firsts.iter_mut().zip(seconds).zip(turns) {
                    let turned = *first * cos - *second * sin;
                    *second = *first * sin + *second * cos;
                    *first = turned;
                }
            }
        }
        values
    }
}
