//! The kit for [`ModelCatalog`].

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use keelwork_models::{Modality, ModelCatalog, ModelInfo};

use crate::Checked;
use crate::store::Store;

type Subject = dyn Store<dyn ModelCatalog>;

kit! { $ model_catalog_tests, models::catalog::kit, dyn Store<dyn ModelCatalog>;
    starts_empty: "A new catalog has no entry.",
    keeps_every_fact: "Facts come back as they were put, and what is unknown stays unknown.",
    a_put_replaces_only_what_it_names: "A put replaces the entries of its names, and leaves the others.",
    handles_see_each_others_puts: "A put is seen at once through a handle that has already read.",
    racing_puts_lose_nothing: "Puts of different models through different handles are all kept.",
}

fn windows<const N: usize>(entries: [(&str, u32); N]) -> BTreeMap<String, ModelInfo> {
    entries.into_iter().map(|(name, tokens)| (name.into(), ModelInfo::with_context_window(tokens))).collect()
}

async fn starts_empty(subject: &Subject) -> Checked {
    ensure_eq!(subject.open().await?.all().await?, windows([]), "the content of a new catalog");
    Ok(())
}

async fn keeps_every_fact(subject: &Subject) -> Checked {
    let mut known = ModelInfo::with_context_window(u32::MAX);
    (known.max_output_tokens, known.modalities) = (Some(8192), Some(vec![Modality::Text, Modality::Image]));
    let given = BTreeMap::from([("lab:vendor/Model-1.5:8b".into(), known), ("lab:日本".into(), ModelInfo::default())]);
    let catalog = subject.open().await?;
    catalog.put(given.clone()).await?;
    ensure_eq!(catalog.all().await?, given, "the content");
    Ok(())
}

async fn a_put_replaces_only_what_it_names(subject: &Subject) -> Checked {
    let catalog = subject.open().await?;
    catalog.put(windows([("lab:a", 1), ("lab:b", 2)])).await?;
    catalog.put(windows([("lab:b", 3)])).await?;
    ensure_eq!(catalog.all().await?, windows([("lab:a", 1), ("lab:b", 3)]), "the content");
    Ok(())
}

async fn handles_see_each_others_puts(subject: &Subject) -> Checked {
    let (writer, reader) = (subject.open().await?, subject.open().await?);
    reader.all().await?;
    writer.put(windows([("lab:a", 1)])).await?;
    ensure_eq!(reader.all().await?, windows([("lab:a", 1)]), "what the other handle sees");
    Ok(())
}

async fn racing_puts_lose_nothing(subject: &Subject) -> Checked {
    let racers =
        (0..12).map(|place| async move { subject.open().await?.put(windows([(&format!("lab:{place}"), 1)])).await });
    try_join_all(racers).await?;
    ensure_eq!(subject.open().await?.all().await?.len(), 12, "the number of entries");
    Ok(())
}
