//! Input variables: where their values come from, their types and their validations.

use std::ops::RangeInclusive;

use super::evaluator::{Evaluator, Failed, Given, Outcome, Place, ROOT, Scope};
use super::reference::deprecation;
use crate::Input;
use crate::common::*;
use crate::config::{Module, Variable};
use crate::contract::show_path;
use crate::limits::SUGGESTIONS;

/// A variable has failed if its value is wrong, or may be in a file that cannot be parsed.
pub(crate) fn read_inputs(
    root: &Module,
    inputs: &[Input],
    diagnostics: &mut Vec<Diagnostic>,
) -> BTreeMap<Str, Outcome<Given>> {
    let mut given = BTreeMap::new();
    let mut suggestions = 0..SUGGESTIONS;
    let mut undeclared = |name: &str, by: &str| {
        let suggests = suggestions.next().is_some();
        Diagnostic::error(format!("{by} sets `{name}`, but the configuration has no such variable"))
            .help("declare it in a `variable` block, or remove the value")
            .suggesting(name, root.variables.keys().map(|name| &**name).take_while(|_| suggests))
    };
    for input in inputs {
        match input {
            Input::Environment { name, text } | Input::Flag { name, text } => {
                let by = if matches!(input, Input::Flag { .. }) { "-var".into() } else { format!("TF_VAR_{name}") };
                match root.variables.get(name.as_str()).map(|variable| parse_text(variable, name, &by, text)) {
                    Some(Ok(value)) => drop(given.insert(name.as_str().into(), Ok(Given { value, span: None }))),
                    Some(Err(error)) => {
                        diagnostics.push(error);
                        given.insert(name.as_str().into(), Err(Failed));
                    }
                    None if matches!(input, Input::Flag { .. }) => diagnostics.push(undeclared(name, &by)),
                    None => {}
                }
            }
            Input::File { name, bytes } => {
                let any_secret = root.variables.values().any(|variable| variable.sensitive);
                let is_declared = |name: &str| root.variables.contains_key(name);
                let body = match kprov_lang::parse_file(name, bytes) {
                    Ok(body) => body,
                    Err(error) => {
                        diagnostics.push(if any_secret { error.without_source(is_declared) } else { error });
                        given.extend(root.variables.keys().map(|name| (name.clone(), Err(Failed))));
                        continue;
                    }
                };
                for block in &body.blocks {
                    let error = Diagnostic::error("a variables file holds only `name = value` lines").at(&block.span);
                    let (kind, advice) = (&block.kind, "or move the block to a .tf file");
                    diagnostics.push(match any_secret {
                        true => error.without_source(|_| true).help(format!("write `name = {{ … }}`, {advice}")),
                        false => error.help(format!("write `{kind} = {{ … }}`, {advice}")),
                    });
                    given.insert(kind.clone(), Err(Failed));
                }
                // A message quotes whole lines, and JSON may have everything on one.
                let is_secret = |one: &&Attribute| root.variables.get(&one.name).is_some_and(|it| it.sensitive);
                let secret_lines: HashSet<_> = body.attributes.iter().filter(is_secret).flat_map(lines).collect();
                for attribute in body.attributes {
                    if !root.variables.contains_key(&attribute.name) {
                        let mut warning =
                            undeclared(&attribute.name, &format!("{name}:{}", attribute.name_span.line()));
                        warning.severity = Severity::Warning;
                        diagnostics.push(warning);
                        continue;
                    }
                    let public = lines(&attribute).all(|line| !secret_lines.contains(&line));
                    let span = Some(attribute.expr.span().clone()).filter(|_| public);
                    let value = attribute.expr.constant().map_err(|error| {
                        diagnostics.push(if public { error } else { invalid_secret(&attribute, &error) });
                        Failed
                    });
                    given.insert(attribute.name, value.map(|value| Given { value, span }));
                }
            }
        }
    }
    given
}

/// The lines that a value is written on.
fn lines(attribute: &Attribute) -> RangeInclusive<usize> {
    let Span { file, bytes } = attribute.expr.span();
    file.line_at(bytes.start)..=file.line_at(bytes.end)
}

