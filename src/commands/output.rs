//! `kprov output`.

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// One output, which is printed even if it is sensitive
    name: Option<String>,

    /// Print a string, number or bool as it is, with no quotes and no newline
    #[arg(long, requires = "name", conflicts_with = "json")]
    raw: bool,

    /// Print JSON, sensitive values included
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let outputs = session::read_state()?.outputs;
    let mut revealed =
        outputs.iter().filter(|(name, _)| arguments.name.as_ref().map_or(arguments.json, |one| **one == ***name));
    if revealed.any(|(_, value)| value.deep_marks().sensitive) {
        terminal::keep_output_from_git();
    }
    let none_yet = "declare an `output` block and run `kprov apply`";
    let Some(name) = &arguments.name else {
        if arguments.json {
            say!("{}", serde_json::to_string_pretty(&render::json::outputs(&outputs, true))?);
        } else if outputs.is_empty() {
            View::Human.diagnostics(&[Diagnostic::warning("the state has no outputs").help(none_yet)]);
        } else {
            terminal::print(&render::value::outputs(&outputs));
        }
        return Ok(Exit::SUCCESS);
    };
    let Some(value) = outputs.get(name.as_str()) else {
        let missing = Diagnostic::error(format!("the state has no output `{name}`")).help(none_yet);
        bail!(missing.suggesting(name, outputs.keys().map(|name| &**name)));
    };
    if arguments.raw {
        terminal::print(&raw(name, value)?);
    } else if arguments.json {
        say!("{}", value.to_json_string());
    } else {
        say!("{}", render::value::hcl(&value.revealed()));
    }
    Ok(Exit::SUCCESS)
}

fn raw(name: &str, value: &Value) -> Result<String> {
    Ok(match value.kind() {
        Kind::String(text) => text.to_string(),
        Kind::Number(number) => number.to_string(),
        Kind::Bool(truth) => truth.to_string(),
        _ => bail!("-raw prints only a string, number or bool, and `{name}` is none of those; use -json"),
    })
}
