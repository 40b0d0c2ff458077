//! Local models through their public API: a tiny random one, a stand-in for the hub, and the real SmolLM2-135M.

mod downloads;
mod folders;
mod hub;
mod replies;
mod smollm2;
mod tiny;

use keelwork_core::message::Message;
use keelwork_core::model::{DeltaKind, ModelObserver, ModelRequest};

/// A request of `text` for at most `limit` tokens.
fn ask(text: &str, limit: u32) -> ModelRequest {
    let mut request = ModelRequest::new([Message::user(text)]);
    request.settings.max_output_tokens = Some(limit);
    request
}

#[derive(Default)]
struct Heard(Vec<String>);

impl ModelObserver for Heard {
    fn delta(&mut self, _: DeltaKind, text: &str) {
        self.0.push(text.into());
    }
}
