//! Running and continuing a turn through each interface.

use std::fs;
use std::{path::PathBuf, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use keelwork::{ClientTool, Decision, EventBody, Outcome, TurnNumber, TurnStatus, TurnStream};
use serde_json::{Value, json};

use crate::site::{Client, Site, session, session_path, unsupported};
use crate::{Result, home::OWNER, require_eq, script::Script, seed::SESSION};

pub(crate) struct Message {
    pub(crate) session: &'static str,
    pub(crate) text: String,
    pub(crate) file: Option<PathBuf>,
    /// The file that holds the output's schema.
    pub(crate) schema: Option<PathBuf>,
    /// The name of a tool that the client runs.
    pub(crate) client_tool: Option<&'static str>,
}

impl From<Script> for Message {
    fn from(script: Script) -> Self {
        Self { session: SESSION, text: script.prompt(), file: None, schema: None, client_tool: None }
    }
}

/// How a turn ended, and what was streamed before that.
pub(crate) struct Turn {
    pub(crate) status: TurnStatus,
    pub(crate) number: u64,
    pub(crate) reply: String,
    pub(crate) streamed: String,
    pub(crate) partial_outputs: usize,
    wait: Option<String>,
}

impl Turn {
    pub(crate) fn require_reply(&self, expected: &str) -> Result {
        require_eq("the turn", (self.status, self.reply.as_str()), (TurnStatus::Completed, expected))
    }

    /// The id of what the turn waits for.
    pub(crate) fn wait(&self) -> Result<&str> {
        Ok(self.wait.as_deref().ok_or(format!("the turn waits for nothing, and replied {:.300}", self.reply))?)
    }

    async fn of_stream(mut events: TurnStream) -> Result<Self> {
        let mut streamed = String::new();
        let mut partial_outputs = 0;
        while let Some(event) = events.next().await {
            streamed.push_str(event.text_delta().unwrap_or_default());
            partial_outputs += usize::from(matches!(event.body, EventBody::PartialOutput(_)));
        }
        let Outcome { status, turn, reply, waits, error, .. } = events.outcome().await?;
        if let Some(error) = error {
            return Err(error.into());
        }
        let wait = waits.first().map(|wait| wait.wait.to_string());
        Ok(Self { status, number: turn.0, reply, streamed, partial_outputs, wait })
    }

    /// From the events and the result, as both the server and the command write them.
    fn of_json(events: &[Value]) -> Result<Self> {
        let result = of_type(events, "result").next().ok_or("the turn gave no result")?;
        require_eq("the turn's error", &result["error"], &Value::Null)?;
        Ok(Self {
            status: serde_json::from_value(result["outcome"].clone())?,
            number: result["turn"].as_u64().ok_or("the turn has no number")?,
            reply: result["reply"].as_str().unwrap_or_default().to_owned(),
            streamed: joined(events, "assistant.delta", "text"),
            partial_outputs: of_type(events, "assistant.partial_output").count(),
            wait: result["waits"][0]["wait"].as_str().map(str::to_owned),
        })
    }
}

pub(crate) fn of_type<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["type"] == kind)
}

/// The text that the events of one type carry in `field`.
pub(crate) fn joined(events: &[Value], kind: &str, field: &str) -> String {
    of_type(events, kind).filter_map(|event| event[field].as_str()).collect()
}

