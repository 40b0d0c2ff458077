//! Large messages and replies.

use std::{fs, time::Duration};

use serde_json::{Value, json};

use crate::script::{self, MARK, NUMBER, Reply, SENTENCE, Script};
use crate::{Result, home::Home, host::MASK, peers::Peers, require, require_eq, site::Site, turn::Message};

pub(super) async fn guardrail(site: &Site) -> Result<Duration> {
    let (turn, time) = site.timed(site.turn(Script::new(Reply::Sentences(site.size)))).await?;
    let masked = SENTENCE.replace(NUMBER, MASK).repeat(site.size);
    turn.require_reply(&masked)?;
    require_eq("the streamed text", turn.streamed, masked)?;
    Ok(time)
}

pub(super) async fn typed_output(site: &Site) -> Result<Duration> {
    let object =
        |properties: Value, required| json!({"type": "object", "properties": properties, "required": required});
    let item = object(json!({"id": {"type": "integer"}, "name": {"type": "string"}}), vec!["id", "name"]);
    let schema = site.home.root.join("schema.json");
    fs::write(&schema, object(json!({"items": {"type": "array", "items": item}}), vec!["items"]).to_string())?;
    let message = Message { schema: Some(schema), ..Script::new(Reply::Items(site.size)).into() };
    let (turn, time) = site.timed(site.turn(message)).await?;
    require_eq("the output", serde_json::from_str(&turn.reply)?, script::items(site.size))?;
    require(turn.partial_outputs > 0, "no partial output was streamed")?;
    Ok(time)
}

pub(super) fn large_context(_: &Home, _: &Peers, _: usize) -> Result<Value> {
    Ok(json!({"memory": {"budget_tokens": 1_000_000}}))
}

/// Each line has 100 bytes and a mark.
pub(super) async fn text_file(site: &Site) -> Result<Duration> {
    let lines = 10 * site.size;
    let line = |number| format!("{:99}\n", format!("{number},{MARK},{SENTENCE},north warehouse,delivered"));
    let text: String = (0..lines).map(line).collect();
    time_file(site, "orders.csv", &text, Reply::Marks, lines).await
}

pub(super) async fn pdf(site: &Site) -> Result<Duration> {
    let pdf = pdf_of(site.size);
    time_file(site, "lease.pdf", &pdf, Reply::PdfBytes, pdf.len()).await
}

async fn time_file(site: &Site, name: &str, content: &str, reply: Reply, expected: usize) -> Result<Duration> {
    let file = site.home.workspace().join(name);
    fs::write(&file, content)?;
    site.time_turn(Message { file: Some(file), ..Script::new(reply).into() }, &expected.to_string()).await
}

/// A PDF with about 10 kB of text on each page.
fn pdf_of(pages: usize) -> String {
    let page_id = |page| 3 + 2 * page;
    let kids: Vec<_> = (0..pages).map(|page| format!("{} 0 R", page_id(page))).collect();
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        format!("<< /Type /Pages /Count {pages} /MediaBox [0 0 595 842] /Kids [{}] >>", kids.join(" ")),
    ];
    let content = format!("BT ({}) Tj ET", SENTENCE.repeat(200));
    for page in 0..pages {
        objects.push(format!("<< /Type /Page /Parent 2 0 R /Contents {} 0 R >>", page_id(page) + 1));
        objects.push(format!("<< /Length {} >>\nstream\n{content}\nendstream", content.len()));
    }
    let count = objects.len() + 1;
    let mut pdf = "%PDF-1.4\n".to_owned();
    let mut index = format!("xref\n0 {count}\n0000000000 65535 f \n");
    for (id, object) in (1..).zip(objects) {
        index += &format!("{:010} 00000 n \n", pdf.len());
        pdf += &format!("{id} 0 obj\n{object}\nendobj\n");
    }
    format!("{pdf}{index}trailer\n<< /Size {count} /Root 1 0 R >>\nstartxref\n{}\n%%EOF\n", pdf.len())
}
