//! What a collection remembers about itself, so that its thousandth reader pays nothing for its size.

use super::data::{Derived, Memo, Recent, Summary};
use crate::limits::Size;
use crate::{Kind, Marks, Number, Type, Value};

/// Below this many nested values, doing the work again is cheaper than remembering it.
const WORTH_REMEMBERING: usize = 48;

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Recent(Default::default())
    }
}

impl<K: PartialEq, V: Clone> Recent<K, V> {
    pub fn get_or_try<E>(&self, key: K, compute: impl FnOnce() -> Result<V, E>) -> Result<V, E> {
        if let Some((_, value)) = self.0.lock().iter().find(|(known, _)| *known == key) {
            return Ok(value.clone());
        }
        let value = compute()?;
        let mut recent = self.0.lock();
        recent.truncate(3);
        recent.insert(0, (key, value.clone()));
        Ok(value)
    }
}

impl Memo {
    pub fn ty(&self, compute: impl FnOnce() -> Type) -> Type {
        self.ty.get_or_init(compute).clone()
    }
}

impl Value {
    fn memo(&self) -> Option<&Memo> {
        match &self.kind {
            Kind::Tuple(items) | Kind::List(items) | Kind::Set(items) => Some(&items.memo),
            Kind::Object(entries) | Kind::Map(entries) => Some(&entries.memo),
            _ => None,
        }
    }

    pub(super) fn summary(&self) -> Option<&Summary> {
        Some(self.memo()?.summary.get_or_init(|| {
            let mut known = true;
            let bytes = self.entries().iter().map(|(key, _)| key.len()).sum();
            let mut size = Size { values: 0, bytes, depth: 1, collections: 1 };
            let marks = Marks::all(self.children().map(|child| {
                known &= child.is_wholly_known();
                size.add(child.size());
                child.deep_marks()
            }));
            Summary { marks, known, size }
        }))
    }

    pub(crate) fn size(&self) -> Size {
        let bytes = || self.as_str().map_or_else(|| self.as_number().map_or(0, Number::length), str::len);
        self.summary().map_or_else(|| Size { bytes: bytes(), ..Size::default() }, |summary| summary.size)
    }

    /// Where a large collection keeps results. They must leave out this value's own marks, which
    /// other holders of the collection don't share.
    pub(crate) fn derived(&self) -> Option<&Derived> {
        let memo = self.memo().filter(|_| self.size().values >= WORTH_REMEMBERING)?;
        Some(memo.derived.get_or_init(Box::default))
    }
}
