//! The command on each route, whose requests must keep the provider's rules.
//!
//! Every route is given its credentials, so none is searched for. The metadata services are off or on loopback even so.

use keelwork::models::Protocol;
use serde_json::{Value, json};

use crate::provider_rules::{Seen, Verdict, check, check_azure, check_vertex, signing_key_id};
use crate::server::Reply;
use crate::world::World;

const SIGNATURE: &str = "c2lnbmVk";

/// What a model says in one reply.
enum Says {
    Text(&'static str),
    Call,
    Thought(&'static str),
    /// A word, with a prompt that was read from the cache.
    Cached,
}

const ABLE: [Says; 9] = [
    Says::Text("Paris"),
    Says::Call,
    Says::Text("It is Marigold."),
    Says::Thought("391"),
    Says::Text("Biscuit"),
    Says::Text("Green."),
    Says::Text(r#"{"name": "Ada", "age": 36}"#),
    Says::Text("Parts"),
    Says::Cached,
];

impl Says {
    /// Its parts, given a protocol's forms for a text, a call and a thought.
    fn parts(&self, text: fn(&str) -> Value, call: Value, thought: Value) -> Value {
        match self {
            Self::Text(said) => json!([text(said)]),
            Self::Call => json!([call]),
            Self::Thought(said) => json!([thought, text(said)]),
            Self::Cached => json!([text("Parts")]),
        }
    }

    fn cached(&self) -> u64 {
        if matches!(self, Self::Cached) { 900 } else { 0 }
    }
}

fn converse(says: &Says) -> Value {
    let content = says.parts(
        |text| json!({"text": text}),
        json!({"toolUse": {"toolUseId": "t1", "name": "read", "input": {"path": "notes.txt"}}}),
        json!({"reasoningContent": {"reasoningText": {"text": "Hm", "signature": SIGNATURE}}}),
    );
    let usage = json!({"inputTokens": 100, "outputTokens": 10, "cacheReadInputTokens": says.cached()});
    json!({"output": {"message": {"content": content}}, "stopReason": "end_turn", "usage": usage})
}

fn claude(says: &Says) -> Value {
    let content = says.parts(
        |text| json!({"type": "text", "text": text}),
        json!({"type": "tool_use", "id": "t1", "name": "read", "input": {"path": "notes.txt"}}),
        json!({"type": "thinking", "thinking": "Hm", "signature": SIGNATURE}),
    );
    let usage = json!({"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": says.cached()});
    json!({"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage})
}

fn gemini(says: &Says) -> Value {
    let parts = says.parts(
        |text| json!({"text": text}),
        json!({"functionCall": {"name": "read", "args": {"path": "notes.txt"}}}),
        json!({"text": "Hm", "thought": true, "thoughtSignature": SIGNATURE}),
    );
    let usage = json!({"promptTokenCount": 1000, "candidatesTokenCount": 10, "cachedContentTokenCount": says.cached()});
    json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}], "usageMetadata": usage})
}

fn responses(says: &Says) -> Value {
    let output = says.parts(
        |text| json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}),
        json!({"type": "function_call", "call_id": "t1", "name": "read", "arguments": r#"{"path":"notes.txt"}"#}),
        json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}),
    );
    let usage =
        json!({"input_tokens": 1000, "output_tokens": 10, "input_tokens_details": {"cached_tokens": says.cached()}});
    json!({"object": "response", "status": "completed", "output": output, "usage": usage})
}

fn chat(says: &Says) -> Value {
    let function = json!({"name": "read", "arguments": r#"{"path":"notes.txt"}"#});
    let message = match says {
        Says::Text(text) => json!({"content": text}),
        Says::Call => json!({"tool_calls": [{"id": "t1", "type": "function", "function": function}]}),
        Says::Thought(text) => json!({"content": text, "reasoning_content": SIGNATURE}),
        Says::Cached => json!({"content": "Parts"}),
    };
    let details = json!({"cached_tokens": says.cached()});
    let usage = json!({"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": details});
    json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})
}

