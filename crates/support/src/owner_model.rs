//! Asking the host for the model of a turn's owner.

use std::{fmt, sync::Arc};

use keelwork_core::hook::{self, ChosenModel, OwnerModel, OwnerModelRequest};
use keelwork_core::{Result, Secret, SecretSource};
use parking_lot::Mutex;

/// The [`OwnerModel`] hook's answers during one stretch of work on a turn. An agent that has the hook puts one among
/// each turn's ports, where a loop finds it. It is also that turn's [`SecretSource`] for the keys in those answers.
pub struct ModelChooser {
    hook: Arc<dyn OwnerModel>,
    answers: Mutex<Vec<(OwnerModelRequest, ChosenModel)>>,
}

keelwork_core::port!(ModelChooser, "model-chooser");

impl ModelChooser {
    /// A chooser that has asked `hook` nothing yet.
    pub fn new(hook: Arc<dyn OwnerModel>) -> Self {
        Self { hook, answers: Mutex::default() }
    }

    /// The hook's answer. It is asked only if it has not answered the same `request` already.
    ///
    /// # Errors
    ///
    /// `hook.failed`.
    pub async fn choose(&self, request: OwnerModelRequest) -> Result<ChosenModel> {
        if let Some((_, chosen)) = self.answers.lock().iter().find(|(asked, _)| *asked == request) {
            return Ok(chosen.clone());
        }
        let chosen = hook::attempt("owner model", async { self.hook.model(request.clone()).await }).await?;
        self.answers.lock().push((request, chosen.clone()));
        Ok(chosen)
    }
}

impl SecretSource for ModelChooser {
    fn secrets(&self) -> Vec<Secret> {
        self.answers.lock().iter().flat_map(|(_, chosen)| chosen.secrets()).cloned().collect()
    }
}

impl fmt::Debug for ModelChooser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelChooser").finish_non_exhaustive()
    }
}
