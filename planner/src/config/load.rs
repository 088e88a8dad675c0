//! Finds and parses the root module and every module that it calls.

use kprov_lang::Files;
use std::path::{Path, PathBuf};

use super::files::{BUILT_IN, MARKER, Tree, normalize};
use super::requirements::parsed;
use super::{Call, Module, ModuleSource, Receipt, overrides};
use crate::common::*;
use crate::limits::{MAX_MODULE_DEPTH, SUGGESTIONS};

/// Loads the module in `dir`, which is relative to the tree's root.
pub(crate) fn load(tree: &Tree, dir: &Path) -> Result<Arc<Module>, Diagnostics> {
    let mut loader = Loader::new(tree);
    let root = loader.module(dir)?;
    if loader.errors.is_empty() { Ok(root) } else { Err(Diagnostics(loader.errors)) }
}

/// The root module without the modules that it calls. With no configuration it is empty.
pub(crate) fn load_alone(tree: &Tree) -> Result<Module, Diagnostics> {
    let mut loader = Loader::new(tree);
    let root = loader.parse(Path::new(".")).unwrap_or_default();
    if loader.errors.is_empty() { Ok(root) } else { Err(Diagnostics(loader.errors)) }
}

/// Like [`load`] for the root module, which here may have no files.
pub(crate) fn load_or_empty(tree: &Tree) -> Result<Arc<Module>, Diagnostics> {
    let dir = Path::new(".");
    match tree.file_names(dir) {
        Ok(names) if configuration_files(&names).is_empty() => {
            Ok(Arc::new(Module { dir: dir.into(), ..Module::default() }))
        }
        _ => load(tree, dir),
    }
}

/// The modules from elsewhere that the configuration calls for, as far as it can be read yet, each with its first call.
pub(crate) fn module_sources(tree: &Tree) -> BTreeMap<ModuleSource, Span> {
    let mut loader = Loader::new(tree);
    // Errors are for the load that follows the fetching to report.
    let _ = loader.module(Path::new("."));
    loader.sources
}

struct Loader<'a> {
    tree: &'a Tree,
    loaded: HashMap<PathBuf, Arc<Module>>,
    calling: Vec<PathBuf>,
    sources: BTreeMap<ModuleSource, Span>,
    errors: Vec<Diagnostic>,
}

