//! Replies of the same kinds as the cases but in other shapes, replies past the limits, and noise.

use keelwork_core::message::Message;
use keelwork_core::model::ModelRequest;
use keelwork_models::Protocol::{self, Anthropic, Gemini, OpenAiChat, OpenAiResponses};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::cases::{Case, outcome};
use crate::conversation::{continue_with, hello, picture, with_tools};
use crate::rules::{PROTOCOLS, strict};
use crate::server::{End, Reply, Server, models};

async fn read(protocol: Protocol, reply: Reply) -> Value {
    let server = Server::replying([reply]).await;
    outcome(&server.client(protocol).await).await
}

fn read_call(path: &str) -> Value {
    json!({"name": "read", "arguments": {"path": path}})
}

#[tokio::test]
async fn chat_calls_are_told_apart_however_their_pieces_are_labelled() {
    let (a, b) = (r#"{"path":"a"}"#, r#"{"path":"b"}"#);
    let piece = |index: Value, id: &str, name: &str, arguments: &str| json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]});
    let [none, zero, one, huge] = [Value::Null, json!(0), json!(1), json!(u64::MAX)].map(|index| move || index.clone());
    let shapes = [
        (
            "interleaved",
            vec![
                piece(zero(), "x", "read", &a[..4]),
                piece(one(), "y", "read", &b[..4]),
                piece(zero(), "", "", &a[4..]),
                piece(one(), "", "", &b[4..]),
            ],
        ),
        (
            "id and name repeated",
            vec![
                piece(zero(), "x", "read", &a[..4]),
                piece(zero(), "x", "read", &a[4..]),
                piece(one(), "y", "read", b),
            ],
        ),
        (
            "a new id with each piece",
            vec![piece(zero(), "x", "read", &a[..4]), piece(zero(), "z", "", &a[4..]), piece(one(), "y", "read", b)],
        ),
        (
            "each call twice",
            vec![
                piece(zero(), "x", "read", a),
                piece(one(), "y", "read", b),
                piece(zero(), "x", "read", a),
                piece(one(), "y", "", b),
            ],
        ),
        ("one id for all", vec![piece(zero(), "x", "read", a), piece(one(), "x", "read", b)]),
        (
            "no index and no id",
            vec![piece(none(), "", "read", &a[..4]), piece(none(), "", "", &a[4..]), piece(none(), "", "read", b)],
        ),
        (
            "a placeholder first",
            vec![piece(zero(), "x", "read", "{}"), piece(zero(), "", "", a), piece(one(), "y", "read", b)],
        ),
        ("the name last", vec![piece(zero(), "x", "", a), piece(zero(), "", "read", ""), piece(one(), "y", "read", b)]),
        ("a huge index", vec![piece(huge(), "x", "read", a), piece(json!(-1), "y", "read", b)]),
    ];
    for (shape, deltas) in shapes {
        assert_eq!(
            read(OpenAiChat, Reply::deltas(deltas)).await["tool_calls"],
            json!([read_call("a"), read_call("b")]),
            "{shape}"
        );
    }
}

#[tokio::test]
async fn broken_arguments_are_kept_for_the_model_to_correct() {
    let reply =
        Reply::deltas([json!({"tool_calls": [{"id": "x", "function": {"name": "read", "arguments": "{path: a}"}}]})]);
    assert_eq!(read(OpenAiChat, reply).await["tool_calls"][0]["arguments"], "{path: a}");
}

