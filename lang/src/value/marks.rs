//! What a value carries besides its content: whether it is secret, and where it came from.

use std::sync::Arc;

/// What stands in for a secret wherever one would be shown.
pub const SENSITIVE: &str = "(sensitive value)";

#[derive(Clone, Debug, Default)]
pub struct Marks {
    pub sensitive: bool,
    /// No plan or state may hold it.
    pub ephemeral: bool,
    pub sources: Sources,
}

impl Marks {
    pub(super) const NONE: Marks = Marks { sensitive: false, ephemeral: false, sources: Sources(None) };
    pub const SENSITIVE: Marks = Marks { sensitive: true, ephemeral: false, sources: Sources(None) };
    /// What may not be stored is not shown either.
    pub const EPHEMERAL: Marks = Marks { sensitive: true, ephemeral: true, sources: Sources(None) };

    /// Only where a value came from.
    pub fn from_sources(sources: Sources) -> Marks {
        Marks { sources, ..Marks::NONE }
    }

    pub fn is_empty(&self) -> bool {
        !self.sensitive && !self.ephemeral && self.sources.is_empty()
    }

    /// The marks of all of `parts`, as one flat union.
    pub fn all(parts: impl IntoIterator<Item = Marks>) -> Marks {
        let (mut sensitive, mut ephemeral) = (false, false);
        let sources = Sources::union_all(parts.into_iter().map(|part| {
            sensitive |= part.sensitive;
            ephemeral |= part.ephemeral;
            part.sources
        }));
        Marks { sensitive, ephemeral, sources }
    }

    pub fn absorb(&mut self, other: &Marks) {
        self.sensitive |= other.sensitive;
        self.ephemeral |= other.ephemeral;
        self.sources = self.sources.union(&other.sources);
    }
}

/// The origins that a value was read from, as numbers that the caller chose.
///
/// Unions share their operands instead of copying them, so a value derived from a thousand origins
/// costs one pointer in each of its readers, and a caller can recognise the shared set by address.
#[derive(Clone, Debug, Default)]
pub struct Sources(Option<Arc<SourceNode>>);

#[derive(Debug)]
pub enum SourceNode {
    Leaf(u32),
    Union(Box<[Arc<SourceNode>]>),
}

impl Sources {
    pub const NONE: Sources = Sources(None);

    pub fn leaf(origin: u32) -> Sources {
        Sources(Some(Arc::new(SourceNode::Leaf(origin))))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn root(&self) -> Option<&Arc<SourceNode>> {
        self.0.as_ref()
    }

    pub fn union(&self, other: &Sources) -> Sources {
        match (&self.0, &other.0) {
            (_, None) => self.clone(),
            (None, _) => other.clone(),
            (Some(a), Some(b)) if a.plainly_covers(b) => self.clone(),
            (Some(a), Some(b)) if b.plainly_covers(a) => other.clone(),
            (Some(a), Some(b)) => Sources(Some(Arc::new(SourceNode::Union([a.clone(), b.clone()].into())))),
        }
    }

    /// One flat union. Prefer it to folding [`Sources::union`] over many operands.
    pub fn union_all(parts: impl IntoIterator<Item = Sources>) -> Sources {
        let mut nodes: Vec<_> = parts.into_iter().filter_map(|part| part.0).collect();
        nodes.dedup_by(|a, b| Arc::ptr_eq(a, b));
        match nodes.len() {
            0 | 1 => Sources(nodes.pop()),
            _ => Sources(Some(Arc::new(SourceNode::Union(nodes.into())))),
        }
    }
}

impl SourceNode {
    /// Spots the commonest repeat, the same marks applied twice, in constant time.
    fn plainly_covers(self: &Arc<Self>, other: &Arc<SourceNode>) -> bool {
        Arc::ptr_eq(self, other)
            || matches!(&**self, SourceNode::Union(parts) if parts.iter().take(2).any(|part| Arc::ptr_eq(part, other)))
    }
}

/// Unions chain as far as values derive from one another, so they are taken apart in a loop.
impl Drop for SourceNode {
    fn drop(&mut self) {
        let SourceNode::Union(parts) = self else { return };
        let mut rest = std::mem::take(parts).into_vec();
        while let Some(part) = rest.pop() {
            if let Some(SourceNode::Union(parts)) = &mut Arc::into_inner(part) {
                rest.extend(std::mem::take(parts));
            }
        }
    }
}
