//! What is added to the code must be added to the pages.

use keelwork_reference::{Source, pages};

#[test]
fn code_kind_or_plugin_without_an_entry_is_refused() {
    let code = r#"
        fn fail() -> Error { Error::new("turn.brand_new", "") }
        fn fail_like_an_event() -> Error { Error::new("turn.started", "") }
        const KIND: &str = "memory.brand_new";
        impl Plugin for New {
            type Options = NewOptions;
            fn manifest(&self) -> Manifest { manifest!("brand-new") }
        }
        event_kinds! { stored { "turn.noted" => Noted(Arc<Noted>), } live {} }
        struct Noted { note: String }
        #[cfg(test)]
        mod tests { const UNSHIPPED: &str = "only.tested"; }
    "#;
    let mut source = Source::read().unwrap();
    source.add("crates/core/src/new.rs", code).unwrap();
    let error = pages(&source).unwrap_err().to_string();
    let faults: Vec<_> = error.lines().collect();
    let expected = [
        "`memory.brand_new` in crates/core/src/new.rs has no entry",
        "the error code `turn.brand_new`",
        "the error code `turn.started`",
        "the field `note` of `turn.noted` has no meaning",
        "the plugin `brand-new` has options",
        "The catalogue is in",
    ];
    assert_eq!(faults.len(), expected.len(), "{error}");
    assert!(faults.iter().zip(expected).all(|(fault, start)| fault.starts_with(start)), "{error}");
}

#[test]
fn entry_that_the_code_no_longer_has_is_refused() {
    let error = pages(&Source::default()).unwrap_err().to_string();
    for name in ["turn.busy", "skills.loaded"] {
        assert!(error.contains(&format!("`{name}` is in the catalogue, and no longer in the code")), "{error}");
    }
}
