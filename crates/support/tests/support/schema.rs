//! The validator's messages and limits, and its repairs.

use keelwork_support::schema::Validator;
use serde_json::{Map, Value, json};

fn violations(schema: Value, value: Value) -> Vec<String> {
    Validator::new(&schema).unwrap().violations(&value).iter().map(ToString::to_string).collect()
}

#[test]
fn older_drafts_are_read_by_their_own_rules() {
    let tuple = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "items": [{"$ref": "#/definitions/a%20b", "maximum": 0}], "additionalItems": false,
        "definitions": {"a b": {"type": "integer"}},
    });
    assert_eq!(violations(tuple.clone(), json!([5])), [""; 0]);
    assert_eq!(
        violations(tuple, json!(["5", 6])),
        ["value has more than 1 item", "`0`: value is not of type \"integer\""]
    );
    let flag = json!({"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 1, "exclusiveMinimum": true});
    assert_eq!(violations(flag, json!(1)), ["value is less than or equal to the minimum of 1"]);
}

#[test]
fn patterns_take_bounded_memory_and_time() {
    let all = |pattern: &str, count| json!({"allOf": vec![json!({"pattern": pattern}); count]});
    assert!(Validator::new(&all("^(a.){1,2000}$", 2)).is_ok());
    assert!(Validator::new(&all("^(a.){1,2000}$", 2000)).is_err());
    let text = json!("a".repeat(200) + "!");
    assert_eq!(violations(json!({"pattern": "^(a+)+$"}), text.clone()), [r#"value does not match "^(a+)+$""#]);
    assert_eq!(violations(json!({"pattern": r"^(a|a(?!b))+\1$"}), text).len(), 1);
    assert_eq!(violations(json!({"pattern": r"^(?!x)\p{L}+$"}), json!("Zürich")), [""; 0]);
}

#[test]
fn format_is_checked_only_when_asked_for() {
    let schema = json!({"properties": {"day": {"format": "date"}, "count": {"format": "uint32"}}});
    let vague = json!({"day": "next Tuesday"});
    assert!(Validator::new(&schema).unwrap().is_valid(&vague));
    let strict = Validator::with_formats(&schema).unwrap();
    assert_eq!(strict.violations(&vague)[0].to_string(), r#"`day`: value does not have the format "date""#);
    assert!(strict.is_valid(&json!({"day": "2027-02-28", "count": 1})));
}

#[test]
fn unknown_key_behind_a_reference_gets_a_suggestion() {
    let schema = json!({
        "properties": {"pet": {"anyOf": [{"$ref": "#/$defs/cat"}, {"$ref": "#/$defs/dog"}]}, "none": {"additionalProperties": false}},
        "$defs": {
            "cat": {"properties": {"kind": {"const": "cat"}, "lives": {}}, "additionalProperties": false},
            "dog": {"properties": {"kind": {"const": "dog"}, "tricks": {}}, "additionalProperties": false},
        },
    });
    let found = violations(schema, json!({"pet": {"kind": "dog", "triks": 2}, "none": {"a": 1}}));
    assert_eq!(found, ["`none.a`: unknown key", "`pet.triks`: unknown key; did you mean `tricks`?"]);
}

#[test]
fn reference_finds_an_id_or_an_anchor() {
    let schema = json!({
        "$id": "https://example.com/a/root.json",
        "properties": {"a": {"$ref": "../b/leaf.json"}, "b": {"$ref": "#short"}},
        "$defs": {"leaf": {"$id": "/b/leaf.json", "type": "null"}, "short": {"$anchor": "short", "maxLength": 1}},
    });
    let expected = ["`a`: value is not of type \"null\"", "`b`: value has more than 1 character"];
    assert_eq!(violations(schema, json!({"a": 1, "b": "xx"})), expected);
}

#[test]
fn what_cannot_be_checked_is_refused_with_its_place() {
    for (schema, cause) in [
        (json!({"properties": {"a": {"type": "file"}}}), r#"`properties.a.type`: value is not one of "array","#),
        (json!({"items": [{}]}), r#"`items`: value is not of types "boolean", "object""#),
        (json!({"required": true}), r#"`required`: value is not of type "array""#),
        (json!({"multipleOf": 0}), "`multipleOf`: value is less than or equal to the minimum of 0"),
        (json!({"pattern": "("}), "`pattern`: the pattern is malformed"),
        (json!({"$ref": "#/$defs/missing"}), "does not resolve within this schema"),
        (json!({"$schema": "https://example.com/own"}), "example.com/own"),
        (json!({"anyOf": [{"$ref": "#"}]}), "leads back to itself"),
        (chain(40, |next| next), "more than 32 subschemas"),
        ((0..200).fold(json!({}), |inner, _| json!({"not": inner})), "nested too deeply"),
    ] {
        let error = Validator::new(&schema).unwrap_err();
        assert_eq!(error.code(), "input.invalid_schema");
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn other_documents_are_never_fetched() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let served = format!("http://{}/schema.json", listener.local_addr().unwrap());
    let file = concat!("file://", env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for address in [served.as_str(), file] {
        let error = Validator::new(&json!({"$ref": address})).unwrap_err();
        assert!(error.message().contains("never fetched"), "{error}");
    }
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

/// A schema whose subschema `n` is `link` to the subschema `n + 1`, and whose last takes only strings.
fn chain(length: usize, link: impl Fn(Value) -> Value) -> Value {
    let mut all: Map<_, _> =
        (0..length).map(|n| (n.to_string(), link(json!({"$ref": format!("#/$defs/{}", n + 1)})))).collect();
    all.insert(length.to_string(), json!({"type": "string"}));
    json!({"$ref": "#/$defs/0", "$defs": all})
}

#[test]
fn schema_with_countless_paths_is_checked_at_once() {
    for keyword in ["allOf", "anyOf"] {
        let schema = chain(15, |next| json!({keyword: vec![next; 20]}));
        assert_eq!(violations(schema.clone(), json!("a")), [""; 0]);
        assert_eq!(violations(schema, json!(1)).len(), 1);
    }
    let variant = |tag| json!({"properties": {"inner": {"$ref": "#"}, "tag": {"const": tag}}});
    let nested = (0..60).fold(json!({"tag": "z"}), |inner, _| json!({"inner": inner, "tag": "c"}));
    let expected = format!("`{}tag`: value is not one of \"a\", \"b\", \"c\"", "inner.".repeat(60));
    assert_eq!(violations(json!({"oneOf": [variant("a"), variant("b"), variant("c")]}), nested), [expected]);
}

#[test]
fn longest_chain_on_the_deepest_value_fits_the_stack() {
    let mut schema = chain(30, |next| next);
    schema["$defs"]["30"] = json!({"type": "array", "items": {"$ref": "#/$defs/0"}});
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    assert_eq!(violations(schema.clone(), nested(64)).len(), 1);
    assert_eq!(violations(schema, nested(65)), ["value is nested too deeply to be checked"]);
}

#[test]
fn at_most_twenty_violations_are_given() {
    assert_eq!(violations(json!({"items": {"type": "string"}}), json!(vec![0; 1000])).len(), 20);
}

fn order() -> Validator {
    let line = json!({
        "type": "object", "additionalProperties": false, "required": ["count"],
        "properties": {"count": {"type": "integer"}, "gift": {"type": "boolean"}},
    });
    let schema = json!({
        "type": "object", "additionalProperties": false, "required": ["title"], "$defs": {"line": line},
        "properties": {
            "title": {"type": "string"},
            "note": {"type": "string"},
            "price": {"type": ["number", "null"]},
            "size": {"enum": [1, 2]},
            "code": {"anyOf": [{"type": "string", "minLength": 3}, {"type": "integer"}]},
            "lines": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/line"}}, {"type": "null"}]},
            "labels": {"type": "object", "additionalProperties": {"type": "string"}},
        },
    });
    Validator::new(&schema).unwrap()
}

#[test]
fn slips_whose_meaning_is_certain_are_repaired() {
    let many = json!(vec![json!({"count": "1"}); 100]);
    for (sent, meant) in [
        (json!({"title": "7", "price": " 2.50", "size": "2"}), json!({"title": "7", "price": 2.5, "size": 2})),
        (
            json!({"title": "[1]", "lines": r#"[{"count": "3", "gift": "True"}, {"count": 1, "gift": null}]"#}),
            json!({"title": "[1]", "lines": [{"count": 3, "gift": true}, {"count": 1}]}),
        ),
        (json!({"title": "a", "note": null, "price": null, "other": null}), json!({"title": "a", "price": null})),
        (
            json!({"title": "a", "note": "b", "code": 1, "size": 1, "lines": [], "explanation": "Order it"}),
            json!({"title": "a", "note": "b", "code": 1, "size": 1, "lines": []}),
        ),
        (json!(r#"{"title": "a"}"#), json!({"title": "a"})),
        (json!({"title": "a", "lines": many}), json!({"title": "a", "lines": vec![json!({"count": 1}); 100]})),
    ] {
        assert_eq!(order().repair(&sent), Some(meant), "{sent}");
    }
}

#[test]
fn doubtful_values_are_not_repaired() {
    for sent in [
        json!({"title": null}),
        json!({"title": 7}),
        json!({"title": "a", "price": "1,000"}),
        json!({"title": "a", "price": "007"}),
        json!({"title": "a", "price": "123456789012345678901234567890"}),
        json!({"title": "a", "code": "12"}),
        json!({"title": "a", "lines": "one, two"}),
        json!({"title": "a", "lines": [{"count": "1.5"}]}),
        json!({"title": "a", "labels": {"stale": null}}),
        json!({"title": "a", "description": "This may be the note"}),
        json!({"title": "a", "note": "b", "dry_run": true}),
    ] {
        assert_eq!(order().repair(&sent), None, "{sent}");
    }
}

#[test]
fn remark_beside_a_command_is_left_out_but_an_instruction_is_not() {
    let text = json!({"type": "string"});
    let schema = json!({"properties": {"command": text, "stdin": text}, "additionalProperties": false});
    let shell = Validator::new(&schema).unwrap();
    assert_eq!(shell.repair(&json!({"command": "ls", "description": "List"})), Some(json!({"command": "ls"})));
    assert_eq!(shell.repair(&json!({"command": "ls", "workdir": "src"})), None);
}