#[tokio::test]
async fn a_limit_drops_only_the_call_that_it_cut_and_a_filter_drops_all() {
    let calls = [r#"{"path":"a"}"#, ""].map(|arguments| json!({"function": {"name": "read", "arguments": arguments}}));
    for (reason, kept) in [("length", json!([read_call("a")])), ("content_filter", json!([]))] {
        let reply = Reply::new(200, json!({"choices": [{"message": {"tool_calls": calls}, "finish_reason": reason}]}));
        assert_eq!(read(OpenAiChat, reply).await["tool_calls"], kept);
    }
}

#[tokio::test]
async fn a_call_at_the_limit_is_dropped_even_if_its_remains_parse() {
    let block = |path| json!({"type": "tool_use", "id": path, "name": "read", "input": {"path": path}});
    let whole = json!({"type": "message", "stop_reason": "max_tokens", "content": [block("a"), block("b")]});
    assert_eq!(read(Anthropic, Reply::new(200, whole)).await["tool_calls"], json!([read_call("a")]));
    let delta = json!({"tool_calls": [{"id": "x", "function": {"name": "ls", "arguments": "{}"}}]});
    let end = json!({"choices": [{"delta": {"content": "\n"}, "finish_reason": "length"}]});
    let placeholder = Reply::events([json!({"choices": [{"delta": delta}]}), end]);
    assert_eq!(read(OpenAiChat, placeholder).await["tool_calls"], json!([]));
}

#[tokio::test]
async fn a_message_beside_a_delta_counts_only_if_the_delta_is_empty() {
    let choice = |delta: Value| json!({"choices": [{"message": {"content": "Hi"}, "delta": delta}]});
    for delta in [json!({}), json!({"role": "assistant", "content": ""})] {
        assert_eq!(read(OpenAiChat, Reply::new(200, choice(delta))).await["text"], "Hi");
    }
    let unfinished = Reply::events([choice(json!({"content": "Hi"}))]);
    assert_eq!(read(OpenAiChat, unfinished).await["error"], "truncated_stream");
}

#[tokio::test]
async fn streams_are_read_whatever_their_framing() {
    let (first, last) = (
        r#"{"choices":[{"delta":{"content":"a"}}]}"#,
        r#"{"choices":[{"delta":{"content":"b"},"finish_reason":"stop"}]}"#,
    );
    let bodies = [
        format!("\u{feff}data: {first}\n\ndata: {last}"),
        format!("data: {first}\r\rdata: {last}\r\r"),
        format!("data: {first}\ndata: {last}\ndata: [DONE]\n"),
        format!("data: {{\ndata: {}\n\nid: 4\nretry: 1\ndata: ping\n\ndata:\n\ndata: {last}\n\n", &first[1..]),
        format!("{first}\n{last}\n"),
        format!("[{first},\n\n{last}]"),
        format!("data: {first}\n\ndata: {last}\n\ndata: [DONE]\n\ndata: {first}\n\n"),
        format!("data: {first}\n\ndata: {last}\n\ndata: {{\"usa"),
    ];
    for body in bodies {
        let bytes = Reply { chunks: body.as_bytes().chunks(1).map(Vec::from).collect(), ..Reply::new(200, "") };
        for reply in [Reply::new(200, &body), bytes] {
            assert_eq!(read(OpenAiChat, reply).await["text"], "ab", "{body:?}");
        }
    }
}

#[tokio::test]
async fn nothing_is_lost_beside_fields_that_each_chunk_repeats() {
    let stream = |chunks: &[(&str, &str, &str)]| {
        let events = chunks.iter().map(|(before, text, after)| {
            format!(r#"data: {{{before}"choices":[{{"delta":{{"content":"{text}"}}}}]{after}}}"#) + "\n\n"
        });
        Reply::new(200, events.collect::<String>() + "data: [DONE]\n\n")
    };
    let (one, longer, odd) = (r#""id":"é","#, r#""id":"é","created":2,"#, r#""id":"a,\"choices\":[","#);
    let alike = r#""id":"é","more \"choices":[],"#;
    let starts = [one, one, longer, longer, one, "", odd, odd, alike, alike, one];
    let reply = read(OpenAiChat, stream(&starts.map(|before| (before, "a", "")))).await;
    assert_eq!(reply["text"], "a".repeat(starts.len()));

    let usage = |tokens: u8| format!(r#""usage":{{"completion_tokens":{tokens}}}"#);
    let (before, after) = (format!("{one}{},", usage(7)), format!(",{}", usage(9)));
    let reply = read(OpenAiChat, stream(&[(one, "a", ""), (one, "b", &after)])).await;
    assert_eq!(reply["usage"]["output"], 9);
    let reply = read(OpenAiChat, stream(&[(&before, "a", ""), ("", "b", &after), (&before, "c", "")])).await;
    assert_eq!((&reply["text"], &reply["usage"]["output"]), (&json!("abc"), &json!(7)));

    for (before, after) in [(r#""id":"é","error":"down","#, ""), (one, r#","error":"down""#), (one, ",")] {
        let reply = read(OpenAiChat, stream(&[(one, "a", ""), (before, "b", after)])).await;
        assert_eq!(reply["error"], "server", "{before} {after}");
    }
}

#[tokio::test]
async fn text_survives_odd_encodings_and_shapes() {
    let stream = |contents: &[&[u8]]| {
        let events = contents
            .iter()
            .map(|content| [br#"data: {"choices":[{"delta":{"content":"#, *content, b"}}]}\n\n"].concat());
        Reply { chunks: events.chain([b"data: [DONE]".into()]).collect(), ..Reply::new(200, "") }
    };
    assert_eq!(read(OpenAiChat, stream(&[br#""a\ud83d""#, br#""\ude42\/\u00e9""#])).await["text"], "a🙂/é");
    assert_eq!(
        read(OpenAiChat, stream(&[br#""\ude42\ud83db""#, b"\"\xff\""])).await["text"],
        "\u{fffd}\u{fffd}b\u{fffd}"
    );
    let pieces =
        read(OpenAiChat, stream(&[br#"[{"type":"thinking","thinking":[{"text":"Hm"}]},{"text":"Yes"}]"#])).await;
    assert_eq!((&pieces["reasoning"], &pieces["text"]), (&json!("Hm"), &json!("Yes")));
}

#[tokio::test]
async fn reasoning_that_is_counted_only_in_the_total_is_part_of_the_output() {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 42});
    let reply = Reply::events([json!({"choices": [{"finish_reason": "stop"}], "usage": usage})]);
    assert_eq!(read(OpenAiChat, reply).await["usage"]["output"], 32);
}

#[tokio::test]
async fn streamed_reasoning_details_go_back_joined() {
    let detail = |text: &str, signature: Value| json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text, "signature": signature}]});
    let reply = Reply::deltas([
        detail("a", Value::Null),
        detail("b", Value::Null),
        detail("", "SIG".into()),
        json!({"content": "Yes"}),
    ]);
    let (server, mut request) = (strict(OpenAiChat, Some(reply)).await, hello());
    let client = server.client(OpenAiChat).await;
    let reply = client.reply(request.clone()).await.unwrap();
    continue_with(&mut request, &reply);
    client.reply(request).await.unwrap();
    assert_eq!(
        server.last().json()["messages"][1]["reasoning_details"],
        detail("ab", "SIG".into())["reasoning_details"]
    );
}

#[tokio::test]
async fn responses_items_count_once_wherever_and_however_they_are_given() {
    let message = |id: &str| json!({"type": "message", "id": id, "content": [{"type": "output_text", "text": "Hi"}]});
    let call = |path: &str| json!({"type": "function_call", "call_id": path, "name": "read", "arguments": json!({"path": path}).to_string()});
    let event = |name: &str, item: Value| json!({"type": format!("response.output_item.{name}"), "item": item});
    let delta = |id: &str| json!({"type": "response.output_text.delta", "item_id": id, "delta": "Hi"});
    let end =
        |id: &str| json!({"type": "response.completed", "response": {"output": [message(id), call("a"), call("b")]}});
    let (added, done) = (|item| event("added", item), |item| event("done", item));
    let shapes = [
        ("only at the end", vec![end("m")]),
        ("deltas and the end", vec![delta("m"), end("m")]),
        (
            "no indices",
            vec![
                added(message("m")),
                delta("m"),
                added(call("a")),
                added(call("b")),
                done(message("m")),
                done(call("a")),
                done(call("b")),
                end("m"),
            ],
        ),
        (
            "changing ids",
            vec![added(message("1")), delta("2"), done(message("3")), done(call("a")), done(call("b")), end("4")],
        ),
        ("changing ids and late calls", vec![added(message("1")), delta("2"), done(message("3")), end("4")]),
    ];
    for (shape, events) in shapes {
        let seen = read(OpenAiResponses, Reply::events(events)).await;
        assert_eq!(
            (&seen["text"], &seen["tool_calls"]),
            (&json!("Hi"), &json!([read_call("a"), read_call("b")])),
            "{shape}"
        );
    }
}

#[tokio::test]
async fn whole_replies_are_asked_for_and_read_when_streaming_is_off() {
    let arguments = json!({"path": "a"});
    let call = json!({"name": "read", "arguments": arguments.to_string()});
    let replies = [
        json!({"choices": [{"message": {"content": "Hi", "tool_calls": [{"id": "c", "function": call}]}}], "usage": {"prompt_tokens": 5.0}}),
        json!({"status": "completed", "usage": {"input_tokens": 5}, "output": [{"type": "message", "content": [{"text": "Hi"}]},
               {"type": "function_call", "call_id": "c", "name": "read", "arguments": call["arguments"]}]}),
        json!({"type": "message", "stop_reason": "tool_use", "usage": {"input_tokens": 5},
               "content": [{"type": "text", "text": "Hi"}, {"type": "tool_use", "id": "c", "name": "read", "input": arguments}]}),
        json!({"usageMetadata": {"promptTokenCount": 5}, "candidates": [{"finishReason": "STOP",
               "content": {"parts": [{"text": "Hi"}, {"functionCall": {"name": "read", "args": arguments}}]}}]}),
    ];
    for (protocol, reply) in PROTOCOLS.into_iter().zip(replies) {
        let server = strict(protocol, Some(Reply::new(200, format!("{reply:#}")))).await;
        let mut endpoint = server.endpoint().protocol(protocol);
        endpoint.stream = Some(false);
        let seen = outcome(&models(endpoint).build().await.unwrap()).await;
        assert_eq!(
            json!([seen["text"], seen["tool_calls"], seen["usage"]["input"]]),
            json!(["Hi", [read_call("a")], 5]),
            "{protocol}"
        );
        assert!(server.last().json()["stream"] != true && !server.last().target.contains("stream"));
    }
}

#[tokio::test]
async fn errors_are_classed_by_what_they_say_in_any_shape() {
    let daily = json!({"error": {"message": "Quota exceeded", "details": [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]}});
    let llama = json!({"error": {"code": 400, "message": "request (6021 tokens) exceeds the available context size", "type": "exceed_context_size_error"}});
    let routed =
        json!({"error": {"message": "Provider returned error", "metadata": {"raw": "prompt is too long: 9 tokens"}}});
    let cases = [
        (Reply::new(402, ""), "quota"),
        (Reply::new(429, daily), "quota"),
        (Reply::error(429, "Quota exceeded; slow down"), "rate_limited"),
        (Reply::new(400, llama), "context_overflow"),
        (Reply::new(400, routed), "context_overflow"),
        (Reply::new(413, "<html>"), "context_overflow"),
        (Reply::new(400, json!({"error": {"code": "content_filter", "message": "No."}})), "blocked"),
        (Reply::new(404, json!({"error": "model 'x' not found"})), "invalid_request"),
        (Reply::new(422, json!({"detail": [{"msg": "field required"}]})), "invalid_request"),
        (Reply::error(400, "Invalid image"), "invalid_request"),
        (Reply::new(403, json!([{"error": {"message": "No."}}])), "auth"),
        (Reply::new(408, ""), "server"),
        (Reply::new(400, json!({"error": {"code": "tool_use_failed", "message": "No."}})), "server"),
        (Reply::events([json!({"error": {"type": "invalid_request_error", "code": "output_parse_failed"}})]), "server"),
        (Reply::new(529, ""), "overloaded"),
        (Reply::new(200, json!({"error": {"code": "429", "message": "Later."}})), "rate_limited"),
        (Reply::new(200, json!({"object": "error", "code": 400, "message": "No."})), "invalid_request"),
        (Reply::new(200, "event: error\ndata: {\"message\":\"Overloaded\"}\n\n"), "overloaded"),
        (Reply::new(200, "error: {\"code\":500,\"message\":\"Oops\"}\n\ndata: [DONE]\n\n"), "server"),
        (Reply::new(200, "<html><title>Sign in</title></html>"), "server"),
        (Reply::new(200, "data: {oops}\n\ndata: [DONE]\n\n"), "server"),
        (Reply::new(200, ""), "truncated_stream"),
        (Reply::new(200, "data: {\"choices\":[").end(End::Cut), "truncated_stream"),
    ];
    for (reply, kind) in cases {
        let body = String::from_utf8_lossy(&reply.chunks[0]).into_owned();
        assert_eq!(read(OpenAiChat, reply).await["error"], kind, "{body}");
    }
}

#[tokio::test]
async fn a_complaint_about_an_image_that_was_sent_is_image_rejected() {
    let complaints = [
        (400, "messages.0.content.1.image.source.base64: image exceeds 5 MB maximum"),
        (500, "image input is not supported - hint: if this is unexpected, you may need to provide the mmproj"),
        (404, "No endpoints found that support image input"),
        (413, "Too large"),
        (400, "messages[1].content must be a string"),
        (400, "unknown variant `image_url`, expected `text`"),
    ];
    for (status, message) in complaints {
        let server = Server::replying([Reply::error(status, message)]).await;
        let error =
            server.client(OpenAiChat).await.reply(ModelRequest::new([Message::user(picture())])).await.unwrap_err();
        assert_eq!((error.code(), error.is_retryable()), ("model.image_rejected", false), "{message}");
    }
}

#[tokio::test]
async fn replies_past_a_limit_are_refused_without_waiting_for_their_end() {
    let mebibyte = "x".repeat(1 << 20);
    let repeated = |delta: Value, times| Reply {
        chunks: vec![format!("data: {}\n\n", json!({"choices": [{"delta": delta}]})).into(); times],
        ..Reply::new(200, "")
    };
    let many = (0..1025).map(|index| json!({"tool_calls": [{"index": index, "function": {"name": "ls"}}]}));
    let deep = (0..70).fold(json!(1), |inner, _| json!([inner]));
    let replies = [
        (Reply::new(200, mebibyte.repeat(17)), "a line of the reply is larger than the limit of 16 MiB"),
        (Reply::new(200, format!("data: {mebibyte}\n").repeat(17)), "an event of the reply is larger"),
        (repeated(json!({"content": mebibyte}), 17), "the reply is larger than the limit of 16 MiB"),
        (
            repeated(json!({"tool_calls": [{"function": {"arguments": mebibyte}}]}), 5),
            "a call's input is larger than the limit of 4 MiB",
        ),
        (Reply::deltas(many), "more than 1024 calls"),
        (Reply::deltas([json!({"reasoning_details": [deep]})]), "64 levels deep"),
    ];
    for (reply, limit) in replies {
        let server = Server::replying([reply.end(End::Hang)]).await;
        let error = server.client(OpenAiChat).await.reply(hello()).await.unwrap_err();
        assert!(error.message().contains(limit) && !error.is_retryable(), "{error}");
    }
}

#[tokio::test]
async fn a_servers_text_in_an_error_is_one_short_harmless_line() {
    let server = Server::replying([Reply::error(400, &"\u{1b}[2J\r\nnoise ".repeat(3000))]).await;
    let error = server.client(OpenAiChat).await.reply(hello()).await.unwrap_err();
    assert!(error.message().len() < 800 && !error.message().contains(char::is_control), "{error}");
}

#[test]
fn any_text_in_any_chunks_and_line_endings_arrives_intact() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let pieces = prop::collection::vec("(\\PC|[\\x00-\\x1f\"\\\\]|data: ){0,12}", 0..8);
    let inputs = (pieces, prop::sample::select(vec!["\n", "\r\n", "\r"]), 1..200_usize, any::<bool>());
    let outcome = crate::seeded(200).run(&inputs, |(pieces, eol, size, escaped)| {
        let events = pieces.iter().map(|piece| {
            let units =
                || format!("\"{}\"", piece.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>());
            let text = if escaped { units() } else { json!(piece).to_string() };
            format!(r#": comment{eol}data: {{"choices":[{{"delta":{{"content":{text}}}}}]}}{eol}{eol}"#)
        });
        let body: String = events.chain(["data: [DONE]".into()]).collect();
        let reply = Reply { chunks: body.as_bytes().chunks(size).map(Vec::from).collect(), ..Reply::new(200, "") };
        prop_assert_eq!(&runtime.block_on(read(OpenAiChat, reply))["text"], &json!(pieces.concat()));
        Ok(())
    });
    outcome.unwrap();
}

/// `outcome` asserts that deltas and ids are sound, and a panic in the client would fail the test as well.
#[test]
fn a_damaged_stream_gives_the_same_sound_outcome_however_it_is_split() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let cases: Vec<_> = PROTOCOLS
        .into_iter()
        .flat_map(|protocol| Case::all(protocol).into_iter().map(move |case| (protocol, case)))
        .collect();
    let noise = prop::sample::select(vec!["", "\n", "\r", "null", "[]", "{}", "7", "\"x\"", "true"]);
    let edits = prop::collection::vec((any::<prop::sample::Index>(), 0..3_u8, noise), 1..4);
    let result = crate::seeded(600).run(&(0..cases.len(), edits, 1..64_usize), |(case, edits, size)| {
        let (protocol, case) = &cases[case];
        let mut lines: Vec<_> = case.body.split_inclusive('\n').map(String::from).collect();
        for (at, edit, noise) in edits {
            let line = at.index(lines.len());
            let data = lines[line].strip_prefix("data:").and_then(|data| serde_json::from_str::<Value>(data).ok());
            match (edit, data, serde_json::from_str::<Value>(noise)) {
                (0, ..) => lines.insert(at.index(7919) % lines.len(), lines[line].clone()),
                (_, Some(mut data), Ok(noise)) => {
                    replace_within(&mut data, at.index(104_729), noise);
                    lines[line] = format!("data: {data}\n");
                }
                _ => lines[line] = noise.into(),
            }
        }
        let whole = Reply { chunks: vec![lines.concat().into()], ..case.whole() };
        let split = Reply { chunks: whole.chunks[0].chunks(size).map(Vec::from).collect(), ..whole.clone() };
        prop_assert_eq!(runtime.block_on(read(*protocol, whole)), runtime.block_on(read(*protocol, split)));
        Ok(())
    });
    result.unwrap();
}

/// Replaces the value that the digits of `path` lead to.
fn replace_within(value: &mut Value, path: usize, noise: Value) {
    match value {
        Value::Array(items) if !items.is_empty() => replace_within(&mut items[0], path, noise),
        Value::Object(fields) if !fields.is_empty() && !path.is_multiple_of(11) => {
            let count = fields.len();
            replace_within(fields.values_mut().nth(path % count).unwrap(), path / count, noise);
        }
        _ => *value = noise,
    }
}

#[tokio::test]
async fn a_stream_that_is_cut_anywhere_before_its_sign_of_completion_runs_no_call() {
    for (protocol, sign) in [
        (OpenAiChat, "\"tool_calls\"}"),
        (OpenAiResponses, "\"response.completed\""),
        (Anthropic, "\"tool_use\",\"stop"),
        (Gemini, "STOP"),
    ] {
        let body = Case::named(protocol, "plain-tool-calls").body;
        let (end, bytes) = (body.find(sign).unwrap(), body.into_bytes());
        let server =
            Server::new(move |cut, _| Reply { chunks: vec![bytes[..cut * 3].into()], ..Reply::new(200, "") }).await;
        let client = server.client(protocol).await;
        for cut in 0..end / 3 {
            let error = client.reply(with_tools()).await.unwrap_err();
            assert_eq!(error.code(), "model.truncated_stream", "{protocol} cut at {}: {error}", cut * 3);
        }
    }
}
