//! Where what a user has saved becomes text.

use std::borrow::Cow;

pub struct Decoded<'a> {
    /// Borrowed if, and only if, the bytes were sound UTF-8.
    pub text: Cow<'a, str>,
    /// Whether some bytes made no character, and U+FFFD stands for them.
    pub damaged: bool,
}

/// The text without its byte order mark. It is read as UTF-8 unless that mark says UTF-16, which Windows tools also save.
pub fn decode(saved: &(impl AsRef<[u8]> + ?Sized)) -> Decoded<'_> {
    let (text, _, damaged) = encoding_rs::UTF_8.decode(saved.as_ref());
    Decoded { text, damaged }
}

/// A regular expression whose text is fixed.
pub(crate) fn pattern(text: &str) -> regex::Regex {
    regex::Regex::new(text).expect("the pattern is valid")
}
