//! `.terraform.lock.hcl`: the version and the hashes of each plugin, in the form that OpenTofu shares.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use kprov_contract::plugin::{Requirement, Source};
use kprov_contract::versions::Version;
use kprov_kit::atomic::{AtomicFile, found};
use kprov_lang::{Block, Diagnostic, Type, quote};

pub const NAME: &str = ".terraform.lock.hcl";
const HEADER: &str = "# The plugins' versions and hashes. `kprov init` writes this file, and so may `tofu init`.\n# Commit it, and don't edit it.\n";

#[derive(Clone, PartialEq)]
pub struct Locked {
    pub version: Version,
    /// For the reader alone.
    pub constraints: String,
    pub hashes: BTreeSet<String>,
}

impl Locked {
    /// Fails if the configuration no longer allows its version.
    pub fn check(&self, Requirement { source, constraints }: &Requirement) -> Result<(), Diagnostic> {
        let problem = || {
            format!("the plugin {source} is locked to {}, but the configuration asks for {constraints}", self.version)
        };
        let allows = constraints.is_empty() || constraints.allows(&self.version);
        allows.then_some(()).ok_or_else(|| {
            Diagnostic::error(problem()).help("run `kprov init -upgrade`, which may choose another version")
        })
    }
}

#[derive(Clone, PartialEq)]
pub struct LockFile {
    path: PathBuf,
    header: String,
    /// Those of providers that are built in, or unused, stay for OpenTofu.
    pub entries: BTreeMap<Source, Locked>,
}

fn entry(block: &Block) -> Result<(Source, Locked), Diagnostic> {
    let invalid = |problem: &str| Diagnostic::error(problem).at(&block.span);
    let ("provider", [source], []) = (&*block.kind, &block.labels[..], &block.body.blocks[..]) else {
        return Err(invalid("a lock file has only blocks of the form `provider \"SOURCE\" { … }`"));
    };
    let (mut version, mut constraints, mut hashes) = (None, String::new(), BTreeSet::new());
    for argument in &block.body.attributes {
        let ty = if &*argument.name == "hashes" { Type::list(Type::String) } else { Type::String };
        let value = argument.expr.constant()?.convert(&ty);
        let value = value.map_err(|error| {
            Diagnostic::error(format!("invalid `{}`: {error}", argument.name)).at(argument.expr.span())
        })?;
        match &*argument.name {
            "version" => version = value.as_str().and_then(|text| text.parse().ok()),
            "constraints" => constraints = value.as_str().unwrap_or_default().into(),
            "hashes" => hashes = value.items().iter().filter_map(|hash| hash.as_str().map(str::to_owned)).collect(),
            other => {
                return Err(Diagnostic::error(format!("a locked provider has no `{other}`")).at(&argument.name_span));
            }
        }
    }
    let version = version.ok_or_else(|| invalid("this provider needs a `version` such as \"1.2.3\""))?;
    Ok((source.parse().map_err(|error: Diagnostic| error.at(&block.span))?, Locked { version, constraints, hashes }))
}

impl LockFile {
    /// That of the root module in `dir`. One that doesn't exist is empty.
    pub fn read(dir: &Path) -> Result<LockFile, Diagnostic> {
        let path = dir.join(NAME);
        let bytes =
            found(std::fs::read(&path)).map_err(|error| Diagnostic::error(format!("cannot read {NAME}: {error}")))?;
        let read = |bytes: &[u8]| {
            let (body, mut entries) = (kprov_lang::parse_file(NAME, bytes)?, BTreeMap::new());
            if let Some(stray) = body.attributes.first() {
                return Err(Diagnostic::error(format!("`{}` is outside any block", stray.name)).at(&stray.name_span));
            }
            for block in &body.blocks {
                let (source, locked) = entry(block)?;
                if entries.insert(source, locked).is_some() {
                    return Err(Diagnostic::error("this provider is locked twice").at(&block.span));
                }
            }
            Ok(entries)
        };
        let remedy = "take the file from version control again, or delete it and run `kprov init`, which chooses versions afresh";
        let entries = read(bytes.as_deref().unwrap_or_default()).map_err(|mut error| {
            if bytes.as_ref().is_some_and(|bytes| kprov_lang::decode(bytes).text.contains("<<<<<<< ")) {
                error.message = "it has the marks of a merge conflict".into();
            }
            error.help(remedy)
        })?;
        let comments = |bytes: Vec<u8>| {
            let text = kprov_lang::decode(&bytes).text.to_string();
            text.lines().take_while(|line| line.starts_with('#')).flat_map(|line| [line, "\n"]).collect()
        };
        Ok(LockFile { path, header: bytes.map_or(HEADER.into(), comments), entries })
    }

    pub fn write(&self) -> Result<()> {
        let mut text = self.header.clone();
        for (source, Locked { version, constraints, hashes }) in &self.entries {
            writeln!(text, "\nprovider \"{source}\" {{")?;
            match constraints.is_empty() {
                true => writeln!(text, "  version = \"{version}\"")?,
                false => writeln!(text, "  version     = \"{version}\"\n  constraints = {}", quote(constraints))?,
            }
            if !hashes.is_empty() {
                writeln!(
                    text,
                    "  hashes = [\n{}  ]",
                    hashes.iter().map(|hash| format!("    {},\n", quote(hash))).collect::<String>()
                )?;
            }
            text += "}\n";
        }
        let written = AtomicFile::new(self.path.clone()).write(text.as_bytes(), 0o666, std::fs::File::sync_all);
        written.with_context(|| format!("cannot write {NAME}"))
    }
}
