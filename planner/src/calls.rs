//! The user's calls of built-in cluster modules, and what each was given, so that a plan can say which inputs changed.

use kprov_lang::Kind;
use sha2::{Digest, Sha256};

use crate::common::*;
use crate::config::Module;

/// The longest text of an input that is kept as it is.
const LONGEST: usize = 120;

#[derive(Clone, Debug)]
pub struct BuiltInCall {
    pub module: ModulePath,
    pub source: Str,
    /// Its arguments, as [`Calls::concealed`] leaves them. `None` if this plan doesn't evaluate it.
    pub inputs: Option<Value>,
    /// Those of the last apply that finished, if the state has them.
    pub former: Option<Value>,
}

/// The arguments that an evaluation has found, by call.
pub(crate) type Given = BTreeMap<ModulePath, Vec<(Str, Value)>>;

#[derive(Default)]
pub(crate) struct Calls {
    pub all: Vec<BuiltInCall>,
    by_module: HashMap<ModulePath, Option<usize>>,
    given: Given,
    /// The texts that the modules' resources treat as secret, though the user may not have marked them.
    secrets: HashSet<Str>,
}

impl Calls {
    pub fn find(root: &Module, registry: &Registry, state: &State, changes: &[Change], given: Given) -> Calls {
        let (mut calls, mut places) = (Calls { given, ..Calls::default() }, HashMap::new());
        for change in changes {
            let module = &change.object.address.module;
            if !calls.by_module.contains_key(module) {
                let place = outermost(root, registry, state, module).map(|(path, source)| {
                    *places.entry(path.clone()).or_insert_with(|| {
                        let former = stored(state, &path).map(|record| record.attr("arguments").clone());
                        calls.all.push(BuiltInCall { module: path, source, inputs: None, former });
                        calls.all.len() - 1
                    })
                });
                calls.by_module.insert(module.clone(), place);
            }
            let Some(place) = calls.by_module[module] else { continue };
            let call = &mut calls.all[place];
            if let Some(from) = change.moved_from.as_ref().map(|from| &from.module.0).filter(|_| call.former.is_none())
            {
                let below = module.0.len() - call.module.0.len();
                let old = ModulePath(from[..from.len().saturating_sub(below)].into());
                call.former = stored(state, &old).map(|record| record.attr("arguments").clone());
            }

            change.after.iter().for_each(|after| collect_secrets(after, false, &mut calls.secrets));
        }
        for at in 0..calls.all.len() {
            calls.all[at].inputs = calls.arguments(&calls.all[at].module).map(|given| calls.concealed("", &given));
        }
        calls
    }

    pub fn of(&self, address: &Address) -> Option<&BuiltInCall> {
        self.by_module.get(&address.module).copied().flatten().map(|at| &self.all[at])
    }

    /// What the state is to hold once an apply has finished.
    pub fn records(&self) -> BTreeMap<Str, Value> {
        let record = |call: &BuiltInCall| {
            let arguments = self.arguments(&call.module)?.resolve().ok().filter(Value::is_wholly_known)?;
            let record = [("source", call.source.clone().into()), ("arguments", self.concealed("", &arguments))];
            Some((call.module.to_string().into(), Value::object(record)))
        };
        self.all.iter().filter_map(record).collect()
    }

    fn arguments(&self, module: &ModulePath) -> Option<Value> {
        self.given.get(module).map(|given| Value::object(given.iter().cloned()))
    }

    /// The value with a digest for whatever can't be shown on a line. That of a secret is sensitive, and that of a
    /// document, which may have a secret in it, starts with [`DOCUMENT`].
    fn concealed(&self, name: &str, value: &Value) -> Value {
        let digest = || hex::encode(Sha256::digest(value.to_json().to_string()));
        let is_secret = |text: &str| {
            has_login(text)
                || self.secrets.contains(text.trim())
                || ["secret", "password", "token"].iter().any(|it| name.ends_with(it))
        };
        match value.kind() {
            Kind::Null(_) => Value::null(),
            _ if value.marks().sensitive && !value.is_wholly_known() => Value::unknown(Type::Dynamic).sensitive(),
            Kind::Unknown(_) => Value::unknown(Type::Dynamic),
            _ if value.marks().sensitive || value.as_str().is_some_and(is_secret) => Value::from(digest()).sensitive(),
            Kind::String(text) if text.len() > LONGEST || text.contains(['\n', '{']) => {
                format!("{DOCUMENT}{}", digest()).into()
            }
            _ if value.has_items() => Value::tuple(value.items().iter().map(|item| self.concealed(name, item))),
            _ if value.has_entries() => {
                let set = value.entries().iter().filter(|(_, entry)| !entry.is_null());
                Value::object(set.map(|(key, entry)| (key.clone(), self.concealed(key, entry))))
            }
            _ => value.without_sources(),
        }
    }
}

/// No text that is kept as it is starts so.
pub const DOCUMENT: &str = "{sha256}";

/// Whether it is a URL with a login or a query.
pub(crate) fn has_login(text: &str) -> bool {
    text.split_once("://").is_some_and(|(_, rest)| rest.contains(['@', '?']))
}

fn stored<'a>(state: &'a State, module: &ModulePath) -> Option<&'a Value> {
    state.inputs.get(&*module.to_string())
}

/// The call that a module is in, and its source. One that the configuration no longer has is known from the state.
fn outermost(root: &Module, registry: &Registry, state: &State, inner: &ModulePath) -> Option<(ModulePath, Str)> {
    let mut module = Some(root);
    for (depth, (name, _)) in inner.0.iter().enumerate() {
        let (path, call) = (ModulePath(inner.0[..=depth].into()), module.and_then(|module| module.calls.get(name)));
        let source = match call {
            Some(call) => call.module.built_in.then_some(&*call.source.0),
            None => stored(state, &path).and_then(|record| record.attr("source").as_str()),
        };
        if let Some(source) = source {
            let is_cluster = source.strip_prefix("kprov/").is_some_and(|name| registry.clusters.contains(&name));
            return is_cluster.then(|| (path, source.into()));
        }
        module = call.map(|call| &*call.module);
    }
    None
}

fn collect_secrets(value: &Value, within_secret: bool, found: &mut HashSet<Str>) {
    let secret = within_secret || value.marks().sensitive;
    match value.as_str() {
        Some(text) if secret && text.len() <= 2 * LONGEST => drop(found.insert(text.trim().into())),
        None if secret || value.deep_marks().sensitive => {
            value.children().for_each(|child| collect_secrets(child, secret, found));
        }
        _ => {}
    }
}
