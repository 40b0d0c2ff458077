//! The page of error codes.

use crate::{catalogue::Catalogue, markdown::table};

pub(crate) fn page(catalogue: &Catalogue) -> String {
    let mut page = include_str!("../catalogue/errors.md").to_owned();
    for (first, codes) in &catalogue.errors {
        let rows = codes.iter().map(|(rest, meaning)| [format!("`{first}.{rest}`"), meaning.clone()]);
        page += &format!("\n## `{first}`\n\n{}", table(["Code", "Meaning"], rows));
    }
    page
}
