//! The bugs that are planted.

pub(super) struct Bug {
    pub(super) name: &'static str,
    pub(super) file: &'static str,
    /// Text that the file has exactly once.
    pub(super) old: &'static str,
    /// What replaces it. `OLD` stands for that text, and `BUG` is true while this bug is turned on.
    pub(super) new: &'static str,
}

pub(super) const BUGS: &[Bug] = &[
    Bug {
        name: "a tool runs before its dispatch is committed",
        file: "crates/tools/src/dispatch.rs",
        old: "turn.flush().await?;",
        new: "if !BUG { OLD }",
    },
    Bug {
        name: "a step runs before its start is committed",
        file: "crates/tools/src/flow/steps.rs",
        old: "self.turn.flush().await?;",
        new: "if !BUG { OLD }",
    },
    Bug {
        name: "a once-only step runs again after a crash",
        file: "crates/tools/src/flow/steps.rs",
        old: "if step.is_unknown() && (",
        new: "if !BUG && step.is_unknown() && (",
    },
    Bug {
        name: "a renamed step needs no approval",
        file: "crates/tools/src/flow/steps.rs",
        old: "self.check_for_rename(&name)?;",
        new: "if !BUG { OLD }",
    },
    Bug {
        name: "an unknown call does not guard its repeats",
        file: "crates/tools/src/repeats.rs",
        old: "let own = state.unknown_calls();",
        new: "let own = if BUG { &[] } else { state.unknown_calls() };",
    },
    Bug {
        name: "a redo's calls do not guard their repeats",
        file: "crates/tools/src/repeats.rs",
        old: "repeats.push(Repeat::left_out(remembered));",
        new: "if !(BUG && remembered.withdrawn) { OLD }",
    },
    Bug {
        name: "a cancelled approval counts as given",
        file: "crates/tools/src/approval.rs",
        old: "ApprovalStatus::Cancelled => Consent::Cancelled,",
        new: "ApprovalStatus::Cancelled if BUG => Consent::Given, OLD",
    },
    Bug {
        name: "a question forgets that the effect has begun",
        file: "crates/tools/src/question.rs",
        old: "= question.has_begun;",
        new: "= question.has_begun && !BUG;",
    },
    Bug {
        name: "a commit that is sent again conflicts with itself",
        file: "crates/sessions/src/memory/tables.rs",
        old: "if *id == commit.id",
        new: "if *id == commit.id && !BUG",
    },
    Bug {
        name: "a turn that ends suspended is never woken",
        file: "crates/sessions/src/rules/mod.rs",
        old: "Some(open) => open.wait.expires_at,",
        new: "Some(_) if BUG => None, OLD",
    },
    Bug {
        name: "a repeated key begins a new turn",
        file: "crates/sessions/src/rules/begin.rs",
        old: "draft.state().keyed_turn(key)?",
        new: "draft.state().keyed_turn(key).filter(|it| !(BUG && it.crashes > 0))?",
    },
    Bug {
        name: "a wait expires early",
        file: "crates/sessions/src/rules/waits.rs",
        old: "state.wait.is_overdue(now) {",
        new: "state.wait.is_overdue(if BUG { now + std::time::Duration::from_secs(1) } else { now }) {",
    },
    Bug {
        name: "a second answer is acknowledged and dropped",
        file: "crates/sessions/src/rules/waits.rs",
        old: "Some(first) if is_same(first, end)",
        new: "Some(first) if BUG || is_same(first, end)",
    },
    Bug {
        name: "a cancel is acknowledged and not stored",
        file: "crates/sessions/src/rules/control.rs",
        old: "} else if !turn.cancel_requested {",
        new: "} else if !turn.cancel_requested && !BUG {",
    },
    Bug {
        name: "a message in the inbox wakes no worker",
        file: "crates/sessions/src/rules/mod.rs",
        old: "(can_answer_inbox(state) ||",
        new: "((!BUG && can_answer_inbox(state)) ||",
    },
    Bug {
        name: "a child's settlement does not wake its parent",
        file: "crates/sessions/src/delegation/sync.rs",
        old: "self.wake(session, delegation, &child).await?;",
        new: "if !BUG { OLD }",
    },
    Bug {
        name: "a child stays due under a parked root",
        file: "crates/sessions/src/delegation/requests.rs",
        old: "if root.has_failed",
        new: "if root.has_failed && !BUG",
    },
    Bug {
        name: "a removal leaves the children",
        file: "crates/sessions/src/tree.rs",
        old: "self.remove_with(shared, children)",
        new: "self.remove_with(shared, if BUG { &[] } else { children })",
    },
];
