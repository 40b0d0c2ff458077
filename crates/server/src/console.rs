//! The console's files, which are part of the binary.

use std::sync::Arc;

use axum::http::header;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Router, extract::OriginalUri, routing::get};

use crate::app::App;

/// No inline or foreign script or style, no request to another origin, no framing, and no string ever parsed as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const PAGE: &str = include_str!("../console/index.html");

macro_rules! files {
    ($($media_type:literal: $($name:literal)+,)+) => {
        &[$($((concat!("/console/", $name), $media_type, include_str!(concat!("../console/", $name))),)+)+]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "text/css": "styles/base.css" "styles/chat.css" "styles/layout.css" "styles/markdown.css" "styles/panels.css",
    "text/css": "styles/pending.css",
    "image/svg+xml": "icon.svg",
    "text/plain": "vendor/LICENSES.txt",
    "text/javascript": "account.js" "main.js",
    "text/javascript": "api/background.js" "api/feed.js" "api/json.js" "api/refresh.js" "api/request.js",
    "text/javascript": "chat/call.js" "chat/calls.js" "chat/citations.js" "chat/commands.js" "chat/composer.js",
    "text/javascript": "chat/delegation.js" "chat/draft.js" "chat/files.js" "chat/inbox.js" "chat/parts.js",
    "text/javascript": "chat/scroll.js" "chat/send.js" "chat/session.js" "chat/steps.js" "chat/stored-files.js",
    "text/javascript": "chat/streaming.js" "chat/transcript.js",
    "text/javascript": "panels/graph.js" "panels/sessions.js" "panels/spending.js" "panels/surfaces.js",
    "text/javascript": "panels/tasks.js" "panels/timeline.js",
    "text/javascript": "pending/approval.js" "pending/cards.js" "pending/inputs.js" "pending/kinds.js",
    "text/javascript": "pending/page.js" "pending/question.js" "pending/settlement.js",
    "text/javascript": "ui/action.js" "ui/chip.js" "ui/dialog.js" "ui/dom.js" "ui/drawers.js" "ui/format.js",
    "text/javascript": "ui/links.js" "ui/markdown.js" "ui/values.js",
    "text/javascript": "vendor/markdown-it.mjs",
};

fn file(media_type: &str, content: impl IntoResponse) -> Response {
    let media_type = format!("{media_type}; charset=utf-8");
    let policies = [(header::CONTENT_SECURITY_POLICY, POLICY), (header::REFERRER_POLICY, "no-referrer")];
    (policies, [(header::CONTENT_TYPE, media_type)], content).into_response()
}

/// A nested router's root has no slash at its end, so the page's relative links would miss from there.
async fn root(OriginalUri(uri): OriginalUri) -> Response {
    match uri.path().rsplit('/').next() {
        None | Some("") => file("text/html", PAGE),
        Some(folder) => Redirect::temporary(&format!("./{folder}/console/")).into_response(),
    }
}

pub(crate) fn router() -> Router<Arc<App>> {
    let beside_its_files = async || file("text/html", PAGE.replace("=\"console/", "=\""));
    let pages = Router::new().route("/", get(root)).route("/console/", get(beside_its_files));
    FILES.iter().fold(pages, |router, &(path, media_type, content)| {
        router.route(path, get(move || std::future::ready(file(media_type, content))))
    })
}
