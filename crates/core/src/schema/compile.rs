//! From a schema's keywords to rules, refusing what is malformed or cannot be checked.

use std::{cmp::Ordering, collections::HashMap, ptr, rc::Rc};

use serde_json::{Number, Value};

use super::links::{self, Names};
use super::rule::{Id, Node, Properties, Rule, TYPES, Unit};
use super::{Violation, compare, join, pattern::Pattern};

type Compiled<T> = Result<T, Fault>;

/// What is wrong, and with which value of the schema.
struct Fault(*const Value, String);

/// The deepest that subschemas may nest.
const MAX_NESTING: usize = 128;

/// Drafts that differ in more than the keywords that they add.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Draft {
    Four,
    Seven,
    Of2019,
    Of2020,
}

/// A value of the schema, and the URI that its references start from.
#[derive(Clone)]
struct Place<'a> {
    value: &'a Value,
    base: Rc<str>,
    nesting: usize,
}

struct Compiler<'a> {
    draft: Draft,
    nodes: Vec<Node>,
    compiled: HashMap<*const Value, Id>,
    names: Names<'a>,
    /// The nodes whose first rule is to be a reference. They wait until every name is known.
    referring: Vec<(Id, Place<'a>)>,
    large_patterns: usize,
}

pub(super) fn compile(schema: &Value) -> Result<Vec<Node>, Violation> {
    nodes_of(schema).map_err(|Fault(at, message)| Violation { path: path_to(at, schema), message })
}

fn path_to(target: *const Value, schema: &Value) -> String {
    let mut waiting = vec![(String::new(), schema)];
    while let Some((path, value)) = waiting.pop() {
        match value {
            _ if ptr::eq(value, target) => return path,
            Value::Array(items) => waiting.extend(items.iter().enumerate().map(|(at, item)| (join(&path, &at), item))),
            Value::Object(fields) => waiting.extend(fields.iter().map(|(key, field)| (join(&path, key), field))),
            _ => {}
        }
    }
    String::new()
}

fn nodes_of(schema: &Value) -> Compiled<Vec<Node>> {
    let root = Place { value: schema, base: "".into(), nesting: 0 };
    let (nodes, compiled, names, referring) = Default::default();
    let mut compiler = Compiler { draft: draft_of(&root)?, nodes, compiled, names, referring, large_patterns: 0 };
    compiler.names.0.insert(String::new(), schema);
    compiler.node(root.clone())?;
    let has_references = !compiler.referring.is_empty();
    while let Some((node, reference)) = compiler.referring.pop() {
        let uri = links::resolve(&reference.base, reference.text()?);
        let missing = || reference.fault("it names nothing in this schema, and other documents are never fetched");
        let (value, base) = compiler.names.find(&uri).ok_or_else(missing)?;
        let target = compiler.node(Place { value, base: base.into(), nesting: 0 })?;
        compiler.nodes[node].insert(0, Rule::Ref(target));
    }
    if has_references && links::has_cycle(&compiler.nodes) {
        return Err(root.fault("a `$ref` leads back to itself without going into the value"));
    }
    Ok(compiler.nodes)
}

fn draft_of(root: &Place<'_>) -> Compiled<Draft> {
    let Some(named) = root.get("$schema") else { return Ok(Draft::Of2020) };
    let name = named.text()?.trim_end_matches('#').split_once("://json-schema.org/").map(|(_, name)| name);
    match name.unwrap_or_default() {
        "draft/2020-12/schema" | "schema" => Ok(Draft::Of2020),
        "draft/2019-09/schema" => Ok(Draft::Of2019),
        "draft-07/schema" | "draft-06/schema" => Ok(Draft::Seven),
        "draft-04/schema" => Ok(Draft::Four),
        _ => Err(named.fault("it is none of the drafts 4, 6, 7, 2019-09 and 2020-12")),
    }
}

impl<'a> Compiler<'a> {
    fn node(&mut self, mut at: Place<'a>) -> Compiled<Id> {
        let id = *self.compiled.entry(ptr::from_ref(at.value)).or_insert(self.nodes.len());
        if id < self.nodes.len() {
            return Ok(id);
        }
        self.nodes.push(Vec::new());
        at.nesting += 1;
        self.nodes[id] = match at.value {
            _ if at.nesting > MAX_NESTING => return Err(at.fault("subschemas are nested too deeply")),
            Value::Bool(true) => Vec::new(),
            Value::Bool(false) => vec![Rule::Never],
            Value::Object(_) => self.rules(id, at)?,
            _ => return Err(at.fault("a schema must be an object or a boolean")),
        };
        Ok(id)
    }