/// Names the line and says nothing of what is on it. An evaluation's own error may quote any part of a value.
fn invalid_secret(attribute: &Attribute, cause: &Diagnostic) -> Diagnostic {
    let span = cause.span.as_ref().unwrap_or(attribute.expr.span());
    let (file, line, name) = (&span.file.name, span.line(), &attribute.name);
    let mut error = Diagnostic::error(format!("{file}:{line}: the value of `{name}` is not a valid constant"));
    error.code = cause.code;
    error.help("put text in double quotes, and write `${` in it as `$${`. The line holds a secret, so it is not shown")
}

fn parse_text(variable: &Variable, name: &str, by: &str, text: &str) -> Result<Value, Diagnostic> {
    if variable.ty.as_ref().is_none_or(Type::is_primitive) {
        return Ok(text.into());
    }
    kprov_lang::parse_expression(&format!("<{by} {name}>"), text).and_then(|expr| expr.constant()).map_err(|error| {
        let error =
            if variable.sensitive { Diagnostic::error(format!("{by} gives `{name}` an invalid value")) } else { error };
        error.help("write it as in a .tf file, such as '[\"a\", \"b\"]' or '{ a = 1 }', quoted for the shell")
    })
}

/// A map would force one type on a free-form setting of its entries, and refuse two that differ or turn their numbers
/// into strings. This is the type of an object in which each entry keeps its own.
fn entry_by_entry(ty: &Type, value: &Value) -> Option<Type> {
    let Type::Map(_) = ty else { return None };
    let entry @ Type::Object(object) = ty.element()? else { return None };
    let is_free = object.attributes.iter().any(|(name, ty)| *ty == Type::Dynamic && object.optional.contains_key(name));
    let entries = value.entries();
    (is_free && !entries.is_empty()).then(|| Type::object(entries.iter().map(|(key, _)| (key.clone(), entry.clone()))))
}

