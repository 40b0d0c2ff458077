//! Suites and task files, as people save them.

use keelwork_core::Result;
use keelwork_evals::{Eval, Suite};
use serde_json::{Value, json};

use crate::lab::{Lab, assert_has};

async fn tasks(name: &str, content: impl AsRef<[u8]>) -> Result<Value> {
    let lab = Lab::new();
    lab.write(name, content);
    let suite = lab.load(&format!("tasks = '{name}'\ngraders = ['contains']")).await?;
    Eval::new(suite.clone()).check().await?;
    Ok(suite.tasks.iter().map(|task| json!([task.id, task.input, task.reference])).collect())
}

#[tokio::test]
async fn task_files_are_read_as_spreadsheets_and_people_save_them() {
    let expected = json!([["a", "Café, or \"tea\"?\nSay; which", "007"], ["b", "It's 5\" long", "€3"]]);
    let plain = "id,input,reference\na,\"Café, or \"\"tea\"\"?\nSay; which\",007\nb,It's 5\" long,€3\n";
    let with = |delimiter: &str| plain.replace(',', delimiter).replace(&format!("é{delimiter}"), "é,");
    let windows = plain.replace('\n', "\r\n");
    let lines = r#"{"id": "a", "Question": "Café, or \"tea\"?\nSay; which", "expected": "007"}

        {"ID": "b", "input": "It's 5\" long",
         "reference": "€3", "note": null}"#;
    let toml = "[[tasks]]\nid = 'a'\ninput = '''\nCafé, or \"tea\"?\nSay; which'''\nreference = '007'\n\
                [[tasks]]\nid = 'b'\nprompt = \"It's 5\\\" long\"\nanswer = '€3'";
    let files: Vec<(&str, Vec<u8>)> = vec![
        ("t.csv", plain.trim_end().into()),
        ("t.csv", format!("\u{feff}{windows}").into()),
        ("t.csv", plain.replace('\n', "\r").into()),
        ("t.csv", encoding_rs::WINDOWS_1252.encode(&windows).0.into()),
        ("t.txt", format!("\u{feff}{}", with("\t")).encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("t.csv", windows.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("t.csv", with(";").into()),
        ("t.csv", with(", ").into()),
        ("t.csv", format!("sep=~\n{}", with("~")).into()),
        (
            "t.csv",
            format!("Question,,\n\"Draft, of 3\" March,,\n,,\n{}\n,,\n \n", plain.replace("007\n", "007,,\n\n")).into(),
        ),
        ("t.csv", plain.replace("id,input,reference", " Task ID ,QUESTION,Expected Answer,,").into()),
        ("t.csv", plain.replace("007\n", "007\n\u{feff}id,input,reference\n").into()),
        ("t.jsonl", format!("\u{feff}{}", lines.replace('\n', "\r\n")).into()),
        ("t.json", format!("[{}]", lines.replacen('}', "},", 1)).into()),
        (
            "t.toml",
            format!("\u{feff}{}", toml.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ),
    ];
    for (name, bytes) in files {
        assert_eq!(tasks(name, &bytes).await, Ok(expected.clone()), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[tokio::test]
async fn task_with_no_id_keeps_its_id_when_rows_move() {
    let one = tasks("t.csv", "input,reference\nx,1\ny,2").await.unwrap();
    let other = tasks("t.csv", "input,reference\ny,2\nx,1").await.unwrap();
    assert!(one[0] == other[1] && one[0][0] != one[1][0]);
}

#[tokio::test]
async fn task_file_that_cannot_be_read_right_is_refused_with_line_and_cause() {
    let cases: [(&str, &[u8], &str); 13] = [
        ("t.csv", b"input,reference\n\"two\nlines\",1\nWell, what?,2\n", "t.csv:4: the row has more cells"),
        ("t.csv", b"input,reference\nx,1\n\"open,2\ny,3\n", "t.csv:3: a quote is never closed"),
        ("t.csv", b"input,reference\n\"open,2\n\"y\",3\n", "t.csv:2: text follows the closing quote"),
        ("t.csv", b"x,1\ny,2\n", "t.csv:1: no header row"),
        ("t.csv", b"prompt,question,answer\nx,y,1\n", "t.csv:1: two columns both map to `input`"),
        ("t.csv", b"id,input,reference\na,,1\n", "t.csv:2: there is no `input`"),
        ("t.csv", b"id,input,reference\na,x,1\na,y,2\n", "t.csv:3: the task `a` is defined twice"),
        ("t.csv", b"id,input,refrence\na,x,1\n", "t.csv:2: for `contains` on `a`, the task has no `reference`"),
        (
            "t.csv",
            b"input,reference\ncaf\xc3\xa9,1\ncaf\xe9,2\n",
            "t.csv:3: this file has binary data or mixed encodings",
        ),
        ("t.xlsx", b"PK\x03\x04\0\0", "save the sheet as CSV"),
        ("t.jsonl", b"{\"input\": \"x\"}\n\n{'input': 'y'}\n", "t.jsonl:3: not JSON"),
        ("t.jsonl", b"{\"input\": \"x\", \"reference\": [\" \"]}", "t.jsonl:1: for `contains`"),
        ("t.jsonl", br#"{"input": "x", "reference": 1, "files": {"../a": ""}}"#, "t.jsonl:1: the file \"../a\" must"),
    ];
    for (name, bytes, told) in cases {
        assert_has(tasks(name, bytes).await.unwrap_err().message(), told);
    }
}

#[tokio::test]
async fn mistake_in_a_suite_is_named_before_anything_runs() {
    let cases = [
        ("repetition = 2", "suite.toml:2: `repetition` is not a key of a suite; did you mean `repetitions`?"),
        ("name = “smart”", "suite.toml:2: "),
        ("", "has no required grader"),
        ("graders = ['contains']\nconcurrency = 0", "`concurrency` must be from 1 to 256"),
        (
            "\n[[graders]]\ntype = 'contain'",
            "suite.toml:3: in the grader `contain`, there is no type `contain`; did you",
        ),
        ("[[graders]]\ntype = 'exact'\nignorecase = true", "unknown field `ignorecase`"),
        ("graders = ['exact', 'exact']", "another grader has that name"),
        ("graders = ['trajectory']", "it would pass every trial"),
        ("graders = ['custom']", "a custom grader needs Rust code"),
        ("graders = [{type = 'custom', version = 2}]", "a custom grader needs Rust code"),
        ("graders = [{type = 'custom', requird = false}]", "unknown field `requird`"),
        ("graders = [{type = 'regex', pattern = '(a'}]", "`pattern` is not a valid regular expression: unclosed group"),
        ("graders = [{type = 'exact', value = '{{city}}'}]", "the task has no text for `{{city}}`"),
        ("gates = [{metric = 'pass_rate', min = 80}]", "suite.toml:2: `pass_rate` must be between 0 and 1"),
        ("graders = ['exact']\ngates = [{metric = 'pass@3', min = 1}]", "needs 3 repetitions"),
        ("graders = ['exact']\ngates = [{metric = 'pass_rate', min = 1, candidate = 'x'}]", "the candidate `x`"),
        ("[[candidates]]\nname = 'a'\ntemprature = 0", "suite.toml:2: in the candidate `a`, "),
        ("graders = ['exact']\nworkspace = '.'", "which must be hidden from candidates"),
        ("graders = ['exact']\nworkspace = 'gone'", "it is not a folder"),
    ];
    for (more, told) in cases {
        let lab = Lab::new();
        let suite = lab.load(&format!("tasks = [{{input = 'x', reference = 1}}]\n{more}")).await;
        let error = async { Eval::new(suite?).check().await }.await.unwrap_err();
        assert_eq!(error.code(), "input.invalid_suite");
        assert_has(error.message(), told);
    }
}

#[tokio::test]
async fn example_suite_is_valid_and_each_reference_is_in_its_file() {
    let suite = Suite::load(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/files/suite.toml")).await.unwrap();
    assert_eq!(suite.tasks.len(), 10);
    for task in &suite.tasks {
        let file = suite.folder.join("workspace").join(task.fields["file"].as_str().unwrap());
        let reference = task.reference.as_ref().unwrap().as_str().unwrap();
        assert_has(&std::fs::read_to_string(file).unwrap(), reference);
        assert!(!task.input.contains(reference));
    }
    Eval::new(suite).check().await.unwrap();
}
