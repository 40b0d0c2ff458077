//! What the clones of a recording share, while it records and while it replays.

use std::collections::{BTreeMap, VecDeque};
use std::{path::PathBuf, sync::Arc};

use keelwork_core::model::{ModelChoice, ModelProfile};
use keelwork_core::{Error, Result};
use parking_lot::Mutex;

use super::file::{File, Profile, REMEDY};
use super::{answer::Answer, diff, request::Request, scrub::Scrubber};

pub(super) struct Recorder {
    path: PathBuf,
    /// Nothing is written until the model has replied once.
    needs_reply: bool,
    taken: Mutex<Taken>,
    /// Held while the file is written, so that an older content never replaces a newer one.
    writing: Mutex<()>,
}

#[derive(Default)]
struct Taken {
    profiles: BTreeMap<String, Profile>,
    answers: BTreeMap<Request, Vec<Answer>>,
    has_reply: bool,
    is_saved: bool,
}

impl Recorder {
    pub(super) fn new(path: PathBuf, needs_reply: bool) -> Self {
        Self { path, needs_reply, taken: Mutex::default(), writing: Mutex::default() }
    }

    pub(super) fn add(&self, request: Request, answer: Answer, is_reply: bool) {
        let mut taken = self.taken.lock();
        taken.has_reply |= is_reply;
        taken.answers.entry(request).or_default().push(answer);
        taken.is_saved = false;
    }

    pub(super) fn note(&self, choice: &ModelChoice, profile: &ModelProfile) {
        let (mut taken, profile) = (self.taken.lock(), Profile::from(profile.clone()));
        let earlier = taken.profiles.insert(choice.to_string(), profile.clone());
        taken.is_saved &= earlier == Some(profile);
    }

    pub(super) async fn save(self: &Arc<Self>) -> Result<()> {
        let recorder = self.clone();
        let saved = tokio::task::spawn_blocking(move || recorder.save_now()).await;
        saved.unwrap_or_else(|_| Err(Error::panicked("recording.unwritable", "the writing of a recording")))
    }

    pub(super) fn save_now(&self) -> Result<()> {
        let _writing = self.writing.lock();
        let file = {
            let mut taken = self.taken.lock();
            if self.needs_reply && !taken.has_reply {
                return Ok(());
            }
            taken.is_saved = true;
            File::new(taken.profiles.clone(), &taken.answers)
        };
        file.write(&self.path)
    }
}

/// A profile may have been asked for after the last request. A run with no request leaves the old file alone.
impl Drop for Recorder {
    fn drop(&mut self) {
        let taken = self.taken.get_mut();
        if !taken.is_saved && !taken.answers.is_empty() {
            let _ = self.save_now();
        }
    }
}

pub(super) struct Player {
    path: PathBuf,
    file: File,
    /// The answers that are left. It is made by the first request, when the masks are known.
    left: Mutex<Option<BTreeMap<Request, VecDeque<Answer>>>>,
}

impl Player {
    pub(super) fn new(path: PathBuf, file: File) -> Self {
        Self { path, file, left: Mutex::default() }
    }

    pub(super) fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        self.file.profiles.get(&choice.to_string()).cloned().map(Into::into).unwrap_or_default()
    }

    pub(super) fn unplayed(&self) -> usize {
        self.left.lock().as_ref().map_or(self.file.exchanges.len(), |left| left.values().map(VecDeque::len).sum())
    }

    pub(super) fn take(&self, request: &Request, scrubber: &Scrubber) -> Result<Answer> {
        let mut left = self.left.lock();
        let left = left.get_or_insert_with(|| {
            let mut answers = BTreeMap::<_, VecDeque<_>>::new();
            for (request, answer) in self.file.unfold(|value| scrubber.request(value)) {
                answers.entry(request).or_default().push_back(answer.clone());
            }
            answers
        });
        let path = self.path.display();
        if let Some(answers) = left.get_mut(request) {
            return answers.pop_front().ok_or_else(|| {
                let message = format!("this request is made more often than in the recording {path}; {REMEDY}");
                Error::new("recording.exhausted", message)
            });
        }
        let diff = diff::against_nearest(request, left.iter().map(|(request, answers)| (request, answers.is_empty())));
        let message = format!(
            "the recording {path} has no such request. If the change is meant, {REMEDY}; if it differs in every run, \
             mask it.\n{diff}"
        );
        Err(Error::new("recording.mismatch", message))
    }
}
