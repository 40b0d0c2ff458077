//! Notes under the crash explorer.

use keelwork_conformance::rig::standard;
use keelwork_conformance::{ScriptedModel, Step, explorer::Explorer};
use keelwork_core::message::{MessageBody, ToolStatus};
use keelwork_notes::{Notebook, Notes};
use keelwork_sessions::MemoryLog;

use crate::{forget, remember};

#[test]
fn note_is_written_and_forgotten_once_whatever_crashes() {
    // The tools act only on the store, where the explorer breaks each write.
    let explorer = Explorer::new(|_| async { Ok(MemoryLog::new()) }).unwatched("remember").unwatched("forget");
    let report = explorer.run(|process| async move {
        let steps = [remember("Likes tea"), forget("n1"), remember("Likes coffee"), Step::text("ok")];
        let builder = standard().provide("store", process.log());
        let builder = builder.provide("model", process.model(ScriptedModel::by_history(steps)));
        let agent = builder.plugin(Notes::new()).build().await?;
        let session = agent.session("ada", "chat").await?;
        session.turn("go").key("first").await?;

        let history = session.history().await?;
        let succeeded =
            history.iter().filter(|it| matches!(it.body(), MessageBody::Tool(it) if it.status == ToolStatus::Ok));
        assert_eq!(succeeded.count(), 3);
        let notes = agent.port::<Notebook>().unwrap().list("ada").await?;
        let kept: Vec<_> = notes.iter().map(|note| (&*note.id, &*note.text)).collect();
        assert_eq!(kept, [("n2", "Likes coffee")]);
        Ok(())
    });
    report.unwrap().assert_clean();
}
