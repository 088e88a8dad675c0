//! Calls of the functions that providers define, such as `provider::aws::arn_parse(…)`.

use std::sync::Arc;

use crate::eval::{Evaluated, Operand, Run};
use crate::value::{Outline, check_value, lazily};
use crate::{Diagnostic, Marks, Span, Type, Value};

/// A provider's function. It is pure.
pub trait ProvidedFunction: Send + Sync {
    fn result(&self) -> Type;

    /// The arguments are wholly known. An error must quote nothing that is sensitive in them.
    fn call(&self, arguments: &[Value]) -> Result<Value, Diagnostic>;
}

/// Finds a function by its provider's name, its own, and the place of the call.
pub type FunctionFinder = Box<dyn Fn(&str, &str, &Span) -> Result<Arc<dyn ProvidedFunction>, Diagnostic> + Send + Sync>;

/// `name` is what follows `provider::`.
pub(crate) fn call(name: &str, arguments: Vec<Operand>, expand_last: bool, run: &Run, span: &Span) -> Evaluated {
    let Some((provider, name)) = name.rsplit_once("::") else {
        let error = Diagnostic::error("this call names no provider");
        return Err(error.help(format!("write `provider::NAME::{name}(…)`")));
    };
    let Some(find) = &run.env.provided else {
        return Err(Diagnostic::error("only a constant is allowed here, so a provider's function can't be called"));
    };
    lazily(
        (find(provider, name, span)?, arguments, span.clone()),
        move |(function, arguments, span), demand| {
            let mut values = arguments.iter().map(|it| demand.deep(&it.value)).collect::<Result<Vec<_>, _>>()?;
            let marks = Marks::all(values.iter().map(Value::deep_marks));
            if let Some(list) = values.pop_if(|_| expand_last) {
                if !list.has_items() {
                    return Err(Diagnostic::error(format!("`...` needs a list, not {}", list.describe()))
                        .at(span)
                        .into());
                }
                values.extend(list.items().iter().map(|item| item.clone().marked(list.marks())));
            }
            let result = function.call(&values).map_err(|error| error.at(span).having_read(&marks.sources))?;
            Ok(check_value(result)?.marked(&marks))
        },
        |(function, arguments, _)| {
            Ok(Outline::of(function.result()).marked(arguments.iter().map(|argument| argument.value.deep_marks())))
        },
    )
}
