//! The smallest agent in Keelwork, for timing a clean build.

use keelwork::serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (url, model) = std::env::args().nth(1).zip(std::env::args().nth(2)).ok_or("give a server's URL and a model")?;
    let models = json!({ "model": format!("lab:{model}"), "endpoints": { "lab": { "url": url } } });
    let agent = keelwork::standard().configure("models", models).build().await?;
    println!("{}", agent.session("me", "chat").await?.turn("Hello").await?.reply);
    Ok(())
}
