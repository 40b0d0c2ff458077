//! Offering, presenting and answering choices. None of it changes the task's revision.

use keelwork_core::{Key, Result, Unique};

use crate::book::{Dossier, Line, Shelved};
use crate::choice::{no_such_choice, stale};
use crate::draft::{Conflicts, Draft};
use crate::refusal::{corrupt, denied, limit};
use crate::{Choice, ChoiceId, ChoiceStatus, Chosen, GuidedRef, GuidedStatus, GuidedTask, GuidedTasks, Offer};

const MAX_CHOICES: usize = 256;

impl GuidedTasks {
    /// Opens a choice session on an active task. An identical offer gives the same session, and does not renew it.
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
        let (draft, dossier) = self.load(&target.into().at_any_revision()).await?;
        let Some(id) = dossier.presented else { return Ok(None) };
        let choice = fetch(&draft, &dossier, id).await?;
        let is_live = choice.is_closed() || draft.now() < choice.expires_at;
        Ok(Some(choice).filter(|choice| is_live && choice.epoch == dossier.task.epoch))
    }

    /// A choice session as it is now.
    pub async fn choice(&self, target: impl Into<GuidedRef>, id: ChoiceId) -> Result<Choice> {
        let (draft, dossier) = self.load(&target.into().at_any_revision()).await?;
        fetch(&draft, &dossier, id).await
    }

    /// Answers a choice: claims it, asks the policy, commits it, runs `execute`, and stores the receipt that it returns.
    ///
    /// The same answer again runs nothing and gives the session: completed with its receipt, or else in progress. If
    /// `execute` fails or its process dies, the session stays committed until [`reconcile_choice`](Self::reconcile_choice).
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
        let (target, value, claimant) = (target.into().at_any_revision(), value.into(), Unique::random());
        self.require_healthy()?;
        self.detach(|tasks| async move {
            tasks.recover(&target.owner).await?;
            let claim = |draft: &Draft, dossier: &Dossier, choice: &mut Choice| {
                choice.check_answer(&value)?;
                if choice.is_closed() {
                    return Ok(false);
                }
                require_answerable(draft, dossier, choice)?;
                tasks.require_not_held_elsewhere(draft, &dossier.task)?;
                choice.claim(&value, claimant, draft.now())
            };
            let (task, choice, claimed) = tasks.change_choice(&target, id, claim).await?;
            if !claimed {
                return Ok(choice);
            }
            tasks.require_authorized(&task, task.updated_at).await?;
            let target = GuidedRef::from(&task).at_any_revision();
            let commit = |draft: &Draft, dossier: &Dossier, choice: &mut Choice| {
                if choice.is_closed() {
                    return Ok(false);
                }
                require_answerable(draft, dossier, choice)?;
                choice.commit(claimant, draft.now())
            };
            let (task, choice, committed) = tasks.change_choice(&target, id, commit).await?;
            if !committed {
                return Ok(choice);
            }
            let chosen = Chosen { task, value, operation: id.operation(), offered_until: choice.expires_at };
            let receipt = execute(chosen).await?;
            tasks.reconcile_choice(target, id, receipt).await
        })
        .await
    }

    /// Completes a committed session whose executor did not return, with the receipt that the host has found.
    pub async fn reconcile_choice(&self, target: impl Into<GuidedRef>, id: ChoiceId, receipt: Key) -> Result<Choice> {
        let target = target.into().at_any_revision();
        Ok(self.change_choice(&target, id, |_, _, choice| choice.complete(&receipt)).await?.1)
    }

    async fn publish(&self, target: GuidedRef, offer: Offer, presents: bool) -> Result<Choice> {
        offer.check()?;
        let (task, now) = self.ready(&target).await?;
        if task.status != GuidedStatus::Active {
            return Err(stale());
        }
        self.require_authorized(&task, now).await?;
        let (target, mut conflicts) = (GuidedRef::from(&task), Conflicts::default());
        loop {
            let (mut draft, mut dossier) = self.load(&target).await?;
            let mut choice = Choice::new(&dossier.task, offer.clone(), draft.now());
            if dossier.choices.contains_key(&choice.id) {
                choice = fetch(&draft, &dossier, choice.id).await?;
                if !presents || dossier.presented == Some(choice.id) {
                    return Ok(choice);
                }
            } else {
                make_room(&mut dossier)?;
            }
            if presents {
                dossier.presented = Some(choice.id);
            }
            shelve(&mut draft, &mut dossier, &choice);
            if draft.save_with(&dossier, &mut conflicts).await? {
                return Ok(choice);
            }
        }
    }

    /// Stores the choice if `rule` says that it changed it, and passes that on.
    async fn change_choice(
        &self,
        target: &GuidedRef,
        id: ChoiceId,
        rule: impl Fn(&Draft, &Dossier, &mut Choice) -> Result<bool>,
    ) -> Result<(GuidedTask, Choice, bool)> {
        let mut conflicts = Conflicts::default();
        loop {
            let (mut draft, mut dossier) = self.load(target).await?;
            let mut choice = fetch(&draft, &dossier, id).await?;
            if !rule(&draft, &dossier, &mut choice)? {
                return Ok((dossier.task, choice, false));
            }
            shelve(&mut draft, &mut dossier, &choice);
            if draft.save_with(&dossier, &mut conflicts).await? {
                return Ok((dossier.task, choice, true));
            }
        }
    }
}

fn require_answerable(draft: &Draft, dossier: &Dossier, choice: &Choice) -> Result<()> {
    let was_presented = dossier.choices.get(&choice.id).is_some_and(|shelved| shelved.was_presented);
    let is_replaced = was_presented && dossier.presented != Some(choice.id);
    if dossier.task.status != GuidedStatus::Active || dossier.task.epoch != choice.epoch || is_replaced {
        return Err(stale());
    }
    if dossier.task.is_authorized(draft.now()) { Ok(()) } else { Err(denied()) }
}

/// An earlier epoch's offer cannot be made again, so forgetting it cannot make it run twice.
fn make_room(dossier: &mut Dossier) -> Result<()> {
    if dossier.choices.len() >= MAX_CHOICES {
        dossier.choices.retain(|_, shelved| shelved.epoch == dossier.task.epoch || shelved.unsettled);
        dossier.presented = dossier.presented.filter(|id| dossier.choices.contains_key(id));
    }
    if dossier.choices.len() >= MAX_CHOICES {
        return Err(limit(format!("the task has {MAX_CHOICES} choices in this epoch; pause and resume it")));
    }
    Ok(())
}

fn shelve(draft: &mut Draft, dossier: &mut Dossier, choice: &Choice) {
    let seq = draft.append(&Line::Choice { task: dossier.task.id, choice: Box::new(choice.clone()) });
    let was_presented = dossier.presented == Some(choice.id)
        || dossier.choices.get(&choice.id).is_some_and(|shelved| shelved.was_presented);
    let unsettled = choice.status == ChoiceStatus::Committed;
    dossier.choices.insert(choice.id, Shelved { seq, epoch: choice.epoch, unsettled, was_presented });
}

async fn fetch(draft: &Draft, dossier: &Dossier, id: ChoiceId) -> Result<Choice> {
    match draft.line(dossier.choices.get(&id).ok_or_else(no_such_choice)?.seq).await? {
        Line::Choice { choice, .. } if choice.id == id => Ok(*choice),
        _ => Err(corrupt("a choice is missing")),
    }
}
