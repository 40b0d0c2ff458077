//! The validator's verdicts, held against those of the `jsonschema` crate, and its messages and limits.

use keelwork_core::schema::Validator;
use proptest::collection::{btree_map, btree_set, vec};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Map, Value, json};

fn violations(schema: Value, value: Value) -> Vec<String> {
    Validator::new(&schema).unwrap().violations(&value).iter().map(ToString::to_string).collect()
}

fn key() -> impl Strategy<Value = &'static str> {
    select(&["a", "b", "ab"][..])
}

fn values() -> impl Strategy<Value = Value> {
    let leaves = json!([null, true, 0, 1, 1.0, 1.5, -2, 6, "", "a", "ab", "é😀", [], {}]);
    select(leaves.as_array().unwrap().clone()).prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(key(), inner, 0..3).prop_map(Value::from_iter)
        ]
    })
}

fn keyword(
    names: &'static [&'static str],
    value: impl Strategy<Value: Into<Value>> + 'static,
) -> BoxedStrategy<(String, Value)> {
    (select(names), value).prop_map(|(name, value)| (name.into(), value.into())).boxed()
}

fn object_of(keywords: impl Strategy<Value = (String, Value)>) -> impl Strategy<Value = Value> {
    vec(keywords, 0..4).prop_map(|keywords| Map::from_iter(keywords).into())
}

fn plain_keyword() -> impl Strategy<Value = (String, Value)> {
    const TYPES: &[&str] = &["null", "boolean", "integer", "number", "string", "array", "object"];
    const SIZES: &[&str] = &["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"];
    prop_oneof![
        keyword(&["type"], btree_set(select(TYPES), 1..4).prop_map(Value::from_iter)),
        keyword(&["const"], values()),
        keyword(&["enum"], vec(values(), 1..4)),
        keyword(
            &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"],
            select(&[0.5, 1.0, 3.0][..])
        ),
        keyword(SIZES, 0..3),
        keyword(&["minContains", "maxContains"], 0..3),
        keyword(&["pattern"], select(&["^a", "b$", "^.{2}$"][..])),
        keyword(&["uniqueItems"], any::<bool>()),
        keyword(&["required"], btree_set(key(), 0..3).prop_map(Value::from_iter)),
        keyword(&["dependentRequired"], (key(), key()).prop_map(|(given, needed)| json!({given: [needed]}))),
    ]
}

