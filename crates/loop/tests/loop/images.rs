//! Images in messages and results.

use keelwork_conformance::rig::{code, kinds, scripted, session, standard, transcript, without_model};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::message::{Extent, Image, Media, MediaType, Part};
use keelwork_core::model::{ModelErrorKind, ModelRequest};
use keelwork_core::tool::{Tool, ToolOutput};
use keelwork_sqlite::Sqlite;
use serde_json::{Value, json};

/// The header of a GIF, which is all that is decoded.
fn gif(width: u16, height: u16) -> Vec<u8> {
    [b"GIF89a".as_slice(), &width.to_le_bytes(), &height.to_le_bytes(), &[0; 8]].concat()
}

fn image(width: u16) -> Image {
    Image::new(gif(width, 1)).unwrap()
}

fn widths(request: &ModelRequest) -> Vec<u32> {
    let width = |image: &Media| match image.extent() {
        Extent::Pixels { width, .. } => width,
        other => panic!("{other:?}"),
    };
    request.messages.iter().flat_map(|message| message.parts().media()).map(width).collect()
}

#[test]
fn four_formats_are_recognised_by_their_bytes() {
    let png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x03\0\0\0\x02\x08\x02\0\0\0".to_vec();
    let jpeg = b"\xff\xd8\xff\xe0\0\x04\0\0\xff\xc0\0\x0b\x08\0\x02\0\x03\x01\x01\x11\0".to_vec();
    let webp = b"RIFF\x16\0\0\0WEBPVP8X\x0a\0\0\0\0\0\0\0\x02\0\0\x01\0\0".to_vec();
    for (bytes, format) in
        [(png, MediaType::Png), (jpeg, MediaType::Jpeg), (gif(3, 2), MediaType::Gif), (webp, MediaType::Webp)]
    {
        let image = Image::new(bytes).unwrap();
        assert_eq!((image.media_type(), image.extent()), (format, Extent::Pixels { width: 3, height: 2 }));
    }
}

#[tokio::test]
async fn each_refusal_names_its_cause() {
    let padded = |size: usize| [gif(8000, 8000), vec![0; size - 18]].concat();
    assert_eq!(code(Image::new(padded(3_932_160))), "ok");
    assert_eq!(code(Image::new(padded(3_932_161))), "image.too_large");
    assert_eq!(code(Image::new(gif(1, 8001))), "image.too_wide");
    assert_eq!(code(Image::new(b"BM is a bitmap, not a PNG".to_vec())), "image.unsupported");
    assert_eq!(code(Image::new(b"\x89PNG\r\n\x1a\n\0\0\0\rIH".to_vec())), "image.damaged");

    let session = session(scripted([Step::text("nice")]).0).await;
    let with = |count| (1..=count).fold(session.turn("look"), |turn, width| turn.image(image(width)));
    assert_eq!((code(with(9).await), code(with(8).await)), ("image.too_many".into(), "ok".into()));
}

#[tokio::test]
async fn result_keeps_four_images_and_says_what_it_left_out() {
    let shots = Tool::new("shots", "Show", |_: Value, _| async {
        Ok(ToolOutput::new((1..=6).map(|width| Part::from(image(width))).collect::<Vec<_>>()))
    });
    let result = session(without_model().tool(shots)).await.call("shots", json!({})).await.unwrap().result.unwrap();
    assert_eq!(
        (result.parts.media().count(), result.parts.text().trim()),
        (4, "[2 files left out: a result holds at most 4]")
    );
}

#[tokio::test]
async fn image_is_a_blob_that_a_fork_in_another_process_still_sends() {
    let folder = tempfile::tempdir().unwrap();
    let store = || Sqlite::at(folder.path().join("s.db"));
    let original = session(scripted([Step::text("nice")]).0.plugin(store())).await;
    original.turn("look").image(image(7)).await.unwrap();
    original.fork("copy").await.unwrap();
    original.remove().await.unwrap();

    let (builder, model) = scripted([Step::text("still nice")]);
    let agent = builder.plugin(store()).build().await.unwrap();
    agent.existing_session("ada", "copy").await.unwrap().turn("again").await.unwrap();
    let sent = model.requests()[0].messages[0].parts().media().next().unwrap().clone();
    assert_eq!(sent.content().unwrap().bytes()[..], gif(7, 1));
}

