//! Finding a model, `models`, `login` and `logout`.

mod check;
mod routes;

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::server::text;
use crate::world::World;

#[test]
fn with_no_model_it_says_how_to_get_one() {
    let world = World::bare();
    for line in ["run hi", "chat", "models"] {
        world.run(line).exits(2).says("ANTHROPIC_API_KEY").says("keelwork login").says("ollama run");
    }
    assert_eq!(world.names(""), ["elsewhere", "work"]);
}

#[test]
fn a_running_local_server_is_found_and_named() {
    let world = World::bare();
    let (port, address) = (world.server.port.to_string(), format!("127.0.0.1:{}", world.server.port));
    for (variable, value, model) in [("OLLAMA_HOST", address, "ollama"), ("LLAMA_ARG_PORT", port, "llamacpp")] {
        world.server.script([text("Hi")]);
        let ended = world.run_with("run hi", |command| command.env(variable, value));
        assert_eq!(ended.exits(0).says(&format!("using {model}:tiny:1b")).out, "Hi\n");
    }
    assert_eq!(std::fs::metadata(world.path("home")).unwrap().permissions().mode() & 0o777, 0o700);
}

/// A chat with no input chooses its model and sends nothing.
#[test]
fn a_provider_is_chosen_by_its_key_in_the_environment_or_a_login() {
    let world = World::bare();
    world
        .run_with("chat", |command| command.env("GROQ_API_KEY", "gsk-set"))
        .exits(0)
        .says("using groq:")
        .says("in GROQ_API_KEY");
    world.start("login groq").send("gsk-stored").finish().exits(0);
    world.run("chat").exits(0).says("using groq:").says("stored login");
    assert_eq!(
        world.run("logout groq --json").exits(0).lines(),
        [json!({"type": "logout", "provider": "groq", "removed": true})]
    );
    world.run("chat").exits(2);
}

#[test]
fn a_missing_key_is_bad_configuration_and_a_piped_one_is_sent() {
    let world = World::configured("api_key_env = 'LAB_KEY'", [text("Hi")]);
    world.run("run hi").exits(2).says("LAB_KEY").says("keelwork login lab");
    assert_eq!(world.names("home"), ["keelwork.toml"]);

    let login = world.start("login lab").send("\u{feff}sk-stored\r\n").finish().exits(0);
    assert!(!(login.out + &login.err).contains("sk-stored"));
    world.run("run hi").exits(0);
    assert_eq!(world.server.last().authorization.unwrap(), "Bearer sk-stored");
}

#[test]
fn login_hides_the_key_on_a_terminal() {
    let world = World::new([text("Hi")]);
    let ended = world.terminal("login lab").expect("not shown").send("sk-typed\n").finish().exits(0);
    assert!(!ended.out.contains("sk-typed"));
    world.run("run hi").exits(0);
    assert_eq!(world.server.last().authorization.unwrap(), "Bearer sk-typed");
}

#[test]
fn a_mistaken_login_stores_nothing() {
    let world = World::bare();
    world.run("login antropic").exits(2).says("did you mean `anthropic`?");
    world.start("login groq").send("export KEY=x\n").finish().exits(2).says("one word");
    world.terminal("login groq").expect("not shown").send("\x03").finish().exits(130);
    world.run("logout groq").exits(0).says("no stored key");
    assert_eq!(world.names(""), ["elsewhere", "work"]);
}

#[test]
fn models_lists_what_the_endpoints_offer() {
    let world = World::new([]);
    assert_eq!(world.run("models").exits(0).out, "lab:tiny:1b  4096 tokens  default\nlab:zeta\n");
    let first = json!({"type": "model", "model": "lab:tiny:1b", "default": true, "context_window": 4096});
    assert_eq!(world.run("models lab --json").exits(0).lines()[0], first);
    world.run("models ollama").exits(1).says("ollama");
    assert_eq!(world.names("home"), ["keelwork.toml"]);
    world.run("models --save").exits(0);
    assert!(world.read("home/models.json").unwrap().contains("lab:tiny:1b"));
}
