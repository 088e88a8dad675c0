//! The text that the HTTP endpoints answer with.

use anyhow::{Context as _, Result};
use serde_json::{Value as Json, json};

use crate::matchbox::messages::{Group, Labels, NetBoot};

/// Sends iPXE back with the labels that it knows of its machine.
pub const BOOTSTRAP: &str = "#!ipxe\nchain ipxe?uuid=${uuid}&mac=${mac:hexhyp}&domain=${domain:uristring}\
    &hostname=${hostname:uristring}&serial=${serial:uristring}&arch=${buildarch:uristring}\n";

fn arguments(boot: &NetBoot) -> String {
    boot.args.iter().flat_map(|arg| [" ", arg]).collect()
}

pub fn ipxe(boot: &NetBoot) -> String {
    let initrds: String = boot.initrd.iter().flat_map(|initrd| ["initrd ", initrd, "\n"]).collect();
    format!("#!ipxe\nkernel {}{}\n{initrds}boot\n", boot.kernel, arguments(boot))
}

/// Shows `why` on the console, and asks for the boot script again, for as long as it takes.
pub fn ipxe_wait(why: &str, query: &str) -> String {
    // iPXE would expand or act on other characters.
    let why: String = why.chars().filter(|c| c.is_ascii_alphanumeric() || " .,:;_-()/".contains(*c)).collect();
    format!(
        "#!ipxe\necho kprov: {why}\nprompt --timeout 5000 Asking again in 5 seconds ||\n\
         chain --replace --autofree ipxe?{query}\n"
    )
}

/// A menu whose second entry serves a GRUB that lacks the EFI commands.
pub fn grub(boot: &NetBoot) -> String {
    let initrds: String = boot.initrd.iter().flat_map(|initrd| [" \"", initrd, "\""]).collect();
    let entry = |title, efi| {
        let (kernel, arguments) = (&boot.kernel, arguments(boot));
        let initrd = if initrds.is_empty() { String::new() } else { format!("initrd{efi}{initrds}\n") };
        format!("menuentry \"Network boot ({title})\" {{\nlinux{efi} \"{kernel}\"{arguments}\n{initrd}}}\n")
    };
    format!("default=0\nfallback=1\ntimeout=1\n{}{}", entry("EFI", "efi"), entry("BIOS", ""))
}

/// The group's metadata, then its selectors, then the request.
pub fn variables(group: &Group, labels: &Labels, raw_query: &str) -> Result<Json> {
    let mut variables = group.metadata()?;
    variables.extend(group.selector.iter().map(|(key, value)| (key.to_lowercase(), json!(value))));
    variables.insert("request".into(), json!({ "query": labels, "raw_query": raw_query }));
    Ok(variables.into())
}

/// `KEY=value` lines. A pair that would spill into another line is left out.
pub fn environment(variables: &Json) -> String {
    fn add(lines: &mut String, prefix: &str, object: &Json) {
        for (key, value) in object.as_object().into_iter().flatten() {
            let name = format!("{prefix}{}", key.to_uppercase());
            let line = match value {
                Json::String(text) => format!("{name}={text}"),
                Json::Bool(_) | Json::Number(_) => format!("{name}={value}"),
                _ => {
                    add(lines, &format!("{name}_"), value);
                    continue;
                }
            };
            if !line.contains(['\n', '\r']) {
                lines.extend([&line, "\n"]);
            }
        }
    }
    let mut lines = String::new();
    add(&mut lines, "", variables);
    lines
}

/// Renders a Go template. A missing variable is an error.
pub fn template(text: String, variables: Json) -> Result<String> {
    fn convert(json: Json) -> gtmpl::Value {
        match json {
            Json::Null => gtmpl::Value::Nil,
            Json::Bool(flag) => flag.into(),
            Json::Number(number) if let Some(whole) = number.as_i64() => whole.into(),
            Json::Number(number) => number.as_f64().unwrap_or_default().into(),
            Json::String(text) => text.into(),
            Json::Array(items) => gtmpl::Value::Array(items.into_iter().map(convert).collect()),
            Json::Object(pairs) => gtmpl::Value::Object(pairs.into_iter().map(|(k, v)| (k, convert(v))).collect()),
        }
    }
    if !text.contains("{{") {
        return Ok(text);
    }
    let mut template = gtmpl::Template::default();
    template.add_func("index", index);
    template.parse(text).context("cannot read the template")?;
    template.render(&gtmpl::Context::from(convert(variables))).context("cannot render the template")
}

/// As in Go, a key that is missing gives an empty value. It is how templates test for a variable.
fn index(arguments: &[gtmpl::Value]) -> Result<gtmpl::Value, gtmpl::FuncError> {
    match arguments {
        [gtmpl::Value::Object(pairs), gtmpl::Value::String(key)] if !pairs.contains_key(key) => Ok("".into()),
        _ => gtmpl::funcs::index(arguments),
    }
}
