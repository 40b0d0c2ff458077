//! Building HTML and XML so that text cannot become markup.

use std::fmt::{self, Display, Write};

/// Markup that is safe to put in a page. Only [`markup!`] makes it, from a literal and from values that it escapes.
#[derive(Clone, Default)]
pub(super) struct Markup(String);

/// A value as it goes into markup.
pub(super) trait Content {
    fn markup(&self) -> Markup;
}

impl Content for Markup {
    fn markup(&self) -> Markup {
        self.clone()
    }
}

impl<T: Display + ?Sized> Content for T {
    fn markup(&self) -> Markup {
        let mut safe = String::new();
        for character in self.to_string().chars() {
            match character {
                '&' | '<' | '>' | '"' | '\'' | '\r' => _ = write!(safe, "&#{};", u32::from(character)),
                '\n' | '\t' => safe.push(character),
                // XML cannot hold the first of these at all, and the others make text read in another order.
                '\0'..='\x1f'
                | '\x7f'..='\u{9f}'
                | '\u{fffe}'
                | '\u{ffff}'
                | '\u{202a}'..='\u{202e}'
                | '\u{2066}'..='\u{2069}' => {
                    safe.extend(character.escape_unicode());
                }
                _ => safe.push(character),
            }
        }
        Markup(safe)
    }
}

impl Markup {
    /// For [`markup!`], and for the project's own style sheet.
    pub(super) fn trusted(markup: fmt::Arguments<'_>) -> Self {
        Self(markup.to_string())
    }

    pub(super) fn into_string(self) -> String {
        self.0
    }
}

impl FromIterator<Markup> for Markup {
    fn from_iter<I: IntoIterator<Item = Self>>(pieces: I) -> Self {
        Self(pieces.into_iter().map(Self::into_string).collect())
    }
}

/// As `format!`, with each value escaped unless it is [`Markup`]. `concat!` keeps the literal from naming a variable.
macro_rules! markup {
    ($template:literal $(, $value:expr)* $(,)?) => {
        $crate::report::markup::Markup::trusted(format_args!(
            concat!($template) $(, $crate::report::markup::Content::markup(&$value).into_string())*
        ))
    };
}
pub(super) use markup;