/// Runs `models check` on the model `id`, and gives the requests that it made. In `endpoint`, `HOST` is the server's.
fn checked(endpoint: &str, id: &str, reply: fn(&Says) -> Value, rules: impl Fn(&Seen) -> Verdict) -> Vec<Seen> {
    let world = World::bare();
    let host = format!("127.0.0.1:{}", world.server.port);
    let endpoint = endpoint.replace("HOST", &host);
    world.write("home/keelwork.toml", format!("[models.endpoints.lab]\nstream = false\n{endpoint}"));
    world.server.script(ABLE.iter().map(|says| Reply::Whole(reply(says))));
    let identity = format!("http://{host}/identity");
    let variables = [
        ("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"),
        ("AWS_SECRET_ACCESS_KEY", "secret-AKIDEXAMPLE"),
        ("AWS_REGION", "eu-west-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AZURE_OPENAI_AD_TOKEN", "token-1a2b3c4d"),
        ("GCE_METADATA_HOST", &host),
        ("GOOGLE_CLOUD_LOCATION", "europe-west4"),
        ("GOOGLE_CLOUD_PROJECT", "shop"),
        ("IDENTITY_ENDPOINT", &identity),
        ("IDENTITY_HEADER", "identity-7c6b5a49"),
        ("VERTEX_TOKEN", "Bearer token-1a2b3c4d"),
    ];
    let line = format!("models check --json --model lab:{id}");
    let lines = world.run_with(&line, |command| command.envs(variables)).exits(0).lines();
    let checks: Vec<_> = lines.iter().filter(|line| line["type"] == "check").collect();
    assert!(checks.len() == 6 && checks.iter().all(|check| check["status"] == "works"), "{endpoint}: {checks:?}");
    assert!(lines[0]["max_cost_usd"].is_number(), "{id} has its maker's price");

    let requests: Vec<_> = world.server.requests().into_iter().map(|request| request.seen).collect();
    for request in &requests {
        assert_eq!(rules(request), Ok(()), "{endpoint}: {}", request.text);
    }
    // Chat Completions takes reasoning back only within a round of calls.
    let goes_back = !endpoint.contains("openai-chat");
    assert_eq!(requests[4].text.contains(SIGNATURE), goes_back, "{endpoint}");
    requests
}

#[test]
fn each_protocol_passes_the_check_of_models() {
    let routes = [
        (Protocol::Anthropic, "claude-sonnet-5-6", claude as fn(&Says) -> Value),
        (Protocol::Gemini, "gemini-3.8-flash", gemini),
        (Protocol::OpenAiChat, "gpt-6.2-sol", chat),
        (Protocol::OpenAiResponses, "gpt-6.2-sol", responses),
    ];
    for (protocol, id, reply) in routes {
        checked(&format!("url = 'http://HOST/v1'\nprotocol = '{protocol}'"), id, reply, |seen| check(protocol, seen));
    }
}

#[test]
fn bedrock_passes_the_check_of_models_and_each_request_is_signed() {
    let rules = |seen: &Seen| check(Protocol::Bedrock, seen);
    for seen in checked("cloud = 'bedrock'\nurl = 'http://HOST'", "us.anthropic.claude-sonnet-5-6", converse, rules) {
        assert_eq!(signing_key_id(&seen), Some("AKIDEXAMPLE"));
    }
}

#[test]
fn vertex_and_azure_pass_the_check_of_models_with_a_token() {
    let vertex = "cloud = 'vertex'\nurl = 'http://HOST/v1'\nheaders_env = { authorization = 'VERTEX_TOKEN' }";
    let azure = "cloud = 'azure'\nurl = 'http://HOST'";
    let requests = [
        checked(vertex, "claude-sonnet-5-6", claude, check_vertex),
        checked(vertex, "gemini-3.8-flash", gemini, check_vertex),
        checked(azure, "gpt-6.2-sol", responses, check_azure),
        checked(&format!("{azure}\nprotocol = 'openai-chat'"), "gpt-6.2-sol", chat, check_azure),
    ];
    for seen in requests.concat() {
        assert_eq!(seen.header("authorization"), Some("Bearer token-1a2b3c4d"));
    }
}

#[test]
fn a_cloud_is_left_out_of_the_list_of_models() {
    let world = World::configured("[models.endpoints.bedrock]\nregion = 'eu-west-1'", []);
    assert!(world.run("models").exits(0).out.contains("lab:zeta"));
    world.run("models bedrock").exits(2).says("`bedrock:ID`");
}
