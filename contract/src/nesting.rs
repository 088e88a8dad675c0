//! The objects inside an attribute, however they are nested. Every walk over a schema goes through here.

use kprov_lang::{Step, Str, Value};

use crate::{Attr, Nested, Nesting};

impl Nested {
    /// Each object in a value, with the step to it. An only object needs none.
    pub fn objects<'v>(&self, value: &'v Value) -> Vec<(Option<Step>, &'v Value)> {
        match self.nesting {
            Nesting::Single if value.is_null() => Vec::new(),
            Nesting::Single | Nesting::Group => vec![(None, value)],
            Nesting::List | Nesting::Set => (0..).map(|at| Some(Step::Index(at))).zip(value.items()).collect(),
            Nesting::Map => value.entries().iter().map(|(key, it)| (Some(Step::Key(key.clone())), it)).collect(),
        }
    }

    /// Whether a value is a known one of the kind that holds them.
    pub fn fits(&self, value: &Value) -> bool {
        if matches!(self.nesting, Nesting::List | Nesting::Set) { value.has_items() } else { value.has_entries() }
    }

    /// The value that holds these objects, whose keys only a map uses.
    pub fn gather(&self, objects: Vec<(Option<Str>, Value)>) -> Value {
        let (element, objects) = (self.element.clone(), objects.into_iter());
        if self.nesting == Nesting::Map {
            let pairs = objects.map(|(key, object)| (key.unwrap_or_default(), object));
            return if element.has_dynamic() { Value::object(pairs) } else { Value::map(element, pairs) };
        }
        let mut items = objects.map(|(_, object)| object);
        match self.nesting {
            Nesting::Set => Value::set(element, items),
            Nesting::List if element.has_dynamic() => Value::tuple(items),
            Nesting::List => Value::list(element, items),
            _ => items.next().unwrap_or_else(|| Value::null_of(element)),
        }
    }

    /// The value with each known object replaced. Blocks that are null are no blocks.
    pub fn try_map<E>(
        &self,
        value: &Value,
        mut change: impl FnMut(Option<Step>, &Value) -> Result<Value, E>,
    ) -> Result<Value, E> {
        let stays = |value: &Value| value.is_unknown() || (value.is_null() && !self.is_block);
        if stays(value) {
            return Ok(value.clone());
        }
        let objects = self.objects(value).into_iter().map(|(step, object)| {
            let key = if let Some(Step::Key(key)) = &step { Some(key.clone()) } else { None };
            Ok((key, if stays(object) { object.clone() } else { change(step, object)?.marked(object.marks()) }))
        });
        Ok(self.gather(objects.collect::<Result<_, E>>()?).marked(value.marks()))
    }

    /// Whether an attribute at any depth is so.
    pub fn has(&self, test: fn(&Attr) -> bool) -> bool {
        self.attributes.iter().any(|attr| test(attr) || attr.nested.as_ref().is_some_and(|inner| inner.has(test)))
    }
}

/// The object that is in another value of the attribute where [`Nested::objects`] found one.
pub fn counterpart<'v>(other: &'v Value, step: &Option<Step>) -> Option<&'v Value> {
    step.as_ref().map_or(Some(other), |step| other.child(step)).filter(|object| !object.is_null())
}

/// Whether the provider decides an attribute that is written so.
pub fn is_left_to_provider(attr: &Attr, written: &Value) -> bool {
    let has_no_blocks = |nested: &Nested| !written.is_unknown() && nested.objects(written).is_empty();
    attr.computed && (written.is_null() || attr.as_block().is_some_and(has_no_blocks))
}

/// Whether everything on each side has a partner on the other, which is all that sets can be held to.
pub fn correspond(left: &[Value], right: &[Value], fit: impl Fn(&Value, &Value) -> bool) -> bool {
    // Both are sorted, so partners are usually in the same places.
    let is_aligned = left.len() == right.len() && left.iter().zip(right).all(|(one, other)| fit(one, other));
    is_aligned
        || left.iter().all(|one| right.iter().any(|other| fit(one, other)))
            && right.iter().all(|other| left.iter().any(|one| fit(one, other)))
}
