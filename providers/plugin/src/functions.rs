//! A plugin's functions.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use kprov_lang::{Diagnostic, ProvidedFunction, Type, Value};
use prost::Message;

use crate::findings;
use crate::hosted::Hosted;
use crate::messages::{self, CALL, Call, Called};
use crate::session::block_on;
use crate::wire::{self, parse_type};

struct Function {
    plugin: Arc<Hosted>,
    name: String,
    signature: messages::Function,
    result: Type,
}

pub fn find(plugin: Arc<Hosted>, name: &str) -> Result<Arc<dyn ProvidedFunction>, Diagnostic> {
    let Some(encoded) = plugin.schemas.functions.get(name) else {
        let mut names: Vec<_> = plugin.schemas.functions.keys().map(String::as_str).collect();
        names.sort_unstable();
        let help = if names.is_empty() { "it has none".into() } else { format!("it has {}", names.join(", ")) };
        let error = Diagnostic::error(format!("the plugin {} has no function `{name}`", plugin.package.source));
        return Err(error.help(help).suggesting(name, names));
    };
    let read = || {
        let signature = messages::Function::decode(&encoded[..])?;
        let result = parse_type(&signature.result.clone().unwrap_or_default().ty)?;
        anyhow::Ok(Function { plugin: plugin.clone(), name: name.into(), signature, result })
    };
    Ok(Arc::new(read().map_err(findings::diagnostic)?))
}

impl Function {
    fn request(&self, values: &[Value]) -> Result<Call> {
        let (name, messages::Function { parameters, variadic, .. }) = (&self.name, &self.signature);
        let (least, given) = (parameters.len(), values.len());
        let more = if variadic.is_some() { " or more" } else { "" };
        ensure!(
            given == least || (given > least && variadic.is_some()),
            "`{name}` takes {least}{more} argument(s), not {given}"
        );
        let mut arguments = Vec::new();
        for (value, parameter) in values.iter().zip(parameters.iter().chain(variadic.iter().cycle())) {
            ensure!(
                parameter.takes_null || !value.is_null(),
                "the argument `{}` of `{name}` can't be null",
                parameter.name
            );
            let ty = parse_type(&parameter.ty)?;
            let Ok(value) = value.convert(&ty) else {
                bail!("the argument `{}` of `{name}` must have the type {ty}", parameter.name)
            };
            self.plugin.secrets.learn(&value);
            arguments.extend(wire::pack(&value, &ty));
        }
        Ok(Call { name: name.clone(), arguments })
    }
}

impl ProvidedFunction for Function {
    fn result(&self) -> Type {
        self.result.clone()
    }

    fn call(&self, arguments: &[Value]) -> Result<Value, Diagnostic> {
        let answer = || {
            let (plugin, request) = (self.plugin.clone(), self.request(arguments)?);
            let called: Called = block_on(async move {
                plugin.calculator.get_or_try_init(|| plugin.start()).await?.call(CALL, request, Ok).await
            })?;
            match called.error {
                None => wire::unpack(&called.value, &self.result),
                Some(_) if arguments.iter().any(|argument| argument.deep_marks().sensitive) => {
                    bail!("`{}` failed, and the reason is withheld, since it could show a sensitive value", self.name)
                }
                Some(error) => bail!("`{}` failed: {}", self.name, error.text.trim()),
            }
        };
        answer().map_err(findings::diagnostic)
    }
}
