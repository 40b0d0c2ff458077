//! The page of events. Their fields are read from the structs that are serialised.

use syn::{Attribute, Fields, GenericArgument, Item, ItemEnum, PathArguments, Type, Variant};

use crate::catalogue::{Catalogue, PluginKind};
use crate::markdown::{prose, table};
use crate::source::{self, Source};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Group {
    Core,
    Plugin,
    Internal,
    Live,
}

pub(crate) struct Kind {
    pub(crate) name: String,
    pub(crate) group: Group,
    meaning: String,
    pub(crate) fields: Vec<Field>,
}

pub(crate) struct Field {
    pub(crate) name: String,
    is_optional: bool,
    form: String,
    meaning: String,
}

pub(crate) fn page(kinds: &[Kind]) -> String {
    let section = |kind: &Kind| {
        let rows = kind.fields.iter().map(|field| {
            let name = format!("`{}`{}", field.name, if field.is_optional { "?" } else { "" });
            [name, field.form.clone(), field.meaning.clone()]
        });
        let fields = table(["Field", "Form", "Meaning"], rows);
        let fields = if kind.fields.is_empty() { " It has no fields.\n".into() } else { format!("\n\n{fields}") };
        format!("### `{}`\n\n{}{fields}", kind.name, kind.meaning)
    };
    let places =
        [("CORE", Group::Core), ("PLUGIN", Group::Plugin), ("INTERNAL", Group::Internal), ("LIVE", Group::Live)];
    places.into_iter().fold(include_str!("../catalogue/events.md").to_owned(), |page, (place, group)| {
        let sections: Vec<_> = kinds.iter().filter(|kind| kind.group == group).map(section).collect();
        page.replace(&format!("<!-- {place} -->\n"), &sections.join("\n"))
    })
}

/// Every kind of event. What cannot be described is added to `faults`.
pub(crate) fn kinds(source: &Source, catalogue: &Catalogue, faults: &mut Vec<String>) -> Vec<Kind> {
    let mut reader = Reader { source, catalogue, faults };
    let mut kinds = Vec::new();
    for kind in &source.core_kinds {
        let (meaning, fields) = reader.payload("core", &kind.payload);
        let group = if kind.is_stored { Group::Core } else { Group::Live };
        kinds.push(Kind { name: kind.name.clone(), group, meaning, fields });
    }
    kinds.extend(catalogue.events.kinds.iter().map(|(name, kind)| reader.plugin_kind(name, kind)));
    if source.core_kinds.is_empty() {
        faults.push("the code has no `event_kinds!` to read the core's events from".into());
    }
    for kind in &kinds {
        let unexplained = kind.fields.iter().filter(|field| field.meaning.is_empty());
        faults.extend(unexplained.map(|field| format!("the field `{}` of `{}` has no meaning", field.name, kind.name)));
    }
    kinds
}

struct Reader<'a> {
    source: &'a Source,
    catalogue: &'a Catalogue,
    faults: &'a mut Vec<String>,
}