impl Site {
    pub(crate) async fn turn(&self, message: impl Into<Message>) -> Result<Turn> {
        let Message { session, text, file, schema, client_tool } = message.into();
        let description = "Runs in the client";
        let parameters = json!({"type": "object"});
        match &self.client {
            Client::Library(agent) => {
                let mut request = agent.session(OWNER, session).await?.turn(text);
                if let Some(file) = file {
                    request = request.file(keelwork::media::open(file)?);
                }
                if let Some(schema) = schema {
                    request = request.output_schema(serde_json::from_slice(&fs::read(schema)?)?);
                }
                if let Some(name) = client_tool {
                    request = request.client_tool(ClientTool::new(name, description, parameters));
                }
                Turn::of_stream(request.stream()).await
            }
            Client::Http(server) if schema.is_none() => {
                let mut parts = vec![json!({"type": "text", "text": text})];
                if let Some(file) = file {
                    let name = file.file_name().and_then(|name| name.to_str());
                    parts.push(json!({"type": "file", "name": name, "data": STANDARD.encode(fs::read(&file)?)}));
                }
                let tool =
                    client_tool.map(|name| json!({"name": name, "description": description, "parameters": parameters}));
                let body = json!({"parts": parts, "tools": tool.as_slice()});
                server.json("POST", "/sessions", json!({"id": session})).await?;
                Turn::of_json(&server.stream(&format!("/sessions/{session}/turns"), body).await?)
            }
            Client::Command if client_tool.is_none() => {
                let mut args = vec!["run", "--session", session, &text];
                for (flag, path) in [("--file", &file), ("--output-schema", &schema)] {
                    if let Some(path) = path {
                        args.extend([flag, path.to_str().ok_or("a path is not Unicode")?]);
                    }
                }
                Turn::of_json(&self.command(&args).await?)
            }
            Client::Http(_) | Client::Command => unsupported(),
        }
    }

    pub(crate) async fn approve(&self, approval: &str, arguments: Value) -> Result<Turn> {
        match &self.client {
            Client::Library(agent) => {
                let decision = Decision::approve_with(arguments);
                Turn::of_stream(session(agent).await?.continue_with(approval, decision).stream()).await
            }
            Client::Http(server) => {
                let body = json!({"approved": true, "arguments": arguments});
                Turn::of_json(&server.stream(&session_path(&format!("/approvals/{approval}")), body).await?)
            }
            Client::Command => Turn::of_json(
                &self.command(&["approve", SESSION, approval, "--arguments", &arguments.to_string()]).await?,
            ),
        }
    }

    pub(crate) async fn answer(&self, wait: &str, value: &str) -> Result<Turn> {
        match &self.client {
            Client::Library(agent) => Turn::of_stream(session(agent).await?.answer(wait, value).stream()).await,
            Client::Http(server) => {
                Turn::of_json(&server.stream(&session_path(&format!("/waits/{wait}")), json!({"value": value})).await?)
            }
            Client::Command => Turn::of_json(&self.command(&["answer", SESSION, wait, value]).await?),
        }
    }

    pub(crate) async fn redo(&self, turn: u64, text: &str) -> Result<Turn> {
        match &self.client {
            Client::Library(agent) => {
                Turn::of_stream(session(agent).await?.redo(TurnNumber(turn)).text(text).stream()).await
            }
            Client::Http(server) => {
                Turn::of_json(&server.stream(&session_path("/redo"), json!({"turn": turn, "text": text})).await?)
            }
            Client::Command => {
                Turn::of_json(&self.command(&["run", "--session", SESSION, "--redo", &turn.to_string(), text]).await?)
            }
        }
    }

    pub(crate) async fn resume(&self) -> Result<Turn> {
        match &self.client {
            Client::Library(agent) => Turn::of_stream(session(agent).await?.resume().stream()).await,
            Client::Http(server) => Turn::of_json(&server.stream(&session_path("/resume"), Value::Null).await?),
            Client::Command => unsupported(),
        }
    }

    pub(crate) async fn signal(&self, name: &str, value: u64) -> Result {
        match &self.client {
            Client::Library(agent) => _ = session(agent).await?.signal(name, value).await?,
            Client::Http(server) => {
                server.json("POST", &session_path(&format!("/signals/{name}")), json!({"value": value})).await?;
            }
            Client::Command => return unsupported(),
        }
        Ok(())
    }

    /// Times one turn, which must complete with `reply`.
    pub(crate) async fn time_turn(&self, message: impl Into<Message>, reply: &str) -> Result<Duration> {
        let (turn, time) = self.timed(self.turn(message)).await?;
        turn.require_reply(reply)?;
        Ok(time)
    }
}
