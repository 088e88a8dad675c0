//! The places in which two values differ.

use crate::prelude::*;

#[derive(Clone, Debug)]
pub struct Edit {
    /// Keys, and `[…]` for an element of a list.
    pub path: Vec<String>,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// Before and after.
type Sides<'a> = [Option<&'a Value>; 2];

/// Null is the same as absent.
pub fn edits(before: &Value, after: &Value) -> Vec<Edit> {
    let mut found = Vec::new();
    walk(&mut Vec::new(), [before, after], &mut found);
    found
}

fn walk(path: &mut Vec<String>, [before, after]: [&Value; 2], found: &mut Vec<Edit>) {
    if before == after || (before.is_null() && after.is_null()) {
        return;
    }
    let is_open = !before.marks().sensitive && !after.marks().sensitive;
    let Some(pairs) = is_open.then(|| paired(before, after)).flatten() else {
        // A secret on one side may be in the clear on the other, so the two are hidden together.
        let is_secret = [before, after].iter().any(|side| side.deep_marks().sensitive);
        let hides = is_secret && !before.is_null() && !after.is_null();
        let side =
            |side: &Value| (!side.is_null()).then(|| if hides { side.clone().sensitive() } else { side.clone() });
        return found.push(Edit { path: path.clone(), before: side(before), after: side(after) });
    };
    let null = Value::null();
    for (step, sides) in pairs {
        path.push(step);
        walk(path, sides.map(|side| side.unwrap_or(&null)), found);
        path.pop();
    }
}

/// The parts of two collections that stand for each other: by key, by `name` as containers do, or by position.
fn paired<'a>(before: &'a Value, after: &'a Value) -> Option<Vec<(String, Sides<'a>)>> {
    let by_key = |sides: [Vec<(String, &'a Value)>; 2]| {
        let mut pairs = BTreeMap::<_, Sides>::new();
        for (side, parts) in sides.into_iter().enumerate() {
            for (key, part) in parts {
                if pairs.entry(key).or_default()[side].replace(part).is_some() {
                    return None;
                }
            }
        }
        Some(Vec::from_iter(pairs))
    };
    if before.has_entries() && after.has_entries() {
        return by_key([before, after].map(|side| side.entries().iter().map(|(k, v)| (k.to_string(), v)).collect()));
    }
    let is_record = |item: &Value| item.has_entries() && !item.marks().sensitive;
    if !before.has_items() || !after.has_items() || !before.items().iter().chain(after.items()).all(is_record) {
        return None;
    }
    let name = |item: &'a Value| {
        let name = Some(item.attr("name")).filter(|name| !name.marks().sensitive)?.as_str()?;
        Some((format!("[{name}]"), item))
    };
    let [old, new] = [before, after].map(|side| side.items().iter().map(name).collect::<Option<Vec<_>>>());
    old.zip(new).and_then(|(old, new)| by_key([old, new])).or_else(|| {
        let pairs = before.items().iter().zip(after.items()).enumerate();
        let pairs = pairs.map(|(at, (old, new))| (format!("[{at}]"), [Some(old), Some(new)]));
        (before.items().len() == after.items().len()).then(|| pairs.collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_on_either_side_is_hidden_on_both() {
        let (clear, secret) = (Value::from("hunter2"), Value::from("hunter2!").sensitive());
        let wrappers: [fn(Value) -> Value; 5] = [
            |value| value,
            |value| Value::object([("k", value)]),
            |value| Value::tuple([Value::from("first"), value]),
            |value| Value::tuple([Value::object([("k", value)])]),
            |value| Value::tuple([Value::object([("name", value)])]),
        ];
        for (one, other) in wrappers.iter().flat_map(|one| wrappers.iter().map(move |other| (one, other))) {
            let (clear, secret) = (one(clear.clone()), other(secret.clone()));
            for text in [format!("{:?}", edits(&clear, &secret)), format!("{:?}", edits(&secret, &clear))] {
                assert!(!text.contains("hunter2!") && text.contains(kprov_lang::SENSITIVE), "{text}");
                assert!(!std::ptr::eq(one, other) || !text.contains("hunter2"), "{text}");
            }
        }
    }
}
