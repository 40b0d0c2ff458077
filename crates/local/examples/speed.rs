//! Measures how fast a local model loads, reads a prompt of about 512 tokens and writes 128.
//!
//! ```sh
//! cargo run --release -p keelwork-local --example speed -- [local:MODEL]
//! ```

use std::time::Instant;

use keelwork_core::model::{DeltaKind, Model, ModelObserver, ModelRequest};
use keelwork_core::{Result, message::Message};
use keelwork_local::{Local, LocalModel, LocalOptions};

const ROUNDS: usize = 3;

struct FirstText(Option<Instant>);

impl ModelObserver for FirstText {
    fn delta(&mut self, _: DeltaKind, _: &str) {
        self.0.get_or_insert_with(Instant::now);
    }
}

/// Tokens a second: of the prompt, without what was cached, and of the reply after its first token.
async fn measure(model: &LocalModel, system: &str, text: &str, limit: u32) -> Result<[(u64, f64); 2]> {
    let mut request = ModelRequest::new([Message::user(text)]);
    (request.system, request.settings.max_output_tokens) = (system.into(), Some(limit));
    let (start, mut first) = (Instant::now(), FirstText(None));
    let usage = model.generate(request, &mut first).await?.usage.unwrap_or_default();
    let first = first.0.unwrap_or_else(Instant::now);
    let phases = [(usage.input - usage.cache_read, first - start), (usage.output - 1, first.elapsed())];
    Ok(phases.map(|(tokens, time)| (tokens, tokens as f64 / time.as_secs_f64())))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let name = std::env::args().nth(1).unwrap_or(LocalOptions::default().model);
    let (model, start) = (Local::new().model(&name).build()?, Instant::now());
    model.load(&name).await?;
    println!("{name} loaded in {:.1} s", start.elapsed().as_secs_f64());

    let long = "The tide turned, and the boats came home. ".repeat(50);
    for _ in 0..ROUNDS {
        let [(read, reading), _] = measure(&model, "Summarise.", &long, 1).await?;
        let [_, (written, writing)] = measure(&model, "You are a novelist.", "Write a long story.", 129).await?;
        println!("prompt: {read} tokens at {reading:.1} a second; reply: {written} tokens at {writing:.1} a second");
    }
    Ok(())
}
