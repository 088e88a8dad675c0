//! `stable_index`: small numbers that don't move when other keys come and go.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Role, Schema};
use kprov_kit::attrs::{Attrs, whole_number};
use kprov_lang::{Diagnostic, Type, Value};

pub struct StableIndex;

#[async_trait]
impl Resource for StableIndex {
    fn schema(&self) -> Schema {
        Schema::new(
            "stable_index",
            "Gives each key a number that it keeps for life, for deriving addresses and ranges. A number that a \
             plan frees is reused in that plan only if no other is left.",
            [
                Attr::required("keys", Type::set(Type::String), "The names to number."),
                Attr::required("size", Type::Number, "How many numbers there are, counting from 0."),
                Attr::computed("indexes", Type::map(Type::Number), "Each key's number, known at plan time."),
            ],
        )
        .role(Role::Logical)
        .deriving(&["indexes"], &["keys"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        let size = whole_number(draft, "size", 0..=i64::MAX)?;
        let Some(size) = size.filter(|_| draft.get("keys").is_wholly_known()) else {
            draft.set("indexes", Value::unknown(Type::map(Type::Number)));
            return Ok(());
        };
        let held = draft.prior.iter().flat_map(|prior| prior.attr("indexes").entries());
        let held = held.filter_map(|(key, index)| Some((&**key, index.as_i64()?))).collect();
        let keys: Vec<_> = draft.planned().texts("keys").collect();
        let indexes =
            assign(&held, &keys, size).map_err(|problem| draft.invalid("size", problem).help("raise `size`"))?;
        let indexes = Value::map(Type::Number, indexes.into_iter().map(|(key, index)| (key, index.into())));
        draft.set("indexes", indexes);
        Ok(())
    }

    async fn create(&self, _ctx: &Context, planned: &Value) -> Result<Value> {
        Ok(planned.clone())
    }
}

fn assign<'a>(held: &BTreeMap<&str, i64>, keys: &[&'a str], size: i64) -> Result<BTreeMap<&'a str, i64>, String> {
    let mut indexes: BTreeMap<_, _> = keys.iter().filter_map(|key| Some((*key, *held.get(key)?))).collect();
    if let Some(index) = indexes.values().find(|index| **index >= size) {
        return Err(format!("a key holds the number {index}, which a size of {size} leaves out"));
    }
    let used: HashSet<_> = held.values().copied().collect();
    let kept: HashSet<_> = indexes.values().copied().collect();
    let freed = (0..size).filter(|index| used.contains(index) && !kept.contains(index));
    let mut free = (0..size).filter(|index| !used.contains(index)).chain(freed);
    for key in keys.iter().filter(|key| !held.contains_key(*key)) {
        indexes.insert(key, free.next().ok_or_else(|| format!("{} keys don't fit a size of {size}", keys.len()))?);
    }
    Ok(indexes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_their_numbers_and_freed_ones_go_last() {
        let held = BTreeMap::from([("b", 0), ("c", 1)]);
        assert_eq!(assign(&held, &["a", "c"], 3), Ok(BTreeMap::from([("a", 2), ("c", 1)])));
        assert_eq!(assign(&held, &["a", "c", "d"], 3), Ok(BTreeMap::from([("a", 2), ("c", 1), ("d", 0)])));
        assert_eq!(assign(&held, &["z"], i64::MAX), Ok(BTreeMap::from([("z", 2)])));
    }

    #[test]
    fn too_small_a_size_renumbers_nothing() {
        let held = BTreeMap::from([("a", 5)]);
        assert!(assign(&held, &["a"], 5).unwrap_err().contains("number 5"));
        assert!(assign(&BTreeMap::new(), &["a", "b"], 1).unwrap_err().contains("don't fit"));
    }
}
