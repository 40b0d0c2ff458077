//! Models inside the process.

use crate::world::World;

#[test]
fn an_endpoint_may_have_the_name() {
    let world = World::bare();
    world.write("home/keelwork.toml", world.endpoint().replace("lab", "local"));
    world.server.script([crate::server::text("From the server")]);
    assert_eq!(world.run("run hi --model local:tiny").exits(0).out, "From the server\n");
}

#[cfg(feature = "local")]
mod present {
    use super::World;

    #[test]
    fn a_model_that_cannot_be_had_stops_the_command_before_anything_is_stored() {
        let world = World::bare();
        world.run("run hi --model local:./absent").exits(2).says("local.not_found");
        world.run("run hi --model local:maker/tiny").exits(2).says("HF_HUB_OFFLINE");
        world.run("run hi").exits(2).says("SmolLM2-1.7B-Instruct, a small model").says("HF_HUB_OFFLINE");
        assert_eq!(world.names(""), ["elsewhere", "work"]);
    }

    #[test]
    fn other_commands_offer_the_small_model_and_do_not_take_it() {
        let world = World::bare();
        for line in ["serve --listen 127.0.0.1:0", "models"] {
            let ended = world.run(line).exits(2).says("ollama does not answer").says("--model local:HuggingFaceTB/");
            assert!(!ended.err.contains("HF_HUB_OFFLINE"), "{}", ended.err);
        }
    }

    #[test]
    fn its_table_is_checked() {
        let world = World::configured("[local]\nmodel = 'smol'", []);
        world.run("check").exits(2).says("not a valid local model name");
    }

    mod smollm2 {
        use std::{env, process::Command};

        use super::World;

        const NAME: &str = "local:HuggingFaceTB/SmolLM2-135M-Instruct";

        /// Gives `command` the real Hugging Face cache, and the way to the hub.
        fn with_hub(command: &mut Command) -> &mut Command {
            let is_needed = |name: &str| {
                ["HF_", "SSL_CERT_"].iter().any(|start| name.starts_with(start))
                    || ["HOME", "XDG_CACHE_HOME", "HTTPS_PROXY", "NO_PROXY"].contains(&&*name.to_uppercase())
            };
            let variables = env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_needed));
            command.env_remove("HF_HUB_OFFLINE").envs(variables)
        }

        #[test]
        fn with_no_key_and_no_server_it_answers_and_a_server_can_go_on() {
            let world = World::bare();
            let local = format!("[local]\nmodel = '{NAME}'\nmax_output_tokens = 60\n");
            world.write("home/keelwork.toml", local + &world.endpoint());
            let first = world.run_with("run 'Say hello.' --session s --max-steps 1 --json", with_hub);
            assert_eq!(first.err.matches("a small model").count(), 1, "{}", first.err);
            assert!(first.result()["usage"]["output"].as_u64() > Some(0), "{}", first.out);

            let address = format!("127.0.0.1:{}", world.server.port);
            world.server.script([crate::server::text("Found")]);
            let found = world.run_with("run again --session s", |command| command.env("OLLAMA_HOST", address));
            found.exits(0).says("using ollama:tiny:1b");

            world.server.script([crate::server::text("Better")]);
            world.run("run again --session s --model lab:big").exits(0);
            assert_eq!(world.stored("s", "assistant.message", "model"), [NAME, "ollama:tiny:1b", "lab:big"]);
        }
    }
}
