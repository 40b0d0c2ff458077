//! Patterns, and what a stream holds back.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use keelwork_core::guardrail::{GuardRequest, Guarded, Guardrail, Subject};
use keelwork_core::{Principal, SessionKey, plugin::Ports};
use keelwork_support::guardrail::{GuardedStream, Guardrails, mask};
use serde_json::json;

const NUMBER: &str = r"\b\d{3}-\d{2}-\d{4}\b";

fn guardrails(all: impl IntoIterator<Item = Guardrail>) -> Guardrails {
    let ports = all.into_iter().fold(Ports::new(), |ports, one| ports.with(Arc::new(one)));
    let request = GuardRequest::new(Subject::Reply, SessionKey::new("ada", "s").unwrap(), Principal::owner("ada"));
    Guardrails::new(&ports, request).unwrap()
}

/// What is shown of `text` before its end, when it arrives `size` characters at a time.
async fn streamed(guardrails: &Guardrails, text: &str, size: usize) -> String {
    let mut stream = GuardedStream::new(guardrails.clone());
    let mut shown = String::new();
    for piece in text.chars().collect::<Vec<_>>().chunks(size) {
        stream.push(&String::from_iter(piece));
        shown += stream.release().await.unwrap();
    }
    shown
}

#[test]
fn pattern_holds_back_its_longest_match() {
    for (pattern, longest) in [(NUMBER, Some(11)), ("é|(ab){1,3}c?", Some(7)), (r"\S+@\S+", None)] {
        assert_eq!(mask(pattern, "#").unwrap().rules().hold_back, longest, "{pattern}");
    }
    for pattern in ["(", r"\d*"] {
        assert_eq!(mask(pattern, "#").unwrap_err().code(), "config.invalid");
    }
}

#[tokio::test]
async fn stream_shows_a_start_of_the_masked_text_however_it_is_split() {
    let text = "123-45-6789 é 9123-45-6789 123-45-67890 1234 12345678 123456789 987-65-4321,111-22-3333 😀 ".repeat(18);
    let text = text + "and nothing in the last stretch.";
    let short = || mask(NUMBER, "#").unwrap();
    let long = || mask(r"\d{4,8}", "[a replacement that is longer than its match]").unwrap();
    let partly = mask(r"\b\d{3}-\d{2}-(\d{4})\b", "***-**-${1}").unwrap();
    for (all, held) in [(vec![short()], 11), (vec![long()], 8), (vec![partly], 11), (vec![short(), long()], 19)] {
        let guardrails = guardrails(all);
        let whole = guardrails.text(text.clone()).await.unwrap();
        for size in [3, 13, 700] {
            assert_eq!(streamed(&guardrails, &text, size).await, whole[..whole.len() - held], "pieces of {size}");
        }
    }
}

#[tokio::test]
async fn work_on_a_stream_does_not_grow_with_what_came_before() {
    let longest = Arc::new(AtomicUsize::new(0));
    let seen = longest.clone();
    let measuring = Guardrail::new("measure", move |request| {
        seen.fetch_max(request.text.len(), SeqCst);
        async move { Ok(Guarded::Replace(request.text.replace("cat", "tiger"))) }
    });
    let shown = streamed(&guardrails([measuring.hold_back(3)]), &"a cat sat. ".repeat(5000), 7).await;
    assert_eq!(shown + "t. ", "a tiger sat. ".repeat(5000));
    assert!(longest.load(SeqCst) < 2048, "{longest:?}");
}

#[tokio::test]
async fn json_keeps_its_shape_and_a_masked_number_becomes_text() {
    let guardrails = guardrails([mask(r"\b\d{9}\b", "#").unwrap()]);
    let masked = guardrails.json(json!({"id": 123456789, "n": [1.5, true, null, ""]})).await.unwrap();
    assert_eq!(masked, json!({"id": "#", "n": [1.5, true, null, ""]}));
    let text = r#""a\\n123456789 \t123456789 \x \u12 é\"#;
    assert_eq!(guardrails.text(text.into()).await.unwrap(), r##""a\\n123456789 \t# \x \u12 é\"##);
}
