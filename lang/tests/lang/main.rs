//! The language, through its public interface.

mod functions;
mod fuzz;
mod generator;
mod json;
mod limits;
mod oracle;
mod reuse;
mod sensitivity;
mod syntax;
mod tera;
mod unknowns;
mod values;

use std::path::Path;
use std::sync::Arc;

use kprov_lang::{Diagnostic, Environment, Expr, LocalFiles, Reference, Value, parse_expression};

fn environment(root: &Path) -> Arc<Environment> {
    Environment::new(Arc::new(LocalFiles { root: root.into() }), root.into(), jiff::Timestamp::UNIX_EPOCH)
}

/// Evaluates with `a`, `var.a` and `a.b` all read from the variable `a`. Any other name is null.
fn evaluate_in(root: &Path, expr: &Expr, variables: &[(&str, Value)]) -> Result<Value, Diagnostic> {
    let named = |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.clone());
    let bind = |reference: &Reference| match (named(&reference.names[0]), reference.names.last()) {
        (Some(value), Some(last)) if reference.names.len() > 1 => {
            let text = format!("{}(of).{last}", "\n".repeat(reference.span.line() - 1));
            parse_expression("test", &text)?.evaluate(&[value], &environment(root))
        }
        (_, last) => Ok(last.and_then(|last| named(last)).into()),
    };
    expr.evaluate(&expr.references().iter().map(bind).collect::<Result<Vec<_>, _>>()?, &environment(root))
}

fn evaluate(text: &str, variables: &[(&str, Value)]) -> Result<Value, Diagnostic> {
    let root = Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").expect("cargo runs the tests")).join("tests/oracle");
    evaluate_in(&root, &parse_expression("test", text)?, variables)
}

#[track_caller]
fn value(text: &str) -> Value {
    evaluate(text, &[]).unwrap()
}

#[track_caller]
fn assert_says(error: &Diagnostic, words: &str) {
    assert!(error.to_string().contains(words), "expected {words:?} in: {error}");
}
