//! Downloading a file that a message or a tool's result holds.

use axum::{http::header, response::IntoResponse};
use keelwork_core::{BlobId, Error, Seq};
use keelwork_render::Follow;
use serde::Deserialize;

use crate::extract::{Path, State, Who};
use crate::failure::Reply;

#[derive(Deserialize)]
pub(super) struct OfFile {
    id: String,
    seq: u64,
    blob: BlobId,
}

/// The request names the event, so that a caller gets only what the projection shows it, and never another of the owner's
/// blobs, such as the earlier content of an edited file.
pub(super) async fn download(app: State, Who(caller): Who, Path(OfFile { id, seq, blob }): Path<OfFile>) -> Reply {
    let head = app.head(&caller, &id).await?;
    let missing = || {
        let message = format!("event {seq} of session `{id}` has no file {blob}; check the event's `seq` and parts");
        Error::new("file.not_found", message)
    };
    if !(1..=head.last_seq.0).contains(&seq) {
        return Err(missing().into());
    }
    let mut follow = Follow::new(head.header.key, Seq(seq - 1));
    follow.incarnation = Some(head.header.incarnation);
    follow.projection = app.projection_for(&caller);
    let page = app.feeds.page(follow, 1).await?;
    let parts = page.events.iter().find(|event| event.seq == Some(Seq(seq))).and_then(|event| event.body.parts());
    let file = parts.and_then(|parts| parts.media().find(|file| file.blob() == blob)).ok_or_else(missing)?;
    let bytes = app.sessions().blob(&caller.owner, blob).await?.ok_or_else(missing)?;
    let media_type = [(header::CONTENT_TYPE, file.media_type().to_string())];
    Ok((media_type, [(header::CONTENT_DISPOSITION, "attachment")], bytes).into_response())
}
