//! Source text as tokens, with each bracket, quote and directive matched to its end.

use std::ops::Range;
use std::sync::Arc;

use super::tree::Parsed;
use crate::budget::{self, TOKEN};
use crate::limits::{self, NESTING};
use crate::{Diagnostic, SourceFile, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tag {
    Name,
    Number,
    Symbol,
    Newline,
    Comment,
    /// `(`, `[` or `{`.
    Bracket,
    Quote,
    /// From `<<` to the end of its line.
    Heredoc,
    /// `${`, with any `~`.
    Interpolation,
    /// `%{`, with any `~`.
    Directive,
    /// The end of any of the five above.
    Close,
    /// Literal text in a template: at most one line, with its line ending.
    Text,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub tag: Tag,
    pub start: usize,
    pub end: usize,
    /// The index of the token that closes this one or that this one closes; else its own.
    pub partner: usize,
}

/// A text and its tokens.
pub(super) struct Tokens<'a> {
    pub text: &'a str,
    pub list: Vec<Token>,
    pub file: &'a Arc<SourceFile>,
    /// Where `text` was written in the file, if it isn't the file's own text.
    pub place: Option<Range<usize>>,
}

pub(crate) fn is_identifier(text: &str) -> bool {
    text.starts_with(starts_name) && text.chars().all(continues_name)
}

fn starts_name(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

fn continues_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-' || (!c.is_ascii() && unicode_normalization::char::is_combining_mark(c))
}

impl<'a> Tokens<'a> {
    /// Reads code, or with `template` the text of a template file.
    pub fn read(file: &'a Arc<SourceFile>, text: &'a str, place: Option<Range<usize>>, template: bool) -> Parsed<Self> {
        let mut lexer = Lexer { out: Tokens { text, list: Vec::new(), file, place }, at: 0, open: Vec::new() };
        while lexer.at < text.len() {
            match lexer.open.last().map(|at| lexer.out.list[*at]) {
                Some(Token { tag: Tag::Quote, .. }) => lexer.quoted()?,
                Some(opener @ Token { tag: Tag::Heredoc, .. }) => lexer.heredoc(opener)?,
                None if template => lexer.template(false)?,
                opener => lexer.code(opener)?,
            }
        }
        match lexer.open.last() {
            Some(at) => Err(lexer.unclosed(*at)),
            None => Ok(lexer.out),
        }
    }

    /// The text of a token; nothing past the last.
    pub fn spelling(&self, at: usize) -> &'a str {
        self.list.get(at).map_or("", |token| &self.text[token.start..token.end])
    }

    /// The index of the first token that starts at or after a byte.
    pub fn index_at(&self, byte: usize) -> usize {
        self.list.partition_point(|token| token.start < byte)
    }

    /// The index of the first token from `at` that is neither a comment nor a line ending.
    pub fn skip_trivia(&self, at: usize) -> usize {
        at + self.list.iter().skip(at).take_while(|token| matches!(token.tag, Tag::Newline | Tag::Comment)).count()
    }

    pub fn span(&self, bytes: Range<usize>) -> Span {
        let bytes = match &self.place {
            None => bytes,
            Some(place) if place.len() == self.text.len() => place.start + bytes.start..place.start + bytes.end,
            Some(place) => place.clone(),
        };
        Span::new(self.file, bytes)
    }

    /// The span of a token; past the last, the end of the text.
    pub fn token_span(&self, at: usize) -> Span {
        let end = || self.text.trim_end().len();
        self.span(self.list.get(at).map_or_else(|| end()..end(), |token| token.start..token.end))
    }

    pub fn error(&self, at: usize, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(message).at(&self.token_span(at))
    }
}

struct Lexer<'a> {
    out: Tokens<'a>,
    at: usize,
    open: Vec<usize>,
}