impl Reader<'_> {
    fn plugin_kind(&mut self, name: &str, kind: &PluginKind) -> Kind {
        let place = kind.payload.as_deref().map(|place| place.split_once('/').unwrap_or(("core", place)));
        let mut fields = place.map(|(folder, payload)| self.payload(folder, payload).1).unwrap_or_default();
        for (field, meaning) in &kind.meanings {
            match fields.iter_mut().find(|it| it.name == *field) {
                Some(field) => field.meaning.clone_from(meaning),
                None => self.faults.push(format!("`{name}` has no field `{field}`, though events.toml explains one")),
            }
        }
        let listed = kind.fields.iter().cloned();
        fields.extend(listed.map(|[name, form, meaning]| Field { name, is_optional: false, form, meaning }));
        let group = if kind.internal { Group::Internal } else { Group::Plugin };
        Kind { name: name.into(), group, meaning: kind.meaning.clone(), fields }
    }

    /// The doc comment and the fields of a struct, or of an enum that is tagged by a field.
    fn payload(&mut self, folder: &str, name: &str) -> (String, Vec<Field>) {
        match self.source.find_type(folder, name) {
            Some(Item::Struct(payload)) => (doc(&payload.attrs), self.fields(folder, &payload.fields)),
            Some(Item::Enum(choice)) => (doc(&choice.attrs), self.variants(folder, choice)),
            _ => {
                self.faults.push(format!("crates/{folder} has no struct `{name}`"));
                Default::default()
            }
        }
    }

    fn fields(&mut self, folder: &str, declared: &Fields) -> Vec<Field> {
        let mut fields = Vec::new();
        for field in declared {
            let has = |option: &str| serde_option(&field.attrs, option).is_some();
            if has("flatten") || field.ident.is_none() {
                fields.extend(self.payload(folder, &parts(&field.ty).0).1);
            } else if !has("skip") {
                let name = serde_option(&field.attrs, "rename").or(field.ident.as_ref().map(ToString::to_string));
                let is_optional = has("skip_serializing_if");
                let form = self.form(folder, &field.ty);
                let form = form.strip_suffix(", or null").filter(|_| is_optional).unwrap_or(&form).to_owned();
                fields.push(Field { name: name.unwrap_or_default(), is_optional, form, meaning: doc(&field.attrs) });
            }
        }
        fields
    }

    /// The tag, and then the fields that come with each of its values.
    fn variants(&mut self, folder: &str, choice: &ItemEnum) -> Vec<Field> {
        let word = |variant: &Variant| format!("`{}`", snake(&variant.ident.to_string()));
        let name = serde_option(&choice.attrs, "tag").unwrap_or_default();
        let form = choice.variants.iter().map(word).collect::<Vec<_>>().join(", ");
        let mut fields = vec![Field { name, is_optional: false, form, meaning: doc(&choice.attrs) }];
        for variant in &choice.variants {
            fields.extend(self.fields(folder, &variant.fields).into_iter().map(|field| {
                let meaning = format!("With {}: {}", word(variant), field.meaning);
                Field { is_optional: true, meaning, ..field }
            }));
        }
        fields
    }

    /// What a type is in JSON.
    fn form(&mut self, folder: &str, rust: &Type) -> String {
        let (name, inner) = parts(rust);
        if let Some(form) = self.catalogue.events.forms.get(&name) {
            return form.clone();
        }
        match (&*name, inner, self.source.find_type(folder, &name)) {
            ("Arc" | "Box", Some(inner), _) => self.form(folder, inner),
            ("Option", Some(inner), _) => format!("{}, or null", self.form(folder, inner)),
            ("Vec", Some(inner), _) => format!("list of {}", self.form(folder, inner)),
            (_, _, Some(Item::Enum(choice)))
                if choice.variants.iter().all(|variant| matches!(variant.fields, Fields::Unit))
                    && serde_option(&choice.attrs, "rename_all").is_some_and(|case| case == "snake_case") =>
            {
                let word = |it: &Variant| {
                    format!("`{}`", serde_option(&it.attrs, "rename").unwrap_or_else(|| snake(&it.ident.to_string())))
                };
                choice.variants.iter().map(word).collect::<Vec<_>>().join(", ")
            }
            (_, _, Some(Item::Struct(object))) if matches!(object.fields, Fields::Named(_)) => {
                let name_of = |it: Field| format!("{}{}", it.name, if it.is_optional { "?" } else { "" });
                // Only the names are shown, so the forms of its fields need not be known.
                let fields = Reader { faults: &mut Vec::new(), ..*self }.payload(folder, &name).1;
                format!("`{{{}}}`", fields.into_iter().map(name_of).collect::<Vec<_>>().join(", "))
            }
            _ => {
                self.faults.push(format!("the type `{name}` is in an event, and has no form in events.toml"));
                name
            }
        }
    }
}

/// A type's name, and its first parameter. A slice is taken for a `Vec`.
fn parts(rust: &Type) -> (String, Option<&Type>) {
    let last = match rust {
        Type::Slice(slice) => return ("Vec".into(), Some(&slice.elem)),
        Type::Reference(reference) => return parts(&reference.elem),
        Type::Path(path) => path.path.segments.last(),
        _ => None,
    };
    let inner = last.and_then(|last| match &last.arguments {
        PathArguments::AngleBracketed(parameters) => parameters.args.first(),
        _ => None,
    });
    let inner = if let Some(GenericArgument::Type(inner)) = inner { Some(inner) } else { None };
    (last.map(|last| last.ident.to_string()).unwrap_or_default(), inner)
}

/// The value of `#[serde(name = "value")]`, or an empty one for `#[serde(name)]`.
fn serde_option(attributes: &[Attribute], name: &str) -> Option<String> {
    let lists = attributes.iter().filter(|it| it.path().is_ident("serde")).filter_map(|it| it.meta.require_list().ok());
    lists.into_iter().find_map(|list| {
        let mut tokens = list.tokens.clone().into_iter().skip_while(|token| token.to_string() != name);
        tokens.next().map(|_| tokens.nth(1).and_then(source::string).unwrap_or_default())
    })
}

/// A doc comment, with Rust's values as JSON spells them.
fn doc(attributes: &[Attribute]) -> String {
    let docs = attributes.iter().filter(|it| it.path().is_ident("doc"));
    let lines = docs.filter_map(|it| source::string(quote::ToTokens::to_token_stream(&it.meta).into_iter().last()?));
    let spellings = [("`None`", "Null"), ("`Ok`", "`ok`"), ("`Error`", "`error`"), ("`Refused`", "`refused`")];
    spellings.into_iter().fold(prose(&lines.collect::<String>()), |text, (rust, json)| text.replace(rust, json))
}

fn snake(name: &str) -> String {
    let letters = name.chars().flat_map(|it| it.is_uppercase().then_some('_').into_iter().chain(it.to_lowercase()));
    letters.skip(1).collect()
}
