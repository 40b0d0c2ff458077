//! The model kit. A script takes the place of the network alone: prompts, grammars, threads and deltas are real.

#[allow(dead_code, reason = "the integration tests use the rest")]
#[path = "../../tests/local/tiny.rs"]
mod tiny;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use keelwork_conformance::models::model::{Scene, Subject};
use keelwork_core::model::{Model, ModelRequest};
use keelwork_core::{Result, async_trait, message::Message, tool::ToolDefinition};
use llguidance::toktrie::TokEnv;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::prompt::{CLOSE_CALLS, OPEN_CALLS, call_start};
use crate::network::Network;
use crate::{Local, LocalModel};

struct Script {
    scene: Scene,
    tokens: TokEnv,
    prompt: Arc<Mutex<Vec<u8>>>,
    written: usize,
    /// A stalled script waits until this closes.
    gate: mpsc::Receiver<()>,
    reads_after_stall: Arc<AtomicUsize>,
}

impl Script {
    fn text(&self) -> String {
        match &self.scene {
            Scene::Text(pieces) => pieces.concat(),
            Scene::Calls(all) => {
                let calls =
                    all.iter().map(|it| format!("{}{}}}", call_start("read"), it.to_string().replace(':', ": ")));
                format!("{OPEN_CALLS}[{}]{CLOSE_CALLS}", calls.collect::<Vec<_>>().join(", "))
            }
            Scene::CutCall(so_far) => format!("{OPEN_CALLS}[{}{}", call_start("read"), so_far.replace(':', ": ")),
            Scene::Truncated(text) | Scene::Stall(text) => (*text).to_owned(),
            _ => String::new(),
        }
    }

    fn reply(&self) -> Vec<u32> {
        self.tokens.tok_trie().greedy_tokenize(self.text().as_bytes())
    }
}

impl Network for Script {
    fn read(&mut self, _: usize, tokens: &[u32]) -> Result<Vec<f32>> {
        let trie = self.tokens.tok_trie();
        let mut prompt = self.prompt.lock();
        if prompt.ends_with(b"<|start|>assistant:") {
            self.written += 1;
        } else {
            prompt.extend(trie.decode(tokens));
        }
        drop(prompt);
        let next = match (self.reply().get(self.written), &self.scene) {
            (Some(token), _) => *token,
            (None, Scene::Fail(kind)) => return Err(kind.error("as scripted")),
            (None, Scene::Truncated(_)) => panic!("as scripted"),
            (None, Scene::Stall(_)) => {
                self.gate.recv().unwrap_err();
                self.reads_after_stall.fetch_add(1, SeqCst);
                b'x'.into()
            }
            (None, _) => trie.eos_token(),
        };
        Ok((0..trie.vocab_size() as u32).map(|token| f32::from(token == next)).collect())
    }
}

#[derive(Default)]
struct Stand {
    prompt: Arc<Mutex<Vec<u8>>>,
    staged: Mutex<Option<(LocalModel, mpsc::Sender<()>)>>,
    reads_after_stall: Arc<AtomicUsize>,
}

#[async_trait]
impl Subject for Stand {
    async fn stage(&self, mut scenes: Vec<Scene>) -> Result<Arc<dyn Model>> {
        let (_folder, name) = tiny::saved(&tiny::files());
        let model = Local::new().model(&name).build()?;
        model.load(&name).await?;
        let mut engines = model.engines().await;
        let (opener, gate) = mpsc::channel();
        let tokens = engines[0].vocabulary.tokens.clone();
        let reads_after_stall = self.reads_after_stall.clone();
        let prompt = self.prompt.clone();
        prompt.lock().clear();
        let script = Script { scene: scenes.remove(0), tokens, prompt, written: 0, gate, reads_after_stall };
        if let Scene::CutCall(_) = script.scene {
            engines[0].options.max_output_tokens = script.reply().len() as u32;
        }
        engines[0].network = Box::new(script);
        *self.staged.lock() = Some((model.clone(), opener));
        Ok(Arc::new(model))
    }

    fn last_request(&self) -> String {
        String::from_utf8_lossy(&self.prompt.lock()).into_owned()
    }

    async fn abandoned(&self) {
        let (model, opener) = self.staged.lock().take().unwrap();
        drop(opener);
        drop(model.engines().await);
        assert!(self.reads_after_stall.load(SeqCst) <= 1, "the engine went on writing");
    }
}

// There is no server, so none signs, fails in passing or reports usage. The counts have tests of their own.
keelwork_conformance::model_tests!(Stand::default(), without: [signatures, retries, reported_usage]);

/// It wants one token after another, whatever it was let write.
struct Stubborn {
    tokens: TokEnv,
    prompt: Vec<u8>,
    wishes: std::vec::IntoIter<u32>,
}

impl Network for Stubborn {
    fn read(&mut self, _: usize, tokens: &[u32]) -> Result<Vec<f32>> {
        let trie = self.tokens.tok_trie();
        let is_whole = |prompt: &[u8]| prompt.ends_with(b"<|start|>assistant:");
        if !is_whole(&self.prompt) {
            self.prompt.extend(trie.decode(tokens));
        }
        let wish = if is_whole(&self.prompt) { self.wishes.next() } else { None };
        let next = wish.unwrap_or(trie.eos_token());
        Ok((0..trie.vocab_size() as u32).map(|token| f32::from(token == next)).collect())
    }
}

#[tokio::test]
async fn a_call_that_was_not_forced_is_held_to_the_offered_tools() {
    const STRADDLING: u32 = 259;
    let mut tokenizer: Value = serde_json::from_slice(&tiny::files()["tokenizer.json"]).unwrap();
    let mut added = tokenizer["added_tokens"].take();
    let mut token = added[2].clone();
    token["id"] = json!(STRADDLING);
    token["content"] = json!(">[");
    added.as_array_mut().unwrap().push(token);
    let straddling = tiny::with(tiny::files(), "tokenizer.json", "added_tokens", added);

    let cases = [(false, "Sure ", false), (true, "Sure ", false), (false, "", true)];
    for (straddles, remark, is_typed) in cases {
        let (_folder, name) = tiny::saved(&if straddles { straddling.clone() } else { tiny::files() });
        let model = Local::new().model(&name).build().unwrap();
        model.load(&name).await.unwrap();
        let mut engines = model.engines().await;
        let tokens = engines[0].vocabulary.tokens.clone();
        let wish = format!("{remark}{OPEN_CALLS}[{}7}}]{CLOSE_CALLS}", call_start("nope"));
        let wishes = tokens.tok_trie().greedy_tokenize(wish.as_bytes());
        assert_eq!(wishes.contains(&STRADDLING), straddles);
        engines[0].network = Box::new(Stubborn { tokens, prompt: Vec::new(), wishes: wishes.into_iter() });
        drop(engines);

        let schema = json!({"type": "object", "required": ["path"], "properties": {"path": {"enum": ["a"]}}});
        let mut request = ModelRequest::new([Message::user("Go")]);
        request.tools = [ToolDefinition::new("read", "", schema)].into();
        request.output_schema = is_typed.then(|| Arc::new(json!({"type": "boolean"})));
        let reply = model.generate(request, &mut ()).await.unwrap();
        assert!(reply.parts.text() == remark && reply.parts.calls().count() > 0, "{reply:?}");
        for call in reply.parts.calls() {
            let arguments: &Value = &call.arguments;
            assert_eq!((&*call.name, arguments), ("read", &json!({"path": "a"})));
        }
    }
}
