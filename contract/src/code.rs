//! The stable codes of findings.

use crate::common::*;

pub const UNMET_NEED: Code = Code::error("unmet-need").about(&["extra_flags"]);
pub const DUPLICATE_OWNER: Code = Code::error("duplicate-owner");
pub const MISTYPED_FACT: Code = Code::error("mistyped-fact");
pub const UNREACHABLE: Code = Code::warning("unreachable");
/// A value that a provider must know to plan. `validate`, which knows less than a plan, skips it.
pub const UNKNOWN_AT_PLAN: Code = Code::error("unknown-at-plan").binding();

pub const DATA_LOSS: Code = Code::error("data-loss").named();
/// A creation that was cut off, and that its plugin cannot look up.
pub const CUT_OFF: Code = Code::error("cut-off").named();
const LIMIT: Code = Code::error("limit").binding();

/// The codes that the engine and the language raise.
pub const OWN: [Code; 8] =
    [UNMET_NEED, MISTYPED_FACT, DUPLICATE_OWNER, UNREACHABLE, UNKNOWN_AT_PLAN, DATA_LOSS, CUT_OFF, LIMIT];

#[derive(Clone, Copy, Debug)]
pub struct Code {
    pub name: &'static str,
    /// Its findings are warnings.
    pub advisory: bool,
    pub waivable: bool,
    /// Only a waiver of the form `CODE:NAME` accepts it.
    pub named: bool,
    /// The arguments of a built-in module that can cause it, likeliest first.
    pub inputs: &'static [&'static str],
}

impl Code {
    pub const fn error(name: &'static str) -> Code {
        Code { name, advisory: false, waivable: true, named: false, inputs: &[] }
    }

    pub const fn warning(name: &'static str) -> Code {
        Code { advisory: true, ..Code::error(name) }
    }

    /// It cannot be waived.
    #[must_use]
    pub const fn binding(self) -> Code {
        Code { waivable: false, ..self }
    }

    #[must_use]
    pub const fn named(self) -> Code {
        Code { named: true, ..self.binding() }
    }

    /// Whatever the name holds, the waiver needs no quotes in a shell and no escapes in a configuration.
    pub fn waiver(&self, name: &str) -> String {
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-/:".contains(c);
        format!("{}:{}", self.name, name.split(|c| !plain(c)).filter(|word| !word.is_empty()).join("/"))
    }

    pub fn find<'a>(codes: &'a [Code], name: &str) -> Result<&'a Code, Diagnostic> {
        codes.iter().find(|code| code.name == name).ok_or_else(|| {
            Diagnostic::error(format!("no check has the code `{name}`"))
                .help("a finding shows its code in brackets, and docs/reference/checks.md lists them all")
                .suggesting(name, codes.iter().map(|code| code.name))
        })
    }

    /// The code of a waiver that names a thing.
    pub fn of_waiver<'a>(codes: &'a [Code], waiver: &str) -> Result<&'a Code, Diagnostic> {
        let (code, name) = waiver.split_once(':').unwrap_or((waiver, ""));
        match Code::find(codes, code)? {
            code if code.named && !name.is_empty() => Ok(code),
            code if code.named => {
                Err(Diagnostic::error(format!("a waiver of `{}` must name what it gives up", code.name))
                    .help("copy the whole waiver from the plan's error"))
            }
            code => Err(Diagnostic::error(format!("`{}` is not waived by name", code.name))
                .help("its finding says whether, and how, it can be waived")),
        }
    }

    #[must_use]
    pub const fn about(self, inputs: &'static [&'static str]) -> Code {
        Code { inputs, ..self }
    }

    pub fn finding(&self, message: impl Into<String>) -> Diagnostic {
        let report = if self.advisory { Diagnostic::warning } else { Diagnostic::error };
        report(message.into()).code(self.name)
    }
}
