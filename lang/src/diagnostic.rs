//! Errors and warnings that point at source text.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Renderer, Snippet};
use derive_more::{Deref, DerefMut};
use itertools::Itertools;

use crate::excerpt::excerpt;
use crate::{Sources, without_private_keys};

pub struct SourceFile {
    /// The name shown to users.
    pub name: String,
    pub text: String,
    line_starts: OnceLock<Vec<usize>>,
}

impl SourceFile {
    pub fn new(name: String, text: String) -> Arc<SourceFile> {
        Arc::new(SourceFile { name, text, line_starts: OnceLock::new() })
    }

    /// The line that a byte is on, counted from 1.
    pub fn line_at(&self, byte: usize) -> usize {
        let starts = self.line_starts.get_or_init(|| self.text.match_indices('\n').map(|(at, _)| at + 1).collect());
        starts.partition_point(|start| *start <= byte) + 1
    }
}

impl std::fmt::Debug for SourceFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(f)
    }
}

#[derive(Clone, Debug)]
pub struct Span {
    pub file: Arc<SourceFile>,
    pub bytes: Range<usize>,
}

impl Span {
    /// Counted from 1.
    pub fn line(&self) -> usize {
        self.file.line_at(self.bytes.start)
    }

    /// The source text that this covers.
    pub fn text(&self) -> &str {
        self.file.text.get(self.bytes.clone()).unwrap_or_default()
    }

    pub(crate) fn new(file: &Arc<SourceFile>, bytes: Range<usize>) -> Span {
        Span { file: file.clone(), bytes }
    }

    /// The first few lines of this span, underlined.
    fn snippet<'a>(&'a self, kind: AnnotationKind, label: Option<&'a str>) -> Snippet<'a, Annotation<'a>> {
        const LINES: usize = 6;
        const MARGIN: usize = 2000;
        let text = &self.file.text;
        let start = text.floor_char_boundary(self.bytes.start);
        let earliest = text.floor_char_boundary(start.saturating_sub(MARGIN));
        let first = text[earliest..start].rfind('\n').map_or(earliest, |at| earliest + at + 1);
        let window = &text[first..text.floor_char_boundary(start + MARGIN)];
        let shown: usize = window.split_inclusive('\n').take(LINES).map(str::len).sum();
        let source = window[..shown].trim_end_matches(['\r', '\n']);
        let within = |at: usize| source.floor_char_boundary(at.max(start) - first);
        Snippet::source(excerpt(text, first..first + source.len()))
            .path(&self.file.name)
            .line_start(self.line())
            .annotation(kind.span(within(start)..within(self.bytes.end)).label(label))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Severity {
    #[default]
    Error,
    Warning,
}

/// Boxed, so that a `Result` that carries one stays small.
#[derive(Clone, Debug, Deref, DerefMut)]
#[deref(forward)]
#[deref_mut(forward)]
pub struct Diagnostic(Box<Details>);

#[derive(Clone, Debug, Default)]
pub struct Details {
    pub severity: Severity,
    /// The stable code of the check that raised it.
    pub code: Option<&'static str>,
    pub message: String,
    pub span: Option<Span>,
    /// What to do about it.
    pub help: Option<String>,
    /// Other places that explain it, each with a label.
    pub related: Vec<(Span, String)>,
    /// What a failed evaluation had read, for `try` and `can` to pass on.
    pub(crate) read: Sources,
}

impl Diagnostic {
    pub fn error(message: impl Into<String>) -> Diagnostic {
        Diagnostic(Box::new(Details { message: without_private_keys(message.into()), ..Details::default() }))
    }

    pub fn warning(message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(message).into_warning()
    }

    #[must_use]
    pub fn into_warning(mut self) -> Diagnostic {
        self.severity = Severity::Warning;
        self
    }

    /// Sets the location, unless there already is a more exact one.
    #[must_use]
    pub fn at(mut self, span: &Span) -> Diagnostic {
        self.span.get_or_insert_with(|| span.clone());
        self
    }

    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Diagnostic {
        self.help = Some(help.into());
        self
    }

    #[must_use]
    pub fn code(mut self, code: &'static str) -> Diagnostic {
        self.code = Some(code);
        self
    }

    #[must_use]
    pub fn related(mut self, span: &Span, label: impl Into<String>) -> Diagnostic {
        self.related.push((span.clone(), label.into()));
        self
    }

    /// Adds "did you mean" help if one of `candidates` is close to `name`.
    #[must_use]
    pub fn suggesting<'a>(self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Diagnostic {
        match suggest(name, candidates) {
            Some(near) => self.help(format!("did you mean `{near}`?")),
            None => self,
        }
    }

    /// For a syntax error in text that may hold a secret: gives the place, and quotes only punctuation and public names.
    #[must_use]
    pub fn without_source(mut self, is_public: impl Fn(&str) -> bool) -> Diagnostic {
        let is_limit = self.code == Some("limit");
        let is_safe = |text: &str| {
            let is_mark = |quoted: &str| quoted.len() <= 2 && quoted.bytes().all(|byte| byte.is_ascii_punctuation());
            let shows_more = text.contains(" '") || text.contains('"') || text.contains(|c: char| c.is_ascii_digit());
            (is_limit || !shows_more || text.ends_with("UTF-8"))
                && text.split('`').skip(1).step_by(2).all(|quoted| is_mark(quoted) || is_public(quoted))
        };
        self.related.clear();
        let Some(span) = self.span.take() else { return self };
        if !is_safe(&self.message) {
            self.message = "this is not valid syntax; the line is not shown, since it may hold a secret".into();
            self.help = Some("write `name = value`, with text in double quotes".into());
        }
        self.help = self.help.take().filter(|help| is_safe(help));
        self.message = format!("{}:{}: {}", span.file.name, span.line(), self.message);
        self
    }

    /// The message with its source lines, ready for a terminal.
    pub fn render(&self, color: bool) -> String {
        let level = if self.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        let (headline, rest) = self.message.split_once('\n').unwrap_or((&self.message, ""));
        let mut title = level.primary_title(headline);
        if let Some(code) = self.code {
            title = title.id(code);
        }
        let mut group = Group::with_title(title)
            .elements(self.span.iter().map(|span| span.snippet(AnnotationKind::Primary, None)))
            .elements(self.related.iter().map(|(span, label)| span.snippet(AnnotationKind::Context, Some(label))));
        if !rest.trim().is_empty() {
            group = group.element(Level::NOTE.message(rest.trim_end()));
        }
        group = group.elements(self.help.iter().map(|help| Level::HELP.message(help)));
        if color { Renderer::styled() } else { Renderer::plain() }.render(&[group])
    }

    #[must_use]
    pub(crate) fn having_read(mut self, sources: &Sources) -> Diagnostic {
        self.read = self.read.union(sources);
        self
    }
}

/// One line: `main.tf:3: message (help)`.
impl std::fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(span) = &self.span {
            write!(f, "{}:{}: ", span.file.name, span.line())?;
        }
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, " ({help})"))
    }
}

impl std::error::Error for Diagnostic {}

/// Several diagnostics, at least one of them an error.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.iter().format_with("", |one, write| write(&format_args!("{one}\n"))))]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl From<Diagnostic> for Diagnostics {
    fn from(one: Diagnostic) -> Diagnostics {
        Diagnostics(vec![one])
    }
}

/// The candidate nearest to a misspelt name, if any is near.
pub fn suggest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= 4 && name.len() <= 256)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= (name.len() / 3).clamp(1, 4))
        .min()
        .map(|(_, candidate)| candidate)
}
