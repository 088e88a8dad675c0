//! Makes whole modules, in plain configuration, from the folders and the text that they share.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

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

/// Replaces each `#include` and `#forward` line of a `.tf` file.
fn expand(path: &str, bytes: &'static [u8], sources: &Library) -> Result<&'static [u8]> {
    let has_marker = |text: &&str| path.ends_with(".tf") && (text.contains("#include ") || text.contains("#forward "));
    let Some(text) = str::from_utf8(bytes).ok().filter(has_marker) else { return Ok(bytes) };
    Ok(replaced(&[path], text, sources)?.leak().as_bytes())
}

/// The last of `within` is the text's own name, and each one before it includes the next.
fn replaced(within: &[&str], text: &str, sources: &Library) -> Result<String> {
    let mut whole = String::new();
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let indent = &line[..line.len() - line.trim_start().len()];
        match replacement(within, line, sources).with_context(|| format!("{}:{number}", within[within.len() - 1]))? {
            Some(new) => {
                whole.extend(new.lines().flat_map(|line| [if line.is_empty() { "" } else { indent }, line, "\n"]))
            }
            None => whole += line,
        }
    }
    Ok(whole)
}

fn replacement(within: &[&str], line: &str, sources: &Library) -> Result<Option<String>> {
    Ok(match line.trim().split_once(' ') {
        Some(("#include", name)) => {
            let path = format!("shared/{name}");
            ensure!(!within.contains(&path.as_str()), "{path} includes itself");
            Some(replaced(&[within, &[&path]].concat(), str::from_utf8(shared(name, sources)?)?, sources)?)
        }
        Some(("#forward", name)) => {
            let attributes = kprov_lang::parse_file(name, shared(name, sources)?)?.attributes;
            let (object, width) = (name.trim_end_matches(".hcl"), attributes.iter().map(|it| it.name.len()).max());
            let width = width.unwrap_or_default();
            Some(attributes.iter().map(|it| format!("{0:width$} = {object}.{0}\n", it.name)).collect())
        }
        _ => None,
    })
}
