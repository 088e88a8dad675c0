//! The `waive` argument of resource and module blocks.

use kprov_contract::standing::Standing;

use super::evaluator::{Evaluator, Outcome, Place};
use crate::common::*;

impl Evaluator<'_> {
    /// The standing at `place`, with what a block's `waive` adds to it.
    pub(super) fn standing(&mut self, place: Place, waive: Option<&Expr>) -> Outcome<Arc<Standing>> {
        let around = self.scopes[place.scope].standing.clone();
        let Some(expr) = waive else { return Ok(around) };
        let value = self.eval(place, expr)?;
        let mut standing = (*around).clone();
        if self.run.validating && !value.is_wholly_known() {
            // A plan may turn out to waive any of them.
            standing.waived.extend(around.codes.iter().filter(|code| code.waivable).map(|code| code.name));
            return Ok(Arc::new(standing));
        }
        for waiver in waivers(&value).map_err(|error| self.fail(place.scope, error.at(expr.span())))? {
            match around.code(&waiver) {
                Ok(code) if code.waivable => standing.waived.push(code.name),
                Ok(code) if !code.named => {
                    let error = Diagnostic::error(format!("`{waiver}` cannot be waived"))
                        .help("remove it, and fix the finding; docs/reference/checks.md says how");
                    return Err(self.fail(place.scope, error.at(expr.span())));
                }
                // The code alone consents to nothing, so it does no harm.
                Ok(_) => self.diagnostics.extend(Code::of_waiver(&around.codes, &waiver).err().map(|mut finding| {
                    finding.severity = Severity::Warning;
                    finding.at(expr.span())
                })),
                Err(_) => {
                    Code::of_waiver(&around.codes, &waiver)
                        .map_err(|error| self.fail(place.scope, error.at(expr.span())))?;
                    self.run.world.waivers.grant(&waiver, Some(expr.span()));
                }
            }
        }
        Ok(Arc::new(standing))
    }
}

fn waivers(value: &Value) -> Result<Vec<String>, Diagnostic> {
    let invalid = || {
        Diagnostic::error("`waive` must be a list of codes that is known at plan time and isn't sensitive")
            .help("write it like `waive = [\"even-members\"]`")
    };
    let list = value.convert(&Type::list(Type::String)).map_err(|_| invalid())?;
    if list.is_unknown() || list.deep_marks().sensitive {
        return Err(invalid());
    }
    list.items().iter().map(|item| item.as_str().map(str::to_owned).ok_or_else(invalid)).collect()
}
