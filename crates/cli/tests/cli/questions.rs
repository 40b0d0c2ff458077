//! The agent's questions: answered from other processes, and in place on a terminal.

use serde_json::json;

use crate::server::{Reply, call, text};
use crate::world::World;

const ASK_USER: &str = "[tools]\nask_user = true";
const PROMPT: &str = "(leave empty to answer later): ";

fn which_size() -> Reply {
    call("ask_user", json!({"question": "Which size?", "options": ["small", "large"]}))
}

fn suspend(world: &World) -> String {
    let result = world.run("run go --session s --json").exits(3).result();
    assert_eq!(result["waits"][0]["kind"], "question");
    result["waits"][0]["wait"].as_str().unwrap().to_owned()
}

#[test]
fn a_question_stays_open_until_an_answer_fits() {
    let world = World::configured(ASK_USER, [which_size(), text("Ordered")]);
    let wait = suspend(&world);
    world.run("pending").prints("Which size?").prints(&format!("keelwork answer s {wait} ANSWER"));
    world.run(&format!("answer s {wait} huge")).exits(2).says("small");
    world.run("answer s other large").exits(2).says("wait.not_found");
    assert_eq!(world.run(&format!("answer s {wait} large")).exits(0).out, "Ordered\n");
    assert!(world.server.last().said()[2].contains("large"));
    world.run(&format!("answer s {wait} small")).exits(1).says("another answer");
}

#[test]
fn words_that_look_like_json_stay_words() {
    for words in ["42", "-1", "null"] {
        let world = World::configured(ASK_USER, [call("ask_user", json!({"question": "Code?"})), text("Thanks")]);
        let wait = suspend(&world);
        world.run(&format!("answer s {wait} {words}")).exits(0);
        assert_eq!(world.stored("s", "tool.wait_ended", "value"), [words]);
    }
}

#[test]
fn a_terminal_asks_in_place_until_the_answer_fits() {
    let world = World::configured(ASK_USER, [which_size(), text("Ordered")]);
    world.terminal("run go --session s").expect("2. large").expect(PROMPT).send("\n").finish().exits(3);
    let mut terminal = world.terminal("resume s");
    terminal.expect(PROMPT).send("huge\n").expect("Which size?").expect(PROMPT);
    terminal.send("2\n").finish().exits(0).prints("Ordered");
    assert!(world.server.last().said()[2].contains("large"));
}
