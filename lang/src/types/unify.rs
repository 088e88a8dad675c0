//! The one type that several types can all become.

use crate::Type;

/// Terraform's choice of a common type, if there is one. `Dynamic` beside a collection stays
/// `Dynamic`, since the value behind it may yet decide.
pub(crate) fn unify<'a>(types: impl IntoIterator<Item = &'a Type>) -> Option<Type> {
    common_type(types.into_iter().collect(), false)
}

/// The same for the types of known values, where `Dynamic` is only a null or an empty collection.
pub(super) fn unify_known(types: &[Type]) -> Option<Type> {
    common_type(types.iter().collect(), true)
}

fn common_type(mut types: Vec<&Type>, settled: bool) -> Option<Type> {
    types.dedup();
    let known: Vec<&Type> = types.iter().copied().filter(|ty| **ty != Type::Dynamic).collect();
    let Some(&first) = known.first() else { return Some(Type::Dynamic) };
    if types.len() == 1 {
        return Some(first.clone());
    }
    let all = |test: fn(&Type) -> bool| known.iter().all(|ty| test(ty));
    let like_first = known.iter().all(|ty| std::mem::discriminant(*ty) == std::mem::discriminant(first));
    if all(Type::is_primitive) {
        return if like_first { Some(first.clone()) } else { known.contains(&&Type::String).then_some(Type::String) };
    }
    if !settled && like_first && known.len() < types.len() {
        return Some(Type::Dynamic);
    }
    let common = if like_first && known.iter().all(|ty| same_shape(ty, first)) {
        let rows: Vec<Vec<&Type>> = known.iter().map(|ty| ty.parts().collect()).collect();
        let mut columns = (0..rows[0].len()).map(|at| common_type(rows.iter().map(|row| row[at]).collect(), settled));
        match first {
            Type::Object(of) => Type::object(of.attributes.keys().cloned().zip(columns.collect::<Option<Vec<_>>>()?)),
            Type::Tuple(_) => Type::Tuple(columns.collect::<Option<_>>()?),
            _ => first.with_element(columns.next()??),
        }
    } else if all(|ty| matches!(ty, Type::Map(_) | Type::Object(_)))
        || all(|ty| matches!(ty, Type::List(_) | Type::Tuple(_)))
    {
        first.with_element(common_type(known.iter().flat_map(|ty| ty.parts()).collect(), settled)?)
    } else {
        // With a set among them, one of the types must itself suit all the others.
        let mut candidates = known.clone();
        candidates.sort_by_key(|ty| (matches!(ty, Type::Set(_)), ty.element() != Some(&Type::String)));
        let suits = |candidate: &&Type| known.iter().all(|ty| ty.converts_to(candidate));
        return candidates.into_iter().find(suits).cloned().or((known.len() < types.len()).then_some(Type::Dynamic));
    };
    known.iter().all(|ty| ty.converts_to(&common)).then_some(common)
}

fn same_shape(a: &Type, b: &Type) -> bool {
    match (a, b) {
        (Type::Tuple(a), Type::Tuple(b)) => a.len() == b.len(),
        (Type::Object(a), Type::Object(b)) => a.attributes.keys().eq(b.attributes.keys()),
        _ => true,
    }
}

impl Type {
    /// Whether some value of this type, other than null, converts to `to`.
    pub fn converts_to(&self, to: &Type) -> bool {
        match (self, to) {
            _ if self == to => true,
            (Type::Dynamic, _) | (_, Type::Dynamic) => true,
            (Type::String, other) | (other, Type::String) => other.is_primitive(),
            (Type::List(_) | Type::Set(_) | Type::Tuple(_), Type::List(element) | Type::Set(element))
            | (Type::Map(_) | Type::Object(_), Type::Map(element)) => match **element {
                Type::Dynamic => unify(self.parts()).is_some(),
                _ => self.parts().all(|part| part.converts_to(element)),
            },
            (Type::Tuple(from), Type::Tuple(to)) => {
                from.len() == to.len() && from.iter().zip(to.iter()).all(|(from, to)| from.converts_to(to))
            }

            (Type::Map(from), Type::Object(to)) => {
                to.attributes.iter().all(|(name, ty)| to.optional.contains_key(name) || from.converts_to(ty))
            }
            (Type::Object(from), Type::Object(to)) => to.attributes.iter().all(|(name, ty)| {
                from.attributes.get(name).map_or_else(|| to.optional.contains_key(name), |from| from.converts_to(ty))
            }),
            _ => false,
        }
    }
}
