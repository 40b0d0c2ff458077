//! What is written is read back the same, with every field set.

use std::fmt::Debug;

use keelwork_core::budget::Share;
use keelwork_core::event::{Custom, Event, EventBody, ToolReconciled, TurnSettings};
use keelwork_core::log::{Entry, Record};
use keelwork_core::message::{Media, Opaque, Part, Text, ToolCall};
use keelwork_core::model::ModelSettings;
use keelwork_core::{Digest, Result, Seq, SessionId, Timestamp, Unique};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

/// Reads `stored`, and checks that it is written the same and that a later version's field is passed over.
fn read<T: Serialize + DeserializeOwned + PartialEq + Debug>(stored: &Value) -> T {
    let value: T = serde_json::from_str(&stored.to_string()).unwrap();
    assert_eq!(&json!(value), stored);
    let mut later = stored.clone();
    later["added_later"] = json!({"a": [1]});
    assert_eq!(serde_json::from_value::<T>(later).unwrap(), value);
    value
}

/// As [`read`]. A field that is added to `T` fails here until `stored` sets it.
fn read_whole<T: Serialize + DeserializeOwned + PartialEq + Debug>(stored: &Value) -> T {
    let value = read(stored);
    let shown = format!("{value:?}");
    assert!(!shown.contains("None") && !shown.contains("false"), "a field is left at its default: {shown}");
    value
}

fn decode(kind: &'static str, payload: &'static str) -> Result<EventBody> {
    let record = Record::new(Seq(1), Timestamp::default(), Entry::new(kind, payload));
    Event::decode(&SessionId::random(), &record).map(|event| event.body)
}

#[test]
fn each_kind_of_part_is_read_as_its_own_type_reads_it() {
    fn check<T: DeserializeOwned>(kind: &str, wrap: fn(T) -> Part, mut stored: Value) {
        stored["type"] = kind.into();
        assert_eq!(read_whole::<Part>(&stored), wrap(serde_json::from_value(stored).unwrap()));
    }
    let opaque = json!({"provider": "lab", "data": {"signature": "s"}});
    let text = json!({"text": "Hi", "source": "memory", "opaque": opaque});
    check::<Text>("text", Part::Text, text.clone());
    check::<Text>("reasoning", Part::Reasoning, text);
    let call = json!({"id": "c1", "name": "pay", "arguments": {"n": 1.5}, "opaque": opaque});
    check::<ToolCall>("tool_call", Part::ToolCall, call);
    let image = json!({
        "blob": Digest::of(b"x"), "media_type": "image/png", "width": 2, "height": 3,
        "bytes": 1, "name": "x.png", "untrusted": true,
    });
    check::<Media>("image", Part::Media, image);
    let pdf = json!({
        "blob": Digest::of(b"x"), "media_type": "application/pdf", "pages": 2,
        "bytes": 9, "name": "a.pdf", "untrusted": true,
    });
    check::<Media>("file", Part::Media, pdf);
    check::<Opaque>("opaque", Part::Opaque, opaque);

    assert_eq!(read::<Part>(&json!({"type": "text", "text": "Hi"})), Part::text("Hi"));
    read::<Part>(&json!({"type": "opaque", "provider": "lab", "data": null}));
}

#[test]
fn part_that_lacks_a_field_or_is_of_no_known_kind_is_refused() {
    for (stored, cause) in [
        (json!({"text": "Hi"}), "missing field `type`"),
        (json!({"type": "text"}), "missing field `text`"),
        (json!({"type": "tool_call", "id": "c1", "arguments": {}}), "missing field `name`"),
        (json!({"type": "image", "media_type": "image/png", "width": 2, "height": 3}), "missing field `blob`"),
        (json!({"type": "audio"}), "unknown variant `audio`"),
    ] {
        let error = serde_json::from_value::<Part>(stored).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn objects_of_two_types_keep_the_fields_of_both() {
    let stored = json!({
        "model": "lab:m", "effort": "high", "temperature": 0.5, "max_output_tokens": 1, "tool_choice": {"tool": "pay"},
        "max_steps": 2, "tools": ["pay"], "output_schema": {"type": "object"}, "max_prompt_tokens": 3,
        "max_cost_usd": 0.25, "max_time_ms": 4, "agent": "clerk", "context": {"tenant": "acme"},
        "needs_owner_model": true, "options": {
            "body": {"seed": 7}, "headers": {"x-team": "claims"}, "service_tier": "flex", "identify_owner": true,
            "user": "u1", "cache_key": "k1", "cache_lifetime": "long", "strict_tools": true,
        },
    });
    let settings: TurnSettings = read_whole(&stored);
    assert_eq!(settings.model, serde_json::from_value::<ModelSettings>(stored).unwrap());
    assert_eq!(read::<TurnSettings>(&json!({})), TurnSettings::default());

    let settled = json!({"call": "c1", "status": "ok", "evidence": "seen", "untrusted": true, "value": 7, "by": "eve"});
    read_whole::<ToolReconciled>(&settled);
    read::<ToolReconciled>(&json!({"call": "c1", "status": "error", "evidence": "not seen"}));
    read_whole::<Share>(&json!({"call": "c1", "prompt_tokens": 5, "cost_usd": 0.5}));
    read::<Share>(&json!({"call": "c1", "prompt_tokens": null, "cost_usd": null}));
}

#[test]
fn payload_is_one_object_and_nothing_else() {
    assert_eq!(decode("turn.resumed", r#" {"later": 1} "#).unwrap().kind(), "turn.resumed");
    for kind in ["turn.resumed", "host.note"] {
        for damaged in ["", "[]", "null", "{", "{}{}", "{} x"] {
            assert_eq!(decode(kind, damaged).unwrap_err().code(), "store.corrupt", "{kind} {damaged:?}");
        }
    }
}

#[test]
fn object_that_serde_json_takes_for_its_own_marker_is_not_stored() {
    let marker = "$serde_json::private::RawValue";
    let encode = |value: Value| {
        let mut event = Map::new();
        event.insert("data".into(), value);
        EventBody::from(Custom::new("host.note", &event).unwrap()).encode(None)
    };
    assert_eq!(encode(json!({ marker: 1, "z": 2 })).unwrap_err().code(), "event.unstorable");
    assert!(encode(format!("{{\"{marker}\":1}}").into()).is_ok());
}

#[test]
fn prefixes_of_built_in_events_are_kept_for_later_versions() {
    for kind in ["tool.audited", "turn.noted", "session.named", "step.ended"] {
        assert_eq!(Custom::new(kind, &json!({})).unwrap_err().code(), "event.invalid", "{kind}");
    }
    assert_eq!(Custom::new("toolbox.opened", &json!({})).unwrap().kind(), "toolbox.opened");
}

#[test]
fn unique_id_is_read_only_as_32_hex_digits() {
    let id = Unique::random();
    assert_eq!(id.to_string().parse(), Ok(id));
    for text in [String::new(), "1".into(), format!("+{}", "1".repeat(31)), "0".repeat(33), "g".repeat(32)] {
        assert_eq!(text.parse::<Unique>().unwrap_err().code(), "input.invalid_id", "{text}");
    }
}
