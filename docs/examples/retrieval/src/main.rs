//! Answers a question from the text files that it is given, by way of SQLite's full-text index, FTS5.
//!
//! ```sh
//! ANTHROPIC_API_KEY=... cargo run -p example-retrieval -- 'How do I cap spending?' docs/*.md
//! ```

use std::sync::{Arc, Mutex};

use keelwork::AgentBuilder;
use keelwork::hook::{HookError, Placement};
use keelwork::sqlite::rusqlite::{self, Connection};

#[cfg(test)]
mod tests;

/// The most words of a message that are searched for, so that a long one cannot make a slow query.
const MAX_WORDS: usize = 64;
const MAX_PASSAGES: u32 = 5;

/// Paragraphs, each with the name of its article.
struct Index(Mutex<Connection>);

impl Index {
    fn new() -> rusqlite::Result<Self> {
        let database = Connection::open_in_memory()?;
        database
            .execute("CREATE VIRTUAL TABLE passages USING fts5(article UNINDEXED, text, tokenize = 'porter')", [])?;
        Ok(Self(Mutex::new(database)))
    }

    fn add(&self, article: &str, text: &str) -> rusqlite::Result<()> {
        let database = self.0.lock().unwrap();
        for paragraph in text.split("\n\n") {
            database.execute("INSERT INTO passages VALUES (?1, ?2)", [article, paragraph])?;
        }
        Ok(())
    }

    /// The passages that best match `message`, as the model reads them.
    fn search(&self, message: &str) -> rusqlite::Result<Option<String>> {
        let Some(query) = any_word_of(message) else { return Ok(None) };
        let database = self.0.lock().unwrap();
        let mut best = database.prepare(
            "SELECT 'From ' || article || ': ' || text FROM passages WHERE passages MATCH ?1 ORDER BY rank LIMIT ?2",
        )?;
        let passages: Vec<String> =
            best.query_map((query, MAX_PASSAGES), |row| row.get(0))?.collect::<Result<_, _>>()?;
        Ok((!passages.is_empty()).then(|| passages.join("\n\n")))
    }
}

/// A query for any word of `message`. Binding a parameter keeps it out of the SQL, but FTS5 reads the value as a language
/// of its own, with `NOT`, `*` and `column:`. In quotes a word is only a word, and these words hold no quote.
fn any_word_of(message: &str) -> Option<String> {
    let words = message.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let quoted: Vec<_> = words.take(MAX_WORDS).map(|word| format!("\"{word}\"")).collect();
    (!quoted.is_empty()).then(|| quoted.join(" OR "))
}

fn librarian(index: Index) -> AgentBuilder {
    let index = Arc::new(index);
    keelwork::standard()
        .system("Answer from the passages that follow the question, and name the article. If they do not say, say so.")
        // For articles that strangers can write, use `Placement::UntrustedData`.
        .prompt_section_at(Placement::Data, move |turn| {
            let index = index.clone();
            async move { Ok(tokio::task::spawn_blocking(move || index.search(&turn.message.text())).await??) }
        })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), HookError> {
    let mut arguments = std::env::args().skip(1);
    let question = arguments.next().ok_or("give a question, and then the files to answer it from")?;
    let index = Index::new()?;
    for file in arguments {
        let text = std::fs::read_to_string(&file).map_err(|cause| format!("cannot read {file}: {cause}"))?;
        index.add(&file, &text)?;
    }
    let agent = librarian(index).model("anthropic:claude-sonnet-5").build().await?;
    println!("{}", agent.session("me", "question").await?.turn(question).await?.reply);
    Ok(())
}
