//! AWS's event stream: binary frames, each with a length, headers, a payload and checksums.

use aws_smithy_eventstream::frame::read_message_from;
use keelwork_core::model::ModelErrorKind;
use serde_json::{Value, json};

use crate::wire::Fault;
use crate::wire::sse::{Event, MAX_EVENT};

/// Two lengths and two checksums.
const MIN_FRAME: usize = 16;

#[derive(Default)]
pub(in crate::wire) struct Frames {
    /// The start of a frame whose end has not arrived.
    partial: Vec<u8>,
}

impl Frames {
    pub(in crate::wire) fn feed(
        &mut self,
        input: &[u8],
        emit: &mut impl FnMut(Event<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.partial.extend_from_slice(input);
        let mut rest = &self.partial[..];
        while let Some(length) = rest.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) {
            if !(MIN_FRAME..=MAX_EVENT).contains(&length) {
                let fault = Fault::new(ModelErrorKind::Server, "the reply is not an AWS event stream");
                return Err(fault.remedy("check the endpoint's `url` and `protocol`"));
            }
            let Some((frame, after)) = rest.split_at_checked(length) else { break };
            take(frame, emit)?;
            rest = after;
        }
        let taken = self.partial.len() - rest.len();
        self.partial.drain(..taken);
        Ok(())
    }
}

fn take(frame: &[u8], emit: &mut impl FnMut(Event<'_>) -> Result<(), Fault>) -> Result<(), Fault> {
    let message = read_message_from(frame)
        .map_err(|cause| Fault::new(ModelErrorKind::Server, format!("a frame of the reply is damaged: {cause}")))?;
    let header = |name: &str| {
        let header = message.headers().iter().find(|header| header.name().as_str() == name)?;
        header.value().as_string().ok().map(|value| value.as_str())
    };
    let Some(name) = header(":exception-type").or_else(|| header(":error-code")) else {
        return emit(Event::Data(message.payload().trim_ascii()));
    };
    let payload: Value = serde_json::from_slice(message.payload()).unwrap_or_default();
    let text = payload["message"].as_str().or(header(":error-message")).unwrap_or_default();
    let error = json!({"code": status_of(name), "message": format!("{name}: {text}")});
    emit(Event::Error(error.to_string().as_bytes()))
}

/// The status that the same exception has when it comes before the reply.
fn status_of(exception: &str) -> u16 {
    match exception {
        "validationException" => 400,
        "throttlingException" => 429,
        "serviceUnavailableException" => 503,
        _ => 500,
    }
}
