//! Tera templates.

mod meter;
mod quoting;
mod rewrite;

use std::sync::Arc;

use itertools::Itertools;
use tera::{Context, Tera};

use crate::limits::{Turns, deeper, exceeded_in};
use crate::{Diagnostic, SourceFile, Span, Value, budget};
use meter::Output;
use rewrite::{Rewritten, located};

pub(crate) struct TeraTemplate {
    /// As it was written, which has the better messages.
    plain: Tera,
    /// With calls to the meter, if it does anything that could run away.
    metered: Option<(Tera, Rewritten)>,
    file: Arc<SourceFile>,
    pub variables: Vec<String>,
}

impl TeraTemplate {
    pub fn parse(file: Arc<SourceFile>) -> Result<TeraTemplate, Diagnostic> {
        let load = |text: &str, metered: bool| {
            let mut tera = Tera::new();
            tera.autoescape_on(Vec::<&'static str>::new());
            quoting::register(&mut tera);
            if metered {
                meter::register(&mut tera);
            }
            deeper(|| tera.add_raw_template(&file.name, text)).map(|()| tera)
        };
        let rewritten = rewrite::with_meter(&file)?;
        let plain = load(&file.text, false).map_err(|error| report(&file, &error, false))?;
        let mut metered = None;
        if rewritten.text.len() > file.text.len() {
            // Only Tera's limit on the size of an expression can refuse the longer text.
            let too_large = |error| exceeded_in("this expression is too large").at(&rewritten.origin(&file, &error));
            metered = Some((load(&rewritten.text, true).map_err(too_large)?, rewritten));
        }
        let variables = plain.get_template_variables(&file.name).into_iter().flatten().map(String::from);
        let variables = variables.sorted().collect();
        Ok(TeraTemplate { plain, metered, file, variables })
    }

    /// Roughly: the first place inside a tag where the name is written.
    pub fn first_use(&self, name: &str) -> Span {
        let text = &self.file.text;
        let in_tag = |at: &usize| text[..*at].rfind('{') > text[..*at].rfind('}');
        let start = text.match_indices(name).map(|(at, _)| at).find(in_tag);
        Span::new(&self.file, start.map_or(0..0, |start| start..start + name.len()))
    }

    pub fn render(&self, variables: &Value, turns: &Turns) -> Result<Value, Diagnostic> {
        let mut context = Context::new();
        for name in &self.variables {
            context.insert_value(name.clone(), converted(variables.attr(name))?);
        }
        let render = |tera: &Tera| {
            let mut output = Output::default();
            deeper(|| tera.render_to(&self.file.name, &context, &mut output)).map(|()| output)
        };
        let first = self.metered.as_ref().map_or(&self.plain, |(tera, _)| tera);
        let error = match meter::watch(turns, || render(first)) {
            (Ok(output), _) => return Ok(Value::text(String::from_utf8_lossy(&output.0))),
            (Err(error), None) => error,
            (Err(error), Some(limit)) => {
                let spans = self.metered.iter().filter(|_| located(&error).is_some());
                return Err(spans.fold(limit, |limit, (_, text)| limit.at(&text.origin(&self.file, &error))));
            }
        };
        // It fails in the same place, so within the same limits.
        let error = render(&self.plain).err().unwrap_or(error);
        Err(report(&self.file, &error, variables.deep_marks().sensitive))
    }
}

/// A large collection is converted once, however many templates it is given to.
fn converted(value: &Value) -> Result<tera::Value, Diagnostic> {
    let memo = value.derived().map(|derived| &derived.tera);
    if let Some(known) = memo.and_then(|memo| memo.get()) {
        return Ok(known.clone());
    }
    budget::made(value.as_str().map_or(value.len() * budget::VALUE, str::len));
    budget::room_for(0)?;
    let converted = match value.as_str() {
        Some(text) => text.into(),
        None if value.has_items() => value.children().map(converted).collect::<Result<Vec<_>, _>>()?.into(),
        None if value.has_entries() => {
            let entries = value.entries().iter().map(|(key, entry)| Ok((key.to_string().into(), converted(entry)?)));
            entries.collect::<Result<tera::Map, Diagnostic>>()?.into()
        }
        None => tera::Value::from_serializable(&value.to_json()),
    };
    Ok(memo.map_or(&converted, |memo| memo.get_or_init(|| converted.clone())).clone())
}

/// Tera's messages may quote values. Beside a secret, only one that quotes nothing but the
/// template's own words is passed on.
fn report(file: &Arc<SourceFile>, error: &tera::Error, sensitive: bool) -> Diagnostic {
    let (message, bytes) = located(error)
        .map_or((error.to_string(), 0..0), |report| (report.message().into(), report.span().range.clone()));
    let span = Span::new(file, bytes);
    if message.starts_with("Function `range` would produce") {
        return exceeded_in("this range is past the limit of 100000 elements").at(&span);
    }
    if message.starts_with("Maximum render recursion depth") {
        return exceeded_in("this template is past the limit of 20 components inside one another").at(&span);
    }
    let undefined = message.split_once("` is not defined").and_then(|(start, _)| start.split_once(" `"));
    let message = match undefined {
        _ if !sensitive => message,
        Some((_, name)) if file.text.contains(name) => format!("`{name}` is not defined"),
        _ => "the template fails here; the reason is withheld, since it could show a sensitive value".into(),
    };
    Diagnostic::error(message).at(&span)
}
