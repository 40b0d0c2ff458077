//! Streams one reply from any server that speaks OpenAI's Chat protocol.

use std::{error::Error, io::Write};

use keelwork_models::{Endpoint, Message, ModelRequest, Models, StreamEvent};

async fn ask(url: &str, model: &str, question: &str, out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    let client = Models::new().endpoint("server", Endpoint::new(url)).model(format!("server:{model}")).build().await?;
    let mut stream = client.stream(ModelRequest::new([Message::user(question)]));
    while let Some(event) = stream.next().await {
        match event? {
            StreamEvent::Text(text) => write!(out, "{text}")?,
            StreamEvent::Retry(_) => writeln!(out, "\n(starting again)")?,
            StreamEvent::Done(reply) => match reply.usage {
                Some(usage) => writeln!(out, "\n({} tokens in, {} out)", usage.input, usage.output)?,
                None => writeln!(out)?,
            },
            _ => {}
        }
        out.flush()?;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [url, model, question] => ask(url, model, question, &mut std::io::stdout()).await,
        _ => Err("usage: example-models-alone URL MODEL QUESTION".into()),
    }
}

#[cfg(test)]
mod tests;