impl<'a> Lexer<'a> {
    fn rest(&self) -> &'a str {
        &self.out.text[self.at..]
    }

    fn error(&self, length: usize, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(message).at(&self.out.span(self.at..self.at + length))
    }

    fn unclosed(&self, at: usize) -> Diagnostic {
        let opener = self.out.spelling(at).trim_end();
        match self.out.list[at].tag {
            Tag::Quote => (self.out.error(at, "this string has no closing quote on its line"))
                .help("write a line break as \\n, or use a heredoc (<<EOT)"),
            Tag::Heredoc => (self.out.error(at, "this heredoc never ends"))
                .help(format!("end it with `{}` on a line of its own", marker(opener))),
            _ => self.out.error(at, format!("this `{opener}` is never closed")),
        }
    }

    fn push(&mut self, tag: Tag, length: usize) -> Result<(), Diagnostic> {
        let index = self.out.list.len();
        budget::made(TOKEN);
        if index % 1024 == 1023 {
            let needed = budget::HELD.check(budget::held().max(index * TOKEN));
            needed.map_err(|error| error.at(&self.out.span(self.at..self.at + length)))?;
        }
        let mut partner = index;
        match tag {
            Tag::Bracket | Tag::Quote | Tag::Heredoc | Tag::Interpolation | Tag::Directive => {
                if self.open.len() >= NESTING {
                    return Err(limits::too_deep(&self.out.span(self.at..self.at + length)));
                }
                self.open.push(index);
            }
            Tag::Close => {
                partner = self.open.pop().unwrap_or(index);
                self.out.list[partner].partner = index;
            }
            _ => {}
        }
        self.out.list.push(Token { tag, start: self.at, end: self.at + length, partner });
        self.at += length;
        Ok(())
    }

    fn code(&mut self, opener: Option<Token>) -> Result<(), Diagnostic> {
        let rest = self.rest();
        let line = || rest.lines().next().unwrap_or_default();
        let in_sequence = opener.is_some_and(|opener| opener.tag != Tag::Bracket);
        match rest.as_bytes() {
            [b' ' | b'\t', ..] => {
                self.at += 1;
                Ok(())
            }
            [b'\n', ..] => self.push(Tag::Newline, 1),
            [b'\r', b'\n', ..] => self.push(Tag::Newline, 2),
            // Otherwise a file whose lines end in CR alone could be one comment, and so declare nothing.
            [b'#', ..] | [b'/', b'/', ..] => self.push(Tag::Comment, rest.find(['\r', '\n']).unwrap_or(rest.len())),
            [b'/', b'*', ..] => match rest[2..].find("*/") {
                Some(length) => self.push(Tag::Comment, length + 4),
                None => Err(self.error(2, "this comment is never closed with `*/`")),
            },
            [b'"', ..] => self.push(Tag::Quote, 1),
            [b'<', b'<', ..] => match rest.find('\n') {
                Some(end) if is_identifier(marker(line())) => self.push(Tag::Heredoc, end + 1),
                _ => Err(self.error(2, "a heredoc starts with a name and then a new line, as in `<<EOT`")),
            },
            [b'(' | b'[' | b'{', ..] => self.push(Tag::Bracket, 1),
            [b'~', b'}', ..] if in_sequence => self.push(Tag::Close, 2),
            [b'}', ..] if in_sequence => self.push(Tag::Close, 1),
            [closer @ (b')' | b']' | b'}'), ..] => {
                let unmatched = || self.error(1, format!("this `{}` matches no opening bracket", &rest[..1]));
                let Some(opener) = opener else { return Err(unmatched()) };
                match (self.out.text.as_bytes()[opener.start], closer) {
                    (b'(', b')') | (b'[', b']') | (b'{', b'}') => self.push(Tag::Close, 1),
                    _ => Err(unmatched().related(&self.out.span(opener.start..opener.end), "this is still open")),
                }
            }
            [b'0'..=b'9', ..] => self.push(Tag::Number, number_length(rest.as_bytes())),
            [b'.', b'.', b'.', ..] => self.push(Tag::Symbol, 3),
            [b'=' | b'!' | b'<' | b'>', b'=', ..] | [b'=', b'>', ..] => self.push(Tag::Symbol, 2),
            [first @ (b'&' | b'|' | b':'), second, ..] if first == second => self.push(Tag::Symbol, 2),
            [symbol, ..] if b"+-*/%<>=!?:.,".contains(symbol) => self.push(Tag::Symbol, 1),
            _ if rest.starts_with(starts_name) => {
                self.push(Tag::Name, rest.find(|c| !continues_name(c)).unwrap_or(rest.len()))
            }
            _ => {
                let c = rest.chars().next().unwrap_or_default();
                let error = self.error(c.len_utf8(), format!("the character {c:?} has no meaning here"));
                Err(match c {
                    '\'' | '`' | '“' | '”' | '‘' | '’' => error.help("strings take plain double quotes"),
                    ';' => error.help("put each argument on a line of its own"),
                    '$' => error.help("`${…}` belongs in strings; elsewhere write the expression itself"),
                    '\r' => error.help("save the file with LF or CRLF line endings"),
                    _ if c.is_whitespace() => error.help("replace it with a plain space"),
                    _ => error,
                })
            }
        }
    }

    fn quoted(&mut self) -> Result<(), Diagnostic> {
        match self.rest().as_bytes()[0] {
            b'"' => self.push(Tag::Close, 1),
            b'\r' | b'\n' => Err(self.unclosed(self.open[self.open.len() - 1])),
            _ => self.template(true),
        }
    }

    fn heredoc(&mut self, opener: Token) -> Result<(), Diagnostic> {
        if self.out.text[..self.at].ends_with('\n') {
            let line = self.rest().lines().next().unwrap_or_default();
            if line.trim() == marker(self.out.text[opener.start..opener.end].trim_end()) {
                return self.push(Tag::Close, line.len());
            }
        }
        self.template(false)
    }

    fn template(&mut self, quoted: bool) -> Result<(), Diagnostic> {
        let rest = self.rest().as_bytes();
        let mut length = 0;
        loop {
            length += match rest[length..] {
                [sigil @ (b'$' | b'%'), b'{', ..] if length == 0 => {
                    let tag = if sigil == b'$' { Tag::Interpolation } else { Tag::Directive };
                    return self.push(tag, 2 + usize::from(rest.get(2) == Some(&b'~')));
                }
                [] | [b'$' | b'%', b'{', ..] => break,
                [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => 3,
                [b'"' | b'\r' | b'\n', ..] if quoted => break,
                [b'\\', b'"' | b'\\', ..] if quoted => 2,
                [b'\n', ..] => return self.push(Tag::Text, length + 1),
                _ => 1,
            };
        }
        self.push(Tag::Text, length)
    }
}

/// `EOT` in `<<-EOT`.
fn marker(opener: &str) -> &str {
    opener[2..].strip_prefix('-').unwrap_or(&opener[2..])
}

fn number_length(bytes: &[u8]) -> usize {
    let mut length = 0;
    loop {
        length += match bytes[length..] {
            [b'0'..=b'9', ..] => 1,
            [b'.' | b'e' | b'E', b'0'..=b'9', ..] | [b'.', b'e' | b'E', b'0'..=b'9', ..] => 2,
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => 3,
            _ => return length,
        };
    }
}