    fn rules(&mut self, id: Id, mut at: Place<'a>) -> Compiled<Node> {
        let is_only_a_reference = self.draft <= Draft::Seven && at.value.get("$ref").is_some();
        if !is_only_a_reference {
            self.name(&mut at)?;
        }
        self.referring.extend(at.get("$ref").map(|reference| (id, reference)));
        for definitions in ["$defs", "definitions"].map(|key| at.get(key)).into_iter().flatten() {
            for (_, definition) in definitions.fields()? {
                self.node(definition)?;
            }
        }
        if let Some(keyword) = at.get("$dynamicRef").or_else(|| at.get("$recursiveRef")) {
            return Err(keyword.fault("it is not supported; use `$ref`"));
        }
        let mut rules = Vec::new();
        if !is_only_a_reference {
            own_rules(&at, self.draft, &mut self.large_patterns, &mut rules)?;
            self.object_rules(&at, &mut rules)?;
            self.array_rules(&at, &mut rules)?;
            self.combining_rules(&at, &mut rules)?;
        }
        Ok(rules)
    }

    /// Records the names that the subschema gives itself.
    fn name(&mut self, at: &mut Place<'a>) -> Compiled<()> {
        if let Some(id) = at.get(if self.draft == Draft::Four { "id" } else { "$id" }) {
            let uri = links::resolve(&at.base, id.text()?);
            at.base = uri.split('#').next().unwrap_or_default().into();
            self.names.0.entry(at.base.to_string()).or_insert(at.value);
            self.names.0.insert(uri, at.value);
        }
        for anchor in ["$anchor", "$dynamicAnchor"].map(|key| at.get(key)).into_iter().flatten() {
            self.names.0.insert(format!("{}#{}", at.base, anchor.text()?), at.value);
        }
        Ok(())
    }

    fn optional(&mut self, at: &Place<'a>, keyword: &str) -> Compiled<Option<Id>> {
        at.get(keyword).map(|schema| self.node(schema)).transpose()
    }

    fn list(&mut self, list: &Place<'a>) -> Compiled<Vec<Id>> {
        let items = Some(list.items()?).filter(|items| !items.is_empty()).ok_or_else(|| list.fault("it is empty"))?;
        items.into_iter().map(|item| self.node(item)).collect()
    }

    fn object_rules(&mut self, at: &Place<'a>, rules: &mut Node) -> Compiled<()> {
        if let Some(keys) = at.get("required") {
            rules.push(Rule::Required { if_key: None, keys: keys.texts()? });
        }
        for keyword in ["dependentRequired", "dependentSchemas", "dependencies"] {
            for (key, needs) in at.fields_of(keyword)? {
                let if_key = Some(key.to_owned());
                rules.push(
                    match keyword == "dependentRequired" || (keyword == "dependencies" && needs.value.is_array()) {
                        true => Rule::Required { if_key, keys: needs.texts()? },
                        false => Rule::Also { if_key, node: self.node(needs)? },
                    },
                );
            }
        }
        let mut properties = Properties { others: self.optional(at, "additionalProperties")?, ..Default::default() };
        for (key, schema) in at.fields_of("properties")? {
            properties.named.insert(key.into(), self.node(schema)?);
        }
        for (pattern, schema) in at.fields_of("patternProperties")? {
            properties.patterns.push((schema.pattern(pattern, &mut self.large_patterns)?, self.node(schema)?));
        }
        if properties.others.is_some() || properties.named.len() + properties.patterns.len() > 0 {
            rules.push(Rule::Properties(properties));
        }
        rules.extend(self.optional(at, "propertyNames")?.map(Rule::PropertyNames));
        Ok(())
    }

    fn array_rules(&mut self, at: &Place<'a>, rules: &mut Node) -> Compiled<()> {
        let (first, rest) = match at.get("items").filter(|items| self.draft < Draft::Of2020 && items.value.is_array()) {
            Some(tuple) => (Some(tuple), "additionalItems"),
            None => (at.get("prefixItems").filter(|_| self.draft == Draft::Of2020), "items"),
        };
        let (first, rest) = (first.map(|list| self.list(&list)).transpose()?, self.optional(at, rest)?);
        if first.is_some() || rest.is_some() {
            rules.push(Rule::Items { first: first.unwrap_or_default(), rest });
        }
        if let Some(each) = self.optional(at, "contains")? {
            let given = |keyword| at.get(keyword).filter(|_| self.draft >= Draft::Of2019);
            let count = |keyword, usual| given(keyword).map_or(Ok(usual), |count| count.count());
            rules.push(Rule::Contains { each, least: count("minContains", 1)?, most: count("maxContains", u64::MAX)? });
        }
        Ok(())
    }

    fn combining_rules(&mut self, at: &Place<'a>, rules: &mut Node) -> Compiled<()> {
        if let Some(all) = at.get("allOf") {
            rules.extend(self.list(&all)?.into_iter().map(|node| Rule::Also { if_key: None, node }));
        }
        for (keyword, only_one) in [("anyOf", false), ("oneOf", true)] {
            if let Some(branches) = at.get(keyword) {
                rules.push(Rule::Choice { branches: self.list(&branches)?, only_one });
            }
        }
        rules.extend(self.optional(at, "not")?.map(Rule::Not));
        let (then, otherwise) = (self.optional(at, "then")?, self.optional(at, "else")?);
        rules.extend(self.optional(at, "if")?.map(|condition| Rule::If { condition, then, otherwise }));
        rules.extend(self.optional(at, "unevaluatedProperties")?.map(Rule::UnevaluatedProperties));
        rules.extend(self.optional(at, "unevaluatedItems")?.map(Rule::UnevaluatedItems));
        Ok(())
    }
}