impl Evaluator<'_> {
    /// Gives a saved plan's ephemeral variables the values of this run.
    pub(super) fn supply_withheld(&mut self) {
        let (root, options) = (self.run.root, self.run.options);
        let is_withheld = |input: &&Input| match input {
            Input::Environment { name, .. } | Input::Flag { name, .. } => options.withheld.contains(name.as_str()),
            Input::File { .. } => !options.withheld.is_empty(),
        };
        let supplied = options.supplied.iter().flatten().filter(is_withheld).cloned().collect_vec();
        let mut supplied = read_inputs(root, &supplied, &mut self.diagnostics);
        for (name, variable) in root.variables.iter().filter(|(name, _)| options.withheld.contains(*name)) {
            let given = supplied.remove(name).unwrap_or_else(|| {
                if options.supplied.is_none() {
                    return Ok(Given { value: Value::unknown(Type::Dynamic), span: None });
                }
                let error = Diagnostic::error(format!(
                    "the variable `{name}` is ephemeral, so the saved plan doesn't hold its value"
                ));
                let help = format!("set it again, with TF_VAR_{name}, -var or -var-file");
                Err(self.fail(ROOT, error.at(&variable.span).help(help)))
            });
            self.inputs.insert(name.clone(), given);
        }
    }

    pub(super) fn variable(&mut self, scope: usize, name: &Str) -> Outcome<Value> {
        let variable = &self.scopes[scope].module.variables[name];
        let given = match self.scopes[scope].caller.clone() {
            None => self.inputs.get(name).cloned().transpose()?,
            Some(caller) if let Some(argument) = caller.call.arguments.get(name) => {
                let value = self.eval(Place { scope: caller.scope, each: &caller.each, bound: &[] }, &argument.expr)?;
                Some(Given { value, span: Some(argument.expr.span().clone()) })
            }
            Some(_) => None,
        };
        let Scope { module, path, caller, .. } = &self.scopes[scope];
        if let Some((given, caller)) = given.as_ref().zip(caller.as_ref())
            && module.built_in
            && !self.scopes[caller.scope].module.built_in
        {
            let value = if variable.sensitive { given.value.clone().sensitive() } else { given.value.clone() };
            self.given.entry(path.clone()).or_default().push((name.clone(), value));
        }
        // Built-in modules hand their inputs on under the same names, so blame the user's own line.
        let users =
            self.users_call(scope).map(|call| call.arguments.get(name).map_or(&call.span, |a| a.expr.span()).clone());
        let span = users.or(given.as_ref().and_then(|given| given.span.clone())).unwrap_or(variable.span.clone());
        if let Some(advice) = &variable.deprecated
            && given.as_ref().is_some_and(|given| !given.value.is_null())
        {
            self.diagnostics.push(deprecation("variable", name, advice, &span));
        }
        let ty = variable.ty.as_ref().unwrap_or(&Type::Dynamic);
        let (built_in, strict) = (self.scopes[scope].module.built_in, self.scopes[scope].module.strict);
        let invalid =
            |problem: String| Diagnostic::error(format!("invalid value for variable `{name}`: {problem}")).at(&span);

        let value = match (given.map(|given| given.value), &variable.default) {
            (Some(value), _) if variable.nullable || !value.is_null() => {
                let value = if variable.sensitive { value.sensitive() } else { value };
                let own_types = strict.then(|| entry_by_entry(ty, &value)).flatten();
                let ty = own_types.as_ref().unwrap_or(ty);
                // Terraform drops attributes that a type doesn't declare. Here they are likely typos.
                let converted = budget::releasing(|| {
                    let converted = if strict { value.convert_strictly(ty) } else { value.convert(ty) };
                    converted.map_err(|error| match error.path.is_empty() || variable.sensitive {
                        true => invalid(error.message),
                        false => invalid(format!("at `{}`: {}", show_path(&error.path), error.message)),
                    })
                });
                converted.map_err(|error| error.at(&span))
            }
            (_, Some(default)) => Ok(default.clone()),
            (Some(_), None) => Err(invalid("it must not be null".into())),
            (None, None) if self.run.validating => Ok(Value::unknown(ty.clone())),
            (None, None) => Err(Diagnostic::error(format!("the variable `{name}` has no value"))
                .at(&variable.span)
                .help(format!("set it with -var {name}=…, in a .tfvars file, or with TF_VAR_{name}"))),
        };
        let value = value.map_err(|error| self.fail(scope, error))?;
        if value.deep_marks().ephemeral && !variable.ephemeral {
            let error = invalid("it is ephemeral".into());
            let help = if built_in {
                "a cluster's inputs are stored, so give it a lasting value"
            } else {
                "add `ephemeral = true` to the variable"
            };
            return Err(self.fail(scope, error.help(help)));
        }
        let value = if self.run.sketching { Value::unknown(ty.clone()) } else { value };
        let value = if variable.ephemeral { value.marked(&Marks::EPHEMERAL) } else { value };
        let value = if variable.sensitive { value.sensitive() } else { value };
        if variable.sensitive {
            self.run.world.secrets.learn_variable(&value);
        }

        let bound = [(format!("var.{name}").into(), value.clone())];
        let mut valid = true;
        for rule in &variable.validations {
            let place = Place { bound: &bound, ..Place::module(scope) };
            let Some(mut check) = self.check(place, rule, || format!("invalid value for variable `{name}`"))?.0 else {
                continue;
            };
            let rule = std::mem::replace(&mut check.span, span.clone());
            check.related = Some((rule, "the rule")).filter(|_| !built_in);
            match check.holds() {
                Ok(true) => {}
                Ok(false) => {
                    self.scopes[scope].checks.push(check.clone());
                    self.checks.push(check);
                }
                Err(error) => {
                    self.fail(scope, error);
                    valid = false;
                    // Later rules may rely on this one, and a built-in module's first remedy is enough.
                    if built_in {
                        break;
                    }
                }
            }
        }
        if valid { Ok(value) } else { Err(Failed) }
    }
}
