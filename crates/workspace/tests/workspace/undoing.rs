//! Pre-images and undo.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io::Read, sync::Arc};

use keelwork::{Error, Result, TurnNumber, message::ToolStatus, turn::LoopPlugin};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_workspace::fs::{Entry, FileSystem, Kind, LocalFileSystem, WorkspacePath};
use keelwork_workspace::{UndoReport, Undone, undo, undo_turn};
use serde_json::json;

use crate::fixture::{Fixture, builder, edits, write};
use crate::site::{Site, assert_has};

async fn after(files: &[(&str, &str)], steps: Vec<Step>) -> Fixture {
    let site = Site::with(files);
    let workspace = site.workspace().sandbox(false);
    Fixture::after(site, workspace, steps).await
}

fn outcomes(report: &UndoReport) -> Vec<Undone> {
    report.files.iter().map(|file| file.outcome).collect()
}

#[tokio::test]
async fn a_turns_changes_are_taken_back_once() {
    let again = Step::call("edit", edits("old", &[("second", "third")]));
    let steps = vec![write("old", "second"), again, write("a/b/new", "1"), write("a/b/new", "2")];
    let fixture = after(&[("old", "\u{feff}first\r\n")], steps).await;
    fixture.host("chmod 755 old");
    assert_eq!(outcomes(&fixture.undo().await.unwrap()), [Undone::Removed, Undone::Restored]);
    assert_eq!((fixture.names(""), fixture.text("old")), (vec!["old".into()], "\u{feff}first\r\n".into()));
    fixture.host("test -x old");

    fixture.put("old", "third");
    let events = fixture.session.events().await.unwrap();
    assert_eq!(events.last().unwrap().kind(), "workspace.undone");
    assert_eq!(outcomes(&fixture.undo().await.unwrap()), [Undone::Unchanged; 2]);
    assert_eq!((fixture.text("old"), fixture.session.events().await.unwrap()), ("third".into(), events));
}

#[tokio::test]
async fn only_the_last_turn_is_undone() {
    let fixture = Fixture::with(&[]).await;
    assert_eq!(fixture.undo().await.unwrap(), UndoReport::default());
    for content in ["one", "two"] {
        fixture.ok("write", json!({"path": "file", "content": content})).await;
    }
    for _ in 0..2 {
        fixture.undo().await.unwrap();
        assert_eq!(fixture.text("file"), "one");
    }
    fixture.ok("write", json!({"path": "file", "content": "three"})).await;
    fixture.ok("ls", json!({})).await;
    assert!(fixture.undo().await.unwrap().files.is_empty() && fixture.text("file") == "three");
}

#[tokio::test]
async fn files_that_something_else_changed_are_refused_and_the_rest_restored() {
    let names = ["between", "deleted", "edited", "linked", "untouched"];
    let mut steps: Vec<_> = names.map(|name| write(name, "new")).into();
    steps.extend([Step::call("meddle", json!({})), Step::call("edit", edits("between", &[("new more", "newer")]))]);
    let site = Site::with(&names.map(|name| (name, "old")));
    let between = site.root.join("between");
    let meddle =
        keelwork::Tool::new("meddle", "Changes a file", move |_: serde_json::Map<String, serde_json::Value>, _| {
            std::fs::write(&between, "new more").unwrap();
            async { Ok("Done") }
        });
    let model = ScriptedModel::new(steps.into_iter().chain([Step::text("Done")]));
    let fixture =
        Fixture::on(site, |site| builder(site.workspace()).plugin(LoopPlugin::new()).plugin(model).tool(meddle)).await;
    fixture.next_turn().await;
    fixture.host("rm deleted; printf mine >edited; mv linked ../outside; ln -s ../outside/linked .");
    let report = fixture.undo().await.unwrap();
    let codes: Vec<_> = report.files.iter().map(|file| file.error.as_ref().map(Error::code)).collect();
    assert_eq!(codes, [&[Some("undo.changed"); 4][..], &[None]].concat());
    assert!(!report.is_complete() && !fixture.has("deleted"));
    assert_eq!(
        ["between", "edited", "linked", "untouched"].map(|name| fixture.text(name)),
        ["newer", "mine", "new", "old"]
    );

    fixture.put("edited", "new");
    assert_eq!(fixture.undo().await.unwrap().files[2].outcome, Undone::Restored);
}

