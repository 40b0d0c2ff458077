//! A model's `config.json`.

use std::{f32::consts::TAU, path::Path};

use keelwork_core::{Result, json};
use serde::Deserialize;
use serde_json::Value;

use crate::fault::{damaged, unsupported};
use crate::folder;

/// No dimension of a real model comes near this, and products of two stay far from overflow.
const MAX_DIMENSION: usize = 1 << 24;

#[derive(Deserialize)]
pub(crate) struct Config {
    pub(crate) vocab_size: usize,
    pub(crate) max_position_embeddings: usize,
    pub(super) hidden_size: usize,
    pub(super) intermediate_size: usize,
    pub(super) num_hidden_layers: usize,
    pub(super) num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    pub(super) rms_norm_eps: f32,
    #[serde(default)]
    pub(super) tie_word_embeddings: bool,
    rope_theta: Option<f32>,
    rope_scaling: Option<Rope>,
    /// Where release 5 of `transformers` puts the two above.
    rope_parameters: Option<Rope>,
    eos_token_id: Option<Ids>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f32>,
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: f32,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Ids {
    One(u32),
    Many(Vec<u32>),
}

impl Config {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(folder::CONFIG);
        let value: Value = folder::json(&path)?;
        if let Some(cause) = departure(&value) {
            return Err(unsupported(cause));
        }
        let config: Self = json::read(&value).map_err(|cause| damaged(&path, cause))?;
        if let Some(kind) = config.rope().map(Rope::kind).filter(|kind| !["default", "linear", "llama3"].contains(kind))
        {
            return Err(unsupported(format!("its RoPE scaling type {kind:?} is not supported")));
        }
        if !config.is_coherent() {
            return Err(damaged(&path, "its dimensions are inconsistent"));
        }
        Ok(config)
    }

    fn is_coherent(&self) -> bool {
        let heads = self.num_attention_heads;
        let key_heads = self.key_heads();
        let widths = [self.vocab_size, self.hidden_size, self.intermediate_size, heads, key_heads, self.head_size()];
        let counts = [self.num_hidden_layers, self.max_position_embeddings];
        widths.iter().chain(&counts).all(|size| (1..=MAX_DIMENSION).contains(size))
            && heads.is_multiple_of(key_heads)
            && self.head_size().is_multiple_of(2)
    }

    pub(super) fn key_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub(super) fn head_size(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads.max(1))
    }

    /// The tokens that end a reply.
    pub(crate) fn stops(&self) -> &[u32] {
        match &self.eos_token_id {
            Some(Ids::One(id)) => std::slice::from_ref(id),
            Some(Ids::Many(ids)) => ids,
            None => &[],
        }
    }

    fn rope(&self) -> Option<&Rope> {
        self.rope_scaling.as_ref().or(self.rope_parameters.as_ref())
    }

    /// The angle by which each pair of a head's values turns from one position to the next.
    pub(super) fn frequencies(&self) -> Vec<f32> {
        let theta = self.rope_theta.or(self.rope().and_then(|rope| rope.rope_theta)).unwrap_or(10_000.0);
        let size = self.head_size();
        let plain = (0..size).step_by(2).map(|place| theta.powf(place as f32 / size as f32).recip());
        plain.map(|frequency| self.rope().map_or(frequency, |rope| rope.scale(frequency))).collect()
    }
}

impl Rope {
    fn kind(&self) -> &str {
        self.rope_type.as_deref().or(self.r#type.as_deref()).unwrap_or("default")
    }

    fn scale(&self, frequency: f32) -> f32 {
        match self.kind() {
            "linear" => frequency / self.factor,
            // Pairs that turn often within the original window are kept, slow ones are stretched, and the rest blend.
            "llama3" => {
                let turns = self.original_max_position_embeddings * frequency / TAU;
                let kept = (turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor);
                let kept = kept.clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / self.factor)
            }
            _ => frequency,
        }
    }
}

/// How `config` differs from the one architecture that is implemented, if it does.
fn departure(config: &Value) -> Option<String> {
    let kind = &config["model_type"];
    let activation = &config["hidden_act"];
    if kind != "llama" {
        Some(format!("its `model_type` is {kind}, not \"llama\""))
    } else if !activation.is_null() && activation != "silu" {
        Some(format!("its `hidden_act` is {activation}, not \"silu\""))
    } else if config["attention_bias"] == true || config["mlp_bias"] == true {
        Some("its layers have biases".into())
    } else {
        (!config["quantization_config"].is_null()).then(|| "its weights are already quantised".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn llama3_scaling_keeps_fast_pairs_stretches_slow_ones_and_blends_between() {
        let rope = r#"{"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192}"#;
        let rope: Rope = serde_json::from_str(rope).unwrap();
        for (wavelength, ratio) in [(2000.0, 1.0), (9000.0, 1.0 / 32.0), (4096.0, 1.0 / 3.0 + 2.0 / 3.0 / 32.0)] {
            let frequency = TAU / wavelength;
            assert!((rope.scale(frequency) / frequency - ratio).abs() < 1e-5, "{wavelength}");
        }
    }
}
