//! Computes a costly part of an expression once for all the instances and turns that give it the same inputs.
//!
//! Without this, `element(a.b[*].id, count.index)` would go through every instance for each instance.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Evaluated;
use crate::syntax::tree::{Form, Inputs, Tree};
use crate::value::{note_suspension, suspensions};
use crate::{Kind, Value, budget};

/// Less work than this, in bytes made or visited, is cheaper to do again.
const WORTH_KEEPING: usize = 4096;
/// The most memory that kept results may take.
const CAPACITY: usize = 128 << 20;

/// The last result of each part, by the part's address.
pub(crate) struct Results(Mutex<Table>);

struct Table {
    kept: HashMap<usize, Kept>,
    room: usize,
}

struct Kept {
    /// Holding it keeps its address from being used again.
    _tree: Tree,
    inputs: Vec<Value>,
    value: Value,
    suspended: bool,
    bytes: usize,
}

impl Results {
    pub fn new() -> Results {
        Results(Mutex::new(Table { kept: HashMap::new(), room: CAPACITY }))
    }

    pub fn close(&self) {
        *self.0.lock() = Table { kept: HashMap::new(), room: 0 };
    }

    /// `values` gives what the inputs of `tree` are now.
    pub fn reusing<'a, I: Iterator<Item = Option<&'a Value>>>(
        &self,
        tree: &'a Tree,
        values: impl Fn(&'a Inputs) -> I,
        compute: impl FnOnce() -> Evaluated,
    ) -> Evaluated {
        if !matches!(tree.form, Form::Call { .. } | Form::For(_) | Form::Traversal(..)) {
            return compute();
        }
        let address = Arc::as_ptr(tree).addr();
        if let Some(inputs) = tree.inputs.get()
            && let Some(kept) = self.0.lock().kept.get(&address)
            && values(inputs).zip(&kept.inputs).all(|(new, old)| new.is_some_and(|new| same(new, old)))
        {
            if kept.suspended {
                note_suspension();
            }
            return Ok(kept.value.clone());
        }
        let (work, held, before) = (budget::work(), budget::held(), suspensions());
        let value = compute()?;
        if budget::work().wrapping_sub(work) >= WORTH_KEEPING
            && let inputs = tree.inputs.get_or_init(|| inputs_of(tree))
            && (!inputs.varies || value.is_wholly_known())
            && let Some(inputs) = values(inputs).map(Option::<&Value>::cloned).collect()
        {
            let (bytes, suspended) = (budget::held().saturating_sub(held) + 1, suspensions() != before);
            let mut table = self.0.lock();
            table.room += table.kept.remove(&address).map_or(0, |old| old.bytes);
            if let Some(room) = table.room.checked_sub(bytes) {
                table.room = room;
                let kept = Kept { _tree: tree.clone(), inputs, value: value.clone(), suspended, bytes };
                table.kept.insert(address, kept);
            }
        }
        Ok(value)
    }
}

/// Whether nothing could tell two values apart, judged without looking inside a collection.
fn same(a: &Value, b: &Value) -> bool {
    let marks = |value: &Value| {
        let marks = value.marks();
        (marks.sensitive, marks.ephemeral, marks.sources.root().map(Arc::as_ptr))
    };
    marks(a) == marks(b)
        && match (a.kind(), b.kind()) {
            (Kind::Tuple(a), Kind::Tuple(b)) | (Kind::List(a), Kind::List(b)) => Arc::ptr_eq(a, b),
            (Kind::Set(a), Kind::Set(b)) => Arc::ptr_eq(a, b),
            (Kind::Object(a), Kind::Object(b)) | (Kind::Map(a), Kind::Map(b)) => Arc::ptr_eq(a, b),
            (Kind::Null(a), Kind::Null(b)) => a == b,
            (Kind::String(a), Kind::String(b)) => Arc::ptr_eq(a, b) || a == b,
            (Kind::Bool(_) | Kind::Number(_), _) => a == b,
            _ => false,
        }
}

fn inputs_of(tree: &Tree) -> Box<Inputs> {
    let mut inputs = Box::<Inputs>::default();
    // Each part comes with how many loop variables are bound between `tree` and it.
    let mut open = vec![(tree, 0)];
    while let Some((tree, bound)) = open.pop() {
        match &tree.form {
            Form::Reference { slot, .. } => inputs.slots.push(*slot),
            Form::Local(distance) => inputs.locals.extend(distance.checked_sub(bound)),
            Form::Call { name, .. } => {
                let name = name.strip_prefix("core::").unwrap_or(name);
                inputs.varies |= ["bcrypt", "timestamp", "uuid", "templatefile", "templatestring"].contains(&name);
            }
            _ => {}
        }
        let binds = |at: usize| if at > 0 && matches!(tree.form, Form::For(_)) { 2 } else { 0 };
        open.extend(tree.parts().into_iter().enumerate().map(|(at, part)| (part, bound + binds(at))));
    }
    for places in [&mut inputs.slots, &mut inputs.locals] {
        places.sort_unstable();
        places.dedup();
    }
    inputs
}