#[tokio::test]
async fn another_workspace_is_refused() {
    let fixture = after(&[], vec![write("file", "new")]).await;
    fixture.put("../outside/file", "new");
    let elsewhere = Arc::new(LocalFileSystem::new(&fixture.outside).unwrap());
    let error = undo(&**fixture.agent.steps().sessions(), fixture.session.key(), elsewhere).await.unwrap_err();
    assert_eq!(error.code(), "undo.other_workspace");
    assert!(fixture.has("file") && fixture.has("../outside/file"));
}

#[tokio::test]
async fn a_running_turn_is_refused() {
    let model = ScriptedModel::new([write("file", "new"), Step::hang()]);
    let fixture =
        Fixture::on(Site::new(), |site| builder(site.workspace()).plugin(LoopPlugin::new()).plugin(model.clone()))
            .await;
    let turn = fixture.session.turn("Go").spawn();
    model.wait_for_requests(2).await;
    assert_eq!(fixture.undo().await.unwrap_err().code(), "turn.busy");
    assert!(fixture.has("file"));
    turn.cancel();
    turn.outcome().await.unwrap();
    assert_eq!(outcomes(&fixture.undo().await.unwrap()), [Undone::Removed]);
}

/// A local file system that runs a hook before each `open` and `write`.
struct Hooked<F>(LocalFileSystem, F);

fn hooked(site: &Site, hook: impl Fn(&str, &str) -> Result<()> + Send + Sync + 'static) -> Arc<dyn FileSystem> {
    Arc::new(Hooked(LocalFileSystem::new(&site.root).unwrap(), hook))
}

impl<F: Fn(&str, &str) -> Result<()> + Send + Sync + 'static> FileSystem for Hooked<F> {
    fn root(&self) -> &Path {
        self.0.root()
    }
    fn kind(&self, path: &WorkspacePath) -> Result<Option<Kind>> {
        self.0.kind(path)
    }
    fn read_link(&self, path: &WorkspacePath) -> Result<PathBuf> {
        self.0.read_link(path)
    }
    fn list(&self, path: &WorkspacePath) -> Result<Vec<Entry>> {
        self.0.list(path)
    }
    fn open(&self, path: &WorkspacePath) -> Result<Box<dyn Read + Send>> {
        self.1("open", &path.to_string()).and_then(|()| self.0.open(path))
    }
    fn write(&self, path: &WorkspacePath, content: &[u8]) -> Result<()> {
        self.1("write", &path.to_string()).and_then(|()| self.0.write(path, content))
    }
    fn remove(&self, path: &WorkspacePath) -> Result<()> {
        self.0.remove(path)
    }
}

#[tokio::test]
async fn the_pre_image_is_stored_before_the_write_and_a_write_that_failed_is_passed_over() {
    let site = Site::with(&[("file", "old")]);
    let second = AtomicBool::new(false);
    let fs = hooked(&site, move |action, _| match action == "write" && second.swap(true, Relaxed) {
        true => Err(Error::new("fs.io", "the disk is full")),
        false => Ok(()),
    });
    let workspace = site.workspace().file_system(fs);
    let fixture = Fixture::after(site, workspace, vec![write("file", "new"), write("file", "newer")]).await;
    assert_eq!(
        fixture.results().await.iter().map(|r| r.status).collect::<Vec<_>>(),
        [ToolStatus::Ok, ToolStatus::Error]
    );
    let events = fixture.session.events().await.unwrap();
    assert_eq!(events.iter().filter(|event| event.kind() == "workspace.pre_image").count(), 2);
    assert!(fixture.undo().await.unwrap().is_complete() && fixture.text("file") == "old");
}

