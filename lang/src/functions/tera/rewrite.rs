//! Tera has no limit on its time or memory, and no hook for one. So this puts calls to [`super::meter`] into a
//! template's text, wherever it repeats or builds something. They change no output.

use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::meter::{PREFIX, costly};
use crate::limits::exceeded;
use crate::text::pattern;
use crate::{Diagnostic, SourceFile, Span};

/// Tera's parser recurses once for each `elif`.
const BRANCHES: usize = 1000;
const TAGS: usize = 100_000;

/// The start of a comment, a raw block or a tag.
static START: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{#|\{%-?\s*raw\s*-?%\}|\{[%{]-?"));
static RAW_END: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{%-?\s*endraw\s*-?%\}"));
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|[A-Za-z0-9_]+|\.\.\.|</|\?[.\[]|\S"#)
});

pub(super) struct Rewritten {
    pub text: String,
    /// Where each insertion starts in `text`, and where it is in the original.
    places: Vec<(usize, usize)>,
}

impl Rewritten {
    /// The place in the original of the insertion that an error is in.
    pub fn origin(&self, file: &Arc<SourceFile>, error: &tera::Error) -> Span {
        let end = located(error).map_or(0, |report| report.span().range.end);
        let at = self.places.iter().rfind(|(start, _)| *start < end).map_or(0, |(_, at)| *at);
        Span::new(file, at..at)
    }
}

/// What it makes of a template with a syntax error doesn't matter.
pub(super) fn with_meter(file: &Arc<SourceFile>) -> Result<Rewritten, Diagnostic> {
    let (text, mut insertions) = (&file.text, Insertions::default());
    // `literal` is where the text since the last tag starts, and `captures` how many open blocks keep their output.
    let (mut at, mut literal, mut captures, mut tags) = (0, 0, 0_usize, 0);
    let mut branches = Vec::new();
    while let Some(start) = START.find_at(text, at) {
        at = start.end();
        if start.as_str() == "{#" {
            at = text[at..].find("#}").map_or(text.len(), |end| at + end + 2);
            continue;
        }
        if start.as_str().ends_with("%}") {
            at = RAW_END.find_at(text, at).map_or(text.len(), |end| end.end());
            continue;
        }
        let prints = start.as_str().starts_with("{{");
        let tag = Tag::read(text, at, if prints { "}}" } else { "%}" });
        let keyword = if prints { "" } else { tag.word(0) };
        if captures > 0 {
            let count = format!("{}|{PREFIX}text", start.start() - literal);
            let call = if prints { format!(" {count} }}}}{{{{ ") } else { format!(" if {count} %}}{{% endif %}}{{% ") };
            insertions.add(at, call);
        }
        match keyword {
            "" if captures > 0 => insertions.wrap(at, tag.end, "value"),
            "for" if let Some(word) = tag.tokens.iter().find(|(_, word)| *word == "in") => {
                insertions.wrap(word.0 + 2, tag.end, "turns");
            }
            "set" | "set_global" if tag.word(2) != "=" => captures += 1,
            "filter" | "component" | "<" => captures += 1,
            "endset" | "endfilter" | "endcomponent" | "</" => captures = captures.saturating_sub(1),
            "if" | "elif" => branches.push(keyword),
            "endif" => branches.truncate(branches.iter().rposition(|open| *open == "if").unwrap_or(0)),
            _ => {}
        }
        tags += 1;
        for (count, limit, unit) in [(branches.len(), BRANCHES, "open `if` and `elif` tags"), (tags, TAGS, "tags")] {
            if count > limit {
                return Err(exceeded("this template", limit, unit).at(&Span::new(file, start.range())));
            }
        }
        // A component's defaults must be constants.
        if keyword != "component" {
            tag.meter_expressions(&mut insertions);
        }
        (at, literal) = (tag.after, tag.after);
    }
    Ok(insertions.apply(text))
}

/// Each has a place, a rank among those at that place, and a text.
#[derive(Default)]
struct Insertions(Vec<(usize, isize, String)>);

impl Insertions {
    fn add(&mut self, at: usize, text: String) {
        self.0.push((at, isize::MIN + 1, text));
    }

    /// Filters the operand that ends here, since `|` binds tighter than any other operator.
    fn after_operand(&mut self, at: usize, filter: &str) {
        self.0.push((at, 0, format!("|{PREFIX}{filter} ")));
    }

    fn wrap(&mut self, start: usize, end: usize, filter: &str) {
        // At one place, inner brackets close first and outer ones open first.
        self.0.push((start, isize::MAX - end as isize, " ((".into()));
        self.0.push((end, -1 - start as isize, format!(")|{PREFIX}{filter}) ")));
    }

    fn apply(mut self, original: &str) -> Rewritten {
        self.0.sort_by_key(|(at, rank, _)| (*at, *rank));
        let (mut text, mut places, mut copied) = (String::new(), Vec::new(), 0);
        for (at, _, insertion) in self.0 {
            text += &original[copied..at];
            places.push((text.len(), at));
            text += &insertion;
            copied = at;
        }
        Rewritten { text: text + &original[copied..], places }
    }
}

struct Tag<'a> {
    tokens: Vec<(usize, &'a str)>,
    /// Where its closing delimiter starts, and ends.
    end: usize,
    after: usize,
}

