//! Addresses that may stand for many instances, as `-target`, `moved` and `removed` take them.

use kprov_contract::Class;

use crate::common::*;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display("{}{kind}.{name}", kprov_state::mode_prefix(*data, *ephemeral))]
pub(crate) struct ResourceName {
    pub data: bool,
    pub ephemeral: bool,
    pub kind: Str,
    pub name: Str,
}

impl ResourceName {
    /// `mode` is the kind of its block.
    pub fn new(mode: &str, kind: &Str, name: &Str) -> ResourceName {
        ResourceName {
            data: mode != "resource",
            ephemeral: mode == "ephemeral",
            kind: kind.clone(),
            name: name.clone(),
        }
    }

    pub fn class(&self) -> Class {
        if self.ephemeral {
            Class::Ephemeral
        } else if self.data {
            Class::Data
        } else {
            Class::Resource
        }
    }

    pub fn of(address: &Address) -> ResourceName {
        ResourceName {
            data: address.data,
            ephemeral: address.ephemeral,
            kind: address.kind.clone(),
            name: address.name.clone(),
        }
    }

    pub fn names(&self, address: &Address) -> bool {
        (self.data, self.ephemeral) == (address.data, address.ephemeral)
            && self.kind == address.kind
            && self.name == address.name
    }

    pub fn address(&self, module: ModulePath, key: InstanceKey) -> Address {
        Address {
            module,
            data: self.data,
            ephemeral: self.ephemeral,
            kind: self.kind.clone(),
            name: self.name.clone(),
            key,
        }
    }
}

/// A module, a resource, or one instance of either.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Selector {
    pub(crate) calls: Vec<(Str, InstanceKey)>,
    pub(crate) resource: Option<(ResourceName, InstanceKey)>,
}

impl Selector {
    pub(crate) fn from_expr(expr: &Expr) -> Result<Selector, Diagnostic> {
        let selector = expr.as_traversal().and_then(|steps| Selector::from_steps(&steps));
        selector.ok_or_else(|| invalid("this").at(expr.span()))
    }

    fn from_steps(steps: &[(bool, Step)]) -> Option<Selector> {
        let mut parts: Vec<(Str, InstanceKey)> = Vec::new();
        for step in steps {
            match (step, parts.last_mut()) {
                ((false, Step::Key(name)), _) => parts.push((name.clone(), InstanceKey::None)),
                ((true, Step::Key(name)), Some((_, key @ InstanceKey::None))) => *key = InstanceKey::Name(name.clone()),
                ((_, Step::Index(index)), Some((_, key @ InstanceKey::None))) => {
                    *key = InstanceKey::Index(*index as u64)
                }
                _ => return None,
            }
        }
        let (mut calls, mut rest) = (Vec::new(), &parts[..]);
        while let [(word, InstanceKey::None), call, tail @ ..] = rest
            && &**word == "module"
        {
            calls.push(call.clone());
            rest = tail;
        }
        let data = rest.len() == 3 && rest[0] == ("data".into(), InstanceKey::None);
        let resource = match &rest[usize::from(data)..] {
            [] => None,
            [(kind, InstanceKey::None), (name, key)] => {
                Some((ResourceName::new(if data { "data" } else { "resource" }, kind, name), key.clone()))
            }
            _ => return None,
        };
        Some(Selector { calls, resource })
    }

    /// Whether the address is this, or is inside it. A missing key stands for every instance.
    pub fn contains(&self, address: &Address) -> bool {
        let calls = &address.module.0;
        let covers = |wanted: &InstanceKey, key: &InstanceKey| *wanted == InstanceKey::None || wanted == key;
        let inside = calls.len() >= self.calls.len()
            && self.calls.iter().zip(&**calls).all(|(a, b)| a.0 == b.0 && covers(&a.1, &b.1));
        inside
            && self.resource.as_ref().is_none_or(|(name, key)| {
                calls.len() == self.calls.len() && name.names(address) && covers(key, &address.key)
            })
    }

    /// The address and each module around it, with and without its last key, as written `depth` modules down.
    pub(crate) fn around(depth: usize, address: &Address) -> Vec<Selector> {
        let (calls, mut all) = (&address.module.0[depth..], Vec::new());
        for (at, (name, key)) in calls.iter().enumerate() {
            let call = |key: &InstanceKey| [&calls[..at], &[(name.clone(), key.clone())]].concat();
            all.extend([key, &InstanceKey::None].map(|key| Selector { calls: call(key), resource: None }));
        }
        let resource = |key| Selector { calls: calls.to_vec(), resource: Some((ResourceName::of(address), key)) };
        all.extend([address.key.clone(), InstanceKey::None].map(resource));
        all
    }

