use serde_json::json;

use crate::site::{Reply, Site, assert_error, reply, text, typed};

async fn read(page: Reply) -> String {
    let site = Site::of(page).await;
    text(&site.fetch(json!({})).await).replace(&format!(":{}", site.port), "")
}

#[tokio::test]
async fn html_keeps_its_words_and_structure_and_loses_the_rest() {
    let page = r##"<!doctype html><title>Tea &amp; more</title><style>p { color: red }</style>
        <script>if (a < b) document.write("<p>no</p>")</script><nav><a href="/">Home</a></nav>
        <h2>Brew<b>ing</b></h2><!-- no --><p>Boil
           the <a href="../water?a=1&amp;b=2">soft <i>water</i></a>.<br>Then <a href="#wait">wait</a>.
        <div hidden><div>no</div>no</div><svg/><ol><li>Warm<ul><li>pot<li>cup</ul><li>Pour</ol>
        <table><tr><th>Tea<th>Note<th>°C<tr><td>Green</td><td></td><td>80</td></table>
        <pre>
steep(3)
  <b>pour</b>()</pre><img alt="A pot"><a href="/empty"></a>"##;
    let expected = "Title: Tea & more\n\n## Brewing\n\nBoil the [soft water](http://site.test/water?a=1&b=2).\n\
        Then wait.\n\n1. Warm\n  - pot\n  - cup\n2. Pour\n\nTea | Note | °C\nGreen | | 80\n\n\
        ```\nsteep(3)\n  pour()\n```\n\n(image: A pot)";
    assert_eq!(read(typed("text/html", page)).await, expected);
}

#[tokio::test]
async fn charset_comes_from_the_mark_then_the_header_then_the_document() {
    let cases: [(&str, &[u8], &str); 9] = [
        ("text/html; Charset=\"Shift_JIS\"", b"<meta charset=utf-8>\x82\xa0", "あ"),
        ("text/html", b"<!-- <meta charset=koi8-r> --><META CHARSET='windows-1251'>\xe4\xe0", "да"),
        ("text/html", b"<meta http-equiv=Content-Type content='text/html; charset=KOI8-R'>\xc4\xc1", "да"),
        ("text/html; charset=latin1", b"\xef\xbb\xbf\xc3\xa9", "é"),
        ("text/html", b"\xff\xfe\xe9\x00", "é"),
        ("text/html", b"<meta charset=utf-16>\xc3\xa9", "é"),
        ("application/xhtml+xml", b"<?xml version='1.0' encoding='iso-8859-7'?><p>\xe1</p>", "α"),
        ("text/plain; charset=nonsense", b"\xc3\xa9", "é"),
        ("text/plain", b"caf\xe9 \x80", "café €"),
    ];
    for (content_type, body, expected) in cases {
        assert_eq!(read(typed(content_type, body)).await, expected, "{content_type}");
    }
}

#[tokio::test]
async fn other_text_is_left_as_it_is_and_an_untyped_page_is_recognised() {
    assert_eq!(read(typed("application/ld+json", "{\"a\":  \"<b>\"}")).await, "{\"a\":  \"<b>\"}");
    assert_eq!(read(reply(200, "", "\n<HTML><p>hello")).await, "hello");
    assert!(read(typed("text/html", "<script>start()</script>")).await.contains("has no text"));
}

#[tokio::test]
async fn deep_nesting_is_read() {
    let page = "<div><ul><li>".repeat(20_000) + "bottom";
    assert_eq!(read(typed("text/html", page)).await.trim_start(), "- bottom");
}

#[tokio::test]
async fn images_and_pdfs_come_whole_and_other_binaries_are_refused() {
    let gif = b"GIF89a\x02\x00\x03\x00\x00\x00\x00;";
    let result = Site::of(typed("image/gif", gif)).await.fetch(json!({})).await;
    assert_eq!(result.parts.media().map(ToString::to_string).collect::<Vec<_>>(), ["image/gif, 2x3"]);
    let result = Site::of(typed("application/pdf", keelwork_conformance::files::pdf(2))).await.fetch(json!({})).await;
    assert_eq!(result.parts.media().map(ToString::to_string).collect::<Vec<_>>(), ["application/pdf, 2 pages"]);
    assert_error(&Site::of(typed("application/pdf", "%PDF-1.7")).await.fetch(json!({})).await, "the PDF is damaged");
    assert_error(&Site::of(typed("application/zip", "PK\x03\x04")).await.fetch(json!({})).await, "application/zip");
}

#[tokio::test]
async fn error_status_is_an_error_with_the_start_of_its_page() {
    let site = Site::of(reply(404, "content-type: text/html\r\n", "<p>It moved".repeat(1000))).await;
    let result = site.fetch(json!({})).await;
    assert_error(&result, "404 Not Found\n\nIt moved");
    assert!(result.parts.text().len() < 1200);
}
