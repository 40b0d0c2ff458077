//! Models in a folder.

use keelwork_core::message::Parts;
use keelwork_core::model::{Model, ModelChoice};
use keelwork_core::{Error, Result};
use keelwork_local::Local;
use serde_json::json;

use crate::ask;
use crate::tiny::{self, Files};

async fn reply_of(files: &Files) -> Result<Parts> {
    let (_folder, name) = tiny::saved(files);
    Ok(Local::new().model(name).build()?.generate(ask("Hello", 40), &mut ()).await?.parts)
}

fn replaced(name: &str, bytes: impl Into<Vec<u8>>) -> Files {
    tiny::files().into_iter().chain([(name.to_owned(), bytes.into())]).collect()
}

#[track_caller]
fn assert_says(error: &Error, code: &str, words: &str) {
    assert!(error.code() == code && error.message().contains(words), "{error} is not {code}: {words}");
}

#[tokio::test]
async fn a_model_answers_alike_however_it_was_saved() {
    let expected = reply_of(&tiny::files()).await.unwrap();
    assert!(expected.text().len() > 20, "{expected:?}");

    let mut from_windows = tiny::files();
    for (_, bytes) in from_windows.iter_mut().filter(|(name, _)| name.ends_with(".json")) {
        *bytes = format!("\u{feff}{}", str::from_utf8(bytes).unwrap().replace('\n', "\r\n")).into();
    }
    let named = json!([{"name": "tool_use", "template": "x"}, {"name": "default", "template": tiny::TEMPLATE}]);
    let named = tiny::with(tiny::files(), "tokenizer_config.json", "chat_template", named);
    for files in [tiny::sharded(), from_windows, named] {
        assert_eq!(reply_of(&files).await.unwrap(), expected);
    }
    let tied = tiny::with(tiny::files(), "config.json", "tie_word_embeddings", json!(true));
    assert_ne!(reply_of(&tied).await.unwrap(), expected);
}

#[tokio::test]
async fn a_damaged_folder_is_refused_with_the_cause() {
    let weights = &tiny::files()["model.safetensors"];
    let config = |key, value| tiny::with(tiny::files(), "config.json", key, value);
    let escaping = json!({"a": "../model.safetensors"});
    let tokenizer = |key, value| tiny::with(tiny::files(), "tokenizer.json", key, value);
    let cases = [
        (tokenizer("added_tokens", json!([{"id": 4_000_000_000u32, "content": "a", "special": true}])), "only 272"),
        (tokenizer("model", json!({"type": "BPE", "vocab": {"a": 272}, "merges": []})), "only 272"),
        (replaced("model.safetensors", &weights[..weights.len() - 1]), "its header says"),
        (replaced("model.safetensors", ""), "model.safetensors"),
        (replaced("model.safetensors", "version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (replaced("tokenizer.json", "{"), "tokenizer.json"),
        (replaced("config.json", [0xff, 0xfe]), "config.json"),
        (config("num_hidden_layers", json!(3)), "lack `model.layers.2."),
        (config("intermediate_size", json!(64)), "has the shape"),
        (config("num_key_value_heads", json!(0)), "dimensions are inconsistent"),
        (config("hidden_size", json!("wide")), "hidden_size"),
        (
            tiny::with(tiny::sharded(), "model.safetensors.index.json", "weight_map", escaping),
            "not a file in the same folder",
        ),
    ];
    for (files, words) in cases {
        assert_says(&reply_of(&files).await.unwrap_err(), "local.damaged", words);
    }
}

#[tokio::test]
async fn a_model_of_another_kind_is_refused_with_the_cause() {
    let config = |key, value| tiny::with(tiny::files(), "config.json", key, value);
    let cases = [
        (config("model_type", json!("gpt2")), "gpt2"),
        (config("attention_bias", json!(true)), "biases"),
        (config("rope_scaling", json!({"type": "yarn", "factor": 4})), "yarn"),
        (config("quantization_config", json!({})), "quantised"),
        (replaced("tokenizer_config.json", "{}"), "no chat template"),
        (replaced("model.safetensors", tiny::safetensors(&tiny::tensors(), "I16")), "I16"),
    ];
    for (files, words) in cases {
        assert_says(&reply_of(&files).await.unwrap_err(), "local.unsupported", words);
    }
}

#[tokio::test]
async fn a_name_that_leads_nowhere_is_refused() {
    let model = Local::new().environment([("HF_HUB_OFFLINE", "1")]).build().unwrap();
    for name in ["local:", "ollama:x", "local:a/../b", "local:a/b/c", "local:a?b", "local:a--b"] {
        assert_says(&model.load(name).await.unwrap_err(), "config.invalid", "`local:./FOLDER`");
    }
    assert_says(&model.load("local:./no such folder").await.unwrap_err(), "local.not_found", "is not a folder");
}

#[tokio::test]
async fn requests_name_their_model_and_the_two_last_used_stay_loaded() {
    let [first, second, third] = [(); 3].map(|()| tiny::saved(&tiny::files()));
    let model = Local::new().model(&first.1).build().unwrap();
    let answer = async |name: &str| {
        let mut request = ask("Hello", 1);
        request.settings.model = Some(name.into());
        let reply = model.generate(request, &mut ()).await.unwrap();
        assert_eq!(&*reply.model, name);
        reply.usage.unwrap().cache_read > 0
    };
    let mut were_kept = Vec::new();
    for (_, name) in [&first, &second, &first, &third, &first, &second] {
        were_kept.push(answer(name).await);
    }
    assert_eq!(were_kept, [false, false, true, false, true, false]);
    assert_eq!(model.profile(&ModelChoice::Fast).context_window, Some(2048));

    let (_folder, broken) = tiny::saved(&replaced("config.json", "{"));
    model.load(&broken).await.unwrap_err();
    assert!(answer(&first.1).await, "it made room for a model that cannot be loaded");
}

#[test]
fn options_out_of_range_are_refused() {
    let cases = [
        (Local::new().configure(|options| options.context_tokens = 511), "context_tokens"),
        (Local::new().configure(|options| options.max_output_tokens = 0), "max_output_tokens"),
        (Local::new().configure(|options| options.threads = Some(0)), "threads"),
    ];
    for (local, option) in cases {
        assert_says(&local.build().unwrap_err(), "config.invalid", option);
    }
}
