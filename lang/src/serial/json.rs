//! JSON text. serde_json would round large numbers and forget where each value was written.

use std::ops::Range;

use crate::budget::{COLLECTION, VALUE};
use crate::limits::{VALUE_DEPTH, deeper};
use crate::{Number, Str, Value};

#[derive(Debug)]
pub(crate) struct Json {
    pub bytes: Range<usize>,
    pub kind: JsonKind,
}

#[derive(Debug)]
pub(crate) enum JsonKind {
    Scalar(Value),
    Array(Vec<Json>),
    /// In the order written, repeats included.
    Object(Vec<Member>),
}

#[derive(Debug)]
pub(crate) struct Member {
    pub name: Str,
    pub name_bytes: Range<usize>,
    pub value: Json,
}

/// It never quotes the text, which may be secret.
#[derive(Debug, thiserror::Error)]
#[error("invalid JSON on line {line}: {problem}")]
pub struct JsonError {
    pub line: usize,
    pub offset: usize,
    pub problem: String,
}

type Read<T> = Result<T, JsonError>;

impl Json {
    /// About the most memory that reading a text takes. Each value follows a comma or a bracket, and is held three
    /// times on the way.
    pub fn memory(text: &str) -> usize {
        let count = |c: char| text.matches(c).count();
        3 * (VALUE * count(',') + COLLECTION * (count('[') + count('{')))
    }

    pub fn parse(text: &str) -> Read<Json> {
        let mut reader = Reader { text, at: 0 };
        let json = reader.value(0)?;
        if reader.peek().is_some() { Err(reader.error("expected the end of the text")) } else { Ok(json) }
    }

    /// The value that starts at a byte of a longer text.
    pub fn parse_at(text: &str, at: usize) -> Read<Json> {
        Reader { text, at }.value(0)
    }

    pub fn to_value(&self) -> Value {
        match &self.kind {
            JsonKind::Scalar(value) => value.clone(),
            JsonKind::Array(items) => Value::tuple(items.iter().map(Json::to_value)),
            JsonKind::Object(members) => Value::object(members.iter().map(|m| (m.name.clone(), m.value.to_value()))),
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
}

impl Reader<'_> {
    fn error(&self, problem: impl Into<String>) -> JsonError {
        let line = self.text.bytes().take(self.at).filter(|b| *b == b'\n').count() + 1;
        JsonError { line, offset: self.at, problem: problem.into() }
    }

    /// The next byte that isn't white space.
    fn peek(&mut self) -> Option<u8> {
        let bytes = self.text.as_bytes();
        while matches!(bytes.get(self.at), Some(b' ' | b'\t' | b'\r' | b'\n')) {
            self.at += 1;
        }
        bytes.get(self.at).copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn value(&mut self, depth: usize) -> Read<Json> {
        let first = self.peek();
        let start = self.at;
        let kind = match first {
            // State wraps a few levels of its own around the deepest value.
            Some(b'[' | b'{') if depth >= 2 * VALUE_DEPTH => {
                return Err(self.error(format!("this is past the limit of {VALUE_DEPTH} levels of nesting")));
            }
            Some(b'[') => JsonKind::Array(self.separated(b']', |reader| reader.value(depth + 1))?),
            Some(b'{') => JsonKind::Object(self.separated(b'}', |reader| reader.member(depth + 1))?),
            Some(b'"') => JsonKind::Scalar(self.string()?.into()),
            _ => JsonKind::Scalar(self.word()?),
        };
        Ok(Json { bytes: start..self.at, kind })
    }

    fn separated<T>(&mut self, close: u8, item: impl Fn(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        self.at += 1;
        let mut items = Vec::new();
        deeper(|| {
            while !self.eat(close) {
                if !items.is_empty() && !self.eat(b',') {
                    return Err(self.error(format!("expected `,` or `{}`", char::from(close))));
                }
                items.push(item(self)?);
            }
            Ok(items)
        })
    }

    fn member(&mut self, depth: usize) -> Read<Member> {
        if self.peek() != Some(b'"') {
            return Err(self.error("expected a name in double quotes"));
        }
        let start = self.at;
        let name = self.string()?;
        let name_bytes = start..self.at;
        if !self.eat(b':') {
            return Err(self.error("expected `:`"));
        }
        Ok(Member { name, name_bytes, value: self.value(depth)? })
    }

    fn string(&mut self) -> Read<Str> {
        let (bytes, start) = (self.text.as_bytes(), self.at);
        let (mut end, mut escaped) = (start + 1, false);
        loop {
            match bytes.get(end) {
                Some(b'"') => break,
                Some(b'\\') => (end, escaped) = (end + 2, true),
                None | Some(..0x20) => return Err(self.error("this string has no closing quote on its line")),
                Some(_) => end += 1,
            }
        }
        let text = match escaped {
            false => self.text[start + 1..end].into(),
            true => serde_json::from_str::<String>(&self.text[start..=end])
                .map_err(|_| self.error("this string has an invalid escape"))?
                .into(),
        };
        self.at = end + 1;
        Ok(text)
    }

    fn word(&mut self) -> Read<Value> {
        let rest = &self.text[self.at..];
        let word = &rest[..rest.bytes().take_while(|b| b.is_ascii_alphanumeric() || b"+-.".contains(b)).count()];
        let value = match word {
            "null" => Value::null(),
            "true" => true.into(),
            "false" => false.into(),
            _ if serde_json::from_str::<serde::de::IgnoredAny>(word).is_err() => {
                return Err(self.error("expected a value"));
            }
            _ => Number::read(word).map_err(|error| self.error(error.to_string()))?.into(),
        };
        self.at += word.len();
        Ok(value)
    }
}
