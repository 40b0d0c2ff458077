//! Exporting to a collector.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value::StringValue;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::process::Process;
use crate::server::{call, text};
use crate::world::World;

/// So that a loaded machine loses nothing.
const PATIENT: &str = "[telemetry]\nflush_timeout_ms = 60000\n";
const PARENT: &str = "00-abababababababababababababababab-cdcdcdcdcdcdcdcd-01";

/// The head and the body of each request.
struct Collector {
    url: String,
    requests: mpsc::Receiver<(String, Vec<u8>)>,
}

impl Collector {
    fn start() -> Self {
        let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (mut reader, mut head) = (BufReader::new(&socket), String::new());
                while reader.read_line(&mut head).unwrap() > 2 {}
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
                let mut body = vec![0; length.parse().unwrap()];
                reader.read_exact(&mut body).unwrap();
                let _ = sender.send((head, body));
                let _ = (&socket).write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n");
            }
        });
        Self { url, requests }
    }

    /// All the heads, all the bodies as text, and the spans.
    fn take(&self) -> (String, String, Vec<Span>) {
        let (mut heads, mut bodies, mut spans) = (String::new(), String::new(), Vec::new());
        for (head, body) in self.requests.try_iter() {
            if head.starts_with("POST /v1/traces ") {
                let batches = ExportTraceServiceRequest::decode(&*body).unwrap().resource_spans;
                spans.extend(batches.into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans));
            }
            heads += &head;
            bodies += &String::from_utf8_lossy(&body);
        }
        (heads, bodies, spans)
    }
}

fn turns(spans: &[Span]) -> Vec<(&[u8], &[u8])> {
    let turns = spans.iter().filter(|span| span.name == "invoke_agent");
    turns.map(|span| (&span.trace_id[..], &span.parent_span_id[..])).collect()
}

/// The resource that a turn's spans are sent with.
fn resource(config: &str, variables: &[(&str, &str)]) -> BTreeMap<String, String> {
    let world = World::configured(&format!("{PATIENT}{config}"), [text("Hello")]);
    let collector = Collector::start();
    let endpoint = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url)];
    world.run_with("run hi", |command| command.envs(endpoint).envs(variables.iter().copied())).exits(0);
    let (_, body) = collector.requests.try_iter().find(|(head, _)| head.starts_with("POST /v1/traces ")).unwrap();
    let batch = ExportTraceServiceRequest::decode(&*body).unwrap().resource_spans.remove(0);
    let attributes = batch.resource.unwrap().attributes.into_iter().map(|attribute| {
        let Some(StringValue(value)) = attribute.value.unwrap().value else { panic!("{} is not text", attribute.key) };
        (attribute.key, value)
    });
    attributes.collect()
}

#[test]
fn service_name_is_the_option_then_its_variable_then_the_listed_attribute() {
    let own = ("OTEL_SERVICE_NAME", "own%20name");
    let listed = ("OTEL_RESOURCE_ATTRIBUTES", "service.name=listed%20name");
    let name = |config, variables: &[_]| resource(config, variables).remove("service.name").unwrap();
    assert_eq!(name("service_name = 'given'", &[own, listed]), "given");
    assert_eq!(name("", &[own, listed]), "own%20name");
    assert_eq!(name("", &[(own.0, ""), listed]), "listed name");
    assert_eq!(name("", &[(listed.0, "service.name=")]), "keelwork");
}

#[test]
fn resource_attributes_are_percent_decoded() {
    let found = resource("", &[("OTEL_RESOURCE_ATTRIBUTES", "team = blue%2C%20caf%C3%A9,a%3Db=1+1,share=100%,")]);
    assert_eq!([&found["team"], &found["a=b"], &found["share"]], ["blue, café", "1+1", "100%"]);
    assert_eq!(found["telemetry.sdk.language"], "rust");
}

#[test]
fn the_standard_variables_export_a_turn_under_the_trace_of_the_shell() {
    let (world, collector) = (World::configured(PATIENT, [call("ls", json!({})), text("Nothing")]), Collector::start());
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue%20one"),
        ("OTEL_SERVICE_NAME", "nightly-job"),
        ("TRACEPARENT", PARENT),
    ];
    world.run_with("run 'private question'", |command| command.envs(variables)).exits(0).prints("Nothing\n");

    let (heads, bodies, spans) = collector.take();
    assert_eq!(turns(&spans), [(&[0xab; 16][..], &[0xcd; 8][..])]);
    assert_eq!(spans.iter().filter(|span| ["chat tiny:1b", "execute_tool ls"].contains(&&*span.name)).count(), 3);
    assert!(heads.contains("POST /v1/metrics ") && heads.contains("x-team: blue one"), "{heads}");
    assert!(bodies.contains("nightly-job") && bodies.contains("keelwork.turns") && !bodies.contains("private"));
}

