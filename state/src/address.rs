//! The names of resource instances.

use std::fmt;
use std::sync::Arc;

use derive_more::Display;
use kprov_lang::{Diagnostic, Str};

#[derive(Clone, Debug, Default, Display, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum InstanceKey {
    #[default]
    #[display("")]
    None,
    #[display("[{_0}]")]
    Index(u64),
    #[display("[{}]", kprov_lang::quote(_0))]
    Name(Str),
}

/// The module calls from the root down to one module instance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ModulePath(pub Arc<[(Str, InstanceKey)]>);

/// One resource instance, such as `module.cluster.lab_machine.node["cp1"]`.
#[derive(Clone, Debug, Display, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[display("{module}{}{kind}.{name}{key}", mode_prefix(*data, *ephemeral))]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    pub module: ModulePath,
    /// Whether it is a data source.
    pub data: bool,
    /// Whether it is an ephemeral resource, which is read as a data source is and never stored.
    pub ephemeral: bool,
    pub kind: Str,
    pub name: Str,
    pub key: InstanceKey,
}

/// What comes before the type in an address.
pub fn mode_prefix(data: bool, ephemeral: bool) -> &'static str {
    if ephemeral {
        "ephemeral."
    } else if data {
        "data."
    } else {
        ""
    }
}

impl ModulePath {
    pub fn child(&self, name: Str, key: InstanceKey) -> ModulePath {
        ModulePath(self.0.iter().cloned().chain([(name, key)]).collect())
    }

    /// As a user writes it, without the final dot.
    pub fn address(&self) -> String {
        self.to_string().trim_end_matches('.').into()
    }
}

/// Each call ends with a dot, so that the root prints as nothing.
impl fmt::Display for ModulePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, key)| write!(f, "module.{name}{key}."))
    }
}

impl std::str::FromStr for Address {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Address, Diagnostic> {
        Cursor(text.trim()).address().ok_or_else(|| {
            Diagnostic::error(format!("`{}` is not a resource address", text.escape_debug())).help(
                "write it as TYPE.NAME, TYPE.NAME[0] or module.NAME.TYPE.NAME[\"key\"], \
                 in single quotes so that the shell keeps the double ones",
            )
        })
    }
}

impl TryFrom<String> for Address {
    type Error = Diagnostic;

    fn try_from(text: String) -> Result<Address, Diagnostic> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> String {
        address.to_string()
    }
}

/// The text that is still to be parsed.
struct Cursor<'a>(&'a str);

impl Cursor<'_> {
    fn address(&mut self) -> Option<Address> {
        let mut calls = Vec::new();
        while self.eat("module.") {
            calls.push((self.name()?, self.key()?));
            self.expect(".")?;
        }
        let data = self.eat("data.");
        let kind = self.name()?;
        self.expect(".")?;
        let (name, key) = (self.name()?, self.key()?);
        self.0.is_empty().then(|| Address { module: ModulePath(calls.into()), data, ephemeral: false, kind, name, key })
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, prefix: &str) -> Option<()> {
        self.eat(prefix).then_some(())
    }

    fn take(&mut self, length: usize) -> Option<&str> {
        let (taken, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(taken)
    }

    fn name(&mut self) -> Option<Str> {
        let ends = |c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_' && c != '-';
        self.take(self.0.find(ends).unwrap_or(self.0.len())).filter(|name| !name.is_empty()).map(Str::from)
    }

    fn key(&mut self) -> Option<InstanceKey> {
        let key = if self.eat("[\"") {
            InstanceKey::Name(self.quoted()?.into())
        } else if self.eat("[") {
            InstanceKey::Index(self.take(self.0.find(|c: char| !c.is_ascii_digit())?)?.parse().ok()?)
        } else {
            return Some(InstanceKey::None);
        };
        self.expect("]").map(|()| key)
    }

    /// The rest of a string whose opening quote has been read.
    fn quoted(&mut self) -> Option<String> {
        let mut text = String::new();
        loop {
            if self.0.starts_with("$${") || self.0.starts_with("%%{") {
                self.take(1);
            }
            text.push(match self.character()? {
                '"' => return Some(text),
                '\\' => match self.character()? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'u' => self.code_point(4)?,
                    'U' => self.code_point(8)?,
                    c @ ('"' | '\\') => c,
                    _ => return None,
                },
                c => c,
            });
        }
    }

    fn character(&mut self) -> Option<char> {
        let c = self.0.chars().next()?;
        self.take(c.len_utf8()).map(|_| c)
    }

    fn code_point(&mut self, digits: usize) -> Option<char> {
        char::from_u32(u32::from_str_radix(self.take(digits)?, 16).ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_key_survives_printing_and_parsing() {
        let alphabet: Vec<char> = "a.[]\"\\$%{}\n\t\r\u{1b}\u{85}é😀 ".chars().collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String = (0..random.usize(..8)).map(|_| *random.choice(&alphabet).unwrap()).collect();
            let key = InstanceKey::Name(text.into());
            let module = ModulePath::default().child("a".into(), key.clone()).child("b".into(), InstanceKey::Index(7));
            let address =
                Address { module, data: random.bool(), ephemeral: false, kind: "t_x".into(), name: "data".into(), key };
            assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
        }
    }

    #[test]
    fn malformed_addresses_are_refused() {
        for text in
            ["", "a", "a.", "a.b.c", "a.b[", "a.b[cp1]", "a.b[-1]", "a.b[\"x]", "module.a", "data.a", "a.b[0][1]"]
        {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
