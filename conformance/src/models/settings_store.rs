//! The kit for [`SettingsStore`].

use futures_util::future::try_join_all;
use keelwork_core::model::Effort;
use keelwork_models::{Settings, SettingsStore};

use crate::Checked;
use crate::store::Store;

type Subject = dyn Store<dyn SettingsStore>;

kit! { $ settings_store_tests, models::settings_store::kit, dyn Store<dyn SettingsStore>;
    starts_unset: "Before the first save, nothing is set.",
    keeps_every_setting: "Each setting comes back as it was saved.",
    a_save_replaces_all: "What a save leaves unset is unset afterwards.",
    handles_see_each_others_saves: "A save is seen at once through a handle that has already loaded.",
    racing_saves_are_never_mixed: "A load during racing saves gives one whole save.",
}

/// Settings in which every field is set, and differs from that of another `number`.
fn numbered(number: u32) -> Settings {
    let mut settings = Settings::default();
    [settings.model, settings.code_model, settings.fast_model, settings.fallback_model] =
        ["general", "code", "fast", "é\"fallback"].map(|role| Some(format!("lab:{role}:{number}")));
    settings.effort = Some(Effort::High);
    settings.temperature = Some(f64::from(number) / 30.0);
    settings.max_output_tokens = Some(number);
    settings
}

async fn starts_unset(subject: &Subject) -> Checked {
    ensure_eq!(subject.open().await?.load().await?, Settings::default(), "the content of a new store");
    Ok(())
}

async fn keeps_every_setting(subject: &Subject) -> Checked {
    let store = subject.open().await?;
    store.save(numbered(7)).await?;
    ensure_eq!(store.load().await?, numbered(7), "what was loaded");
    Ok(())
}

async fn a_save_replaces_all(subject: &Subject) -> Checked {
    let store = subject.open().await?;
    store.save(numbered(1)).await?;
    store.save(Settings::default()).await?;
    ensure_eq!(store.load().await?, Settings::default(), "what was loaded");
    Ok(())
}

async fn handles_see_each_others_saves(subject: &Subject) -> Checked {
    let (writer, reader) = (subject.open().await?, subject.open().await?);
    reader.load().await?;
    writer.save(numbered(1)).await?;
    ensure_eq!(reader.load().await?.model, numbered(1).model, "the model that the other handle sees");
    Ok(())
}

async fn racing_saves_are_never_mixed(subject: &Subject) -> Checked {
    subject.open().await?.save(numbered(1)).await?;
    let racers = (2..12).map(|number| async move {
        let store = subject.open().await?;
        let before = store.load().await?;
        store.save(numbered(number)).await?;
        store.load().await.map(|after| [before, after])
    });
    for seen in try_join_all(racers).await?.into_iter().flatten() {
        ensure!((1..12).any(|number| seen == numbered(number)), "nobody saved {seen:?}");
    }
    Ok(())
}
