//! How state is written down. These structs are promises: old files must keep loading.

pub mod journal;
mod object;
pub mod sealed;
pub mod snapshot;
mod value;

use std::borrow::Cow;

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
pub use value::TypedValue;

/// A kind of JSON file. Every one has `format` and `version` at its top level.
pub struct Format {
    pub name: &'static str,
    /// The newest. It reads every one from 1.
    pub version: u64,
    /// Completes "it is not".
    pub noun: &'static str,
}

/// The error of a file that need not be damaged: another key or another program may open it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Intact(pub String);

#[derive(Deserialize)]
struct Header {
    format: Option<String>,
    version: Option<u64>,
}

impl Format {
    pub fn parse<'a, T: Deserialize<'a>>(&self, bytes: &'a [u8]) -> Result<T> {
        let header: Header = parse(bytes)?;
        if header.format.as_deref() != Some(self.name) {
            let problem = format!("it is not {}", self.noun);
            return Err(if header.version.is_some() { Intact(problem).into() } else { anyhow!(problem) });
        }
        match header.version {
            Some(version) if (1..=self.version).contains(&version) => parse(bytes),
            Some(newer) if newer > self.version => {
                let ours = self.version;
                let problem = format!("a newer kprov wrote it in format {newer}, and this one reads {ours}");
                bail!(Intact(problem + "; upgrade kprov"))
            }
            _ => bail!("it has no valid format version"),
        }
    }
}

/// Whether a snapshot or a journal is in plain text, even if it is too damaged to parse.
pub fn shows_objects(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    ["\"outputs\"", "\"records\"", "\"attributes\""].iter().any(|key| text.contains(key))
}

/// Its error says where the JSON is wrong without quoting it, as serde's own may: state holds secrets.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    // State is only ever UTF-8. Anything else goes to the parser as it is, which says where the fault is.
    let json = if let Cow::Borrowed(text) = kprov_lang::decode(json).text { text.as_bytes() } else { json };
    serde_json::from_slice(json).map_err(|error| {
        let problem = if error.is_eof() { "it ends early" } else { "unexpected content" };
        anyhow!("it is damaged: {problem} at line {}, column {}", error.line(), error.column())
    })
}
