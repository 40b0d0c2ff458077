//! The `read` tool.

use std::io::{Read, repeat};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keelwork::Result;
use keelwork_workspace::fs::{Entry, FileSystem, Kind, WorkspacePath};
use serde_json::json;

use crate::fixture::{Fixture, builder, utf16};
use crate::site::{Site, assert_has};

fn numbered(lines: std::ops::RangeInclusive<usize>) -> String {
    lines.map(|number| format!("line {number}\n")).collect()
}

#[tokio::test]
async fn a_small_file_comes_back_plain_however_a_small_model_asks() {
    let fixture = Fixture::with(&[("docs/a.txt", "one\ntwo")]).await;
    for arguments in [
        json!({"path": "docs/a.txt"}),
        json!({"path": "./docs//a.txt", "offset": null, "limit": null}),
        json!({"path": "docs/../docs/a.txt", "offset": 0, "limit": 0}),
        json!({"path": fixture.root.join("docs/a.txt"), "offset": 1, "limit": -1, "encoding": "utf-8"}),
    ] {
        assert_eq!(fixture.ok("read", arguments).await, "one\ntwo");
    }
}

#[tokio::test]
async fn pages_end_at_2000_lines_and_name_the_next_offset() {
    let fixture = Fixture::with(&[("long", &numbered(1..=2500)), ("exact", &numbered(1..=2000))]).await;
    let first = fixture.ok("read", json!({"path": "long", "limit": 9999})).await;
    assert_eq!(first, numbered(1..=2000) + "[Lines 1-2000. More follow: read again with offset=2001.]");
    assert_eq!(fixture.ok("read", json!({"path": "long", "offset": 2001})).await, numbered(2001..=2500));
    assert_eq!(fixture.ok("read", json!({"path": "exact"})).await, numbered(1..=2000));
    let middle = fixture.ok("read", json!({"path": "long", "offset": 7, "limit": 2})).await;
    assert_eq!(middle, "line 7\nline 8\n[Lines 7-8. More follow: read again with offset=9.]");
    fixture.fails("read", json!({"path": "long", "offset": i64::MAX}), "ends at line 2500").await;
}

#[tokio::test]
async fn pages_end_at_50_kib_on_a_whole_line_and_a_longer_line_is_cut() {
    let line = "x".repeat(1023) + "\n";
    let fixture = Fixture::with(&[("wide", &line.repeat(60)), ("minified", &("é".repeat(100_000) + "\nnext\n"))]).await;
    let page = fixture.ok("read", json!({"path": "wide"})).await;
    assert_eq!(page, line.repeat(50) + "[Lines 1-50. More follow: read again with offset=51.]");
    let page = fixture.ok("read", json!({"path": "minified"})).await;
    assert!(page.starts_with(&"é".repeat(25_000)) && page.len() < 52_000);
    assert!(page.contains("Line 1 is cut") && page.ends_with("offset=2.]"));
    assert_eq!(fixture.ok("read", json!({"path": "minified", "offset": 2})).await, "next\n");
}

/// It has one file, of empty lines that never end.
struct Endless;

impl FileSystem for Endless {
    fn root(&self) -> &Path {
        Path::new("/endless")
    }
    fn kind(&self, path: &WorkspacePath) -> Result<Option<Kind>> {
        Ok(if path.split().is_some() { (path.to_string() == "file").then_some(Kind::File) } else { Some(Kind::Folder) })
    }
    fn open(&self, _: &WorkspacePath) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(repeat(b'\n')))
    }
    fn read_link(&self, _: &WorkspacePath) -> Result<PathBuf> {
        unreachable!()
    }
    fn list(&self, _: &WorkspacePath) -> Result<Vec<Entry>> {
        Ok(Vec::new())
    }
    fn write(&self, _: &WorkspacePath, _: &[u8]) -> Result<()> {
        unreachable!()
    }
    fn remove(&self, _: &WorkspacePath) -> Result<()> {
        unreachable!()
    }
}

#[tokio::test]
async fn a_file_is_never_loaded_whole() {
    let fixture = Fixture::on(Site::new(), |site| builder(site.workspace().file_system(Arc::new(Endless)))).await;
    assert_has(&fixture.ok("read", json!({"path": "file", "offset": 100_001})).await, "offset=102001");
    fixture.fails("write", json!({"path": "file", "content": ""}), "over the limit of 16 MiB").await;
}

#[tokio::test]
async fn text_is_decoded_as_people_save_it() {
    let fixture = Fixture::with(&[("bom", "\u{feff}café\r\n"), ("empty", ""), ("gif", "GIF89a is a format\n")]).await;
    fixture.put("le", utf16("café\r\n", u16::to_le_bytes));
    fixture.put("be", utf16("café\r\n", u16::to_be_bytes));
    fixture.put("legacy", b"caf\xe9 \x80\n");
    for path in ["bom", "le", "be"] {
        assert_eq!(fixture.ok("read", json!({"path": path})).await, "café\r\n", "{path}");
    }
    assert_has(&fixture.ok("read", json!({"path": "legacy"})).await, "café €\n[The file is not UTF-8");
    assert_eq!(fixture.ok("read", json!({"path": "empty"})).await, "[The file is empty.]");
    assert_eq!(fixture.ok("read", json!({"path": "gif"})).await, "GIF89a is a format\n");
    let found = fixture.ok("grep", json!({"pattern": "^café$"})).await;
    assert_eq!(found, "be:1:café\nbom:1:café\nle:1:café");
}

