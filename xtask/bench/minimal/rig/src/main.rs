//! The smallest agent in rig, for timing a clean build.

use rig::{prelude::*, providers::openai::OpenAIConfig};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("give the server's URL")?;
    let agent = AgentBuilder::new(OpenAIConfig::new("unused").with_base_url(&url).client().chat("stream-3")).build();
    println!("{}", agent.prompt("session 0 turn 0").await?);
    Ok(())
}
