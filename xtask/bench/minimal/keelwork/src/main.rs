//! The smallest agent in Keelwork, for timing a clean build.

use keelwork::serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("give the server's URL")?;
    let models = json!({ "model": "bench:stream-3", "endpoints": { "bench": { "url": url } } });
    let agent = keelwork::standard().configure("models", models).build().await?;
    println!("{}", agent.session("bench", "0").await?.turn("session 0 turn 0").await?.reply);
    Ok(())
}