#[tokio::test]
async fn rejected_image_is_omitted_on_record_and_the_step_resent() {
    let rejected = || Step::fail(ModelErrorKind::ImageRejected.error("bad image"));
    let (builder, model) = scripted([Step::text("1"), rejected(), Step::text("2"), rejected(), rejected()]);
    let session = session(builder).await;
    session.turn("good").image(image(1)).await.unwrap();
    let outcome = session.turn("bad ").image(image(2)).await.unwrap();
    assert_eq!(outcome.reply, "2");
    assert_eq!(outcome.warnings[0].to_string(), "the model no longer sees 1 image: bad image [omitted.images]");
    assert_eq!(transcript(&session).await[2], "bad [image omitted: image/gif, 2x1]");
    assert!(kinds(&session).await.contains(&"request.images_omitted".into()));

    assert_eq!(code(session.turn("with no image left to blame").await), "model.image_rejected");
    assert_eq!(
        model.requests().iter().map(widths).collect::<Vec<_>>(),
        [vec![1], vec![1, 2], vec![1], vec![1], vec![]]
    );
}

#[tokio::test]
async fn document_that_one_model_refuses_is_kept_for_the_next() {
    use keelwork_core::message::{Extent, Media, MediaType};

    let refused = || Step::fail(ModelErrorKind::ImageRejected.error("This model does not support PDF input"));
    let (builder, model) = scripted([refused(), Step::text("1"), refused(), Step::text("2"), Step::text("3")]);
    let session = session(builder).await;
    let pdf = Media::inspected("bytes", MediaType::Pdf, Extent::Pages { pages: 1 }).unwrap();
    assert_eq!(session.turn("Read").file(pdf).await.unwrap().warnings[0].code(), "omitted.files");
    assert_eq!(session.turn("Again").await.unwrap().warnings[0].code(), "omitted.files");
    assert!(session.turn("And you?").await.unwrap().warnings.is_empty());
    let files = model.requests().into_iter().map(|request| request.messages[0].parts().media().count());
    assert_eq!(files.collect::<Vec<_>>(), [1, 0, 1, 0, 1]);
}

/// A model that answers a request of over `limit` images with `message`.
fn limited(limit: usize, message: &'static str) -> ScriptedModel {
    ScriptedModel::from_fn(move |request| match widths(request).len() > limit {
        true => Step::fail(ModelErrorKind::ImageRejected.error(message)),
        false => Step::text("Seen"),
    })
}

#[tokio::test]
async fn oldest_images_make_room_for_a_new_one_and_the_caller_is_told() {
    for message in [
        "HTTP 400: Too many images: this model supports up to 4",
        "HTTP 413: failed to parse request",
        "HTTP 400: Request payload size exceeds the limit",
        "HTTP 400: image quota of the request reached",
    ] {
        let model = limited(4, message);
        let session = session(standard().plugin(model.clone())).await;
        let mut told = Vec::new();
        for width in 1..=8 {
            let outcome = session.turn("look").image(image(width)).await.unwrap();
            told.extend(outcome.warnings.iter().map(|warning| (width, warning.code().to_owned())));
        }
        assert_eq!(widths(&model.requests().pop().unwrap()), [5, 6, 7, 8], "{message}");
        assert_eq!(told, [(5, "omitted.images".into()), (7, "omitted.images".into())]);
    }
}

#[tokio::test]
async fn new_copy_of_an_old_image_is_still_sent() {
    let model = limited(1, "At most 1 image(s) may be provided in one request");
    let session = session(standard().plugin(model.clone())).await;
    session.turn("look").image(image(1)).await.unwrap();
    session.turn("again").image(image(1)).await.unwrap();
    assert_eq!(model.requests().pop().unwrap().messages[2].parts().media().count(), 1);
}

#[tokio::test]
async fn message_that_is_itself_over_the_limit_keeps_as_many_images_as_fit() {
    let model = limited(3, "too many images");
    let session = session(standard().plugin(model.clone())).await;
    let outcome = (1..=5).fold(session.turn("look"), |turn, width| turn.image(image(width))).await.unwrap();
    assert_eq!(widths(&model.requests().pop().unwrap()), [3, 4, 5]);
    assert_eq!(outcome.warnings[0].message(), "the model no longer sees 2 images: too many images");
}
