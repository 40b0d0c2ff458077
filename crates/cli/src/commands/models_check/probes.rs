//! The conversations that show whether a feature works. Each has an answer that a small model can give.

use keelwork::message::{AssistantMessage, Finish, Message, Part, ToolResult, ToolStatus};
use keelwork::model::{Effort, ModelErrorKind, ModelRequest};
use keelwork::tool::ToolDefinition;
use keelwork::{Error, Image, Key};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Finding, Subject, Verdict};

/// The most prompt tokens of a short request, with what a provider adds for tools, schemas and an image.
const SHORT_PROMPT: u64 = 1000;
/// The lines of the prompt that is to be cached. Providers cache nothing under 1,024 to 4,096 tokens.
const CACHED_LINES: u32 = 450;
/// The same for a window that is too small for those.
const FEW_CACHED_LINES: u32 = 110;
const MOST_TOKENS_A_LINE: u32 = 20;
const MAX_QUOTE: usize = 120;

/// An `Err` is a finding too, and ends the probe early.
type Probed = Result<Finding, Finding>;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Probe {
    Text,
    Tools,
    Reasoning,
    Image,
    TypedOutput,
    Cache,
}

impl Probe {
    pub(super) const ALL: [Self; 6] =
        [Self::Text, Self::Tools, Self::Reasoning, Self::Image, Self::TypedOutput, Self::Cache];

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Tools => "tools",
            Self::Reasoning => "reasoning",
            Self::Image => "image",
            Self::TypedOutput => "typed output",
            Self::Cache => "cache",
        }
    }

    /// How many replies it asks for.
    pub(super) fn requests(self) -> u64 {
        match self {
            Self::Text | Self::Image | Self::TypedOutput => 1,
            Self::Tools | Self::Reasoning | Self::Cache => 2,
        }
    }

    /// The most prompt tokens of all its requests.
    pub(super) fn most_input(self, subject: &Subject) -> u64 {
        let beyond = match self {
            Self::Text | Self::Image | Self::TypedOutput => 0,
            // The first reply goes back.
            Self::Tools | Self::Reasoning => subject.max_output,
            Self::Cache => 2 * CACHED_LINES * MOST_TOKENS_A_LINE,
        };
        self.requests() * SHORT_PROMPT + u64::from(beyond)
    }

    pub(super) async fn run(self, subject: &mut Subject) -> Probed {
        match self {
            Self::Text => text(subject).await,
            Self::Tools => tools(subject).await,
            Self::Reasoning => reasoning(subject).await,
            Self::Image => image(subject).await,
            Self::TypedOutput => typed_output(subject).await,
            Self::Cache => cache(subject).await,
        }
    }
}

async fn text(subject: &mut Subject) -> Probed {
    let reply = subject.ask(&question("What is the capital of France? Answer in one word.")).await?;
    expect(&reply, "Paris")?;
    let usage = if reply.usage.is_some() {
        "and reported token usage"
    } else {
        "but reported no token usage, so its cost cannot be calculated"
    };
    Ok(Finding::new(Verdict::Works, format!("it answered, {usage}")))
}

async fn tools(subject: &mut Subject) -> Probed {
    let parameters = json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]});
    let mut request = question("Read the file notes.txt and tell me: what is the name of the boat?");
    request.tools = [ToolDefinition::new("read", "Read a file", parameters)].into();
    let reply = subject.ask(&request).await?;
    let reads_notes = |path: &str| path.ends_with("notes.txt");
    let mut calls = reply.parts.calls();
    if !calls.any(|call| &*call.name == "read" && call.arguments["path"].as_str().is_some_and(reads_notes)) {
        return Err(wrong(&reply, "a call of `read` for notes.txt"));
    }
    request.messages.push(reply.clone());
    for call in reply.parts.calls() {
        request.messages.push(ToolResult::new(call, ToolStatus::Ok, "The name of the boat is Marigold."));
    }
    expect(&subject.ask(&request).await?, "Marigold")?;
    Ok(Finding::new(Verdict::Works, "it called a tool and used the result"))
}

async fn reasoning(subject: &mut Subject) -> Probed {
    let mut request = question("My dog is called Biscuit. He eats 17 treats a day. How many does he eat in 23 days?");
    request.settings.effort = Some(Effort::Medium);
    let first = subject.ask(&request).await?;
    let has_reasoned = first.parts.iter().any(|part| matches!(part, Part::Reasoning(_) | Part::Opaque(_)))
        || first.usage.is_some_and(|usage| usage.reasoning > 0);
    request.messages.push(first);
    request.messages.push(Message::user("What is my dog called?"));
    let earlier = subject.retries.len();
    let second = subject.ask(&request).await?;
    // The client gets past a refused signature by leaving the reasoning out, which would hide the fault.
    if subject.retries[earlier..].iter().any(|error| is(error, ModelErrorKind::InvalidRequest)) {
        return Err(Finding::new(
            Verdict::Failed,
            "the provider refused the first attempt at the second turn as invalid",
        ));
    }
    expect(&second, "Biscuit")?;
    Ok(match has_reasoned {
        true => Finding::new(Verdict::Works, "it reasoned, and accepted that reply as history in a second turn"),
        false => Finding::new(Verdict::Unconfirmed, "a second turn works, but the model showed no reasoning"),
    })
}

