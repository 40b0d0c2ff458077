//! The page of options, from the schemas that they are checked against.

use keelwork::server::LimitOptions;
use keelwork::telemetry::{CapturePlugin, TelemetryOptions};
use keelwork::workspace::skills::Skills;
use keelwork::{Local, Mcp, Models, Notifier, Postgres, Sqlite, Stellar, Web, Workspace};
use keelwork::{schemars::generate::SchemaSettings, sessions::WorkerPlugin, tasks::TasksPlugin};
use serde_json::Value;

use crate::Source;
use crate::markdown::{prose, table};

/// The schema of each table, by id.
fn schemas() -> Vec<(String, Value)> {
    let builder = keelwork::standard()
        .plugin(keelwork::agent::AgentsPlugin)
        .plugin(CapturePlugin::new())
        .plugin(Local::new())
        .plugin(Mcp::new())
        .plugin(keelwork::OwnerMcp::new("a key that only this reference ever uses", "https://app.example/signed-in"))
        .plugin(Models::new())
        .plugin(keelwork::Notes::new())
        .plugin(Notifier::default())
        .plugin(Postgres::new())
        .plugin(Skills::new())
        .plugin(Sqlite::at("sessions.db"))
        .plugin(Stellar::new())
        .plugin(TasksPlugin::new())
        .plugin(Web::new())
        .plugin(WorkerPlugin::new())
        .plugin(Workspace::at("."));
    let mut tables = builder.graph().options_schema()["properties"].take();
    // No plugin has these, since an exporter and a server belong to a process. The command gives each a table.
    let inline = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let mut generator = inline.into_generator();
    tables["server"] = generator.subschema_for::<LimitOptions>().to_value();
    tables["telemetry"] = generator.subschema_for::<TelemetryOptions>().to_value();
    let mut tables: Vec<_> = entries(&tables).map(|(id, schema)| (id.clone(), schema.clone())).collect();
    tables.retain(|(_, schema)| {
        entries(&schema["properties"]).next().is_some() || schema["additionalProperties"].is_object()
    });
    tables.sort_by(|a, b| a.0.cmp(&b.0));
    tables
}

pub(crate) fn page(source: &Source, faults: &mut Vec<String>) -> String {
    let schemas = schemas();
    let absent = source.configurable.iter().filter(|id| schemas.iter().all(|(known, _)| known != *id));
    faults.extend(absent.map(|id| format!("the plugin `{id}` has options; add it in xtask/reference/src/options.rs")));

    let mut page = include_str!("../catalogue/options.md").to_owned();
    for (id, schema) in &schemas {
        let mut rows = Vec::new();
        add_rows("", schema, &mut rows);
        let unexplained = rows.iter().filter(|[.., meaning]| meaning.is_empty());
        faults.extend(unexplained.map(|[name, ..]| format!("the option {name} of `{id}` has no doc comment")));
        page += &format!("\n## `{id}`\n\n{}", table(["Option", "Form", "Default", "Meaning"], rows));
    }
    page
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The forms that a value may take, if it has several. TOML has no null, so that is left out.
fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    items(&schema["anyOf"]).chain(items(&schema["oneOf"])).filter(|form| form["type"] != "null")
}

/// Adds a row for each option within the value at `path`, however deep.
fn add_rows(path: &str, schema: &Value, rows: &mut Vec<[String; 4]>) {
    let within = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    for (name, option) in entries(&schema["properties"]) {
        let default = match &option["default"] {
            _ if items(&schema["required"]).any(|required| required == name) => "required".into(),
            Value::Null | Value::Object(_) => String::new(),
            value => format!("`{value}`"),
        };
        rows.push([format!("`{}`", within(name)), form(option), default, meaning(option)]);
        add_rows(&within(name), option, rows);
    }
    for (path, inner) in [(within("NAME"), &schema["additionalProperties"]), (format!("{path}[]"), &schema["items"])] {
        if inner.is_object() {
            add_rows(&path, inner, rows);
        }
    }
    alternatives(schema).for_each(|form| add_rows(path, form, rows));
}

fn form(schema: &Value) -> String {
    let words = schema.get("const").into_iter().chain(items(&schema["enum"])).filter(|word| !word.is_null());
    let choices: Vec<_> = words.map(|word| format!("`{word}`")).chain(alternatives(schema).map(form)).collect();
    if !choices.is_empty() {
        return choices.join(" or ");
    }
    let kind = items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str).find(|kind| *kind != "null");
    match (kind.unwrap_or("any value"), &schema["minimum"], &schema["maximum"]) {
        ("array", ..) => format!("list of {}", form(&schema["items"])),
        ("object", ..) if schema["additionalProperties"].is_object() => {
            format!("{} for each name", form(&schema["additionalProperties"]))
        }
        ("object", ..) => "table".into(),
        (kind, Value::Number(least), Value::Number(most)) => format!("{kind}, {least} to {most}"),
        (kind, Value::Number(least), _) if least.as_f64() != Some(0.0) => format!("{kind}, from {least}"),
        (kind, ..) => kind.into(),
    }
}

/// An option's doc comment, and then those of the words that it may be.
fn meaning(schema: &Value) -> String {
    fn add_words(schema: &Value, text: &mut String) {
        if let (Some(word), Some(doc)) = (schema["const"].as_str(), schema["description"].as_str()) {
            *text += &format!("<br>`{word}`: {}", prose(doc));
        }
        alternatives(schema).chain(schema.get("items")).for_each(|form| add_words(form, text));
    }
    let mut text = prose(schema["description"].as_str().unwrap_or_default());
    add_words(schema, &mut text);
    text
}
