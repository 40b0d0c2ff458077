//! Merging, checking and describing options.

use std::sync::Arc;
use std::{borrow::Cow, collections::BTreeMap, marker::PhantomData, net::IpAddr};

use insta::assert_snapshot;
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Result, Secret, async_trait, manifest, port};
use keelwork_runtime::{Graph, ProblemKind as Kind};
use keelwork_support::schema::Validator;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::probe::{kinds, probe};
use crate::report::sole;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Options {
    hosts: Vec<Host>,
    retry: Retry,
    proxy: Option<Retry>,
    mode: Mode,
    auth: Option<Auth>,
    limits: BTreeMap<String, Limit>,
    #[serde(skip_serializing)]
    key: Option<Secret>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Host {
    address: IpAddr,
    weight: Option<u32>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Retry {
    attempts: u8,
    wait_ms: u32,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Mode {
    /// Documented variants get a schema each.
    #[default]
    Fast,
    /// Slower.
    Safe,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
enum Auth {
    Basic { user: String, realm: String },
    Token { file: String },
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Limit {
    Rate { calls: u32, seconds: u32 },
    Total(u32),
}

port!(Options, "options");

/// Provides the options that it is activated with.
struct Client;

#[async_trait]
impl Plugin for Client {
    type Options = Options;

    fn manifest(&self) -> Manifest {
        manifest!("client").provides::<Options>()
    }

    fn defaults(&self) -> Options {
        Options {
            hosts: vec![Host { address: [127, 0, 0, 1].into(), weight: None }],
            retry: Retry { attempts: 3, wait_ms: 100 },
            auth: Some(Auth::Basic { user: "me".into(), realm: "home".into() }),
            limits: [("day".into(), Limit::Rate { calls: 5, seconds: 60 })].into(),
            ..Options::default()
        }
    }

    fn check(&self, options: &Options) -> Vec<String> {
        options.hosts.is_empty().then(|| "`hosts` must name at least one host".to_owned()).into_iter().collect()
    }

    async fn activate(&self, options: Options, wiring: &mut Wiring) -> Result<()> {
        wiring.provide(Arc::new(options))
    }
}

/// A plugin that has nothing but an options type.
struct Bare<T>(PhantomData<T>);

#[async_trait]
impl<T: Serialize + DeserializeOwned + JsonSchema + Default + Send + Sync + 'static> Plugin for Bare<T> {
    type Options = T;

    fn manifest(&self) -> Manifest {
        manifest!("bare")
    }

    async fn activate(&self, _: T, _: &mut Wiring) -> Result<()> {
        Ok(())
    }
}

fn client(layers: impl IntoIterator<Item = Value>) -> Graph {
    layers.into_iter().fold(Graph::new().plugin(Client), |graph, layer| graph.configure("client", layer))
}

async fn activated(layers: impl IntoIterator<Item = Value>) -> Arc<Options> {
    client(layers).resolve().unwrap().start().await.unwrap().get().unwrap()
}

fn invalid(options: Value) -> String {
    let text = sole(Kind::InvalidOptions, client([options]));
    assert!(!text.contains("s3cr3t"), "{text}");
    text.lines().next().unwrap().to_owned()
}

#[tokio::test]
async fn objects_merge_over_defaults_and_earlier_calls_while_arrays_and_null_replace() {
    let first = json!({"retry": {"attempts": 9}, "limits": {"hour": {"total": 1}}, "mode": "safe", "key": "s3cr3t"});
    let second = json!({"hosts": [{"address": "::1"}], "auth": null, "mode": "fast"});
    let mut expected = Options { auth: None, key: Some("s3cr3t".into()), ..Client.defaults() };
    expected.hosts[0].address = "::1".parse().unwrap();
    expected.retry.attempts = 9;
    expected.limits.insert("hour".into(), Limit::Total(1));
    assert_eq!(*activated([first, second]).await, expected);
    assert_eq!(*activated([]).await, Client.defaults());
}

#[tokio::test]
async fn same_variant_merges_and_another_replaces() {
    let same = activated([json!({"auth": {"user": "you"}, "limits": {"day": {"rate": {"calls": 6}}}})]).await;
    assert_eq!(same.auth, Some(Auth::Basic { user: "you".into(), realm: "home".into() }));
    assert_eq!(same.limits["day"], Limit::Rate { calls: 6, seconds: 60 });

    let other = activated([json!({"auth": {"kind": "token", "file": "t"}, "limits": {"day": {"total": 7}}})]).await;
    assert_eq!(other.auth, Some(Auth::Token { file: "t".into() }));
    assert_eq!(other.limits["day"], Limit::Total(7));
}

#[test]
fn unknown_key_gets_a_suggestion_at_any_depth() {
    assert_snapshot!(invalid(json!({"retyr": "s3cr3t"})), @"Plugin `client` has an invalid option `retyr`: unknown key; did you mean `retry`?");
    assert_snapshot!(invalid(json!({"hosts": [{"address": "::1", "wieght": 2}]})), @"Plugin `client` has an invalid option `hosts.0.wieght`: unknown key; did you mean `weight`?");
    assert_snapshot!(invalid(json!({"proxy": {"attempts": 1, "wait_ms": 1, "wait": 1}})), @"Plugin `client` has an invalid option `proxy.wait`: unknown key; did you mean `wait_ms`?");
    assert_snapshot!(invalid(json!({"auth": {"relm": "s3cr3t"}})), @"Plugin `client` has an invalid option `auth.relm`: unknown key; did you mean `realm`?");
    assert_snapshot!(invalid(json!({"limits": {"a/b c%": {"rate": {"calls": 1, "seconds": 1, "second": 1}}}})), @"Plugin `client` has an invalid option `limits.a/b c%.rate.second`: unknown key; did you mean `seconds`?");
    assert_snapshot!(invalid(json!({"retry": {"colour": 1}})), @"Plugin `client` has an invalid option `retry.colour`: unknown key; the keys are `attempts`, `wait_ms`.");
}

#[test]
fn wrong_value_is_placed_but_never_quoted() {
    assert_snapshot!(invalid(json!("s3cr3t")), @r#"Plugin `client` has invalid options: value is not of type "object"."#);
    assert_snapshot!(invalid(json!({"retry": {"attempts": "s3cr3t"}})), @r#"Plugin `client` has an invalid option `retry.attempts`: value is not of type "integer"."#);
    assert_snapshot!(invalid(json!({"retry": {"attempts": 300}})), @"Plugin `client` has an invalid option `retry.attempts`: value is greater than the maximum of 255.");
    assert_snapshot!(invalid(json!({"key": ["s3cr3t"]})), @r#"Plugin `client` has an invalid option `key`: value is not of types "null", "string"."#);
    assert_snapshot!(invalid(json!({"mode": "s3cr3t"})), @r#"Plugin `client` has an invalid option `mode`: value is not one of "fast", "safe"."#);
    assert_snapshot!(invalid(json!({"proxy": {"attempts": 1}})), @r#"Plugin `client` has an invalid option `proxy`: "wait_ms" is a required property."#);
    assert_snapshot!(invalid(json!({"auth": {"kind": "s3cr3t"}})), @r#"Plugin `client` has an invalid option `auth.kind`: value is not one of "basic", "token"."#);
    assert_snapshot!(invalid(json!({"auth": {"kind": "token", "file": ["s3cr3t"]}})), @r#"Plugin `client` has an invalid option `auth.file`: value is not of type "string"."#);
    assert_snapshot!(invalid(json!({"auth": "s3cr3t"})), @r#"Plugin `client` has an invalid option `auth`: value is not of type "object"."#);
    assert_snapshot!(invalid(json!({"limits": {"hour": {"total": "s3cr3t"}}})), @r#"Plugin `client` has an invalid option `limits.hour.total`: value is not of type "integer"."#);
    assert_snapshot!(invalid(json!({"limits": {"hour": {"totl": 1}}})), @"Plugin `client` has an invalid option `limits.hour`: value is not an object with the key `rate` or `total`.");
}

#[test]
fn value_that_passes_the_schema_but_cannot_be_read_is_reported_unquoted() {
    assert_snapshot!(invalid(json!({"hosts": [{"address": "s3cr3t"}]})), @"Plugin `client` has an invalid option `hosts.0.address`: value has the right type, but not a form that the plugin can read.");
    assert_snapshot!(invalid(json!({"retry": {"wait_ms": 5_000_000_000_u64}})), @"Plugin `client` has an invalid option `retry.wait_ms`: expected u32.");
}

#[test]
fn each_bad_option_is_a_problem_and_the_plugins_check_waits_for_them() {
    let graph = client([json!({"hosts": [], "mode": 1, "colour": 2})]);
    assert_eq!(kinds(&graph), [Kind::InvalidOptions; 2]);
    assert_snapshot!(sole(Kind::RefusedOptions, client([json!({"hosts": []})])), @"
    Plugin `client` refuses its options: `hosts` must name at least one host.
    Correct its options.
    ");
}

#[test]
fn options_nested_past_the_limit_are_refused() {
    assert_snapshot!(invalid((0..100).fold(json!(1), |inner, _| json!({"retry": inner}))), @"Plugin `client` has invalid options: they nest deeper than 64 levels.");
}

#[test]
fn debug_output_holds_no_options() {
    let graph = client([json!({"key": "s3cr3t"})]);
    assert_snapshot!(format!("{graph:?} {:?}", graph.resolve().unwrap()), @r#"Graph { plugins: ["client"], .. } Plan(["client"])"#);
}

#[derive(Default, Serialize, Deserialize)]
struct Costly {}

impl JsonSchema for Costly {
    fn schema_name() -> Cow<'static, str> {
        "Costly".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        panic!("the schema was built")
    }
}

#[tokio::test]
async fn plugin_without_configuration_costs_no_schema() {
    let graph = Graph::new().plugin(Bare::<Costly>(PhantomData));
    graph.resolve().unwrap().start().await.unwrap();
    graph.configure("bare", json!({})).resolve().unwrap();
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Tree {
    children: Vec<Tree>,
}

#[test]
fn recursive_options_are_checked_to_the_leaves() {
    let graph = Graph::new().plugin(Bare::<Tree>(PhantomData));
    let options = json!({"children": [{"children": [{"childern": []}]}]});
    assert_snapshot!(sole(Kind::InvalidOptions, graph.configure("bare", options)), @"
    Plugin `bare` has an invalid option `children.0.children.0.childern`: unknown key; did you mean `children`?
    Correct or remove the option.
    ");
}

#[test]
fn options_schema_describes_what_configure_accepts() {
    let graph = client([]).plugin_as("a/b", Bare::<Tree>(PhantomData)).plugin(probe("gone")).without("gone");
    let validator = Validator::new(&graph.options_schema()).unwrap();
    let paths = |value| validator.violations(&value).into_iter().map(|violation| violation.path).collect::<Vec<_>>();
    assert!(paths(json!({"client": {"retry": {"attempts": 1}}, "a/b": {"children": [{"children": []}]}})).is_empty());
    assert!(paths(json!({"client": {"auth": {"user": "you"}, "limits": {"day": {"total": 7}}}})).is_empty());
    assert!(paths(json!({"client": {"limits": {"day": {"rate": {"calls": 6}}}}})).is_empty());
    assert_eq!(paths(json!({"client": {"limits": {"hour": {"rate": {"calls": 6}}}}})), ["client.limits.hour.rate"]);
    let wrong = json!({"client": {"hosts": [{}]}, "a/b": {"children": [{"children": [1]}]}, "gone": {}});
    assert_eq!(paths(wrong), ["a/b.children.0.children.0", "client.hosts.0", "gone"]);
}
