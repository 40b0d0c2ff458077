//! The exporters, against loopback stand-ins. Neither real service is involved.

use std::io::{BufRead, BufReader, Read, Write};
use std::{collections::BTreeMap, net::TcpListener, sync::mpsc};

use keelwork_core::{Error, Result};
use keelwork_evals::{Case, Eval, Grade, LangSmith, Langfuse, ModelStep, Output, Run, Step, ToolStep};
use serde_json::{Value, json};

use crate::lab::{Lab, always, assert_has, yes_suite};

struct Request {
    path: String,
    headers: BTreeMap<String, String>,
    body: Value,
}

/// Answers one request with each of `answers`. It gives its URL and the requests.
fn stand_in(answers: &[(u16, &'static str)]) -> (String, mpsc::Receiver<Request>) {
    let (listener, (seen, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let (url, answers) = (format!("http://{}", listener.local_addr().unwrap()), answers.to_vec());
    std::thread::spawn(move || {
        for (status, answer) in answers {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            let mut lines = stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let path = lines.next().unwrap().strip_prefix("POST ").unwrap().replace(" HTTP/1.1", "");
            let pairs =
                lines.map(|line| line.split_once(": ").map(|(name, value)| (name.into(), value.into())).unwrap());
            let headers: BTreeMap<String, String> = pairs.collect();
            let body = stream.by_ref().take(headers["content-length"].parse().unwrap());
            let _ = seen.send(Request { path, body: serde_json::from_reader(body).unwrap(), headers });
            let more = "retry-after: 0\r\nlocation: /elsewhere\r\nconnection: close";
            write!(stream.get_mut(), "HTTP/1.1 {status} -\r\n{more}\r\n\r\n{answer}").unwrap();
        }
    });
    (url, requests)
}

/// One task tried twice, where the grader `mine` fails to grade the second try.
async fn sample() -> Run {
    let (lab, mut output) = (Lab::new(), Output::new("yes"));
    output.steps = vec![
        Step::Tool(ToolStep::new("read", json!({"path": "a"}), "text")),
        Step::Model(ModelStep::new("lab:m", "yes")),
    ];
    let mine = |case: &Case| -> Result<Grade> {
        let grade = Grade::new(false, "too short").metric("length", 1.0 / 3.0);
        if case.trial().repetition == 1 { Ok(grade) } else { Err(Error::new("mine.broken", "broken")) }
    };
    Eval::new(yes_suite(1, 2)).candidate("it", always(output)).grader("mine", mine).run(lab.path("run")).await.unwrap()
}

fn attribute<'a>(span: &'a Value, key: &str) -> &'a Value {
    let found = span["attributes"].as_array().unwrap().iter().find(|it| it["key"] == format!("langfuse.{key}"));
    &found.unwrap_or_else(|| panic!("no {key} in {span}"))["value"]["stringValue"]
}

#[tokio::test]
async fn langfuse_gets_a_trace_and_scores_for_each_trial_under_stable_ids() {
    let (run, (url, requests)) =
        (sample().await, stand_in(&[(429, ""), (200, "{}"), (202, "{}"), (200, "{}"), (202, "{}")]));
    let langfuse = Langfuse::new(format!("{url}/"), "pk", "sk");
    let exported = langfuse.export(&run).await.unwrap();
    assert_eq!((exported.experiments, exported.trials, exported.scores), (1, 2, 7));
    langfuse.export(&run).await.unwrap();

    let [_, traces, scores, traces_again, scores_again] = std::array::from_fn(|_| requests.try_recv().unwrap());
    assert_eq!([&*traces.path, &*scores.path], ["/api/public/otel/v1/traces", "/api/public/scores"]);
    assert_eq!(
        [&*traces.headers["authorization"], &*traces.headers["x-langfuse-ingestion-version"]],
        ["Basic cGs6c2s=", "4"]
    );
    assert_eq!([&traces.body, &scores.body], [&traces_again.body, &scores_again.body]);
    let spans = traces.body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap();
    let kinds: Vec<_> = spans.iter().map(|span| attribute(span, "observation.type").as_str().unwrap()).collect();
    assert_eq!(kinds, ["agent", "tool", "generation"].repeat(2));
    let root = &spans[0];
    assert_eq!([&root["traceId"], &root["spanId"]].map(|id| id.as_str().unwrap().len()), [32, 16]);
    assert_eq!(
        [&spans[1]["parentSpanId"], attribute(&spans[2], "experiment.item.root_observation_id")],
        [&root["spanId"]; 2]
    );
    assert_eq!(attribute(root, "experiment.item.expected_output"), "yes");
    assert_eq!(attribute(root, "experiment.id"), attribute(&spans[3], "experiment.id"));

    let of_first = scores.body.as_array().unwrap().iter().filter(|score| score["traceId"] == root["traceId"]);
    let of_first: Value = of_first.map(|score| json!([score["name"], score["value"], score["dataType"]])).collect();
    let expected = json!([
        ["trial.fulfilled", 0.0, "BOOLEAN"],
        ["trial.completed", 1.0, "BOOLEAN"],
        ["exact", 1.0, "BOOLEAN"],
        ["mine", 0.0, "BOOLEAN"],
        ["mine.length", 1.0 / 3.0, "NUMERIC"],
    ]);
    assert_eq!(of_first, expected);
}

#[tokio::test]
async fn export_that_is_refused_in_any_part_fails_and_shows_no_key() {
    let run = sample().await;
    let cases: [(&[_], _); 4] = [
        (&[(401, "bad key sk-lf-12345678")], "(HTTP 401): bad key [redacted]; check the keys"),
        (&[(200, r#"{"partialSuccess": {"rejectedSpans": "1"}}"#)], "rejectedSpans"),
        (&[(200, "{}"), (207, r#"{"accepted": 6, "rejected": 1}"#)], "HTTP 207"),
        (&[(307, "")], "HTTP 307"),
    ];
    for (answers, told) in cases {
        let error = Langfuse::new(stand_in(answers).0, "pk", "sk-lf-12345678").export(&run).await.unwrap_err();
        assert_has(error.message(), told);
    }
    let error = LangSmith::new(stand_in(&[(422, "no")]).0, "key").export(&run).await.unwrap_err();
    assert_eq!(error.code(), "eval.export_failed");
}

#[tokio::test]
async fn langsmith_gets_an_experiment_for_each_repetition_with_the_same_rows() {
    let (run, (url, requests)) = (sample().await, stand_in(&[(200, "{}"), (200, "{}")]));
    let exported = LangSmith::new(format!("{url}/api/v1"), "key").workspace("w").export(&run).await.unwrap();
    assert_eq!((exported.experiments, exported.trials, exported.scores), (2, 2, 7));

    let [first, second] = std::array::from_fn(|_| requests.try_recv().unwrap());
    assert_eq!(first.path, "/api/v1/datasets/upload-experiment");
    assert_eq!([&*first.headers["x-api-key"], &*first.headers["x-tenant-id"]], ["key", "w"]);
    let (body, row, other) = (&first.body, &first.body["results"][0], &second.body["results"][0]);
    assert!(body["dataset_name"] == "yes" && body["experiment_name"] != second.body["experiment_name"]);
    assert_eq!([&body["experiment_start_time"], &body["experiment_end_time"]], [&row["start_time"], &row["end_time"]]);
    assert_eq!(row["row_id"].as_str().unwrap().split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
    assert_eq!(row["row_id"], other["row_id"]);
    assert_eq!([&row["expected_outputs"], &row["actual_outputs"]], [&json!({"output": "yes"}); 2]);
    assert_eq!(row["evaluation_scores"][4]["score"], 0.3333);
    let keys: Vec<_> = other["evaluation_scores"].as_array().unwrap().iter().map(|score| &score["key"]).collect();
    assert_eq!(keys, ["trial.completed", "exact"]);
}

#[tokio::test]
async fn langsmiths_conflict_fails_the_export_after_the_rest_is_sent() {
    let (run, (url, requests)) = (sample().await, stand_in(&[(409, "row in use"), (200, "{}")]));
    let error = LangSmith::new(url, "key").export(&run).await.unwrap_err();
    assert_has(error.message(), "accepted 1 of 2 experiments, and refused the rest (HTTP 409): row in use");
    assert_eq!(requests.try_iter().count(), 2);
}