#[tokio::test]
async fn binaries_are_named_and_images_are_images() {
    let fixture = Fixture::with(&[("program", "\u{7f}ELF\0\0")]).await;
    assert_has(&fixture.ok("read", json!({"path": "program"})).await, "is a binary file");
    let png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x03\0\0\0\x02\x08\x02\0\0\0IEND";
    fixture.put("picture.dat", png);
    let result = fixture.call("read", json!({"path": "picture.dat"})).await;
    assert_eq!(result.parts.media().map(ToString::to_string).collect::<Vec<_>>(), [r#""picture.dat", image/png, 3x2"#]);
    fixture.put("huge.png", [&png[..], &vec![0; 4 << 20]].concat());
    fixture.fails("read", json!({"path": "huge.png"}), "over the limit of 3.75 MiB").await;
}

#[tokio::test]
async fn documents_and_recordings_come_back_whole_or_with_their_fault() {
    let fixture = Fixture::with(&[]).await;
    let pdf = keelwork_conformance::files::pdf(2);
    fixture.put("plan.pdf", &pdf);
    fixture.put("call.wav", keelwork_conformance::files::wav(3));
    for (path, expected) in
        [("plan.pdf", r#""plan.pdf", application/pdf, 2 pages"#), ("call.wav", r#""call.wav", audio/wav, 3 s"#)]
    {
        let result = fixture.call("read", json!({ "path": path })).await;
        assert_eq!(result.parts.media().map(ToString::to_string).collect::<Vec<_>>(), [expected]);
    }
    fixture.put("half.pdf", &pdf[..pdf.len() / 2]);
    fixture.fails("read", json!({"path": "half.pdf"}), "the PDF is damaged: its end is missing").await;
}

#[tokio::test]
async fn what_is_not_a_file_gets_a_next_step() {
    let fixture = Fixture::with(&[("folder/file", "")]).await;
    fixture.fails("read", json!({"path": "none"}), "does not exist; use ls or find").await;
    fixture.fails("read", json!({"path": ""}), "is a folder").await;
    fixture.fails("read", json!({"path": "a\0b"}), "no NUL").await;
    fixture.fails("read", json!({"path": "a/".repeat(5000)}), "over 4096 bytes").await;
}

#[tokio::test]
async fn a_missing_file_is_answered_with_the_nearest_name() {
    let names = ["Shot 9.15\u{202f}AM.png", "cafe\u{301}.md", "src/parser.rs", "docs/guide/setup.md", ".env"];
    let fixture = Fixture::with(&names.map(|name| (name, ""))).await;
    let typed = ["Shot 9.15 AM.png", "caf\u{e9}.md", "srcs/Praser.rs", "setup.md"];
    for (typed, name) in typed.into_iter().zip(names) {
        fixture.fails("read", json!({"path": typed}), &format!("did you mean `{name}`?")).await;
    }
    fixture.fails("edit", crate::fixture::edits("src/parser.ts", &[("a", "b")]), "did you mean `src/parser.rs`?").await;
    fixture.fails("read", json!({"path": ".emv"}), "does not exist; use ls or find").await;
}

#[tokio::test]
async fn legacy_encodings_are_read_searched_and_edited() {
    let fixture = Fixture::with(&[]).await;
    for (encoding, text, old, new) in [
        (encoding_rs::SHIFT_JIS, "// 在庫が足りないときは注文を止めます\n", "注文", "出荷"),
        (encoding_rs::WINDOWS_1251, "# Настройки сервера и базы данных\n", "сервера", "клиента"),
        (encoding_rs::WINDOWS_1252, "Zoë;Zürich;Grüße\n", "Zürich", "Genève"),
    ] {
        // The first character that is not ASCII lies far into the file.
        let stored = |text: &str| [&b"line\n".repeat(20_000)[..], &encoding.encode(text).0].concat();
        fixture.put("file", stored(text));
        assert_has(&fixture.ok("read", json!({"path": "file", "offset": 20_001})).await, text);
        assert_eq!(fixture.ok("grep", json!({"pattern": old})).await, format!("file:20001:{}", text.trim_end()));
        fixture.ok("edit", crate::fixture::edits("file", &[(old, new)])).await;
        assert!(std::fs::read(fixture.root.join("file")).unwrap() == stored(&text.replace(old, new)), "{text}");
    }
}

#[tokio::test]
async fn lines_that_end_in_cr_alone_are_lines() {
    let fixture = Fixture::with(&[("sheet", "one\rtwo\rthree\r")]).await;
    assert_eq!(fixture.ok("read", json!({"path": "sheet", "offset": 2})).await, "two\nthree\n");
    assert_eq!(fixture.ok("grep", json!({"pattern": "^two$"})).await, "sheet:2:two");
    fixture.ok("edit", crate::fixture::edits("sheet", &[("one\ntwo", "1\n2")])).await;
    assert_eq!(fixture.text("sheet"), "1\r2\rthree\r");
}
