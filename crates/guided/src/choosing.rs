//! Offering, presenting and answering choices. None of it changes the task's revision.
//!
//! Each choice is a document of its own, which decides who runs the executor. The task's document says which choices
//! are open, so that a stop closes them in its own commit.

use keelwork_core::{Key, Result, SessionKey, Timestamp, Unique};
use keelwork_durable::Document;
use keelwork_durable::names::GUIDED_CHOICE_PREFIX;
use serde::{Deserialize, Serialize};

use crate::choice::{no_such_choice, stale};
use crate::document::Edit;
use crate::errors::denied;
use crate::store::Loaded;
use crate::{Choice, ChoiceId, Chosen, GuidedId, GuidedRef, GuidedStatus, GuidedTask, GuidedTasks, Offer};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ChoiceDocument {
    pub(crate) task: GuidedId,
    /// Orders the choices of one epoch.
    pub(crate) position: usize,
    pub(crate) choice: Choice,
}

impl Document for ChoiceDocument {}

fn choice_key(task: &GuidedTask, id: ChoiceId) -> Result<SessionKey> {
    SessionKey::new(&task.owner, format!("{GUIDED_CHOICE_PREFIX}{}:{id}", task.id))
}

impl GuidedTasks {
    /// Opens a choice on an active task. An identical offer gives the same choice, and does not renew it.
    ///
    /// # Errors
    ///
    /// `task.choice_stale` unless the task is active, and `task.invalid` for an offer that breaks its limits.
    pub async fn offer(&self, target: impl Into<GuidedRef>, offer: Offer) -> Result<Choice> {
        self.publish(target.into(), offer, false).await
    }

    /// As [`offer`](Self::offer), and makes it the task's one presented choice. The one that was presented before can no
    /// longer be answered, unless it is presented again.
    pub async fn present(&self, target: impl Into<GuidedRef>, offer: Offer) -> Result<Choice> {
        self.publish(target.into(), offer, true).await
    }

    /// The choice that was presented last, unless the task has been stopped since or it expired unanswered.
    pub async fn presented(&self, target: impl Into<GuidedRef>) -> Result<Option<Choice>> {
        let Loaded { head, document, task } = self.0.store.latest(target).await?;
        let Some(id) = document.offers.presented else { return Ok(None) };
        let choice = self.read_choice(&task, id).await?;
        Ok(choice.filter(|choice| choice.is_closed() || head.now < choice.expires_at))
    }

    /// A choice as it is now.
    pub async fn choice(&self, target: impl Into<GuidedRef>, id: ChoiceId) -> Result<Choice> {
        self.read_choice(&self.get(target).await?, id).await?.ok_or_else(no_such_choice)
    }

    /// Answers a choice: claims it, asks the policy, commits it, runs `execute`, and stores the receipt that it returns.
    ///
    /// The same answer again runs nothing and gives the choice: completed with its receipt, or else in progress. If
    /// `execute` fails or its process dies, the choice stays committed until [`reconcile_choice`](Self::reconcile_choice).
    ///
    /// # Errors
    ///
    /// `task.invalid` for a value that was not offered, `task.choice_conflict` if there is another answer,
    /// `task.choice_stale` if the task has been stopped since the offer, `task.choice_expired`, or that of `execute`.
    pub async fn answer<F>(
        &self,
        target: impl Into<GuidedRef>,
        id: ChoiceId,
        value: impl Into<String>,
        execute: impl FnOnce(Chosen) -> F + Send + 'static,
    ) -> Result<Choice>
    where
        F: Future<Output = Result<Key>> + Send + 'static,
    {
        let target = target.into().at_any_revision();
        let value = value.into();
        self.require_healthy()?;
        self.detach(|tasks| async move {
            let loaded = tasks.load_recovered(&target).await?;
            let (choice, is_ours) = tasks.commit_answer(&loaded, id, &value).await?;
            if !is_ours {
                return Ok(choice);
            }
            let task = tasks.confirm_still_open(&loaded.task, id).await?;
            let chosen = Chosen { task, value, operation: id.operation(), offered_until: choice.expires_at };
            let receipt = execute(chosen).await?;
            tasks.reconcile_choice(&loaded.task, id, receipt).await
        })
        .await
    }

