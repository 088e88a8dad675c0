//! Sets, in the order that Terraform iterates them.

use super::Items;
use crate::{Kind, Marks, Number, Str, Type, Value, quote};

/// Two wholly known values of one type are equal exactly when their ranks are.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Bool(bool),
    Number(Number),
    String(Str),
    Collection(String),
    Unknown,
    Null,
}

impl Value {
    /// The values must already have the type `element`. A sensitive one makes the whole set
    /// sensitive, since the order and the length tell of it.
    pub fn set(element: Type, values: impl IntoIterator<Item = Value>) -> Value {
        let mut ranked: Vec<_> = values.into_iter().map(|value| (value.rank(), value)).collect();
        let sensitive = ranked.iter().any(|(_, value)| value.deep_marks().sensitive);
        let ephemeral = ranked.iter().any(|(_, value)| value.deep_marks().ephemeral);
        ranked.sort_by(|a, b| a.0.cmp(&b.0));
        ranked.dedup_by(|(_, later), (_, kept)| {
            let same = later == kept;
            if same {
                kept.marks.absorb(&later.deep_marks());
            }
            same
        });
        let set = Value::from(Kind::Set(Items::new(element, ranked.into_iter().map(|(_, value)| value))));
        set.with_marks(Marks { sensitive, ephemeral, ..Marks::default() })
    }

    /// Whether this is a set whose length and order hang on unknowns.
    pub(crate) fn is_unsettled_set(&self) -> bool {
        matches!(self.kind, Kind::Set(_)) && self.len() > 1 && !self.is_wholly_known()
    }

    /// A key to sort or find it by.
    pub fn rank(&self) -> Rank {
        match &self.kind {
            Kind::Null(_) => Rank::Null,
            Kind::Unknown(_) => Rank::Unknown,
            Kind::Bool(b) => Rank::Bool(*b),
            Kind::Number(n) => Rank::Number(n.clone()),
            Kind::String(s) => Rank::String(s.clone()),
            _ => {
                let mut spelling = String::new();
                spell(self, &mut spelling);
                Rank::Collection(spelling)
            }
        }
    }
}

/// Terraform orders collections by a spelling with this punctuation.
fn spell(value: &Value, out: &mut String) {
    let (open, close) = match &value.kind {
        Kind::Null(_) => return out.push('~'),
        Kind::Unknown(_) => return out.push('?'),
        Kind::Bool(b) => return out.push(if *b { 'T' } else { 'F' }),
        Kind::Number(n) => return out.push_str(&n.to_string()),
        Kind::String(s) => return out.push_str(&quote(s)),
        Kind::List(_) | Kind::Set(_) => ('[', ']'),
        Kind::Tuple(_) | Kind::Object(_) => ('<', '>'),
        Kind::Map(_) => ('{', '}'),
    };
    out.push(open);
    for (at, child) in value.children().enumerate() {
        if open == '{' {
            out.extend([&quote(&value.entries()[at].0), ":"]);
        }
        spell(child, out);
        out.push(';');
    }
    out.push(close);
}
