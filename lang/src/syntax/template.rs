//! Reads quoted strings, heredocs and template files.

use std::ops::Range;
use std::sync::Arc;

use super::lexer::Tag;
use super::lower::Lowering;
use super::tree::{Form, Loop, Node, Parsed, Tree};
use crate::limits::{self, NESTING};
use crate::{Diagnostic, Span, Value};

enum Piece {
    Text(String),
    /// An interpolation or directive, by its opening token.
    Sequence(usize),
}

type Pieces = std::vec::IntoIter<Piece>;

impl Lowering<'_> {
    /// The quoted string or heredoc that opens at a token.
    pub fn string(&mut self, open: usize) -> Parsed {
        let token = self.tokens.list[open];
        let mut pieces = self.pieces(open + 1..token.partner, token.tag == Tag::Quote)?;
        if self.tokens.spelling(open).starts_with("<<-") {
            remove_indentation(&mut pieces);
        }
        self.template(pieces, self.tokens.span(token.start..self.tokens.list[token.partner].end))
    }

    pub fn template_file(&mut self) -> Parsed {
        let pieces = self.pieces(0..self.tokens.list.len(), false)?;
        self.template(pieces, self.tokens.span(0..self.tokens.text.len()))
    }

    /// A `~` strips white space from the one piece beside it, and so from one line at most.
    fn pieces(&self, range: Range<usize>, quoted: bool) -> Parsed<Vec<Piece>> {
        let mut pieces = Vec::new();
        let mut at = range.start;
        while at < range.end {
            let token = self.tokens.list[at];
            if token.tag == Tag::Text {
                let mut text = self.unescape(at, quoted)?;
                let follows_sequence = at > range.start && self.tokens.list[at - 1].tag == Tag::Close;
                if follows_sequence && self.tokens.spelling(at - 1) == "~}" {
                    text = text.trim_start().into();
                }
                pieces.push(Piece::Text(text));
            } else {
                let strips = self.tokens.spelling(at).ends_with('~');
                if let Some(Piece::Text(before)) = pieces.last_mut().filter(|_| strips) {
                    before.truncate(before.trim_end().len());
                }
                pieces.push(Piece::Sequence(at));
            }
            at = token.partner + 1;
        }
        Ok(pieces)
    }

    fn unescape(&self, at: usize, quoted: bool) -> Parsed<String> {
        let mut rest = self.tokens.spelling(at);
        let mut out = String::with_capacity(rest.len());
        while let Some(special) = rest.bytes().position(|b| b == b'$' || b == b'%' || (quoted && b == b'\\')) {
            out.push_str(&rest[..special]);
            rest = &rest[special..];
            let code = |digits: usize| {
                let hex = rest.get(2..2 + digits).filter(|hex| hex.bytes().all(|b| b.is_ascii_hexdigit()))?;
                Some((char::from_u32(u32::from_str_radix(hex, 16).ok()?)?, 2 + digits))
            };
            let read = match *rest.as_bytes() {
                [b'\\', b'n', ..] => Some(('\n', 2)),
                [b'\\', b'r', ..] => Some(('\r', 2)),
                [b'\\', b't', ..] => Some(('\t', 2)),
                [b'\\', same @ (b'"' | b'\\'), ..] => Some((same.into(), 2)),
                [b'\\', b'u', ..] => code(4),
                [b'\\', b'U', ..] => code(8),
                [b'\\', ..] | [] => None,
                [sigil, again, b'{', ..] if sigil == again => Some((sigil.into(), 2)),
                [sigil, ..] => Some((sigil.into(), 1)),
            };
            let Some((c, length)) = read else {
                let start = self.tokens.list[at].end - rest.len();
                return Err(Diagnostic::error("this is not an escape sequence")
                    .at(&self.tokens.span(start..start + rest.ceil_char_boundary(2)))
                    .help(r#"the escapes are \n, \r, \t, \", \\, \uNNNN and \UNNNNNNNN; for a backslash write \\"#));
            };
            out.push(c);
            rest = &rest[length..];
        }
        Ok(out + rest)
    }

    fn template(&mut self, pieces: Vec<Piece>, span: Span) -> Parsed {
        // A lone interpolation keeps the type of its value.
        if let [Piece::Sequence(open)] = pieces[..]
            && self.tokens.list[open].tag == Tag::Interpolation
        {
            return self.expression_in(open + 1..self.tokens.list[open].partner);
        }
        match self.parts(&mut pieces.into_iter(), &span, 0)? {
            (tree, None) => Ok(tree),
            (_, Some(word)) => {
                Err(self.tokens.error(word, format!("this `{}` has no directive to end", self.tokens.spelling(word))))
            }
        }
    }

    /// Reads as far as an `else`, `endif` or `endfor`, and gives that word's token too.
    fn parts(&mut self, pieces: &mut Pieces, span: &Span, depth: usize) -> Parsed<(Tree, Option<usize>)> {
        let literal = |text: &str| Node::tree(span.clone(), Form::Literal(Value::text(text)));
        let (mut parts, mut text, mut end) = (Vec::new(), String::new(), None);
        while let Some(piece) = pieces.next() {
            let open = match piece {
                Piece::Text(more) => {
                    text.push_str(&more);
                    continue;
                }
                Piece::Sequence(open) => open,
            };
            let (word, close) = (self.tokens.skip_trivia(open + 1), self.tokens.list[open].partner);
            let part = match self.tokens.spelling(word) {
                _ if self.tokens.list[open].tag == Tag::Interpolation => self.expression_in(open + 1..close)?,
                "else" | "endif" | "endfor" if self.tokens.skip_trivia(word + 1) == close => {
                    end = Some(word);
                    break;
                }
                _ if depth >= NESTING => return Err(limits::too_deep(&self.tokens.token_span(word))),
                "if" => limits::deeper(|| self.if_directive(word, close, pieces, depth + 1))?,
                "for" => limits::deeper(|| self.for_directive(word, close, pieces, depth + 1))?,
                _ => {
                    let error = self.tokens.error(word, "expected `if`, `for`, or a lone `else`, `endif` or `endfor`");
                    return Err(error.help("for a literal `%{`, write `%%{`"));
                }
            };
            if !text.is_empty() {
                parts.push(literal(&std::mem::take(&mut text)));
            }
            parts.push(part);
        }
        if parts.is_empty() {
            return Ok((literal(&text), end));
        }
        parts.push(literal(&text));
        Ok((Node::tree(span.clone(), Form::Template(parts)), end))
    }

    fn expect_end(&self, word: usize, end: Option<usize>) -> Parsed<()> {
        let name = self.tokens.spelling(word);
        match end {
            Some(end) if self.tokens.spelling(end).strip_prefix("end") == Some(name) => Ok(()),
            Some(end) => Err(self.tokens.error(end, format!("expected `end{name}` here"))),
            None => Err(self.tokens.error(word, format!("this `{name}` has no `%{{ end{name} }}`"))),
        }
    }

    fn if_directive(&mut self, word: usize, close: usize, pieces: &mut Pieces, depth: usize) -> Parsed {
        let span = self.tokens.token_span(word);
        let condition = self.expression_in(word + 1..close)?;
        let (then, mut end) = self.parts(pieces, &span, depth)?;
        let mut otherwise = Node::tree(span.clone(), Form::Literal("".into()));
        if end.is_some_and(|end| self.tokens.spelling(end) == "else") {
            (otherwise, end) = self.parts(pieces, &span, depth)?;
        }
        self.expect_end(word, end)?;
        Ok(Node::tree(span, Form::Conditional { condition, then, otherwise }))
    }

    fn for_directive(&mut self, word: usize, close: usize, pieces: &mut Pieces, depth: usize) -> Parsed {
        let (tokens, span) = (self.tokens, self.tokens.token_span(word));
        let header: Vec<usize> = (word + 1..close).filter(|at| tokens.skip_trivia(*at) == *at).take(4).collect();
        let is_name = |at: usize| tokens.list[at].tag == Tag::Name;
        let (key, value, keyword) = match header[..] {
            [key, comma, value, keyword] if is_name(key) && tokens.spelling(comma) == "," => {
                (tokens.spelling(key), value, keyword)
            }
            [value, keyword, ..] => ("", value, keyword),
            _ => ("", word, word),
        };
        if !is_name(value) || tokens.spelling(keyword) != "in" {
            return Err(tokens.error(word, "expected `for name in collection` or `for key, value in collection`"));
        }
        let collection = self.expression_in(keyword + 1..close)?;
        self.names.locals.extend([key.into(), tokens.spelling(value).into()]);
        let (value, end) = self.parts(pieces, &span, depth)?;
        self.names.locals.truncate(self.names.locals.len() - 2);
        self.expect_end(word, end)?;
        let each = Form::For(Arc::new(Loop { collection, key: None, value, condition: None, grouped: false }));
        Ok(Node::tree(span.clone(), Form::Join(Node::tree(span, each))))
    }
}

/// Removes from each line the indentation that all have. Blank lines neither count nor change, and
/// a line whose line break a `~` stripped runs on into the next.
fn remove_indentation(pieces: &mut [Piece]) {
    let (mut least, mut at_line_start) = (usize::MAX, true);
    let mut indented = Vec::new();
    for piece in pieces {
        let starts_line =
            std::mem::replace(&mut at_line_start, matches!(piece, Piece::Text(text) if text.ends_with('\n')));
        match piece {
            _ if !starts_line => {}
            Piece::Sequence(_) => least = 0,
            Piece::Text(text) if at_line_start && text.trim().is_empty() => {}
            Piece::Text(text) => {
                least = least.min(text.chars().take_while(|c| c.is_whitespace()).count());
                indented.push(text);
            }
        }
    }
    for text in indented {
        text.drain(..text.chars().take(least).map(char::len_utf8).sum::<usize>());
    }
}
