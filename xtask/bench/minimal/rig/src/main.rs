//! The smallest agent in rig, for timing a clean build.

use rig::{prelude::*, providers::openai::OpenAIConfig};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (url, model) = std::env::args().nth(1).zip(std::env::args().nth(2)).ok_or("give a server's URL and a model")?;
    let agent = AgentBuilder::new(OpenAIConfig::new("unused").with_base_url(&url).client().chat(&model)).build();
    println!("{}", agent.prompt("Hello").await?);
    Ok(())
}
