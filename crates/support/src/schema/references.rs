//! Where a schema's references lead, and that following them cannot exhaust the stack.

use std::{collections::HashMap, ptr, sync::Arc};

use jsonschema::{Draft, ReferencingError, Registry, ValidationOptions, Validator, uri};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::fault::child;

/// The keywords that refer to another subschema.
pub(super) const KEYWORDS: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
/// The most subschemas in a row that may apply to the same part of a value. The library recurses through them.
const MAX_CHAIN: usize = 32;
/// What the library takes a schema's address to be if it has no `$id`.
const BASE: &str = "json-schema:///";

/// Identifies a subschema of the schema at hand.
type Address = *const Value;

/// The JSON pointer of each reference's target, by the reference's text.
#[derive(Clone, Default)]
pub(super) struct References(Arc<HashMap<String, String>>);

/// One reference, resolved.
struct Link<'a> {
    holder: &'a Value,
    text: &'a str,
    target: &'a Value,
}

impl References {
    /// Fails if a chain of references is circular or too long.
    pub(super) fn of(schema: &Value) -> Result<Self, String> {
        if !has_reference(schema) {
            return Ok(Self::default());
        }
        let draft = Draft::default().detect(schema);
        let registry = registry(schema).map_err(|error| error.to_string())?;
        let mut pointers = HashMap::new();
        let links = links(&registry, draft, &mut pointers).map_err(|error| error.to_string())?;

        let mut chains = Chains::default();
        for link in &links {
            chains.targets.entry(ptr::from_ref(link.holder)).or_default().push(link.target);
        }
        if links.iter().any(|link| chains.length(link.target, MAX_CHAIN).is_none()) {
            return Err(format!(
                "a `$ref` leads back to itself, or through more than {MAX_CHAIN} subschemas, without descending into a \
                 property or item"
            ));
        }
        let named = |link: &Link<'_>| Some((link.text.to_owned(), pointers.get(&ptr::from_ref(link.target))?.clone()));
        Ok(Self(Arc::new(links.iter().filter_map(named).collect())))
    }

    /// A validator of `{POINTER: VALUE}`, which fits if the value fits the target at that pointer. One validator serves
    /// all targets, since one for each would compile much of the schema many times.
    pub(super) fn checker(&self, schema: &Value, options: &ValidationOptions<'_>) -> Option<Validator> {
        let registry = registry(schema).ok()?;
        let property = |pointer: &String| {
            let encoded = utf8_percent_encode(pointer, NON_ALPHANUMERIC).to_string().replace("%2F", "/");
            (pointer.clone(), json!({"$ref": format!("{BASE}#{encoded}")}))
        };
        let properties: Value = self.0.values().map(property).collect();
        let checker = json!({"$id": "urn:keelwork:targets", "properties": properties});
        options.clone().with_registry(&registry).build(&checker).ok()
    }

    pub(super) fn target(&self, text: &str) -> Option<&str> {
        self.0.get(text).map(String::as_str)
    }
}

fn registry(schema: &Value) -> Result<Registry<'_>, ReferencingError> {
    Registry::new().draft(Draft::default().detect(schema)).add(BASE, schema)?.prepare()
}

fn has_reference(schema: &Value) -> bool {
    match schema {
        Value::Object(fields) => fields.iter().any(|(key, field)| KEYWORDS.contains(&&**key) || has_reference(field)),
        Value::Array(items) => items.iter().any(has_reference),
        _ => false,
    }
}

/// Resolves each reference of the registry's schema, and notes the JSON pointer of each subschema in `pointers`.
fn links<'a>(
    registry: &'a Registry<'a>,
    draft: Draft,
    pointers: &mut HashMap<Address, String>,
) -> Result<Vec<Link<'a>>, ReferencingError> {
    let resolver = registry.resolver(uri::from_str(BASE)?);
    let mut waiting = vec![(resolver.lookup("")?.contents(), String::new(), resolver)];
    let mut links = Vec::new();
    while let Some((value, pointer, resolver)) = waiting.pop() {
        // Data such as a `default` is walked too. What does not resolve there is no reference.
        let resolver = resolver.in_subresource(draft.create_resource_ref(value)).unwrap_or(resolver);
        for text in KEYWORDS.iter().filter_map(|keyword| value[keyword].as_str()) {
            links.extend(resolver.lookup(text).ok().map(|found| Link {
                holder: value,
                text,
                target: found.contents(),
            }));
        }
        for (key, field) in value.as_object().into_iter().flatten() {
            waiting.push((field, child(&pointer, key), resolver.clone()));
        }
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            waiting.push((item, format!("{pointer}/{index}"), resolver.clone()));
        }
        pointers.insert(ptr::from_ref(value), pointer);
    }
    Ok(links)
}

/// Measures runs of subschemas that apply to the same part of a value.
#[derive(Default)]
struct Chains<'a> {
    targets: HashMap<Address, Vec<&'a Value>>,
    lengths: HashMap<Address, usize>,
}

impl<'a> Chains<'a> {
    /// The length of the longest chain from `schema`, unless it is over `limit`.
    fn length(&mut self, schema: &'a Value, limit: usize) -> Option<usize> {
        let address = ptr::from_ref(schema);
        if let Some(&known) = self.lengths.get(&address) {
            return (known <= limit).then_some(known);
        }
        let rest = limit.checked_sub(1)?;
        let mut next = self.targets.get(&address).cloned().unwrap_or_default();
        next.extend(["not", "if", "then", "else"].iter().filter_map(|key| schema.get(key)));
        next.extend(["allOf", "anyOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()).flatten());
        let dependent = ["dependentSchemas", "dependencies"].iter().filter_map(|key| schema[key].as_object());
        next.extend(dependent.flat_map(|schemas| schemas.values()));
        let mut longest = 0;
        for subschema in next {
            longest = longest.max(self.length(subschema, rest)?);
        }
        self.lengths.insert(address, longest + 1);
        Some(longest + 1)
    }
}
