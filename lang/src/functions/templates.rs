//! `templatefile` and `templatestring`.

use std::sync::Arc;

use super::prelude::*;
use super::tera::TeraTemplate;
use crate::eval::Template;
use crate::syntax::{is_identifier, parse_template};
use crate::{Reference, SourceFile, decode};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("templatefile", &[Text, Any], Nullable, templatefile).structural(),
    Function::new("templatestring", &[Text, Any], Nullable, templatestring).structural(),
];

impl Template {
    fn parse(name: String, text: &str) -> Result<Template, Diagnostic> {
        let file = SourceFile::new(name, decode(text).text.into());
        match file.name.ends_with(".tera") {
            true => TeraTemplate::parse(file).map(|template| Template::Tera(Box::new(template))),
            false => parse_template(&file).map(Template::Hcl),
        }
    }

    /// A mistake in the template or a missing variable shows at once, even while values are unknown.
    fn render(&self, call: &Call) -> Outcome {
        let variables = call.mapping(1)?;
        if let Some((name, _)) = variables.entries().iter().find(|(name, _)| !is_identifier(name)) {
            return Err(call.quoting(1, format_args!("{name:?} can't be the name of a variable")));
        }
        let variable = |name: &str| {
            variables.get(name).map(|value| value.clone().marked(variables.marks())).ok_or_else(|| {
                let error = Diagnostic::error(format!("the template uses `{name}`, which is not among its variables"));
                let given = variables.entries().iter().map(|(name, _)| &**name);
                error.suggesting(name, given.filter(|_| !variables.marks().sensitive))
            })
        };
        let rendered = match self {
            Template::Hcl(template) => {
                let bind = |used: &Reference| variable(&used.names[0]).map_err(|error| error.at(&used.span));
                let bound = template.references().iter().map(bind);
                template.evaluate_in(bound.collect::<Result<_, _>>()?, call.run.nested()?)?
            }
            Template::Tera(template) => {
                for name in &template.variables {
                    variable(name).map_err(|error| error.at(&template.first_use(name)))?;
                }
                let variables = call.whole(1)?;
                template.render(&variables, &call.run.turns)?.marked(&variables.deep_marks())
            }
        };
        Ok(rendered.marked(&call.marks()).marked(&variables.deep_marks()).marked(call.known(0)?.marks()))
    }
}

fn templatefile(call: &Call) -> Outcome {
    let path = call.path()?;
    let template = call.run.env.templates.get_or_try(path.clone(), || {
        let bytes = call.with_file(|files, path| files.read(path))?;
        let text = String::from_utf8(bytes).map_err(|_| call.invalid(0, "the file is not UTF-8 text"))?;
        let name = path.strip_prefix(".").unwrap_or(&path).display().to_string();
        Ok::<_, Stop>(Arc::new(Template::parse(name, &text)?))
    });
    hiding_source(call, template.and_then(|template| template.render(call)))
}

fn templatestring(call: &Call) -> Outcome {
    let template = Template::parse("template".into(), call.known(0)?.as_str().unwrap_or_default());
    hiding_source(call, template.map_err(Stop::from).and_then(|template| template.render(call)))
}

/// An error inside a template shows its name and its lines, so not if those are sensitive.
fn hiding_source(call: &Call, outcome: Outcome) -> Outcome {
    if !call.known(0)?.marks().sensitive {
        return outcome;
    }
    let settled = outcome.and_then(|value: Value| call.demand.deep(&value));
    settled.map_err(|stop| if matches!(stop, Stop::Waiting) { stop } else { call.quoting(0, "") })
}
