//! Which group a machine belongs to.

use kprov_contract::prelude::*;
use kprov_kit::mac::normalize_mac;

use super::messages::{Group, Labels};

pub fn is_mac_key(key: &str) -> bool {
    key.eq_ignore_ascii_case("mac")
}

/// A selector with its MAC in the form that requests are compared in.
pub fn normalize(mut selector: Labels) -> Result<Labels> {
    for (_, value) in selector.iter_mut().filter(|(key, _)| is_mac_key(key)) {
        *value = normalize_mac(value)?;
    }
    Ok(selector)
}

/// The selector as sorted, comma-joined `key=value` pairs.
pub fn describe(selector: &Labels) -> String {
    selector.iter().map(|(key, value)| format!("{key}={value}")).sorted().join(",")
}

/// The labels that a request must have, in order. A selector with an empty value holds without its label.
type Required = Vec<(String, String)>;
/// The number of selectors, their description, the group's ID and its file.
type Rank = (usize, String, String, String);

/// Groups, arranged so that a request meets only those whose selectors begin with labels that it has.
#[derive(Default)]
pub struct Selectors(BTreeMap<Required, BTreeMap<Rank, Arc<Group>>>);

fn required(labels: &Labels) -> Required {
    labels.clone().into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

fn rank(file: &str, group: &Group) -> Rank {
    (group.selector.len(), describe(&group.selector), group.id.clone(), file.to_owned())
}

impl Selectors {
    pub fn insert(&mut self, file: &str, group: Arc<Group>) {
        self.0.entry(required(&group.selector)).or_default().insert(rank(file, &group), group);
    }

    pub fn delete(&mut self, file: &str, group: &Group) {
        let required = required(&group.selector);
        let mut others = self.0.remove(&required).unwrap_or_default();
        others.remove(&rank(file, group));
        if !others.is_empty() {
            self.0.insert(required, others);
        }
    }

    /// Of the groups whose selectors all hold, the one with the most; then the lexically greatest.
    pub fn select(&self, labels: &Labels) -> Option<&Arc<Group>> {
        let holds = |(key, value): (&String, &String)| labels.get(key).map_or("", String::as_str) == value;
        let offered = required(labels);
        let (mut pending, mut matching) = (vec![(Required::new(), 0)], Vec::new());
        while let Some((prefix, next)) = pending.pop() {
            let first = self.0.range::<Required, _>(&prefix..).next();
            let Some((required, groups)) = first.filter(|(first, _)| first.starts_with(&prefix)) else { continue };
            if *required == prefix {
                matching.extend(groups.iter().rev().find(|(_, group)| group.selector.iter().all(holds)));
            }
            pending.extend((next..offered.len()).map(|at| ([&prefix, &offered[at..=at]].concat(), at + 1)));
        }
        matching.into_iter().max_by_key(|(rank, _)| *rank).map(|(_, group)| group)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(text: &str) -> Labels {
        text.split(',').filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect()
    }

    fn index(groups: &[Group]) -> Selectors {
        let mut index = Selectors::default();
        groups.iter().for_each(|group| index.insert(&group.id, Arc::new(group.clone())));
        index
    }

    #[test]
    fn the_most_specific_group_wins() {
        let group = |selector: &str| Group { id: selector.into(), selector: labels(selector), ..Group::default() };
        let groups = index(&["mac=a,os=installed", "uuid=u", "", "mac=a"].map(group));
        for (request, winner) in [
            ("mac=a", "mac=a"),
            ("mac=a,uuid=u", "uuid=u"),
            ("mac=a,uuid=u,os=installed", "mac=a,os=installed"),
            ("MAC=a,os=installed", ""),
        ] {
            assert_eq!(groups.select(&labels(request)).unwrap().id, winner);
        }
        assert!(index(&[group("mac=a")]).select(&labels("mac=b")).is_none());
    }

    #[test]
    fn the_index_chooses_as_trying_every_group_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut random = || -> Labels {
            let pair = |key: &str| Some((key.to_owned(), (*["", "1", "2"].get(rng.usize(..5))?).to_owned()));
            ["a", "b", "c", "d"].into_iter().filter_map(pair).collect()
        };
        for _ in 0..200 {
            let group = |id: u8| Group { id: id.to_string(), selector: random(), ..Group::default() };
            let groups: Vec<_> = (0..30).map(group).collect();
            let mut index = index(&groups);
            let (deleted, kept) = groups.split_at(10);
            deleted.iter().for_each(|group| index.delete(&group.id, group));
            for request in [(); 10].map(|()| random()) {
                let holds = |(key, value): (&String, &String)| request.get(key).map_or("", String::as_str) == value;
                let matching = kept.iter().filter(|group| group.selector.iter().all(holds));
                let expected = matching.max_by_key(|group| rank(&group.id, group));
                assert_eq!(index.select(&request).map(Arc::as_ref), expected);
            }
        }
    }
}