    pub(crate) fn without_keys(self) -> Selector {
        Selector {
            calls: self.calls.into_iter().map(|(name, _)| (name, InstanceKey::None)).collect(),
            resource: self.resource.map(|(name, _)| (name, InstanceKey::None)),
        }
    }

    /// Whether some address could be in both.
    pub(crate) fn overlaps(&self, other: &Selector) -> bool {
        let agree = |a: &InstanceKey, b: &InstanceKey| a == b || [a, b].contains(&&InstanceKey::None);
        self.calls.iter().zip(&other.calls).all(|(a, b)| a.0 == b.0 && agree(&a.1, &b.1))
            && match (&self.resource, &other.resource) {
                (Some(a), Some(b)) => self.calls.len() == other.calls.len() && a.0 == b.0 && agree(&a.1, &b.1),
                (Some(_), None) => self.calls.len() >= other.calls.len(),
                (None, Some(_)) => self.calls.len() <= other.calls.len(),
                (None, None) => true,
            }
    }

    /// The key of its last part.
    pub(crate) fn key(&self) -> &InstanceKey {
        let own = self.resource.as_ref().map(|(_, key)| key);
        own.or(self.calls.last().map(|(_, key)| key)).unwrap_or(&InstanceKey::None)
    }

    /// Where `address` goes when this moves to `to`, if it is affected. Unless either side has a
    /// last key, every instance moves and keeps its own.
    pub fn moved(&self, to: &Selector, depth: usize, address: &Address) -> Option<Address> {
        let whole = *self.key() == InstanceKey::None && *to.key() == InstanceKey::None;
        let (outer, calls) = address.module.0.split_at_checked(depth)?;
        let (matched, inner) = calls.split_at_checked(self.calls.len())?;
        let (mut moved, mut new_calls) = (address.clone(), to.calls.clone());
        match (&self.resource, &to.resource) {
            (Some((name, key)), Some((new, new_key)))
                if matched == self.calls && inner.is_empty() && name.names(address) =>
            {
                if !whole {
                    moved.key = Some(new_key.clone()).filter(|_| address.key == *key)?;
                }
                (moved.kind, moved.name) = (new.kind.clone(), new.name.clone());
            }
            (None, None) => {
                let ((last, before), (wanted, wanted_before)) = (matched.split_last()?, self.calls.split_last()?);
                if before != wanted_before || last.0 != wanted.0 || !(whole || last.1 == wanted.1) {
                    return None;
                }
                if whole {
                    new_calls.last_mut()?.1 = last.1.clone();
                }
            }
            _ => return None,
        }
        moved.module = ModulePath([outer, &new_calls, inner].concat().into());
        Some(moved)
    }

    /// The one resource instance that it names, taking a missing key as none.
    pub(crate) fn address(&self) -> Option<Address> {
        let (name, key) = self.resource.as_ref()?;
        Some(name.address(ModulePath(self.calls.clone().into()), key.clone()))
    }
}

fn invalid(what: &str) -> Diagnostic {
    Diagnostic::error(format!("{what} is not the address of a module or resource"))
        .help("write it as module.NAME, TYPE.NAME or TYPE.NAME[\"key\"]; in a shell, put it in single quotes")
}

impl std::str::FromStr for Selector {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Selector, Diagnostic> {
        let steps = kprov_lang::parse_expression("address", text).ok().and_then(|expr| expr.as_traversal());
        let selector = steps.and_then(|steps| Selector::from_steps(&steps));
        selector.ok_or_else(|| invalid(&format!("`{}`", text.escape_debug())))
    }
}

impl TryFrom<String> for Selector {
    type Error = Diagnostic;

    fn try_from(text: String) -> Result<Selector, Diagnostic> {
        text.parse()
    }
}

impl From<Selector> for String {
    fn from(selector: Selector) -> String {
        selector.to_string()
    }
}

impl std::fmt::Display for Selector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.address() {
            Some(address) => address.fmt(f),
            None => f.write_str(&ModulePath(self.calls.clone().into()).address()),
        }
    }
}
