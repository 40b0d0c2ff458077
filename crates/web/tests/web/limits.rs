use std::io::Read;

use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
use serde_json::json;

use crate::site::{Reply, Site, assert_error, call, redirect, reply, text, typed};

fn compressed(encoding: &str, mut encoder: impl Read) -> Reply {
    let mut body = Vec::new();
    encoder.read_to_end(&mut body).unwrap();
    reply(200, &format!("content-type: text/plain\r\ncontent-encoding: {encoding}\r\n"), body)
}

#[tokio::test]
async fn gzip_and_both_kinds_of_deflate_are_read() {
    let (plain, level) = (&b"hello"[..], Compression::fast());
    for page in [
        compressed("GZIP", GzEncoder::new(plain, level)),
        compressed("deflate", ZlibEncoder::new(plain, level)),
        compressed("deflate", DeflateEncoder::new(plain, level)),
    ] {
        assert_eq!(text(&Site::of(page).await.fetch(json!({})).await), "hello");
    }
    assert_error(&Site::of(compressed("br", plain)).await.fetch(json!({})).await, "compressed as \"br\"");
    assert_error(&Site::of(compressed("gzip", plain)).await.fetch(json!({})).await, "damaged");
}

#[tokio::test]
async fn size_is_bounded_on_the_wire_and_after_decompression() {
    let bomb = compressed("gzip", GzEncoder::new(std::io::repeat(b'x').take(2 << 20), Compression::default()));
    for page in [bomb, Reply::Endless] {
        let result = Site::of(page).await.fetch(json!({"max_bytes": 9000})).await;
        assert_eq!(text(&result), "x".repeat(9000) + "\n\n[the page is cut here: it is larger than 9000 bytes]");
    }
}

#[tokio::test]
async fn links_cannot_swell_the_text_past_the_limit() {
    let page = format!("<base href='/{}/'>{}", "d".repeat(1000), "<a href=x>y</a>".repeat(200));
    let text = text(&Site::of(typed("text/html", page)).await.fetch(json!({"max_bytes": 5000})).await);
    assert!(text.len() < 6200 && text.ends_with("larger than 5000 bytes]"), "{}", text.len());
}

#[tokio::test]
async fn stalled_body_times_out() {
    assert_error(&Site::of(Reply::Stalled).await.fetch(json!({"timeout_seconds": 1})).await, "timed out");
}

#[tokio::test]
async fn redirects_are_counted() {
    let site = Site::of(redirect("/again")).await;
    assert_error(&site.fetch(json!({"max_redirects": 2})).await, "more than 2 times");
    assert_eq!(site.requests.lock().len(), 3);
}

#[tokio::test]
async fn long_text_comes_in_pages_that_split_no_character() {
    let site = Site::of(typed("text/plain", "aéééz")).await;
    let at =
        |offset| call(site.agent(json!({"page_bytes": 4})), json!({"url": site.url("site.test"), "offset": offset}));
    assert_eq!(text(&at(0).await), "aéé\n\n[bytes 0 to 5 of 8; go on with offset 5]");
    assert_eq!(text(&at(5).await), "éz");
    assert_error(&at(9).await, "past the end");
}

#[tokio::test]
async fn page_does_not_end_inside_a_secret() {
    let site = Site::of(typed("text/plain", "sk-0123456789abcdef")).await;
    let agent = site.agent(json!({"page_bytes": 12})).secret("sk-0123456789abcdef");
    assert_eq!(text(&call(agent, json!({"url": site.url("site.test")})).await), "[redacted]");
}
