//! A download on stderr: its size first, then a bar on a terminal, or a line for each quarter elsewhere.

use std::io::{self, IsTerminal};

use keelwork::local::Download;

use crate::terminal::{Console, Tone};

const BAR_CELLS: usize = 25;

pub(super) struct Meter {
    console: Console,
    /// The model that is being downloaded, and how many of its steps have been shown.
    shown: Option<(String, u128)>,
}

impl Meter {
    pub(super) fn new() -> Self {
        Self { console: Console::new(false), shown: None }
    }

    pub(super) fn show(&mut self, download: &Download) {
        let Download { id, folder, total_bytes, done_bytes, damaged, .. } = download;
        let before = self.shown.take().filter(|(shown, _)| shown == id).map(|(_, step)| step);
        if before.is_none() {
            if let Some(path) = damaged {
                self.console.note(Tone::Warning, &format!("{} is damaged", path.display()));
            }
            let note = format!("downloading {id} once: {} into {}", size(*total_bytes), folder.display());
            self.console.note(Tone::Plain, &note);
        }
        if done_bytes == total_bytes {
            return self.console.note(Tone::Quiet, &format!("downloaded {}", size(*total_bytes)));
        }
        let is_watched = io::stderr().is_terminal();
        let part = |of| u128::from(*done_bytes) * of / u128::from(*total_bytes);
        let step = part(if is_watched { 500 } else { 4 });
        if before != Some(step) {
            let bar = "#".repeat(part(BAR_CELLS as u128) as usize);
            let line = format!("[{bar:.<BAR_CELLS$}] {}% {} of {}", part(100), size(*done_bytes), size(*total_bytes));
            if is_watched { self.console.show_passing(&line) } else { self.console.note(Tone::Quiet, &line) }
        }
        self.shown = Some((id.clone(), step));
    }
}

fn size(bytes: u64) -> String {
    match bytes as f64 {
        large @ 1e9.. => format!("{:.2} GB", large / 1e9),
        middling @ 1e6.. => format!("{:.0} MB", middling / 1e6),
        small => format!("{:.0} kB", small / 1e3),
    }
}