/// A bracket that is open.
#[derive(Default)]
struct Open {
    start: usize,
    /// It makes a new list or map.
    builds: bool,
    /// It holds the loop of a comprehension, whose collection hasn't ended yet.
    looping: bool,
    spreading: bool,
    slices: bool,
}

/// An operand that gets a filter where it ends.
struct Unfinished {
    /// How many brackets are open around it.
    depth: usize,
    filter: &'static str,
    /// Whether the filter goes ahead of the operand's own.
    first: bool,
}

impl<'a> Tag<'a> {
    fn read(text: &'a str, mut at: usize, closer: &str) -> Tag<'a> {
        let mut tokens = Vec::new();
        while let Some(token) = TOKEN.find_at(text, at) {
            let rest = &text[token.start()..];
            if let Some(after) = rest.strip_prefix('-').unwrap_or(rest).strip_prefix(closer) {
                return Tag { tokens, end: token.start(), after: text.len() - after.len() };
            }
            tokens.push((token.start(), token.as_str()));
            at = token.end();
        }
        Tag { tokens, end: text.len(), after: text.len() }
    }

    fn word(&self, at: usize) -> &'a str {
        self.tokens.get(at).map_or("", |(_, word)| word)
    }

    fn meter_expressions(&self, insertions: &mut Insertions) {
        let (mut open, mut unfinished, mut in_loop_head) = (Vec::<Open>::new(), Vec::<Unfinished>::new(), false);
        for (index, &(at, word)) in self.tokens.iter().enumerate() {
            let back = |steps: usize| index.checked_sub(steps).map_or("", |index| self.word(index));
            let is_field = |steps: usize| matches!(back(steps + 1), "." | "?.");
            let is_keyword = |word| ["and", "or", "not", "in", "if", "elif", "else"].contains(&word);
            let follows_operand = back(1).ends_with(|c: char| c.is_ascii_alphanumeric() || "_)]}\"'`".contains(c))
                && (is_field(1) || !is_keyword(back(1)));
            let depth = open.len();
            if (follows_operand || word == "~") && !matches!(word, "." | "?." | "[" | "?[" | "(") {
                while let Some(ended) = unfinished.pop_if(|last| last.depth == depth && (last.first || word != "|")) {
                    if word != "~" {
                        insertions.after_operand(at, ended.filter);
                    }
                }
            }
            match word {
                "for" => in_loop_head |= index == 0 || follows_operand,
                "in" if is_field(0) || std::mem::take(&mut in_loop_head) => {}
                // A component's output is metered as it is made.
                _ if self.word(index + 1) == "<" => {}
                "in" if follows_operand || back(1) == "not" => {
                    unfinished.push(Unfinished { depth, filter: "searched", first: false });
                }
                "~" => unfinished.push(Unfinished { depth, filter: "value", first: false }),
                _ => {}
            }
            if let Some(inner) = open.last_mut().filter(|_| follows_operand) {
                if matches!(word, "," | "]" | "}") && std::mem::take(&mut inner.spreading) {
                    insertions.after_operand(at, "value");
                }
                if matches!(word, "if" | "]") && std::mem::take(&mut inner.looping) {
                    insertions.after_operand(at, "turns");
                }
            }
            match (word, open.last_mut()) {
                ("~", _) => insertions.after_operand(at, "value"),
                ("[" | "?[", _) => open.push(Open { start: at, builds: !follows_operand, ..Open::default() }),
                ("(", _) if back(1) == "range" => {
                    open.push(Open { start: self.tokens[index - 1].0, builds: true, ..Open::default() });
                }
                ("(" | "{", _) => open.push(Open { start: at, ..Open::default() }),
                // Other braces hold a component's argument.
                (":" | ",", Some(inner)) if self.starts_with_brace(inner) => inner.builds = true,
                (":", Some(inner)) => inner.slices = true,
                ("...", Some(inner)) => inner.spreading = inner.builds,
                ("for", Some(inner)) if follows_operand => {
                    insertions.after_operand(at, "value");
                    inner.looping = true;
                }
                (")" | "]" | "}", _) => match open.pop() {
                    Some(Open { start, builds: true, .. }) => insertions.wrap(start, at + 1, "value"),
                    Some(Open { slices: true, .. }) => {
                        unfinished.push(Unfinished { depth: depth - 1, filter: "value", first: true });
                    }
                    _ => {}
                },
                _ if (back(1) == "|" || (index == 1 && back(1) == "filter")) && costly().any(|name| name == word) => {
                    insertions.add(at, PREFIX.into());
                }
                _ => {}
            }
        }
        unfinished.iter().rev().for_each(|ended| insertions.after_operand(self.end, ended.filter));
    }

    fn starts_with_brace(&self, bracket: &Open) -> bool {
        self.tokens.binary_search_by_key(&bracket.start, |(at, _)| *at).is_ok_and(|index| self.word(index) == "{")
    }
}

pub(super) fn located(error: &tera::Error) -> Option<&tera::ReportError> {
    match error.kind() {
        tera::ErrorKind::SyntaxError(report) | tera::ErrorKind::RenderingError(report) => Some(report),
        _ => None,
    }
}