fn schemas() -> impl Strategy<Value = Value> {
    const SINGLE: &[&str] = &["not", "if", "then", "else", "propertyNames", "contains"];
    const OF_PARTS: &[&str] = &["items", "additionalProperties", "unevaluatedProperties", "unevaluatedItems"];
    let leaf = prop_oneof![1 => any::<bool>().prop_map(Value::from), 5 => object_of(plain_keyword())];
    leaf.prop_recursive(3, 24, 4, |inner| {
        object_of(prop_oneof![
            plain_keyword(),
            keyword(SINGLE, inner.clone()),
            keyword(OF_PARTS, prop_oneof![4 => inner.clone(), 1 => Just(json!({"$ref": "#"}))]),
            keyword(&["allOf", "anyOf", "oneOf", "prefixItems"], vec(inner.clone(), 1..3)),
            keyword(
                &["properties", "patternProperties", "dependentSchemas"],
                btree_map(key(), inner, 1..3).prop_map(Value::from_iter)
            ),
        ])
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn verdict_is_that_of_an_independent_validator(schema in schemas(), values in vec(values(), 12)) {
        let (ours, theirs) = (Validator::new(&schema).unwrap(), jsonschema::validator_for(&schema).unwrap());
        for value in values {
            prop_assert_eq!(ours.violations(&value).is_empty(), theirs.is_valid(&value), "{} against {}", value, schema);
        }
    }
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
        ["`0`: value is not of type \"integer\"", "`1`: value is not allowed"]
    );
    let flag = json!({"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 1, "exclusiveMinimum": true});
    assert_eq!(violations(flag, json!(1)), ["value is less than or equal to the minimum of 1"]);
}

#[test]
fn keywords_of_later_drafts_loosen_nothing_in_earlier_ones() {
    let old = |mut schema: Value| {
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        schema
    };
    assert_eq!(violations(old(json!({"contains": true, "minContains": 0})), json!([])).len(), 1);
    assert_eq!(violations(old(json!({"prefixItems": [true], "items": false})), json!([1])).len(), 1);
}

#[test]
fn patterns_are_read_as_javascript_reads_them() {
    for (pattern, fitting, other) in [
        (r"^\S+$", "é", "a\u{a0}"),
        (r"^[\s-]+$", "\u{3000}-", "a"),
        (r"^[\S]$", "😀", "\u{feff}"),
        (r"^[^][\s\S]$", "\n\r", "a"),
        (r"^.+$", "a b", "a\rb"),
        (r"^(?<word>[[.(&&])(\.|\()$", "[.", "a."),
    ] {
        assert_eq!(violations(json!({"pattern": pattern}), json!(fitting)), [""; 0]);
        assert_eq!(violations(json!({"pattern": pattern}), json!(other)).len(), 1, "{pattern}");
    }
}

#[test]
fn patterns_take_bounded_memory() {
    assert_eq!(violations(json!({"pattern": "(a)".repeat(10_000)}), json!("b")).len(), 1);
    let all = |pattern: &str, count| json!({"allOf": vec![json!({"pattern": pattern}); count]});
    assert!(Validator::new(&all("^.{1,5000}$", 16)).is_ok());
    assert!(Validator::new(&all("^.{1,5000}$", 17)).is_err());
    assert!(Validator::new(&all("(?:a{500}){500}", 1)).is_err());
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
fn numbers_are_compared_as_they_were_written() {
    assert_eq!(violations(json!({"multipleOf": 0.01}), json!(19.99)), [""; 0]);
    assert_eq!(violations(json!({"multipleOf": 0.01}), json!(19.995)), ["value is not a multiple of 0.01"]);
    assert_eq!(violations(json!({"multipleOf": 2}), json!(1_000_000_000_000_000.5)).len(), 1);
    assert_eq!(violations(json!({"maximum": u64::MAX - 1}), json!(u64::MAX)).len(), 1);
}

#[test]
fn what_cannot_be_checked_is_refused_with_its_place() {
    for (schema, cause) in [
        (json!({"properties": {"a": {"type": "file"}}}), "`properties.a.type`: it must be one or more of array,"),
        (json!({"items": [{}]}), "`items`: a schema must be an object or a boolean"),
        (json!({"required": true}), "`required`: it must be an array"),
        (json!({"multipleOf": 0}), "`multipleOf`: it must be greater than 0"),
        (json!({"description": 1}), "`description`: it must be a string"),
        (json!({"pattern": "^(?!x)"}), "`pattern`: the pattern cannot be used: look-around is not supported"),
        (json!({"$ref": "https://example.com/s.json"}), "`$ref`: it names nothing in this schema"),
        (json!({"$dynamicRef": "#a"}), "`$dynamicRef`: it is not supported"),
        (json!({"$schema": "https://example.com/own"}), "`$schema`: it is none of the drafts"),
        (json!({"anyOf": [{"$ref": "#"}]}), "leads back to itself"),
        ((0..200).fold(json!({}), |inner, _| json!({"not": inner})), "nested too deeply"),
    ] {
        let error = Validator::new(&schema).unwrap_err();
        assert_eq!(error.code(), "input.invalid_schema");
        assert!(error.message().contains(cause), "{error}");
    }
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
        let schema = chain(100, |next| json!({keyword: [next, next]}));
        assert_eq!(violations(schema.clone(), json!("a")), [""; 0]);
        assert_eq!(violations(schema, json!(1)).len(), 1);
    }
    let variant = |tag| json!({"properties": {"inner": {"$ref": "#"}, "tag": {"const": tag}}});
    let nested = (0..60).fold(json!({"tag": "z"}), |inner, _| json!({"inner": inner, "tag": "c"}));
    let expected = format!("`{}tag`: value is not one of \"a\", \"b\", \"c\"", "inner.".repeat(60));
    assert_eq!(violations(json!({"oneOf": [variant("a"), variant("b"), variant("c")]}), nested), [expected]);
}

#[test]
fn check_that_would_exhaust_the_stack_refuses_the_value() {
    for link in [|next| next, |next| json!({"not": next}), |next| json!({"anyOf": [next], "unevaluatedItems": false})] {
        assert_eq!(violations(chain(5000, link), json!("a")), ["value is nested too deeply to be checked"]);
    }
}

#[test]
fn at_most_twenty_violations_are_given() {
    assert_eq!(violations(json!({"items": {"type": "string"}}), json!(vec![0; 1000])).len(), 20);
}