/// The rules that have no subschema.
fn own_rules(at: &Place<'_>, draft: Draft, large_patterns: &mut usize, rules: &mut Node) -> Compiled<()> {
    for (keyword, given) in at.fields()? {
        let size = |unit| {
            let beyond = if keyword.starts_with("min") { Ordering::Less } else { Ordering::Greater };
            given.count().map(|limit| Rule::Size { unit, beyond, limit })
        };
        // Draft 4 makes a bound exclusive with a flag beside it.
        let bound = |beyond, flag: &str| {
            let exclusive = keyword == flag || (draft == Draft::Four && at.value[flag] == true);
            given.number().map(|limit| Rule::Bound { beyond, limit: limit.clone(), exclusive })
        };
        rules.push(match keyword {
            "type" => Rule::Type(given.types()?),
            "const" => Rule::Const(given.value.clone()),
            "enum" => Rule::Enum(given.items()?.into_iter().map(|item| item.value.clone()).collect()),
            "exclusiveMinimum" | "exclusiveMaximum" if draft == Draft::Four && given.value.is_boolean() => continue,
            "minimum" | "exclusiveMinimum" => bound(Ordering::Less, "exclusiveMinimum")?,
            "maximum" | "exclusiveMaximum" => bound(Ordering::Greater, "exclusiveMaximum")?,
            "multipleOf" if compare::order(given.number()?, &0.into()).is_gt() => {
                Rule::MultipleOf(given.number()?.clone())
            }
            "multipleOf" => return Err(given.fault("it must be greater than 0")),
            "minLength" | "maxLength" => size(Unit::Characters)?,
            "minItems" | "maxItems" => size(Unit::Items)?,
            "minProperties" | "maxProperties" => size(Unit::Properties)?,
            "pattern" => Rule::Pattern(given.pattern(given.text()?, large_patterns)?),
            "uniqueItems" if given.value.as_bool().ok_or_else(|| given.fault("it must be a boolean"))? => Rule::Unique,
            // Providers refuse a schema in which these are malformed.
            "title" | "description" | "format" if given.text().map(|_| true)? => continue,
            "examples" if draft > Draft::Four && given.items().map(|_| true)? => continue,
            _ => continue,
        });
    }
    Ok(())
}

impl<'a> Place<'a> {
    fn fault(&self, message: &str) -> Fault {
        Fault(self.value, message.into())
    }

    fn inner(&self, value: &'a Value) -> Self {
        Self { value, ..self.clone() }
    }

    fn get(&self, keyword: &str) -> Option<Self> {
        self.value.get(keyword).map(|value| self.inner(value))
    }

    fn fields(&self) -> Compiled<Vec<(&'a str, Self)>> {
        let fields = self.value.as_object().ok_or_else(|| self.fault("it must be an object"))?;
        Ok(fields.iter().map(|(key, value)| (key.as_str(), self.inner(value))).collect())
    }

    fn fields_of(&self, keyword: &str) -> Compiled<Vec<(&'a str, Self)>> {
        self.get(keyword).map_or(Ok(Vec::new()), |map| map.fields())
    }

    fn items(&self) -> Compiled<Vec<Self>> {
        let items = self.value.as_array().ok_or_else(|| self.fault("it must be an array"))?;
        Ok(items.iter().map(|item| self.inner(item)).collect())
    }

    fn text(&self) -> Compiled<&'a str> {
        self.value.as_str().ok_or_else(|| self.fault("it must be a string"))
    }

    fn texts(&self) -> Compiled<Vec<String>> {
        if self.value.as_array().is_some_and(|items| !compare::are_distinct(items)) {
            return Err(self.fault("it names something twice"));
        }
        self.items()?.iter().map(|item| item.text().map(Into::into)).collect()
    }

    fn number(&self) -> Compiled<&'a Number> {
        self.value.as_number().ok_or_else(|| self.fault("it must be a number"))
    }

    fn count(&self) -> Compiled<u64> {
        let count = self.value.as_f64().filter(|count| *count >= 0.0 && count.fract() == 0.0);
        count.map(|count| count as u64).ok_or_else(|| self.fault("it must be a whole number, 0 or more"))
    }

    fn types(&self) -> Compiled<Vec<&'static str>> {
        let given = self.value.as_str().map_or_else(|| self.texts().unwrap_or_default(), |name| vec![name.into()]);
        let known: Vec<_> = TYPES.into_iter().filter(|name| given.iter().any(|given| given == name)).collect();
        if given.is_empty() || known.len() < given.len() {
            return Err(self.fault(&format!("it must be one or more of {}", TYPES.join(", "))));
        }
        Ok(known)
    }

    fn pattern(&self, text: &str, large: &mut usize) -> Compiled<Pattern> {
        Pattern::new(text, large).map_err(|cause| self.fault(&format!("the pattern cannot be used: {cause}")))
    }
}
