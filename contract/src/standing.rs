//! What becomes of a finding in one part of the configuration: whether it is waived, and whose line it points at.

use crate::Code;
use crate::common::*;

#[derive(Clone, Debug, Default)]
pub struct Standing {
    pub codes: Arc<[Code]>,
    pub waived: Vec<&'static str>,
    /// Inside a built-in module, the user's own call and the names of its arguments.
    call: Option<(Span, Vec<(Str, Span)>)>,
}

impl Standing {
    pub fn new(codes: Arc<[Code]>) -> Standing {
        Standing { codes, ..Standing::default() }
    }

    /// The standing of what is inside a call of a built-in module, given the names of its arguments.
    pub fn inside(self: &Arc<Self>, call: &Span, arguments: impl Iterator<Item = (Str, Span)>) -> Arc<Standing> {
        match self.call {
            Some(_) => self.clone(),
            None => Arc::new(Standing { call: Some((call.clone(), arguments.collect())), ..(**self).clone() }),
        }
    }

    pub fn code(&self, name: &str) -> Result<&Code, Diagnostic> {
        Code::find(&self.codes, name)
    }

    pub fn waives(&self, code: &str) -> bool {
        self.waived.contains(&code)
    }

    /// The finding with how to waive it, unless it is waived already.
    pub fn admit(&self, mut finding: Diagnostic) -> Option<Diagnostic> {
        let Some(code) = finding.code.and_then(|name| self.code(name).ok()).filter(|code| code.waivable) else {
            return Some(finding);
        };
        let remedy = finding.help.take().map(|help| help + "\n").unwrap_or_default();
        (!self.waives(code.name)).then(|| finding.help(remedy + &how_to_waive(code.name)))
    }

    /// Inside a built-in module, the first of `inputs` that the user's call sets, or else the call.
    pub fn users_line<'i>(&self, inputs: impl IntoIterator<Item = &'i str>) -> Option<&Span> {
        let (call, arguments) = self.call.as_ref()?;
        let written = inputs.into_iter().find_map(|input| arguments.iter().find(|(name, _)| &**name == input));
        Some(written.map_or(call, |(_, span)| span))
    }

    fn is_users_argument(&self, span: &Span) -> bool {
        let mut arguments = self.call.iter().flat_map(|(_, arguments)| arguments);
        arguments.any(|(_, argument)| Arc::ptr_eq(&argument.file, &span.file) && argument.bytes == span.bytes)
    }

    /// Moves a finding out of a built-in module.
    pub fn place(&self, mut finding: Diagnostic) -> Diagnostic {
        if let Some(code) = finding.code.and_then(|name| self.code(name).ok())
            && !finding.span.as_ref().is_some_and(|span| code.named || self.is_users_argument(span))
            && let Some(line) = self.users_line(code.inputs.iter().copied())
        {
            finding.span = Some(line.clone());
        }
        finding
    }
}

pub fn how_to_waive(code: &str) -> String {
    format!("to accept this, add `waive = [\"{code}\"]` to the resource or module block")
}
