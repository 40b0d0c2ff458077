//! `--file` and `--hosted`, and the sources of a reply.

use keelwork_conformance::files;
use serde_json::json;

use crate::server::{Reply, call, text};
use crate::world::World;

#[test]
fn attached_files_are_sent_again_by_a_later_process_after_they_are_deleted() {
    let world = World::new([text("Read."), text("Still there.")]);
    world.write("work/in/plan.pdf", files::pdf(1));
    world.write("work/in/notes.csv", "\u{feff}city\r\nKöln\r\n");
    world.run("run --session s --file in/plan.pdf --file in/notes.csv 'Sum up'").exits(0);
    std::fs::remove_dir_all(world.path("work/in")).unwrap();
    world.run("run --session s Again").exits(0);

    let [first, second] = [0, 1].map(|place| world.server.requests()[place].body["messages"][1]["content"].clone());
    assert_eq!(first[1]["file"]["filename"], "plan.pdf");
    assert!(first[2]["text"].as_str().unwrap().contains("\"notes.csv\"]\ncity\nKöln\n"), "{first}");
    assert_eq!(first, second);
}

#[test]
fn read_gives_the_model_a_pdf() {
    let world = World::new([call("read", json!({"path": "plan.pdf"})), text("Read.")]);
    world.write("work/plan.pdf", files::pdf(1));
    world.run("run 'Read the plan'").exits(0);
    assert!(world.server.last().body.to_string().contains("data:application/pdf;base64,JVBER"));
}

#[test]
fn what_the_model_cannot_be_given_exits_2_and_leaves_no_session() {
    let world = World::configured("protocol = 'openai-chat'\nimages = false", []);
    world.write("work/plan.pdf", files::pdf(1));
    world.write("work/half.pdf", &files::pdf(1)[..200]);
    for (arguments, code, message) in [
        ("--file missing.pdf", "input.unreadable", "missing.pdf"),
        ("--file .", "input.unreadable", "directory"),
        ("--file half.pdf", "file.damaged", "its end is missing"),
        ("--file plan.pdf", "file.not_accepted", "lab:tiny:1b takes no PDFs"),
        ("--hosted web_search", "hosted.unsupported", "has no hosted tool `web_search`"),
        ("--hosted search", "input.invalid_flag", "expected web_search or code_execution"),
    ] {
        let result = world.run(&format!("run --json --session s hi {arguments}")).exits(2).says(message).result();
        assert_eq!(result["error"]["code"], code, "{arguments}");
    }
    world.run("sessions show s").exits(2);
    assert!(world.server.requests().is_empty());
}

#[test]
fn sources_follow_the_reply() {
    let page = json!({"url": "https://tides.example/", "title": "Tides", "start_index": 3, "end_index": 7});
    let cited = || {
        let annotations = json!([{"type": "url_citation", "url_citation": page}]);
        Reply::Deltas(vec![json!({"content": "At noon."}), json!({"annotations": annotations})])
    };
    let world = World::new([cited(), cited()]);
    assert_eq!(world.run("run When?").exits(0).says("source: https://tides.example/ Tides").out, "At noon.\n");
    let expected = json!([{"url": "https://tides.example/", "title": "Tides", "span": {"start": 3, "end": 7}}]);
    assert_eq!(world.run("run --json When?").exits(0).result()["citations"], expected);
}
