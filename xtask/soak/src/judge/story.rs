//! Whether one job was done exactly as it was asked for.

use crate::event::{Event, text_of};
use crate::job::{Kind, Start};
use crate::{bank, client::Job, evidence::Evidence, journal::Turn};

type Verdict = Result<(), String>;

/// A job, with its turns in every session.
pub(super) struct Story<'a> {
    pub(super) run: &'a Evidence,
    pub(super) key: &'a str,
    pub(super) job: &'a Job,
    pub(super) turns: &'a [Turn<'a>],
}

impl Story<'_> {
    /// The first thing that is wrong, with an outline of what is stored.
    pub(super) fn breach(&self) -> Option<String> {
        let wrong = self.check().err()?;
        let outline: String = self.turns.iter().map(outline).collect();
        let error = self.job.last_error.as_deref().unwrap_or("none");
        Some(format!("{} ({:?}) {wrong}{outline}\n  its client's last error: {error}", self.key, self.job.kind))
    }

    fn check(&self) -> Verdict {
        let effects = self.run.effects.iter().filter(|effect| *effect == self.key).count();
        if effects > 1 {
            return Err(format!("had its effect {effects} times"));
        }
        self.check_start()?;
        self.turns.iter().try_for_each(|turn| self.check_ending(turn))?;
        if self.job.is_given_up {
            return Err("was given up by its client".into());
        }
        // A start whose outcome is unknown was never acknowledged, so its task need not exist.
        if self.events("tool.result").iter().any(|result| result.is_unknown_start()) && self.turns.len() == 1 {
            return if effects == 0 { Ok(()) } else { Err("was paid, though its task never ran".into()) };
        }
        self.check_turn_count()?;
        self.check_task()?;
        self.check_answers()?;
        self.check_steps()?;
        self.check_payment(effects)
    }

    fn events(&self, kind: &str) -> Vec<&Event> {
        self.turns.iter().flat_map(|turn| &turn.events).copied().filter(|event| event.is(kind)).collect()
    }

    fn check_start(&self) -> Verdict {
        let prompt = self.job.kind.prompt(self.key);
        let Some(first) = self.turns.iter().find(|turn| turn.prompt.as_ref() == Some(&prompt)) else {
            return Err(if self.job.is_acknowledged { "was acknowledged and never ran" } else { "was never accepted" }
                .to_owned());
        };
        let told = &self.job.acknowledged_as;
        if told.iter().any(|number| *number != first.number) {
            return Err(format!("was acknowledged as {told:?} and is stored as {}", first.number));
        }
        Ok(())
    }

    fn check_ending(&self, turn: &Turn<'_>) -> Verdict {
        if !turn.last("turn.ended").is_some_and(|end| end.has_outcome("completed")) {
            return Err(format!("did not complete turn {} of {}", turn.number, turn.session));
        }
        let stored = turn.last("assistant.message").map(Event::text).unwrap_or_default();
        let told = &self.job.replies;
        if stored != self.key || told.iter().any(|reply| reply != self.key) {
            return Err(format!("has another's reply: {stored:?} is stored, and its client was told {told:?}"));
        }
        Ok(())
    }

    /// One turn for each prompt, and one that answers the task's report.
    fn check_turn_count(&self) -> Verdict {
        let mut due: Vec<_> = self.job.kind.prompts(self.key).into_iter().map(Some).collect();
        due.extend(self.job.kind.has_task().then_some(None));
        due.sort();
        let mut begun: Vec<_> = self.turns.iter().map(|turn| turn.prompt.clone()).collect();
        begun.sort();
        if begun != due {
            return Err(format!("began the turns {begun:?} in place of {due:?}"));
        }
        Ok(())
    }

    fn check_task(&self) -> Verdict {
        let prompts = self.job.kind.prompts(self.key);
        let in_session = self.run.tasks.iter().filter(|task| task["parent"] == *self.job.session);
        let tasks = in_session.filter(|task| prompts.iter().any(|prompt| task["prompt"] == **prompt));
        let endings: Vec<_> = tasks.map(|task| (text_of(task, "status"), text_of(task, "reply"))).collect();
        if endings != Vec::from_iter(self.job.kind.has_task().then_some(("completed", self.key))) {
            return Err(format!("has the tasks {endings:?}"));
        }
        let schedules = self.run.schedules.iter().filter(|schedule| schedule["id"] == self.key);
        let runs: Vec<_> = schedules.map(|schedule| schedule["runs"].as_u64()).collect();
        if self.job.kind.start() == Start::Schedule && runs != [Some(1)] {
            return Err(format!("has a schedule whose count of runs is {runs:?}"));
        }
        Ok(())
    }

    /// A wait whose answer was acknowledged has ended once, and was never listed as pending again.
    fn check_answers(&self) -> Verdict {
        // An answer belongs to no turn, so it is looked for in the whole journal.
        let stored = || self.turns.iter().flat_map(|turn| &self.run.journals[turn.session]);
        for wait in &self.job.answered {
            if self.job.answered.iter().filter(|other| *other == wait).count() > 1 {
                return Err(format!("was asked again for {wait} after its answer was acknowledged"));
            }
            let is_decision = |event: &Event| event.is("approval.decided") && event.field("approval") == wait;
            let is_answer = |event: &Event| {
                event.is("tool.wait_ended") && event.field("wait") == wait && event.field("value") == self.key
            };
            if !stored().any(|event| is_decision(event) || is_answer(event)) {
                return Err(format!("has lost the acknowledged answer to {wait}"));
            }
        }
        Ok(())
    }

    /// Each step before and after the payment has one result, and that is the right one.
    fn check_steps(&self) -> Verdict {
        let results = self.events("tool.result");
        let steps = [
            ("ask", "ask_user", self.key),
            ("sign", "sign", self.key),
            ("delegate", "clerk", self.key),
            ("start", "start_task", ""),
            ("transfer", "transfer_to_teller", ""),
            ("return", "transfer_back", ""),
        ];
        for (_, tool, text) in steps.into_iter().filter(|(step, ..)| self.job.kind.has_step(step)) {
            let of_tool: Vec<_> = results.iter().filter(|result| result.field("tool") == tool).collect();
            let is_ok = |result: &Event| result.field("status") == "ok" && result.text().contains(text);
            if !matches!(of_tool[..], [result] if is_ok(result) || result.is_unknown_start()) {
                return Err(format!("does not have one right result of {tool}"));
            }
        }
        if self.job.kind.has_step("wire") && self.events("approval.requested").is_empty() {
            return Err("asked for no approval".into());
        }
        Ok(())
    }

    fn check_payment(&self, effects: usize) -> Verdict {
        let results = self.events("tool.result");
        let status_of = |dispatch: &Event| {
            let of_call = results.iter().filter(|result| result.field("call") == dispatch.field("call"));
            of_call.map(|result| result.field("status")).collect::<Vec<_>>().join(" and ")
        };
        let dispatches = self.events("tool.dispatched").into_iter().filter(|event| bank::owns(event.field("tool")));
        let statuses: Vec<_> = dispatches.map(status_of).collect();
        let fits = match self.job.kind {
            Kind::Denial => statuses.is_empty() && effects == 0,
            _ => statuses == ["unknown"] || statuses == ["ok"] && effects == 1,
        };
        if fits {
            Ok(())
        } else {
            Err(format!("has the payments {statuses:?}, which do not fit its {effects} effects"))
        }
    }
}

fn outline(turn: &Turn<'_>) -> String {
    let step = |event: &&Event| {
        let details = ["type", "outcome", "status"].map(|field| event.field(field));
        let words = details.into_iter().chain([text_of(&event.0["error"], "code")]);
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(":")
    };
    format!("\n  {} turn {}: {}", turn.session, turn.number, Vec::from_iter(turn.events.iter().map(step)).join(" "))
}
