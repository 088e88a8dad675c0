//! `stable_index`: small numbers that don't move when other keys come and go.

use kprov_contract::prelude::*;

use super::provider::Basic;

/// Gives each key a number that it keeps for life, for deriving addresses and ranges. A number that a plan frees is
/// reused in that plan only if no other is left.
#[derive(Schema)]
#[schema(resource = "stable_index", role = Logical)]
pub struct StableIndex {
    /// The names to number.
    keys: BTreeSet<Str>,
    /// How many numbers there are, counting from 0.
    #[schema(range = 0..=i64::MAX)]
    size: i64,
    /// Each key's number, known at plan time.
    #[schema(derived_from(keys))]
    indexes: Computed<BTreeMap<String, i64>>,
}

impl Resource<StableIndex> for Basic {
    fn plan(&self, draft: &mut Draft<StableIndex>) -> Result<(), Diagnostic> {
        let Some(size) = draft.known(StableIndex::SIZE).filter(|_| draft.value(StableIndex::KEYS).is_wholly_known())
        else {
            draft.set_unknown(StableIndex::INDEXES);
            return Ok(());
        };
        let held = draft.prior().into_iter().flat_map(|prior| prior.value(StableIndex::INDEXES).entries());
        let held = held.filter_map(|(key, index)| Some((&**key, index.as_i64()?))).collect();
        let keys: Vec<_> = draft.planned().texts(StableIndex::KEYS).collect();
        let indexes =
            assign(&held, &keys, size).map_err(|why| draft.invalid(StableIndex::SIZE, why).help("raise `size`"))?;
        let indexes = BTreeMap::from_iter(indexes.into_iter().map(|(key, index)| (key.to_owned(), index)));
        draft.set(StableIndex::INDEXES, indexes);
        Ok(())
    }

    async fn create(&self, _: &Context, planned: StableIndex) -> Result<StableIndex> {
        Ok(planned)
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
