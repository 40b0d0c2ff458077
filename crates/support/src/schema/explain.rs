//! Finding the faults that are worth telling: of a choice, only those of the branch that the value was meant for.
//!
//! The library reports every branch of every choice. For a recursive enum that takes time exponential in the depth of
//! the value. So the explainer has it stop at each reference, and follows only the references of the chosen branch.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use jsonschema::{Keyword, ValidationError, ValidationOptions, ValidatorMap};
use serde_json::{Value, json};

use super::fault::{Cause, Fault, list};
use super::references::{KEYWORDS, References};

/// A validator for each subschema, which reports a reference that fails as one error.
pub(super) struct Explainer(ValidatorMap);

/// A reference, whose error holds only its target.
struct Reference {
    /// `None` for a standard meta-schema, which the explanation passes over.
    target: Option<String>,
    /// See [`References::checker`].
    checker: Arc<jsonschema::Validator>,
}

impl<'i> Keyword<'i> for Reference {
    fn validate(&self, instance: &'i Value) -> Result<(), ValidationError<'i>> {
        match &self.target {
            Some(target) if !self.is_valid(instance) => Err(ValidationError::custom(format!("#{target}"))),
            _ => Ok(()),
        }
    }

    fn is_valid(&self, instance: &'i Value) -> bool {
        self.target.as_ref().is_none_or(|target| self.checker.is_valid(&json!({ target: instance })))
    }
}

impl Explainer {
    pub(super) fn new(schema: &Value, options: &ValidationOptions<'static>, references: &References) -> Option<Self> {
        let checker = Arc::new(references.checker(schema, options)?);
        let mut options = options.clone();
        for keyword in KEYWORDS {
            let checker = checker.clone();
            let references = references.clone();
            options = options.with_keyword(keyword, move |_, text, _| {
                let target = text.as_str().and_then(|text| references.target(text)).map(str::to_owned);
                Ok(Box::new(Reference { target, checker: checker.clone() }))
            });
        }
        options.build_map(schema).ok().map(Self)
    }

    /// The faults of `value`. None is a `Choice` or a `Reference`.
    pub(super) fn faults(&self, schema: &Value, value: &Value) -> Vec<Fault> {
        let walk = Walk { validators: &self.0, schema, value };
        let mut waiting = vec![Fault { at: String::new(), cause: Cause::Reference("#".into()) }];
        let mut followed = HashSet::new();
        let mut found = Vec::new();
        while let Some(fault) = waiting.pop() {
            let inner = match fault.cause {
                Cause::Reference(target) if followed.insert((target.clone(), fault.at.clone())) => {
                    walk.follow(&target, &fault.at)
                }
                Cause::Reference(_) => continue,
                Cause::Choice(branches) => {
                    let branches = branches.into_iter().map(|branch| walk.open(branch, &fault.at));
                    choose(branches.collect(), &fault.at)
                }
                _ => {
                    found.push(fault);
                    continue;
                }
            };
            waiting.extend(inner.into_iter().rev());
        }
        found
    }
}

struct Walk<'a> {
    validators: &'a ValidatorMap,
    schema: &'a Value,
    value: &'a Value,
}

impl Walk<'_> {
    /// The faults of the value's part `at` against the subschema `target`.
    fn follow(&self, target: &str, at: &str) -> Vec<Fault> {
        let (Some(validator), Some(part)) = (self.validators.get(target), self.value.pointer(at)) else {
            return Vec::new();
        };
        validator.iter_errors(part).flat_map(|error| Fault::all(&error, at, self.schema)).collect()
    }

    /// A branch's faults, with those behind its references to the same part of the value.
    fn open(&self, mut waiting: Vec<Fault>, at: &str) -> Vec<Fault> {
        let mut followed = HashSet::new();
        let mut faults = Vec::new();
        while let Some(fault) = waiting.pop() {
            match &fault.cause {
                Cause::Reference(target) if fault.at == at => {
                    if followed.insert(target.clone()) {
                        waiting.extend(self.follow(target, at));
                    }
                }
                _ => faults.push(fault),
            }
        }
        faults.reverse();
        faults
    }
}

/// For an `Option` or an enum at `at`: the faults of the one branch that was meant, or a fault that lists the choices.
fn choose(branches: Vec<Vec<Fault>>, at: &str) -> Vec<Fault> {
    let rules_out = |fault: &Fault| {
        tag_of(fault, at).is_some() || (fault.at == at && matches!(fault.cause, Cause::Type(_) | Cause::Values(_)))
    };
    let mut near: Vec<_> = branches.iter().filter(|branch| !branch.iter().any(rules_out)).collect();
    if near.len() > 1 {
        let is_inside = |fault: &Fault| match fault.cause {
            Cause::UnknownKey(_) => fault.parent_and_key().is_some_and(|(parent, _)| parent != at),
            _ => fault.at != at,
        };
        near.retain(|branch| branch.iter().all(is_inside));
    }
    if let [branch] = near[..] {
        return branch.clone();
    }
    let tags: Vec<_> = branches.iter().flatten().filter_map(|fault| Some((&fault.at, tag_of(fault, at)?))).collect();
    let Some((field, _)) = tags.first() else {
        return vec![Fault { at: at.into(), cause: Cause::Form(forms(&branches, at)) }];
    };
    let choices = tags.iter().filter(|(other, _)| other == field).map(|(_, tag)| (*tag).clone());
    vec![Fault { at: (*field).clone(), cause: Cause::Values(choices.collect()) }]
}

/// The constant that a field of the object at `at` should have been, if that is the fault.
fn tag_of<'a>(fault: &'a Fault, at: &str) -> Option<&'a Value> {
    match &fault.cause {
        Cause::Values(values) if values.len() == 1 && fault.parent_and_key()?.0 == at => values.first(),
        _ => None,
    }
}

/// Says what tells untagged branches apart: their values and keys, else their types.
fn forms(branches: &[Vec<Fault>], at: &str) -> String {
    let mut values = Vec::new();
    let mut keys = BTreeSet::new();
    let mut types = Vec::new();
    for fault in branches.iter().flatten().filter(|fault| fault.at == at) {
        match &fault.cause {
            Cause::Values(choices) => values.extend(choices.iter().cloned()),
            Cause::Type(names) if names.len() == 1 => types.push(names[0]),
            Cause::Missing(key) => keys.extend(key.as_str()),
            _ => {}
        }
    }
    let mut forms = Vec::new();
    if !values.is_empty() {
        forms.push(format!("one of {}", list(&values)));
    }
    if !keys.is_empty() {
        forms.push(format!("an object with the key `{}`", Vec::from_iter(keys).join("` or `")));
    }
    if forms.is_empty() && types.len() == branches.len() {
        types.sort_unstable();
        types.dedup();
        forms.push(format!("of type \"{}\"", types.join("\" or \"")));
    }
    match forms.is_empty() {
        true => "value has none of the allowed forms".into(),
        false => format!("value is not {}", forms.join(", or ")),
    }
}
