//! Takes arguments and nested blocks out of a body, and refuses whatever is left.

use crate::common::*;

pub(super) struct Reader {
    body: Body,
    kind: Str,
    span: Span,
    asked: Vec<&'static str>,
}

impl Reader {
    pub fn new(block: Block) -> Reader {
        Reader { body: block.body, kind: block.kind, span: block.span, asked: Vec::new() }
    }

    pub fn take(&mut self, name: &'static str) -> Option<Expr> {
        self.asked.push(name);
        let at = self.body.attributes.iter().position(|a| &*a.name == name)?;
        Some(self.body.attributes.remove(at).expr)
    }

    pub fn require(&mut self, name: &'static str) -> Result<Expr, Diagnostic> {
        self.take(name).ok_or_else(|| {
            let written = self.body.attributes.iter().map(|a| &*a.name);
            let help = match kprov_lang::suggest(name, written) {
                Some(near) => format!("did you mean `{name}` where it says `{near}`?"),
                None => format!("add `{name} = …`"),
            };
            let error = Diagnostic::error(format!("this `{}` block needs the argument `{name}`", self.kind));
            error.at(&self.span).help(help)
        })
    }

    pub fn flag(&mut self, name: &'static str, default: bool) -> Result<bool, Diagnostic> {
        let value = self.take(name).map(|expr| constant(&expr, name, &Type::Bool)).transpose()?;
        Ok(value.and_then(|value| value.as_bool()).unwrap_or(default))
    }

    pub fn text(&mut self, name: &'static str) -> Result<Option<Str>, Diagnostic> {
        let value = self.take(name).map(|expr| constant(&expr, name, &Type::String)).transpose()?;
        Ok(value.and_then(|value| value.as_str().map(Str::from)))
    }

    /// One of some words, bare or quoted. The first is the default.
    pub fn keyword(&mut self, name: &'static str, words: &[&'static str]) -> Result<&'static str, Diagnostic> {
        let Some(expr) = self.take(name) else { return Ok(words[0]) };
        let written = expr.span().text().trim_matches('"');
        let invalid = || {
            Diagnostic::error(format!("invalid `{name}`")).at(expr.span()).help(format!("write {}", words.join(" or ")))
        };
        words.iter().copied().find(|word| *word == written).ok_or_else(invalid)
    }

    /// The elements of an argument that must be written as a list.
    pub fn list(&mut self, name: &'static str) -> Result<Vec<Expr>, Diagnostic> {
        self.take(name).map_or(Ok(Vec::new()), |expr| list(&expr, name))
    }

    pub fn blocks(&mut self, kind: &'static str, labels: usize) -> Result<Vec<Block>, Diagnostic> {
        self.asked.push(kind);
        let blocks: Vec<_> = self.body.blocks.extract_if(.., |block| &*block.kind == kind).collect();
        blocks.iter().try_for_each(|block| expect_labels(block, labels))?;
        Ok(blocks)
    }

    pub fn block(&mut self, kind: &'static str, labels: usize) -> Result<Option<Block>, Diagnostic> {
        let mut blocks = self.blocks(kind, labels)?;
        if let [first, second, ..] = &blocks[..] {
            let error = Diagnostic::error(format!("only one `{kind}` block is allowed here")).at(&second.span);
            return Err(error.related(&first.span, "the first one").help("merge the two"));
        }
        Ok(blocks.pop())
    }

    /// What was not taken, for a schema to judge.
    pub fn rest(self) -> Body {
        self.body
    }

    /// The arguments that were not taken. No nested block may be left.
    pub fn arguments(mut self) -> Result<Vec<Attribute>, Diagnostic> {
        let arguments = std::mem::take(&mut self.body.attributes);
        self.finish().map(|()| arguments)
    }

    pub fn finish(self) -> Result<(), Diagnostic> {
        let arguments = self.body.attributes.iter().map(|a| ("argument", &a.name, &a.name_span));
        let blocks = self.body.blocks.iter().map(|b| ("block", &b.kind, &b.span));
        let Some((what, name, span)) = arguments.chain(blocks).next() else { return Ok(()) };
        let error = Diagnostic::error(format!("a `{}` block has no {what} `{name}`", self.kind)).at(span);
        Err(match (self.asked.contains(&&**name), what) {
            (true, "block") => error.help(format!("it is an argument: write `{name} = …`")),
            (true, _) => error.help(format!("it is a block: write `{name} {{ … }}`, without `=`")),
            _ if self.asked.is_empty() => error.help("remove it"),
            _ => error.help(format!("it takes {}", self.asked.join(", "))).suggesting(name, self.asked),
        })
    }
}

pub(super) fn constant(expr: &Expr, name: &str, ty: &Type) -> Result<Value, Diagnostic> {
    let invalid = |error| Diagnostic::error(format!("invalid `{name}`: {error}")).at(expr.span());
    expr.constant()?.convert(ty).map_err(invalid)
}

pub(super) fn list(expr: &Expr, name: &str) -> Result<Vec<Expr>, Diagnostic> {
    expr.as_list().ok_or_else(|| {
        let error = Diagnostic::error(format!("`{name}` must be written out as a list")).at(expr.span());
        error.help("put it in `[` and `]`")
    })
}

pub(super) fn expect_labels(block: &Block, count: usize) -> Result<(), Diagnostic> {
    let (kind, written) = (&block.kind, block.labels.len());
    if written != count {
        let labels = [" ", " \"NAME\" ", " \"TYPE\" \"NAME\" "][count.min(2)];
        let error = Diagnostic::error(format!("a `{kind}` block takes {count} label(s), not {written}"));
        return Err(error.at(&block.span).help(format!("write `{kind}{labels}{{ … }}`")));
    }
    let valid = |label: &str| {
        label.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && label.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-')
    };
    let Some(label) = block.labels.iter().find(|label| !valid(label)) else { return Ok(()) };
    let error = Diagnostic::error(format!("{label:?} is not a valid name")).at(&block.span);
    Err(error.help("start with a letter or `_`, and use only letters, digits, `_` and `-`"))
}