    /// Completes a committed choice whose executor did not return, with the receipt that the host has found.
    pub async fn reconcile_choice(&self, target: impl Into<GuidedRef>, id: ChoiceId, receipt: Key) -> Result<Choice> {
        let task = self.get(target).await?;
        let (choice, ()) = self.change_choice(&task, id, |choice, _| choice.complete(&receipt)).await?;
        Ok(choice)
    }

    /// The task lists the choice first. Until the choice's document follows, nobody can read or answer it.
    async fn publish(&self, target: GuidedRef, offer: Offer, presents: bool) -> Result<Choice> {
        offer.check()?;
        let Loaded { head, task, .. } = self.load_for_work(&target).await?;
        if task.status != GuidedStatus::Active {
            return Err(stale());
        }
        self.require_authorized(&task, head.now).await?;
        let id = ChoiceId::of(&task, &offer);
        let list = |edit: &mut Edit<'_>| {
            let position = edit.document.offers.offer(id)?;
            if presents {
                edit.document.offers.present(id);
            }
            let choice = Choice::new(&task, offer.clone(), edit.now);
            Ok(ChoiceDocument { task: task.id, position, choice })
        };
        let new = self.0.store.edit(&GuidedRef::from(&task), list).await?;
        let key = choice_key(&task, id)?;
        self.0
            .store
            .choices
            .change(&key, |draft| Ok(draft.value.get_or_insert_with(|| new.clone()).choice.clone()))
            .await
    }

    /// Claims the choice, asks the policy and commits it. Says whether this call is the one that committed it.
    async fn commit_answer(&self, loaded: &Loaded, id: ChoiceId, value: &str) -> Result<(Choice, bool)> {
        let task = &loaded.task;
        let claimant = Unique::random();
        let claim = |choice: &mut Choice, now| {
            choice.check_answer(value)?;
            if choice.is_closed() {
                return Ok(false);
            }
            require_answerable(loaded, id)?;
            self.require_not_held_elsewhere(loaded)?;
            choice.claim(value, claimant, now)
        };
        let (choice, is_claimed) = self.change_choice(task, id, claim).await?;
        if !is_claimed {
            return Ok((choice, false));
        }
        self.require_authorized(task, task.updated_at).await?;
        self.change_choice(task, id, |choice, now| choice.commit(claimant, now)).await
    }

    /// Reads the task after the choice's commit, and so sees every stop that came before that commit. If the choice is
    /// no longer open, or that is in doubt, the commit is taken back.
    async fn confirm_still_open(&self, task: &GuidedTask, id: ChoiceId) -> Result<GuidedTask> {
        let loaded = self.0.store.latest(task).await;
        let confirmed = loaded.and_then(|loaded| require_answerable(&loaded, id).map(|()| loaded.task));
        if confirmed.is_err() {
            let withdraw = |choice: &mut Choice, _| {
                choice.withdraw();
                Ok(())
            };
            self.change_choice(task, id, withdraw).await?;
        }
        confirmed
    }

    async fn read_choice(&self, task: &GuidedTask, id: ChoiceId) -> Result<Option<Choice>> {
        Ok(self.0.store.choices.get(&choice_key(task, id)?).await?.map(|stored| stored.value.choice))
    }

    /// Stores what `rule` makes of the choice, and returns that with the rule's answer.
    async fn change_choice<R>(
        &self,
        task: &GuidedTask,
        id: ChoiceId,
        rule: impl Fn(&mut Choice, Timestamp) -> Result<R>,
    ) -> Result<(Choice, R)> {
        let key = choice_key(task, id)?;
        let changing = self.0.store.choices.change(&key, |draft| {
            let now = draft.now();
            let choice = &mut draft.value.as_mut().ok_or_else(no_such_choice)?.choice;
            let answer = rule(choice, now)?;
            Ok((choice.clone(), answer))
        });
        changing.await
    }
}

fn require_answerable(Loaded { head, document, task }: &Loaded, id: ChoiceId) -> Result<()> {
    if task.status != GuidedStatus::Active || !document.offers.is_open(id) {
        return Err(stale());
    }
    if task.is_authorized(head.now) { Ok(()) } else { Err(denied()) }
}
