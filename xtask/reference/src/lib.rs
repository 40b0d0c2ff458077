//! What a release freezes: the pages in docs/reference, and databases with every kind of event.
//!
//! Each database was copied while a turn ran, and holds a waiting approval, an unknown call, a suspended task and a
//! paused guided task. The tests open a copy, read every event and blob, and continue each conversation, the tasks and
//! the wallet.

mod catalogue;
mod errors;
mod events;
pub mod fixture;
mod markdown;
mod options;
mod source;

use std::collections::BTreeMap;

use catalogue::Catalogue;
pub use source::Source;

/// A result whose error is only shown to a person.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The reference pages, by file name. It fails with each thing that the code has and they would leave unexplained.
pub fn pages(source: &Source) -> Result<BTreeMap<&'static str, String>> {
    let catalogue = Catalogue::read()?;
    let mut faults = catalogue.faults(source);
    let pages = [
        ("errors.md", errors::page(&catalogue)),
        ("events.md", events::page(&events::kinds(source, &catalogue, &mut faults))),
        ("options.md", options::page(source, &mut faults)),
    ];
    if !faults.is_empty() {
        return Err(format!("{}\nThe catalogue is in xtask/reference/catalogue.", faults.join("\n")).into());
    }
    Ok(pages.map(|(name, page)| (name, format!("{}\n\n{}\n", markdown::NOTICE, page.trim_end()))).into())
}

/// Every kind of stored event, with the names of its fields.
pub fn stored_kinds(source: &Source) -> Result<BTreeMap<String, Vec<String>>> {
    let kinds = events::kinds(source, &Catalogue::read()?, &mut Vec::new()).into_iter();
    let stored = kinds.filter(|kind| kind.group != events::Group::Live);
    Ok(stored.map(|kind| (kind.name, kind.fields.into_iter().map(|field| field.name).collect())).collect())
}
