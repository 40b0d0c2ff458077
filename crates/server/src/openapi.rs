//! An operation is a handler and its description in one, so that the router and the OpenAPI document cannot differ.

use std::{future::ready, sync::Arc};

use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Extension, Json, Router, handler::Handler, http::Method};
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

use crate::extract::{RouteAction, Who};
use crate::{ActionKind, app::App, failure::Failure, routes::shapes::ServedEvent};

type Describe = fn(&mut SchemaGenerator) -> Schema;

pub(crate) struct Operation {
    id: &'static str,
    method: Method,
    path: &'static str,
    handler: MethodRouter<Arc<App>>,
    summary: &'static str,
    is_public: bool,
    headers: Vec<(&'static str, &'static str)>,
    query: Option<Describe>,
    body: Option<Describe>,
    status: u16,
    replies: Vec<(&'static str, Describe)>,
}

impl Operation {
    pub(crate) fn new<T: 'static>(
        id: &'static str,
        method: Method,
        path: &'static str,
        handler: impl Handler<T, Arc<App>>,
    ) -> Self {
        let handler = on(MethodFilter::try_from(method.clone()).expect("the method is a standard one"), handler);
        Self {
            id,
            method,
            path,
            handler,
            summary: "",
            is_public: false,
            headers: Vec::new(),
            query: None,
            body: None,
            status: 200,
            replies: Vec::new(),
        }
    }

    pub(crate) fn summary(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    /// What the host's hook is asked before a handler that takes [`Who`].
    pub(crate) fn action(self, kind: ActionKind) -> Self {
        let is_in_session = ["/sessions/{id}", "/chat/{id}"].iter().any(|start| self.path.starts_with(start));
        let action = RouteAction { kind, is_in_session };
        Self { handler: self.handler.route_layer(Extension(action)), ..self }
    }

    pub(crate) fn public(self) -> Self {
        Self { is_public: true, ..self }
    }

    pub(crate) fn header(mut self, name: &'static str, description: &'static str) -> Self {
        self.headers.push((name, description));
        self
    }

    pub(crate) fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub(crate) fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub(crate) fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub(crate) fn json<T: JsonSchema>(self) -> Self {
        self.reply::<T>("application/json")
    }

    /// A stream, whose frames each have a `T` as their data.
    pub(crate) fn sse<T: JsonSchema>(self) -> Self {
        self.reply::<T>("text/event-stream")
    }

    pub(crate) fn reply<T: JsonSchema>(mut self, media_type: &'static str) -> Self {
        self.replies.push((media_type, SchemaGenerator::subschema_for::<T>));
        self
    }

    fn describe(&self, schemas: &mut SchemaGenerator) -> Value {
        let text = json!({ "type": "string" });
        let in_path = self.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let mut parameters: Vec<_> =
            in_path.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": text })).collect();
        for (name, description) in &self.headers {
            parameters.push(json!({ "name": name, "in": "header", "description": description, "schema": text }));
        }
        let query = self.query.map(|describe| describe(schemas).to_value()).unwrap_or_default();
        for (name, schema) in query["properties"].as_object().into_iter().flatten() {
            parameters.push(json!({ "name": name, "in": "query", "schema": schema }));
        }
        let content: Value = self
            .replies
            .iter()
            .map(|(media_type, describe)| (*media_type, json!({ "schema": describe(schemas) })))
            .collect();
        let failure = json!({ "application/json": { "schema": schemas.subschema_for::<Failure>() } });
        let mut operation = json!({
            "operationId": self.id,
            "summary": self.summary,
            "parameters": parameters,
            "responses": {
                self.status.to_string(): { "description": "Success.", "content": content },
                "default": { "description": "A failure.", "content": failure },
            },
        });
        if let Some(describe) = self.body {
            operation["requestBody"] = json!({ "content": { "application/json": { "schema": describe(schemas) } } });
        }
        if self.is_public {
            operation["security"] = json!([]);
        }
        operation
    }
}

/// Avoids two forms that generators of clients misread.
fn suit_generators(schema: &mut Schema) {
    // They take a field with a default for one that every request must have.
    schema.remove("default");
    // They ignore what stands beside a reference, such as a variant's tag.
    if schema.get("properties").is_some()
        && let Some(reference) = schema.remove("$ref")
    {
        schema.insert("allOf".to_owned(), json!([{ "$ref": reference }]));
    }
}

fn document(operations: &[Operation]) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut schemas = settings.with_transform(RecursiveTransform(suit_generators)).into_generator();
    schemas.subschema_for::<ServedEvent>();
    let mut paths = json!({});
    for operation in operations {
        paths[operation.path][operation.method.as_str().to_lowercase()] = operation.describe(&mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Keelwork", "version": env!("CARGO_PKG_VERSION") },
        // Relative to this document, so that it holds wherever the router is mounted.
        "servers": [{ "url": "." }],
        "security": [{ "bearer": [] }],
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer" } },
        },
    })
}

/// The operations, and their description at `/openapi.json`.
pub(crate) fn router(mut operations: Vec<Operation>) -> Router<Arc<App>> {
    let itself = Operation::new("describe", Method::GET, "/openapi.json", async || ());
    operations.push(itself.summary("Returns this OpenAPI document.").json::<Value>());
    let document = Arc::new(document(&operations));
    operations.pop();
    let describe = move |_: Who| ready(Json(document));
    operations.push(Operation::new("describe", Method::GET, "/openapi.json", describe).action(ActionKind::ReadApi));
    operations.into_iter().fold(Router::new(), |router, operation| router.route(operation.path, operation.handler))
}