impl Loader<'_> {
    fn new(tree: &Tree) -> Loader<'_> {
        Loader { tree, loaded: HashMap::new(), calling: Vec::new(), sources: BTreeMap::new(), errors: Vec::new() }
    }

    fn module(&mut self, dir: &Path) -> Result<Arc<Module>, Diagnostic> {
        if let Some(module) = self.loaded.get(dir) {
            return Ok(module.clone());
        }
        if self.calling.iter().any(|caller| caller == dir) {
            let error = Diagnostic::error(format!("the module in {} calls itself", shown(dir)));
            return Err(error.help("remove this call"));
        }
        if self.calling.len() > MAX_MODULE_DEPTH {
            let error = Diagnostic::error(format!("modules are nested more than {MAX_MODULE_DEPTH} deep"));
            return Err(error.code("limit").help("flatten them"));
        }
        let before = self.errors.len();
        let mut module = self.parse(dir)?;
        module.strict = module.built_in || self.tree.exists(&dir.join(MARKER)).unwrap_or(false);
        self.calling.push(dir.to_owned());
        for call in module.calls.values_mut() {
            let before = self.errors.len();
            match self.source(dir, call).and_then(|source| self.module(&source)) {
                Ok(called) if self.errors.len() == before => {
                    call.module = called;
                    self.errors.extend(check_arguments(call));
                }
                Ok(_) => {}
                Err(error) => self.errors.push(error.at(&call.source.1)),
            }
        }
        self.calling.pop();
        self.errors.extend(module.check_refactoring().chain(module.check_moves()));
        for import in module.imports.iter().filter(|_| !self.calling.is_empty()) {
            let error = Diagnostic::error("only the root module may have `import` blocks").at(&import.span);
            self.errors.push(error.help("move it there"));
        }
        for span in module.plugins.values().filter(|_| !self.calling.is_empty()).take(1) {
            let error = Diagnostic::error("only the root module may ask for `plugins`").at(span);
            self.errors.push(error.help("move it there"));
        }
        let module = Arc::new(module);
        if self.errors.len() == before || self.errors.len() > 100 {
            self.loaded.insert(dir.to_owned(), module.clone());
        }
        Ok(module)
    }

    fn parse(&mut self, dir: &Path) -> Result<Module, Diagnostic> {
        let names = self.tree.file_names(dir).map_err(|error| {
            Diagnostic::error(format!("cannot read the directory {}: {error}", shown(dir))).help("check the path")
        })?;
        let names = configuration_files(&names);
        if names.is_empty() {
            let place = if self.calling.is_empty() { "this directory".into() } else { shown(dir) };
            let help =
                "kprov reads the *.tf files of one directory; choose it with -chdir=DIR, or check the module's source";
            return Err(Diagnostic::error(format!("there are no .tf files in {place}")).help(help));
        }
        let mut module = Module { dir: dir.to_owned(), built_in: dir.starts_with(BUILT_IN), ..Module::default() };
        let (mut whole, mut index) = (Body::default(), overrides::Index::default());
        for (is_override, name) in names {
            let path = normalize(&dir.join(name));
            let bytes = self.tree.read(&path).map_err(|error| {
                let error = Diagnostic::limit_behind(&error).cloned().unwrap_or(Diagnostic::error(error.to_string()));
                prefixed(&format!("cannot read {}: ", shown(&path)), error)
            });
            match bytes.and_then(|bytes| budget::keeping(|| kprov_lang::parse_file(&shown(&path), &bytes))) {
                Ok(body) if is_override => overrides::apply(&mut whole, &mut index, body, &mut self.errors),
                Ok(body) => {
                    whole.attributes.extend(body.attributes);
                    whole.blocks.extend(body.blocks);
                }
                Err(mut error) if error.code == Some("limit") => {
                    if error.span.is_none() && !error.message.contains(name) {
                        error.message = format!("{}: {}", shown(&path), error.message);
                    }
                    self.errors.push(error);
                    break;
                }
                Err(error) => self.errors.push(error),
            }
        }
        if !module.built_in {
            module.note_functions(&whole);
        }
        module.add_file(whole, &mut self.errors);
        Ok(module)
    }

    /// Where the root of a module from elsewhere is, once it has been fetched.
    fn fetched(&self, package: &ModuleSource) -> Option<PathBuf> {
        let checkout = package.checkout();
        if matches!(package, ModuleSource::Git(_)) {
            return self.tree.file_names(&checkout).ok().map(|_| checkout);
        }
        let receipt: Receipt = serde_json::from_slice(&self.tree.read(&checkout.join(Receipt::FILE)).ok()?).ok()?;
        Some(checkout.join(receipt.dir))
    }

    fn source(&mut self, caller: &Path, call: &Call) -> Result<PathBuf, Diagnostic> {
        let source = &*call.source.0;
        let is_local = ["./", "../", "/"].iter().any(|prefix| source.starts_with(prefix)) || source == "..";
        let constraints = call
            .version
            .as_ref()
            .map(|version| parsed::<kprov_contract::versions::OnModule>(version, "version"))
            .transpose()?;
        let remote = if is_local { None } else { ModuleSource::parse(source, constraints.unwrap_or_default().0)? };
        if let Some(version) = call.version.as_ref().filter(|_| !matches!(remote, Some((ModuleSource::Registry(_), _))))
        {
            let error = Diagnostic::error("`version` is only for a module from a registry").at(version.span());
            return Err(
                error.help("remove it: built-in modules have the version of kprov, and git sources take `?ref=`")
            );
        }
        if is_local {
            return Ok(normalize(&caller.join(source)));
        }
        if let Some((package, inside)) = remote {
            self.sources.entry(package.clone()).or_insert_with(|| call.source.1.clone());
            return self.fetched(&package).map(|root| normalize(&root.join(inside))).ok_or_else(|| {
                let is_here = self.tree.file_names(&caller.join(source)).is_ok();
                let help = if is_here {
                    format!("for the folder here, write \"./{source}\"")
                } else {
                    "run `kprov init`".into()
                };
                Diagnostic::error(format!("{package} has not been fetched")).help(help)
            });
        }
        let built_in = self.tree.built_in_modules();
        if let Some(name) = source.strip_prefix("kprov/").filter(|name| built_in.iter().any(|known| known == name)) {
            return Ok(Path::new(BUILT_IN).join(name));
        }
        let known: Vec<_> = built_in.iter().map(|name| format!("kprov/{name}")).collect();
        let help = "a local path starts with ./ or ../, a repository with git::, an archive with https://, a registry's module is NAMESPACE/NAME/SYSTEM, and the built-in modules are";
        let error = Diagnostic::error(format!("there is no module {source:?}"));
        Err(error.help(format!("{help} {}", known.join(", "))).suggesting(source, known.iter().map(String::as_str)))
    }
}

/// The files to read, with the overrides last. As in OpenTofu, `a.tofu` takes the place of `a.tf`.
fn configuration_files(names: &[String]) -> Vec<(bool, &String)> {
    let mut files = Vec::new();
    for name in names.iter().filter(|name| !name.starts_with('.')) {
        let lower = name.to_lowercase();
        let is_shadowed = || {
            name.rsplit_once(".tf")
                .is_some_and(|(stem, json)| names.binary_search(&format!("{stem}.tofu{json}")).is_ok())
        };
        let stem = [".tf", ".tf.json", ".tofu", ".tofu.json"].into_iter().find_map(|suffix| lower.strip_suffix(suffix));
        files.extend(stem.filter(|_| !is_shadowed()).map(|stem| (overrides::is_override(stem), name)));
    }
    files.sort();
    files
}

fn shown(path: &Path) -> String {
    match path.strip_prefix(BUILT_IN) {
        Ok(inside) => format!("kprov/{}", inside.display()),
        Err(_) => path.display().to_string(),
    }
}

fn check_arguments(call: &Call) -> Vec<Diagnostic> {
    let (source, variables) = (&call.source.0, &call.module.variables);
    let unknown = call.arguments.values().filter(|argument| !variables.contains_key(&argument.name));
    let unknown = unknown.enumerate().map(|(number, argument)| {
        let error = Diagnostic::error(format!("the module {source:?} has no variable `{}`", argument.name))
            .at(&argument.name_span);
        if number >= SUGGESTIONS {
            return error.help("remove it");
        }
        let names: Vec<_> = variables.keys().map(|name| &**name).collect();
        error.help(format!("it takes: {}", names.join(", "))).suggesting(&argument.name, names)
    });
    let missing = variables.iter().filter(|(name, v)| v.default.is_none() && !call.arguments.contains_key(*name));
    let missing = missing.map(|(name, variable)| {
        let about = variable.description.as_ref().map(|text| format!(": {}", text.trim())).unwrap_or_default();
        let error = Diagnostic::error(format!("the module {source:?} needs the argument `{name}`")).at(&call.span);
        error.help(format!("add `{name} = …`{about}"))
    });
    unknown.chain(missing).collect()
}