async fn image(subject: &mut Subject) -> Probed {
    if subject.takes_images == Some(false) {
        return Ok(Finding::new(Verdict::Unsupported, "the model accepts only text, so no image was sent"));
    }
    let picture = Part::from(Image::new(&include_bytes!("green.png")[..])?);
    let asked = Part::text("What colour is this image? Answer in one word.");
    match subject.ask(&ModelRequest::new([Message::user([picture, asked])])).await {
        Err(error) if is(&error, ModelErrorKind::ImageRejected) && subject.takes_images.is_none() => {
            Ok(Finding { verdict: Verdict::Unsupported, ..error.into() })
        }
        reply => expect(&reply?, "green").map(|()| Finding::new(Verdict::Works, "it saw the image")),
    }
}

async fn typed_output(subject: &mut Subject) -> Probed {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Person {
        name: String,
        age: u32,
    }
    let mut request = question("Ada is 36 years old. Give her name and her age.");
    let schema = json!({
        "type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
        "required": ["name", "age"], "additionalProperties": false,
    });
    request.output_schema = Some(schema.into());
    let reply = subject.ask(&request).await?;
    match keelwork::json::find(&reply.parts.text()).ok().and_then(|value| Person::deserialize(value).ok()) {
        Some(Person { name, age: 36 }) if name.contains("Ada") => {
            Ok(Finding::new(Verdict::Works, "its reply fits the schema"))
        }
        _ => Err(wrong(&reply, r#"{"name":"Ada","age":36}"#)),
    }
}

async fn cache(subject: &mut Subject) -> Probed {
    let mut request = long_question(CACHED_LINES);
    let needed = CACHED_LINES * MOST_TOKENS_A_LINE + subject.max_output;
    if subject.profile.context_window.is_some_and(|window| window < needed) {
        request = long_question(FEW_CACHED_LINES);
    }
    let first = match subject.ask(&request).await {
        Err(error) if is(&error, ModelErrorKind::ContextOverflow) => {
            request = long_question(FEW_CACHED_LINES);
            subject.ask(&request).await?
        }
        first => first?,
    };
    let Some(usage) = subject.ask(&request).await?.usage else {
        return Ok(Finding::new(Verdict::Unconfirmed, "the provider reports no usage"));
    };
    let written = first.usage.map_or(0, |usage| usage.cache_write);
    // What the first request read is a preamble that all prompts share.
    let shared = first.usage.map_or(0, |usage| usage.cache_read);
    Ok(if usage.cache_read > shared {
        Finding::new(
            Verdict::Works,
            format!("{} of {} prompt tokens came from the cache", usage.cache_read, usage.input),
        )
    } else if written > 0 {
        Finding::new(Verdict::Failed, format!("{written} tokens were written to the cache, and were not read back"))
    } else {
        Finding::new(
            Verdict::Unconfirmed,
            format!("a prompt of {} tokens was sent twice, with no cache hit", usage.input),
        )
    })
}

fn question(text: &str) -> ModelRequest {
    ModelRequest::new([Message::user(text)])
}

/// A request whose system prompt has this many lines, and is in no cache yet.
fn long_question(lines: u32) -> ModelRequest {
    let stock: String = (0..lines).map(|shelf| format!("Shelf {shelf} holds spare parts for the pumps.\n")).collect();
    let mut request = question("What do the shelves hold? Answer in a few words.");
    request.system = format!("Inventory {}\n{stock}", Key::random()).into();
    request
}

fn is(error: &Error, kind: ModelErrorKind) -> bool {
    error.code() == kind.code()
}

fn expect(reply: &AssistantMessage, word: &str) -> Result<(), Finding> {
    let has_word = reply.parts.text().to_lowercase().contains(&word.to_lowercase());
    if has_word { Ok(()) } else { Err(wrong(reply, &format!("{word:?}"))) }
}

fn wrong(reply: &AssistantMessage, expected: &str) -> Finding {
    let quote = |text: &str| text.trim().chars().take(MAX_QUOTE).collect::<String>();
    let got = match reply.parts.calls().next() {
        Some(call) => format!("the call {:?}", quote(&format!("{} {}", call.name, call.arguments))),
        None => format!("{:?}", quote(&reply.parts.text())),
    };
    let ending = if reply.finish == Finish::Length { ", cut at the output limit" } else { "" };
    Finding::new(Verdict::Failed, format!("expected {expected}, and got {got}{ending}"))
}
