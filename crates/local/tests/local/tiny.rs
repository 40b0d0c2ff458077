//! A Llama of two layers with random weights, whose tokens are single bytes.

use std::{collections::BTreeMap, fs};

use serde_json::{Map, Value, json};
use tempfile::TempDir;

/// Files by name.
pub(crate) type Files = BTreeMap<String, Vec<u8>>;
pub(crate) type Tensors = Vec<(String, Vec<usize>, Vec<f32>)>;

pub(crate) const TEMPLATE: &str = "{% for message in messages %}<|start|>{{ message.role }}:{{ message.content }}<|end|>\
                                   {% endfor %}<|start|>assistant:";

pub(crate) fn files() -> Files {
    let config = json!({
        "model_type": "llama", "vocab_size": 272, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-5, "max_position_embeddings": 2048,
    });
    let chat = json!({"eos_token": {"content": "<|end|>"}, "chat_template": TEMPLATE});
    let texts = [("config.json", config), ("tokenizer.json", tokenizer()), ("tokenizer_config.json", chat)];
    let texts = texts.map(|(name, value)| (name.to_owned(), format!("{value:#}").into_bytes()));
    texts.into_iter().chain([("model.safetensors".into(), safetensors(&tensors(), "BF16"))]).collect()
}

/// A folder that holds `files`, and the name of its model.
pub(crate) fn saved(files: &Files) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let name = format!("local:{}", folder.path().display());
    (folder, name)
}

fn tokenizer() -> Value {
    // Byte-level vocabularies write the bytes that do not print as the characters from 256 on.
    let mut stand_ins = '\u{100}'..;
    let letters = (0..=255u8).map(|byte| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => char::from(byte),
        _ => stand_ins.next().unwrap(),
    });
    let vocab: Map<_, _> = letters.zip(0..).map(|(letter, id)| (letter.to_string(), json!(id))).collect();
    let added =
        [(256, "<|start|>", true), (257, "<|end|>", true), (258, "So far", false)].map(|(id, text, special)| {
            json!({"id": id, "content": text, "special": special,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
        });
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    json!({"version": "1.0", "added_tokens": added, "pre_tokenizer": bytes, "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocab, "merges": []}})
}

/// Each value is exact in all three formats.
pub(crate) fn tensors() -> Tensors {
    let layer: [(_, &[usize]); 9] = [
        ("input_layernorm", &[64]),
        ("post_attention_layernorm", &[64]),
        ("self_attn.q_proj", &[64, 64]),
        ("self_attn.k_proj", &[32, 64]),
        ("self_attn.v_proj", &[32, 64]),
        ("self_attn.o_proj", &[64, 64]),
        ("mlp.gate_proj", &[128, 64]),
        ("mlp.up_proj", &[128, 64]),
        ("mlp.down_proj", &[64, 128]),
    ];
    let ends: [(_, &[usize]); 3] = [("model.embed_tokens", &[272, 64]), ("model.norm", &[64]), ("lm_head", &[272, 64])];
    let layers = (0..2).flat_map(|place| layer.map(|(name, shape)| (format!("model.layers.{place}.{name}"), shape)));
    let mut rng = fastrand::Rng::with_seed(7);
    let filled = layers.chain(ends.map(|(name, shape)| (name.to_owned(), shape))).map(|(name, shape)| {
        let value = |_| if shape.len() == 1 { 1.0 } else { f32::from(rng.i8(..)) / 256.0 };
        (format!("{name}.weight"), shape.to_vec(), (0..shape.iter().product::<usize>()).map(value).collect())
    });
    filled.collect()
}

pub(crate) fn safetensors(tensors: &[(String, Vec<usize>, Vec<f32>)], dtype: &str) -> Vec<u8> {
    let (mut header, mut data) = (Map::new(), Vec::<u8>::new());
    for (name, shape, values) in tensors {
        let start = data.len();
        values.iter().for_each(|value| match dtype {
            "F32" => data.extend(value.to_le_bytes()),
            "F16" => data.extend(half::f16::from_f32(*value).to_le_bytes()),
            _ => data.extend(half::bf16::from_f32(*value).to_le_bytes()),
        });
        header.insert(name.clone(), json!({"dtype": dtype, "shape": shape, "data_offsets": [start, data.len()]}));
    }
    let header = Value::from(header).to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

/// The same model as newer tools save it: in two shards, with its template in a file.
pub(crate) fn sharded() -> Files {
    let (mut files, tensors, mut index) = (files(), tensors(), Map::new());
    files.remove("model.safetensors");
    for (place, shard) in tensors.chunks(11).enumerate() {
        let file = format!("model-{place}.safetensors");
        index.extend(shard.iter().map(|(name, ..)| (name.clone(), json!(file))));
        files.insert(file, safetensors(shard, ["F32", "F16"][place]));
    }
    files.insert("model.safetensors.index.json".into(), json!({"weight_map": index}).to_string().into());
    files.insert("tokenizer_config.json".into(), br#"{"eos_token": "<|end|>", "bos_token": null}"#.into());
    files.insert("chat_template.jinja".into(), TEMPLATE.into());
    files
}

/// `files` with one key of a JSON file set.
pub(crate) fn with(mut files: Files, name: &str, key: &str, value: Value) -> Files {
    let mut json: Value = serde_json::from_slice(&files[name]).unwrap();
    json[key] = value;
    files.insert(name.into(), json.to_string().into());
    files
}