#[tokio::test]
async fn a_file_that_changes_during_a_call_is_left_alone() {
    let site = Site::with(&[("file", "old")]);
    let (second, file) = (AtomicBool::new(false), site.root.join("file"));
    let fs = hooked(&site, move |_, _| {
        if second.swap(true, Relaxed) {
            std::fs::write(&file, "mine").unwrap();
        }
        Ok(())
    });
    let fixture = Fixture::on(site, |site| builder(site.workspace().file_system(fs))).await;
    fixture.fails("edit", edits("file", &[("old", "new")]), "changed during the call").await;
    assert_eq!(fixture.text("file"), "mine");
}

#[tokio::test]
async fn an_undo_that_is_cut_short_is_finished_by_the_next() {
    let fixture = after(&[("a", "old"), ("b", "old")], vec![write("a", "new"), write("b", "new")]).await;
    let killed = keelwork::Cancellation::new();
    let dropped = Arc::new(std::sync::Barrier::new(2));
    let (kill, held) = (killed.clone(), dropped.clone());
    let fs = hooked(&fixture, move |_, path| {
        if path == "b" {
            kill.cancel(keelwork::CancelReason::Shutdown);
            // A read that ended at once would let the undo go on within the same poll.
            held.wait();
        }
        Ok(())
    });
    assert!(killed.guard(undo(&**fixture.agent.steps().sessions(), fixture.session.key(), fs)).await.is_err());
    dropped.wait();
    assert_eq!(outcomes(&fixture.undo().await.unwrap()), [Undone::Unchanged, Undone::Restored]);
    assert_eq!([fixture.text("a"), fixture.text("b")], ["old", "old"]);
}

#[tokio::test]
async fn an_earlier_turn_is_undone_by_its_number_and_the_model_is_told() {
    let turns = vec![vec![write("a", "new"), write("b", "new")], vec![write("b", "newer")], vec![], vec![]];
    let (fixture, model) = Fixture::scripted(Site::with(&[("a", "old"), ("b", "old")]), turns).await;
    for _ in 0..3 {
        fixture.next_turn().await;
    }
    let sessions = fixture.agent.steps().sessions();
    let back = |turn| {
        undo_turn(
            &**sessions,
            fixture.session.key(),
            Arc::new(LocalFileSystem::new(&fixture.root).unwrap()),
            TurnNumber(turn),
        )
    };
    assert_eq!(fixture.undo().await.unwrap().earlier_turn, Some(TurnNumber(2)));
    assert_eq!(back(4).await.unwrap_err().code(), "undo.no_turn");
    assert_eq!(outcomes(&back(1).await.unwrap()), [Undone::Restored, Undone::Refused]);
    assert_eq!(outcomes(&back(2).await.unwrap()), [Undone::Restored]);
    assert_eq!(outcomes(&back(1).await.unwrap()), [Undone::Unchanged, Undone::Restored]);
    assert_eq!([fixture.text("a"), fixture.text("b")], ["old", "old"]);

    fixture.next_turn().await;
    let told: String =
        model.requests().last().unwrap().messages.iter().map(|it| it.parts().text().to_string()).collect();
    assert_has(
        &told,
        "turn 1 of this conversation made to files. Restored to what they held before it: `a`. Left as they are: `b`.",
    );
}

#[tokio::test]
async fn a_record_as_the_first_release_stored_it_is_undone() {
    let site = Site::with(&[("file", "new")]);
    let (old, new) = (keelwork_core::Blob::new("old"), keelwork::Digest::of(b"new"));
    let stored =
        json!({"workspace": site.root, "path": "file", "before": {"digest": old.id(), "blob": old.id()}, "after": new});
    let event = keelwork_core::event::Custom::new("workspace.pre_image", &stored).unwrap().with_blob(old);
    let definition = keelwork_core::tool::ToolDefinition::new("replay", "Stores the record", json!({"type": "object"}));
    let replay =
        keelwork::Tool::from_definition(definition, move |_: serde_json::Value, call: keelwork::ToolContext| {
            let event = event.clone();
            async move { Ok(call.record(event).await.map(|()| "Stored")?) }
        });
    let fixture = Fixture::on(site, |site| builder(site.workspace()).tool(replay)).await;
    fixture.ok("replay", json!({})).await;
    assert_eq!(
        (outcomes(&fixture.undo().await.unwrap()), fixture.text("file")),
        (vec![Undone::Restored], "old".into())
    );
}
