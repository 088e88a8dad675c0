//! `docs/reference/{README.md,modules,providers}` are generated from the schemas and the built-in modules' variables.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;

use kprov_contract::{Attr, Registry, Schema};

const SHARED: &str = "cluster_variables.tf";
const UPDATE: &str = "KPROV_UPDATE=1 cargo test --test cli reference";

fn cell(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
}

fn rows(out: &mut String, prefix: &str, attributes: &[Attr]) {
    for attr in attributes {
        let notes = [
            attr.required.then(|| "required".to_owned()),
            (!attr.configurable).then(|| "read-only".into()),
            attr.default.as_ref().map(|default| format!("default `{default}`")),
            (!attr.choices.is_empty()).then(|| format!("one of `{}`", attr.choices.join("`, `"))),
            attr.force_new.then(|| "replaces".into()),
            attr.sensitive.then(|| "sensitive".into()),
        ];
        let ty = if attr.as_block().is_some() { "block".into() } else { format!("`{}`", cell(&attr.ty.to_string())) };
        let notes: Vec<_> = notes.into_iter().flatten().collect();
        writeln!(out, "| `{prefix}{}` | {ty} | {} | {} |", attr.name, cell(&attr.doc), cell(&notes.join("; ")))
            .unwrap();
        attr.nested.iter().for_each(|inner| rows(out, &format!("{prefix}{}.", attr.name), &inner.attributes));
    }
}

fn section(out: &mut String, word: &str, schema: &Schema) {
    writeln!(out, "\n## {word} `{}`\n\n{}\n\n| Name | Type | Meaning | |\n|---|---|---|---|", schema.name, schema.doc)
        .unwrap();
    rows(out, "", &schema.attributes);
}

fn module(title: &str, intro: &str, registry: &Registry, chosen: impl Fn(&str) -> bool) -> String {
    let mut out = format!(
        "# {title}\n\n{intro}\n*Change* says [what changing an input does](../../concepts/changes.md#classes-of-input) \
         to a running cluster.\n\n| Name | Type | Meaning | | Change |\n|---|---|---|---|---|\n"
    );
    let files = registry.modules.iter().filter(|(path, _)| path.ends_with(".tf") && chosen(path));
    let blocks: Vec<_> = files.flat_map(|(path, bytes)| kprov_lang::parse_file(path, bytes).unwrap().blocks).collect();
    for block in ["variable", "output"].iter().flat_map(|kind| blocks.iter().filter(move |block| *block.kind == **kind))
    {
        let argument = |name: &str| block.body.attributes.iter().find(|a| &*a.name == name).map(|a| &a.expr);
        let ty =
            argument("type").map(|ty| format!("`{}`", cell(&ty.as_type().unwrap().to_string()))).unwrap_or_default();
        let meaning =
            argument("description").unwrap_or_else(|| panic!("{title}: {} has no description", block.labels[0]));
        let meaning = meaning.constant().unwrap();
        let note = match argument("default") {
            Some(default) => format!("default `{}`", cell(default.span().text())),
            None if &*block.kind == "output" => "output".into(),
            None => "required".into(),
        };
        let class = argument("change").map_or("", |class| class.span().text().trim_matches('"'));
        writeln!(out, "| `{}` | {ty} | {} | {note} | {class} |", block.labels[0], cell(meaning.as_str().unwrap()))
            .unwrap();
    }
    out
}

/// Each page, by its path under `docs/reference/`.
fn pages() -> BTreeMap<String, String> {
    let registry = kprov_cluster::registry();
    let mut pages = BTreeMap::new();
    let mut index =
        "# Modules and providers\n\nA cluster needs only a module. The providers hold the resources that the \
                     modules are made of, which you can also use yourself.\n\n## Modules\n\n"
            .to_owned();
    let is_shared = |path: &str| path.ends_with(SHARED) || path.ends_with("/cluster.tf");
    let mut add_module = |name: &str, title: &str, intro: &str, chosen: &dyn Fn(&str) -> bool| {
        writeln!(index, "- [{title}](modules/{name}.md)").unwrap();
        pages.insert(format!("modules/{name}.md"), module(title, intro, &registry, chosen));
    };
    add_module("common", "Every platform", "The inputs and outputs that every cluster module has.", &|path: &str| {
        path.starts_with("local/") && is_shared(path)
    });
    for platform in kprov_templates::PLATFORMS.iter().map(|platform| platform.name) {
        let intro = "The inputs and outputs that this module adds to [those of every platform](common.md).";
        add_module(platform, &format!("`kprov/{platform}`"), intro, &|path: &str| {
            path.starts_with(&format!("{platform}/")) && !is_shared(path)
        });
    }
    index += "\n## Providers\n\n| Provider | Resources and data sources |\n|---|---|\n";
    for (name, provider) in registry.instances() {
        let mut out = format!(
            "# The `{name}` provider\n\nIts arguments and attributes. *Replaces* means that changing the argument \
             replaces the object.\n"
        );
        provider.config_schema().iter().for_each(|schema| section(&mut out, "provider", schema));
        let (offers, mut types) = (provider.offers(), Vec::new());
        let mut add = |word: &str, schema: &Schema| {
            section(&mut out, word, schema);
            let name = format!("`{}`", schema.name);
            if !types.contains(&name) {
                types.push(name);
            }
        };
        offers.resources.iter().for_each(|(_, resource)| add("resource", &resource.schema()));
        offers.data_sources.iter().for_each(|(_, source)| add("data", &source.schema()));
        writeln!(index, "| [{name}](providers/{name}.md) | {} |", types.join(", ")).unwrap();
        pages.insert(format!("providers/{name}.md"), out);
    }
    pages.insert("README.md".into(), index);
    pages.values_mut().for_each(|page| writeln!(page, "\nGenerated by `{UPDATE}`.").unwrap());
    pages
}

#[test]
fn the_reference_is_current() {
    let (root, pages) = (crate::support::checkout().join("docs/reference"), pages());
    let files = ["modules", "providers"].iter().flat_map(|dir| fs::read_dir(root.join(dir)).unwrap());
    let mut stale: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
    stale.retain(|path| !pages.keys().any(|name| root.join(name) == *path));
    if std::env::var_os("KPROV_UPDATE").is_some() {
        stale.drain(..).for_each(|path| fs::remove_file(path).unwrap());
        pages.iter().for_each(|(name, text)| fs::write(root.join(name), text).unwrap());
    }
    let changed =
        pages.iter().filter(|(name, text)| !fs::read_to_string(root.join(name)).is_ok_and(|old| old == **text));
    stale.extend(changed.map(|(name, _)| root.join(name)));
    assert!(stale.is_empty(), "{stale:#?}\nrun: {UPDATE}");
}
