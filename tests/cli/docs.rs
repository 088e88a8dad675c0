//! The manual's configurations validate, and its links lead somewhere.
//!
//! Each `hcl` block is a root module, or else arguments of a cluster. The files that it reads and the variables that
//! it doesn't declare are unknown, and it may refer to the [`NEIGHBOURS`]. Blocks that need a plugin are marked
//! `terraform` instead.

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::support::*;

const CLUSTER: &str = r#"module "cluster" {
  source             = "kprov/hosts"
  name               = "c"
  domain             = "c.example.test"
  kubernetes_version = "1.34.3"
  nodes              = { cp1 = { roles = ["etcd", "controller"], address = "192.0.2.1" } }
}"#;

/// What a page has shown elsewhere, by the reference to it.
const NEIGHBOURS: [(&str, &str); 4] = [
    ("module.cluster", CLUSTER),
    ("data.helm_template.cilium", "data \"helm_template\" \"cilium\" {\nname = \"a\"\nchart = \"a\"\n}"),
    ("data.helm_template.ingress", "data \"helm_template\" \"ingress\" {\nname = \"a\"\nchart = \"a\"\n}"),
    (
        "aws_instance.node",
        "resource \"aws_instance\" \"node\" {\nfor_each = var.all\nami = \"a\"\ninstance_type = \"a\"\n}",
    ),
];

#[derive(Default)]
struct Page {
    /// Each with its line.
    configurations: Vec<(usize, String)>,
    links: Vec<String>,
    anchors: BTreeSet<String>,
}

fn pages() -> Vec<PathBuf> {
    let list = |dir: &Path| fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let (mut paths, mut open) = (Vec::new(), vec![checkout().join("docs")]);
    while let Some(path) = open.pop() {
        if path.is_dir() { open.extend(list(&path)) } else { paths.push(path) }
    }
    paths.extend(["", "templates"].iter().flat_map(|dir| list(&checkout().join(dir))));
    paths.retain(|path| path.extension().is_some_and(|end| end == "md"));
    paths
}

/// The files that a page links to.
fn targets(page: &Path) -> Vec<PathBuf> {
    let file = |link: &String| page.with_file_name(link.split('#').next()?).canonicalize().ok();
    read(page).links.iter().filter_map(file).collect()
}

fn read(path: &Path) -> Page {
    let (text, mut page, mut inner) = (fs::read_to_string(path).unwrap(), Page::default(), String::new());
    let mut is_hcl = false;
    for (event, bytes) in Parser::new_ext(&text, Options::ENABLE_TABLES).into_offset_iter() {
        match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                page.links.push(dest_url.to_string())
            }
            Event::Start(Tag::Heading { .. }) => inner.clear(),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                is_hcl = &*language == "hcl";
                inner.clear();
            }
            Event::Text(text) | Event::Code(text) => inner.push_str(&text),
            Event::End(TagEnd::CodeBlock) if std::mem::take(&mut is_hcl) => {
                page.configurations.push((text[..bytes.start].lines().count() + 1, inner.clone()));
            }
            // As GitHub makes them.
            Event::End(TagEnd::Heading(_)) => {
                inner.retain(|c| c.is_alphanumeric() || " -_".contains(c));
                page.anchors.insert(inner.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    page
}

/// The configuration, with all that it takes for granted.
fn completed(block: &str) -> String {
    let is_arguments = kprov_lang::parse_file("main.tf", block.as_bytes()).is_ok_and(|body| body.blocks.is_empty());
    let mut text = block.to_owned();
    if is_arguments {
        let is_set = |line: &str| {
            line.split_once(' ').is_some_and(|(name, _)| text.lines().any(|own| own.starts_with(&format!("{name} "))))
        };
        let (header, rest) = CLUSTER.split_once('\n').unwrap();
        let rest: Vec<_> = rest.lines().filter(|line| !is_set(line.trim())).collect();
        text = format!("{header}\n{text}{}\n", rest.join("\n"));
    }
    for (reference, neighbour) in NEIGHBOURS {
        if text.contains(reference) && !text.contains(neighbour.lines().next().unwrap()) {
            text += &format!("{neighbour}\n");
        }
    }
    text = text.replace("file(\"", "file(\"${var.folder}/").replace("fileset(\"", "fileset(\"${var.folder}/");
    let name = |rest: &str| rest.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect::<String>();
    let variables: BTreeSet<_> =
        text.split("var.").skip(1).map(|rest| format!("variable {:?} {{", name(rest))).collect();
    let undeclared: String =
        variables.iter().filter(|header| !text.contains(*header)).map(|header| format!("{header}}}\n")).collect();
    text + &undeclared
}

/// What is wrong with a block, as far as this build can tell.
fn fault(block: &str) -> Option<String> {
    let project = Project::new(&completed(block));
    project.write("manifests/storage/a.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: a}}");
    let run = project.run(&["validate"]);
    let needs_aws = !cfg!(feature = "aws") && run.stderr.contains("built without AWS");
    (run.code != Some(0) && !needs_aws).then(|| run.text())
}

#[test]
fn every_configuration_validates() {
    for wrong in ["pod_cider = 1\n", "dns = { file = 1, sever = 2 }\n", "resource \"local_file\" \"a\" {}\n", "a = {\n"]
    {
        assert!(fault(wrong).is_some(), "{wrong}");
    }
    let (mut count, mut faults) = (0, String::new());
    for path in pages() {
        for (line, block) in read(&path).configurations {
            count += 1;
            faults.extend(fault(&block).map(|fault| format!("\n{}:{line}: {fault}", path.display())));
        }
    }
    assert!(faults.is_empty() && count > 15, "of {count} blocks: {faults}");
}

#[test]
fn every_link_leads_somewhere_and_the_readme_leads_to_every_page() {
    let mut broken = Vec::new();
    for path in pages() {
        for link in read(&path).links.into_iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || read(&target).anchors.contains(anchor)) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    // A folder's README.md is its index. A link in passing from any other page does not list a page.
    let mut listed = targets(&checkout().join("README.md"));
    let indexes: Vec<_> = listed.iter().filter(|path| path.ends_with("README.md")).cloned().collect();
    listed.extend(indexes.iter().flat_map(|index| targets(index)));
    let unlisted = pages()
        .into_iter()
        .filter(|path| path.starts_with(checkout().join("docs")) && !listed.contains(&path.canonicalize().unwrap()));
    broken.extend(unlisted.map(|path| format!("neither README.md nor an index lists {}", path.display())));
    assert!(broken.is_empty(), "{broken:#?}");
}
