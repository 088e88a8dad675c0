//! Makes whole modules, in plain configuration, from the folders and the text that they share.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

/// Contents by path.
pub type Library = BTreeMap<String, &'static [u8]>;

pub const FOLDERS: [&str; 3] = ["platforms", "parts", "shared"];
const IN_EVERY_PLATFORM: [&str; 2] = ["cluster.tf", "cluster_variables.tf"];

pub fn assemble(sources: &Library) -> Result<Library> {
    let mut modules = Library::new();
    for (source, bytes) in sources {
        let Some((folder @ ("platforms" | "parts"), path)) = source.split_once('/') else { continue };
        modules.insert(path.into(), expand(source, bytes, sources)?);
        if let ("platforms", Some((platform, "main.tf"))) = (folder, path.split_once('/')) {
            for name in IN_EVERY_PLATFORM {
                modules.insert(format!("{platform}/{name}"), expand(name, shared(name, sources)?, sources)?);
            }
        }
    }
    Ok(modules)
}

fn shared(name: &str, sources: &Library) -> Result<&'static [u8]> {
    sources.get(&format!("shared/{name}")).copied().with_context(|| format!("there is no shared/{name}"))
}

/// Replaces each `#include` and `#forward` line of a `.tf` file. What takes its place is not searched again.
fn expand(path: &str, bytes: &'static [u8], sources: &Library) -> Result<&'static [u8]> {
    let has_marker = |text: &&str| path.ends_with(".tf") && (text.contains("#include ") || text.contains("#forward "));
    let Some(text) = str::from_utf8(bytes).ok().filter(has_marker) else { return Ok(bytes) };
    let mut whole = String::new();
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let indent = &line[..line.len() - line.trim_start().len()];
        match replacement(line, sources).with_context(|| format!("{path}:{number}"))? {
            Some(new) => whole.extend(new.lines().flat_map(|line| [indent, line, "\n"])),
            None => whole += line,
        }
    }
    Ok(whole.leak().as_bytes())
}

fn replacement(line: &str, sources: &Library) -> Result<Option<String>> {
    Ok(match line.trim().split_once(' ') {
        Some(("#include", name)) => Some(str::from_utf8(shared(name, sources)?)?.into()),
        Some(("#forward", name)) => {
            let attributes = kprov_lang::parse_file(name, shared(name, sources)?)?.attributes;
            let (object, width) = (name.trim_end_matches(".hcl"), attributes.iter().map(|it| it.name.len()).max());
            let width = width.unwrap_or_default();
            Some(attributes.iter().map(|it| format!("{0:width$} = {object}.{0}\n", it.name)).collect())
        }
        _ => None,
    })
}