#[test]
fn the_configuration_names_the_collector_and_opts_in_to_content() {
    let collector = Collector::start();
    let tables =
        format!("{PATIENT}endpoint = '{}'\nmetrics = false\nheaders_env.x-key = 'KEY'\n[capture]", collector.url);
    let variables = [("KEY", "for-the-collector"), ("OPENAI_API_KEY", "sk-of-a-provider")];
    let world = World::configured(&tables, [text("Hi")]);
    world.run_with("run 'is sk-of-a-provider private'", |command| command.envs(variables)).exits(0);
    let (heads, bodies, _) = collector.take();
    assert!(heads.contains("x-key: for-the-collector") && !heads.contains("/v1/metrics"), "{heads}");
    assert!(bodies.contains("is [redacted] private") && !bodies.contains("sk-of-a-provider"), "{bodies}");
}

#[test]
fn a_hanging_collector_or_a_bad_variable_only_warns() {
    let (world, silent) = (World::new([text("One"), text("Two")]), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", silent.local_addr().unwrap());
    // Longer than a test waits for a process, so the command ends only if it gives up by itself.
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*url), ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")];
    world.run_with("run hi", |command| command.envs(variables)).exits(0).says("did not answer in time");
    let grpc = ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    world.run_with("run hi", |command| command.envs(variables).envs([grpc])).exits(0).says("telemetry is not exported");
}

#[test]
fn a_bad_endpoint_in_the_configuration_has_its_line() {
    let world = World::bare();
    world.write("home/keelwork.toml", "[telemetry]\nendpoint = 'localhost:4318'");
    world.run("check").exits(2).says("keelwork.toml:2").says("not an http or https URL");
}

/// What posts to `server`, given a path, the type to accept and a body. Each request is within [`PARENT`].
fn poster(world: &World, server: &mut Process) -> impl Fn(&str, &str, Value) + use<> {
    let listening: Value = serde_json::from_str(&server.first_line()).unwrap();
    let address = listening["url"].as_str().unwrap().trim_start_matches("http://").to_owned();
    let token = world.read("home/token").unwrap();
    move |path: &str, accept: &str, body: Value| {
        let (mut socket, body) = (TcpStream::connect(&address).unwrap(), body.to_string());
        let headers = format!("host: {address}\r\nauthorization: Bearer {}\r\naccept: {accept}", token.trim());
        let headers = format!("{headers}\r\ntraceparent: {PARENT}\r\ncontent-length: {}", body.len());
        write!(socket, "POST {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").unwrap();
        let answer = std::io::read_to_string(socket).unwrap();
        assert!(answer.starts_with("HTTP/1.0 20"), "{answer}");
    }
}

#[test]
fn a_served_turn_joins_the_trace_of_its_request() {
    let collector = Collector::start();
    let world = World::configured(&format!("{PATIENT}endpoint = '{}'", collector.url), ["A", "B", "C"].map(text));
    let mut server = world.start("serve --listen 127.0.0.1:0 --json");
    let post = poster(&world, &mut server);
    post("/sessions", "*/*", json!({"id": "s"}));
    post("/sessions/s/turns", "*/*", json!({"text": "hi"}));
    post("/sessions/s/turns", "text/event-stream", json!({"text": "hi"}));
    let run = json!({"threadId": "s", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "hi"}]});
    post("/agui", "text/event-stream", run);
    server.signal(Signal::TERM).finish().exits(0);
    assert_eq!(turns(&collector.take().2), [(&[0xab; 16][..], &[0xcd; 8][..]); 3]);
}

#[test]
fn a_server_warns_of_its_collector_while_it_runs() {
    let rude = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", rude.local_addr().unwrap());
    let world = World::configured(&format!("[telemetry]\nendpoint = '{url}'\nmetrics = false"), [text("A")]);
    let mut command = world.command("serve --listen 127.0.0.1:0 --json");
    command.env("OTEL_BSP_SCHEDULE_DELAY", "10");
    let mut server = Process::piped(command);
    let post = poster(&world, &mut server);
    post("/sessions", "*/*", json!({"id": "s"}));
    post("/sessions/s/turns", "*/*", json!({"text": "hi"}));
    // It hangs up twice. By the second try, the first has been reported.
    rude.incoming().take(2).for_each(drop);
    server
        .signal(Signal::KILL)
        .finish()
        .says(&format!("traces could not be sent to {url}: the collector did not answer"));
}
