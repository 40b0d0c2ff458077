//! What the engine asks of a model's architecture.

use keelwork_core::Result;

/// Predicts tokens, and remembers those that it has read.
pub(crate) trait Network: Send {
    /// Forgets all from the position `start` on, reads `tokens`, and gives the logits of the next.
    fn read(&mut self, start: usize, tokens: &[u32]) -> Result<Vec<f32>>;
}
