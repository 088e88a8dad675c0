//! Merges configs over one another, as Ignition does.

use std::collections::HashMap;

use serde_json::Value as Json;

use super::spec::{Record, Shape};

/// Merges each child in turn, but goes through the parent only once. The child's fields win. List entries with the
/// same identity are merged, and the rest appended.
pub fn merge(parent: &mut Json, children: Vec<Json>, record: &Record) {
    let Some(parent) = parent.as_object_mut().filter(|_| !children.is_empty()) else { return };
    let (mut objects, mut lists) = (HashMap::<_, Vec<Json>>::new(), HashMap::new());
    for child in children {
        let Json::Object(child) = child else { continue };
        for (name, value) in child {
            let Some(field) = record.field(&name) else { continue };
            let are_rivals = |other| other != name && [field.name, other].iter().all(|one| record.rivals.contains(one));
            for rival in record.fields.iter().filter(|other| are_rivals(other.name)) {
                let Some(Json::Array(old)) = parent.get_mut(rival.name) else { continue };
                let list = lists.entry(rival.name).or_insert_with(|| List::take(old, rival.shape));
                let taken = value.as_array().into_iter().flatten().filter_map(|entry| field.shape.identity(entry));
                taken.for_each(|identity| list.remove(&identity));
            }
            match (parent.entry(name).or_insert(Json::Null), value, field.shape) {
                (Json::Object(_), new, Shape::Object(_)) => objects.entry(field.name).or_default().push(new),
                (Json::Array(old), Json::Array(new), shape) => {
                    let list = lists.entry(field.name).or_insert_with(|| List::take(old, shape));
                    list.merge(new, field.name == "httpHeaders");
                }
                (old, new, _) => {
                    lists.remove(field.name);
                    *old = new;
                }
            }
        }
    }
    for field in record.fields {
        if let (Some(children), Shape::Object(inner)) = (objects.remove(field.name), field.shape) {
            merge(&mut parent[field.name], children, inner);
        } else if let Some(list) = lists.remove(field.name) {
            parent[field.name] = list.finish();
        }
    }
}

struct List {
    shape: Shape,
    /// Each with what is to be merged over it. Those that were removed leave a gap.
    entries: Vec<Option<(Json, Vec<Json>)>>,
    places: HashMap<String, Vec<usize>>,
}

impl List {
    fn take(entries: &mut Vec<Json>, shape: Shape) -> List {
        let mut list = List { shape, entries: Vec::new(), places: HashMap::new() };
        entries.drain(..).for_each(|entry| list.push(entry));
        list
    }

    fn push(&mut self, entry: Json) {
        if let Some(identity) = self.shape.identity(&entry) {
            self.places.entry(identity).or_default().push(self.entries.len());
        }
        self.entries.push(Some((entry, Vec::new())));
    }

    fn remove(&mut self, identity: &str) {
        self.places.remove(identity).into_iter().flatten().for_each(|at| self.entries[at] = None);
    }

    fn merge(&mut self, new: Vec<Json>, headers: bool) {
        // Only the parent's entries are candidates, once each, so that a child's own duplicates stay to be reported.
        let (mut matched, mut added) = (HashMap::new(), Vec::new());
        for entry in new {
            let found = self.shape.identity(&entry).and_then(|identity| {
                let (places, used) = (self.places.get_mut(&identity)?, matched.entry(identity).or_insert(0));
                Some((*places.get(*used)?, places, used))
            });
            match found {
                None => added.push(entry),
                Some((at, places, used)) if headers && entry["value"].is_null() => {
                    places.remove(*used);
                    self.entries[at] = None;
                }
                Some((at, _, used)) => {
                    *used += 1;
                    if let Some((_, children)) = &mut self.entries[at] {
                        children.push(entry);
                    }
                }
            }
        }
        added.into_iter().for_each(|entry| self.push(entry));
    }

    fn finish(self) -> Json {
        let merged = self.entries.into_iter().flatten().map(|(mut entry, children)| {
            if let Shape::List(record) = self.shape {
                merge(&mut entry, children, record);
            }
            entry
        });
        merged.collect()
    }
}
