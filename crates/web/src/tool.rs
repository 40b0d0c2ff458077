//! The tool itself: its arguments, its rules and what the model reads.

use std::{sync::Arc, time::Duration};

use keelwork_core::message::Part;
use keelwork_core::tool::{Tool, ToolContext, ToolError, ToolOutput};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::decode::{self, Kind};
use crate::fetch::{Download, Fetcher};
use crate::{WebOptions, html};

const DESCRIPTION: &str = "Fetch a public web page and read it as text. Also reads plain text, JSON, XML, PDFs and images. \
                           Scripts are not run.";
/// How much of an error page is shown.
const MAX_ERROR_BYTES: usize = 1000;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// A full http or https URL.
    url: String,
    /// Where to go on in a long page, as the last result said.
    offset: Option<usize>,
}

pub(crate) fn web_fetch(fetcher: Fetcher) -> Tool {
    let timeout = Duration::from_secs(fetcher.options.timeout_seconds.into());
    let fetcher = Arc::new(fetcher);
    let run = move |arguments: Arguments, context: ToolContext| {
        let fetcher = fetcher.clone();
        async move {
            let download = fetcher.download(&arguments.url).await.map_err(ToolError::failed)?;
            let reading = move || present(download, arguments.offset.unwrap_or(0), &fetcher.options, &context);
            tokio::task::spawn_blocking(reading).await?.map_err(ToolError::failed)
        }
    };
    Tool::new("web_fetch", DESCRIPTION, run)
        .read_only()
        .sends_data()
        .untrusted()
        .needs_grant("net.fetch")
        .timeout(timeout)
}

fn present(
    mut download: Download,
    offset: usize,
    options: &WebOptions,
    context: &ToolContext,
) -> Result<ToolOutput, String> {
    let limit = options.max_bytes;
    let kind = decode::decompress(&mut download, limit);
    let kind = kind.and_then(|()| decode::kind(&download.content_type, &download.body));
    // Redacted before any cut, so that none falls inside a secret.
    let mut read = |kind| context.redact(text_of(&mut download, kind, limit));
    let text = kind.clone().ok().filter(|kind| *kind != Kind::Media).map(&mut read).unwrap_or_default();

    let Download { url, status, body, is_cut, .. } = download;
    if !status.is_success() {
        let excerpt = &text[..text.floor_char_boundary(MAX_ERROR_BYTES)];
        return Err(format!("{url} answered {status}\n\n{excerpt}").trim_end().to_owned());
    }
    if kind? == Kind::Media {
        if is_cut {
            return Err(format!("the file is larger than {limit} bytes"));
        }
        let file = keelwork_support::media::read("", body).map_err(|error| error.message().to_owned())?;
        return Ok(ToolOutput::new([Part::text(format!("URL: {url}")), file.into()]));
    }
    if offset > text.len() {
        return Err(format!("the offset is past the end of the page's text, which has {} bytes", text.len()));
    }
    let start = text.floor_char_boundary(offset);
    let end = text.ceil_char_boundary(start.saturating_add(options.page_bytes));
    let note = match text.len() {
        whole if end < whole => format!("\n\n[bytes {start} to {end} of {whole}; go on with offset {end}]"),
        _ if is_cut => format!("\n\n[the page is cut here: it is larger than {limit} bytes]"),
        0 => "[the page has no text; it may need scripts, which are not run]".to_owned(),
        _ => String::new(),
    };
    Ok(ToolOutput::new(format!("URL: {url}\n\n{}{note}", &text[start..end])))
}

fn text_of(download: &mut Download, kind: Kind, limit: usize) -> String {
    let text = decode::text(&download.content_type, kind, &download.body);
    if kind != Kind::Html {
        return text;
    }
    // Links written out in full can make the text longer than the page.
    let text = html::readable(&text, &download.url, limit);
    download.is_cut |= text.len() > limit;
    text
}
