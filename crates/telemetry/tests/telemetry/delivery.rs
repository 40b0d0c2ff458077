//! Collectors that are slow, gone or particular.

use std::{net::TcpListener, sync::mpsc, time::Duration};

use keelwork_conformance::Step;
use keelwork_telemetry::{Telemetry, TelemetryOptions};
use tokio::{net::TcpSocket, time::Instant};
use tracing_subscriber::prelude::*;

use crate::collector::Server;
use crate::received::Received;
use crate::rig::{Rig, agent, session};

async fn greet() {
    assert_eq!(session(agent([Step::text("Hi")])).await.turn("Hello").await.unwrap().reply, "Hi");
}

#[tokio::test]
async fn hanging_collector_fails_no_turn_and_holds_a_flush_for_under_three_seconds() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let defaults = TelemetryOptions::with_endpoint(format!("http://{}", silent.local_addr().unwrap()));
    let rig = Rig::with(Server::accepting(), |options| *options = defaults);
    greet().await;

    tokio::time::pause();
    let start = Instant::now();
    let error = rig.telemetry.flush().await.unwrap_err();
    assert!(start.elapsed() < Duration::from_secs(3));
    assert_eq!(error.code(), "telemetry.unavailable");
    assert!(error.message().contains("did not answer in time"), "{error}");
}

#[tokio::test]
async fn dead_collector_fails_no_turn_and_is_named_without_its_key() {
    // Bound and not listening, so that connections are refused.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let origin = format!("http://{}", closed.local_addr().unwrap());
    let rig = Rig::with(Server::accepting(), |options| options.endpoint = Some(format!("{origin}/in?key=hunter2")));
    greet().await;
    let error = rig.telemetry.flush().await.unwrap_err().to_string();
    assert!(
        error.starts_with(&format!("traces could not be sent to {origin}: the collector did not answer (")),
        "{error}"
    );
    assert!(!format!("{error}{:?}", rig.telemetry).contains("hunter2"));
}

#[tokio::test]
async fn viewer_that_takes_no_metrics_gets_its_traces_and_the_remedy_is_named() {
    let viewer = || {
        Server::answering(|request, _| {
            (if request.path == "/v1/traces" { "200 OK" } else { "405 No" }.into(), String::new())
        })
    };
    let rig = Rig::with(viewer(), |_| {});
    greet().await;
    let error = rig.telemetry.flush().await.unwrap_err();
    assert!(error.message().contains("set `metrics = false`"), "{error}");
    assert_eq!(Received::decode(&rig.collector.requests()).named("invoke_agent").len(), 1);
    drop(rig);

    let rig = Rig::with(viewer(), |options| options.metrics = false);
    greet().await;
    assert_eq!(rig.received().await.named("invoke_agent").len(), 1);
}

#[tokio::test]
async fn busy_collector_is_asked_again_with_the_hosts_headers_and_name() {
    let busy = Server::answering(|_, before| (if before == 0 { "503 Busy" } else { "200 OK" }.into(), String::new()));
    let rig = Rig::with(busy, |options| {
        (options.metrics, options.service_name) = (false, Some("shop".into()));
        options.headers.insert("Authorization".into(), "Basic a%20b==".into());
    });
    greet().await;
    assert_eq!(rig.received().await.resource["service.name"], "shop");
    let requests = rig.collector.requests();
    assert_eq!(requests[0].body, requests[1].body);
    assert!(requests[1].head.iter().any(|line| line == "authorization: Basic a%20b=="));
}

#[tokio::test]
async fn dropping_everything_waits_for_nothing_and_still_sends_what_is_left() {
    let ((release, released), (arrive, arrived)) = (mpsc::channel::<()>(), mpsc::channel());
    let collector = Server::answering(move |request, _| {
        let _ = (arrive.send(request.clone()), released.recv());
        ("200 OK".into(), String::new())
    });
    let mut options = TelemetryOptions::with_endpoint(collector.url());
    options.metrics = false;
    // The layer outlives the handle that made it.
    let subscriber =
        tracing_subscriber::registry().with(Telemetry::with_options(options).unwrap().layer()).set_default();
    tracing::info_span!("last words").in_scope(|| {});
    drop(subscriber);
    assert!(collector.requests().is_empty());
    assert_eq!(Received::decode(&[arrived.recv().unwrap()]).tree(), ["last words"]);
    drop(release);
}

#[tokio::test]
async fn exporter_with_nothing_to_send_leaves_the_hosts_subscriber_as_it_is() {
    let rig = Rig::with(Server::accepting(), |options| (options.traces, options.metrics) = (false, false));
    greet().await;
    assert!(!rig.telemetry.is_exporting() && rig.received().await.spans.is_empty());
    assert!(rig.log().contains("invoke_agent{"));
    assert!(!tracing::dispatcher::get_default(|current| current.is::<tracing::subscriber::NoSubscriber>()));
    let elsewhere =
        std::thread::spawn(|| tracing::dispatcher::get_default(|it| it.is::<tracing::subscriber::NoSubscriber>()));
    assert!(elsewhere.join().unwrap(), "nothing global was installed");
}

#[tokio::test]
async fn flush_tells_once_of_spans_that_were_lost_before_it() {
    let (arrive, arrived) = mpsc::channel();
    let collector = Server::answering(move |_, before| {
        let _ = arrive.send(());
        (if before == 0 { "401 Who" } else { "200 OK" }.into(), String::new())
    });
    let rig = Rig::with(collector, |options| options.metrics = false);
    // A full batch goes at once.
    (0..512).for_each(|_| drop(tracing::info_span!("lost")));
    arrived.recv().unwrap();
    drop(tracing::info_span!("kept"));
    let error = rig.telemetry.flush().await.unwrap_err();
    assert!(error.message().ends_with("the collector answered 401 Unauthorized; check the headers"), "{error}");
    assert_eq!(rig.received().await.named("kept").len(), 1);
}

#[tokio::test]
async fn flush_may_wait_for_longer_than_the_sdks_own_five_seconds() {
    let slow = Server::answering(|_, _| {
        std::thread::sleep(Duration::from_millis(5_200));
        ("200 OK".into(), String::new())
    });
    let rig = Rig::with(slow, |options| options.metrics = false);
    drop(tracing::info_span!("late"));
    assert_eq!(rig.received().await.named("late").len(), 1);
}
