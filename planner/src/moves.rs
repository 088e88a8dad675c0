//! Renames objects in state before a plan: by `moved` blocks, and where `count` is added or removed.

use crate::common::*;
use crate::config::{Module, Moved, Repeat};

/// From each object's old address to its new one.
pub type Moves = BTreeMap<Address, Address>;

pub(crate) fn find(root: &Module, state: &State, diagnostics: &mut Vec<Diagnostic>) -> Moves {
    let mut moves = Moves::new();
    let mut statements = HashMap::new();
    let addresses = state.objects.keys().map(|key| &key.address).chain(state.intents.keys());
    for address in addresses {
        match follow(root, address) {
            Ok((to, by)) if to != *address => {
                statements.insert(address, by);
                moves.insert(address.clone(), to);
            }
            Ok(_) => {}
            Err(error) => diagnostics.push(error),
        }
    }
    let mut taken = HashMap::new();
    for (from, to) in moves.clone() {
        let occupied = state.objects.contains_key(&to.clone().into()) && !moves.contains_key(&to);
        if occupied || taken.insert(to.clone(), from.clone()).is_some() {
            moves.remove(&from);
            if let Some(by) = statements[&from] {
                let error = Diagnostic::error(format!("{from} cannot move to {to}, because another object is there"))
                    .at(&by.span);
                diagnostics.push(error.help("remove one of them from state, or choose another address"));
            }
        }
    }
    moves
}

/// An instance that is both declared and moved away would be destroyed and created again by every apply.
pub(crate) fn still_declared(root: &Module, address: &Address) -> Option<Diagnostic> {
    let (_, by) = step(root, address)?;
    let error = Diagnostic::error(format!("this says that {} has been moved, but it is still declared", by.from));
    Some(error.at(&by.span).help("remove that instance, or this block"))
}

/// Where an address goes next. Of the statements that cover it, the one that names it most closely counts.
fn step<'a>(root: &'a Module, address: &Address) -> Option<(Address, &'a Moved)> {
    root.modules_along(&address.module).enumerate().find_map(|(depth, module)| {
        let matches =
            module.moves_of(depth, address).filter_map(|by| Some((by.from.moved(&by.to, depth, address)?, by)));
        matches.filter(|(to, _)| to != address).max_by_key(|(_, Moved { from, to, .. })| {
            (from.calls.len(), from.resource.is_some(), [from, to].map(|end| *end.key() != InstanceKey::None))
        })
    })
}

/// Where an address ends up, and the last statement that moved it.
fn follow<'a>(root: &'a Module, start: &Address) -> Result<(Address, Option<&'a Moved>), Diagnostic> {
    let (mut address, mut used, mut last) = (start.clone(), HashSet::new(), None);
    while let Some((to, by)) = step(root, &address) {
        if !used.insert(std::ptr::from_ref(by)) {
            let error = Diagnostic::error(format!("`moved` blocks take {start} round in a cycle")).at(&by.span);
            return Err(error.help("remove one of them"));
        }
        (address, last) = (to, Some(by));
    }
    let mut calls = address.module.0.to_vec();
    for (module, (name, key)) in root.modules_along(&address.module).zip(&mut calls) {
        follow_count(module.calls.get(name).map(|call| &call.repeat), key);
    }
    address.module = ModulePath(calls.into());
    follow_count(root.block_of(&address).map(|block| &block.repeat), &mut address.key);
    Ok((address, last))
}

/// The only instance becomes the first when `count` is added, and the reverse.
fn follow_count(repeat: Option<&Repeat>, key: &mut InstanceKey) {
    match (repeat, &key) {
        (Some(Repeat::Count(_)), InstanceKey::None) => *key = InstanceKey::Index(0),
        (Some(Repeat::Once | Repeat::Enabled(_)), InstanceKey::Index(0)) => *key = InstanceKey::None,
        _ => {}
    }
}

/// The records that carry out the moves, in objects and in whatever depends on them.
pub fn records(state: &State, moves: &Moves) -> Vec<Record> {
    let new = |address: &Address| moves.get(address).unwrap_or(address).clone();
    let follow = |dependency: &Dependency| match dependency {
        Dependency::Object(address) => Dependency::Object(new(address)),
        barrier => barrier.clone(),
    };
    let moved = |it: &Dependency| matches!(it, Dependency::Object(address) if moves.contains_key(address));
    let redirect = |all: &[Dependency]| all.iter().any(moved).then(|| all.iter().map(follow).sorted().collect_vec());
    let rewrite =
        |object: &Object| redirect(&object.dependencies).map(|dependencies| Object { dependencies, ..object.clone() });

    let (mut leaving, mut arriving) = (Vec::new(), Vec::new());
    for (key, object) in &state.objects {
        let (moved, rewritten) = (moves.contains_key(&key.address), rewrite(object));
        leaving.extend(moved.then(|| Record::Remove(key.clone())));
        if moved || rewritten.is_some() {
            let key = ObjectKey { address: new(&key.address), deposed: key.deposed.clone() };
            arriving.push(Record::Put(key, rewritten.map_or_else(|| object.clone(), Arc::new)));
        }
    }
    // Intents come last, since storing an object closes the intent at its address.
    for (address, intent) in &state.intents {
        leaving.extend(moves.contains_key(address).then(|| Record::Abandon(address.clone())));
        let object = rewrite(&intent.object).unwrap_or_else(|| intent.object.clone());
        arriving.push(Record::Intend(new(address), Arc::new(Intent { key: intent.key.clone(), object })));
    }
    let barriers = state.barriers.iter();
    let barriers = barriers.filter_map(|(name, all)| Some(Record::Barrier(name.clone(), redirect(all)?.into())));
    leaving.into_iter().chain(arriving).chain(barriers).collect()
}
