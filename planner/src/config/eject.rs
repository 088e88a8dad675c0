//! Works out how to replace calls of built-in modules with calls of copies. It writes nothing.

use kprov_lang::Files;
use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use super::files::{BUILT_IN, MARKER, Tree, normalize};
use super::{Call, Module, load, load_alone};
use crate::common::*;

/// Contents by path.
pub type FileSet = BTreeMap<PathBuf, Vec<u8>>;

#[derive(Default)]
pub struct Ejection {
    /// Each call's name and its new source.
    pub calls: Vec<(Str, String)>,
    /// The files of each copied module, by its directory.
    pub copies: BTreeMap<PathBuf, FileSet>,
    /// The user's files that hold those calls, as they should be.
    pub edits: FileSet,
}

/// Ejects the calls in `dir` that have these names, or its only call of a built-in module, into `to`.
pub fn eject(dir: &Path, library: ModuleLibrary, names: &[String], to: &Path) -> Result<Ejection, Diagnostics> {
    let tree = Tree::new(dir.to_owned(), library);
    let root = load_alone(&tree)?;
    let (mut ejection, mut moves) = (Ejection::default(), BTreeMap::<&str, Vec<_>>::new());
    for (name, (call, module)) in choose(&root, names)? {
        if !tree.built_in_modules().iter().any(|known| known == module) {
            let error = Diagnostic::error(format!("there is no module {:?}", call.source.0));
            return Err(error.at(&call.source.1).help("`kprov validate` lists the built-in modules").into());
        }
        copy(&tree, &*load(&tree, &Path::new(BUILT_IN).join(module))?, to, &mut ejection.copies)?;
        let place = normalize(&to.join(module));
        let dot = if place.is_absolute() || place.starts_with("..") { "" } else { "./" };
        let source = format!("{dot}{}", place.display());
        ejection.calls.push((name.clone(), source.clone()));
        moves.entry(&call.source.1.file.name).or_default().push((call, source));
    }
    for (file, moves) in moves {
        ejection.edits.insert(file.into(), repoint(&read(&tree, Path::new(file))?, moves)?);
    }
    Ok(ejection)
}

fn built_in_name(call: &Call) -> Option<&str> {
    call.source.0.strip_prefix("kprov/")
}

/// By their names, the chosen calls and the modules that they call.
fn choose<'a>(root: &'a Module, names: &[String]) -> Result<BTreeMap<&'a Str, (&'a Call, &'a str)>, Diagnostic> {
    let mut calls: BTreeMap<_, _> =
        root.calls.iter().filter_map(|(name, call)| Some((name, (call, built_in_name(call)?)))).collect();
    let choices = match calls.keys().map(|name| &***name).collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => "for a call inside a module of your own, add -chdir=THAT_MODULE".into(),
        some => format!("name one or more of: {some}"),
    };
    let names: Vec<_> = names.iter().map(|name| name.strip_prefix("module.").unwrap_or(name)).collect();
    let stray = names.iter().find(|name| !calls.keys().any(|known| ***known == ***name));
    let problem = match (stray, calls.len()) {
        (Some(name), _) => match root.calls.get(*name) {
            Some(call) => Diagnostic::error(format!("the module `{name}` is not built in")).at(&call.source.1),
            None => Diagnostic::error(format!("this directory has no `module {name:?}` block")),
        },
        (None, 0) => Diagnostic::error("this directory calls no built-in module"),
        (None, 2..) if names.is_empty() => Diagnostic::error("this directory calls several built-in modules"),
        _ => {
            calls.retain(|name, _| names.is_empty() || names.contains(&&***name));
            return Ok(calls);
        }
    };
    Err(problem.help(choices))
}

/// Adds a built-in module and all that it calls. The copies are siblings, as the originals are.
fn copy(tree: &Tree, module: &Module, to: &Path, copies: &mut BTreeMap<PathBuf, FileSet>) -> Result<(), Diagnostic> {
    let name = module.dir.strip_prefix(BUILT_IN).unwrap_or(&module.dir);
    let mut files = FileSet::new();
    for path in tree.list(&module.dir).map_err(|error| unreadable(&module.dir, &error))? {
        let mut bytes = read(tree, &module.dir.join(&path))?;
        let here = module.calls.values().filter(|call| Path::new(&call.source.1.file.name).ends_with(name.join(&path)));
        let moves: Vec<_> = here.filter_map(|call| Some((call, format!("../{}", built_in_name(call)?)))).collect();
        if !moves.is_empty() {
            bytes = repoint(&bytes, moves)?;
        }
        files.insert(path, bytes);
    }
    let note = format!(
        "A copy of kprov/{} from kprov {}.\n\nWhile this file is here, an attribute that a variable's type doesn't \
         declare is an error.\nWithout it, such a typo is dropped in silence, as in Terraform.\n",
        name.display(),
        env!("CARGO_PKG_VERSION")
    );
    files.insert(MARKER.into(), note.into());
    copies.insert(normalize(&to.join(name)), files);
    module.calls.values().try_for_each(|call| copy(tree, &call.module, to, copies))
}

fn read(tree: &Tree, path: &Path) -> Result<Vec<u8>, Diagnostic> {
    tree.read(path).map_err(|error| unreadable(path, &error))
}

fn unreadable(path: &Path, error: &std::io::Error) -> Diagnostic {
    Diagnostic::error(format!("cannot read {}: {error}", path.display()))
}

/// A file with new sources for some of its calls, and every other byte as it was.
fn repoint(original: &[u8], mut moves: Vec<(&Call, String)>) -> Result<Vec<u8>, Diagnostic> {
    moves.sort_by_key(|(call, _)| Reverse(call.source.1.bytes.start));
    let mut text = moves[0].0.source.1.file.text.clone();
    for (Call { source: (old, span), .. }, new) in moves {
        let Some(offset) = span.text().find(&**old) else {
            let error = Diagnostic::error("kprov cannot edit this source").at(span);
            return Err(error.help(format!("write it as the plain string {old:?}")));
        };
        let (start, quoted) = (span.bytes.start + offset, kprov_lang::quote(&new));
        text.replace_range(start..start + old.len(), &quoted[1..quoted.len() - 1]);
    }
    let marked = format!("\u{feff}{text}");
    Ok(match original {
        [0xff, 0xfe, ..] => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [0xfe, 0xff, ..] => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        [0xef, 0xbb, 0xbf, ..] => marked.into(),
        _ => text.into(),
    })
}
