//! `for` expressions.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Evaluated, Operand, Scope, text_of};
use crate::limits::Size;
use crate::syntax::tree::Loop;
use crate::value::{Demand, Outline, Stop, check_value, lazily};
use crate::{Diagnostic, Kind, Marks, Str, Type, Value};

const CONDITION: &str = "a condition";

/// One turn of a loop. Under an unknown condition, a failure counts only if the condition holds.
struct Turn {
    condition: Option<Operand>,
    /// The key, if the loop makes an object, and the value.
    result: Result<(Option<Operand>, Value), Diagnostic>,
}

impl Turn {
    fn marks(&self) -> Marks {
        let (key, value) = self.result.as_ref().map_or((None, None), |(key, value)| (key.as_ref(), Some(value)));
        Marks::all(self.condition.iter().chain(key).map(Operand::marks).chain(value.map(Value::sources)))
    }
}

impl Scope {
    pub(super) fn for_loop(&self, parts: &Arc<Loop>) -> Evaluated {
        lazily(
            (self.operand(&parts.collection)?, self.clone(), parts.clone()),
            |(collection, scope, parts), demand| {
                let known = demand.iterable(&collection.known(demand, "the collection of a loop")?)?;
                if !known.has_items() && !known.has_entries() {
                    return Err(not_iterable(collection, &known.ty()).into());
                }
                let result = scope.iterate(&known, parts).map_err(|error| error.having_read(&known.marks().sources));
                Ok(result.map_err(|error| error.at(&collection.span))?.marked(known.marks()))
            },
            |(collection, scope, parts)| {
                let ty = collection.value.ty();
                if ty.is_primitive() {
                    return Err(not_iterable(collection, &ty));
                }
                // One turn with unknown variables reads all that any real turn could.
                let scope = scope.binding(Value::unknown(Type::Dynamic), Value::unknown(Type::Dynamic));
                let sources = scope.turn(parts).map_or_else(|error| error.read.clone(), |turn| turn.marks().sources);
                let marks = [collection.value.reach(), Marks::from_sources(sources)];
                Ok(Outline::of(Type::Dynamic).marked(marks).never_null())
            },
        )
    }

    fn iterate(&self, collection: &Value, parts: &Loop) -> Evaluated {
        self.frame.run.turns.count(collection.len())?;
        let (mut turns, mut size) = (Vec::new(), Size::default());
        for (at, element) in collection.children().enumerate() {
            let key = match collection.kind() {
                Kind::Set(_) => element.clone(),
                _ => collection.entries().get(at).map_or_else(|| (at as i64).into(), |(key, _)| key.clone().into()),
            };
            let scope = self.binding(key.marked(collection.marks()), element.clone().marked(collection.marks()));
            let turn = scope.turn(parts)?;
            if let Ok((key, value)) = &turn.result {
                size.add(value.size());
                size.bytes += key.as_ref().map_or(0, |key| key.value.size().bytes);
                size.check()?;
            }
            turns.push(turn);
        }
        let (keyed, grouped) = (parts.key.is_some(), parts.grouped);
        lazily(
            turns,
            move |turns, demand| collect(turns, keyed, grouped, demand),
            |turns| Ok(Outline::of(Type::Dynamic).marked(turns.iter().map(Turn::marks)).never_null()),
        )
    }

    fn turn(&self, parts: &Loop) -> Result<Turn, Diagnostic> {
        let condition = parts.condition.as_ref().map(|it| self.operand(it)?.to(&Type::Bool, CONDITION)).transpose()?;
        let result = || {
            let key = parts.key.as_ref().map(|key| self.operand(key)?.into_key()).transpose()?;
            Ok((key, self.evaluate(&parts.value)?))
        };
        let result = match condition.as_ref().map_or(Some(true), |condition| condition.value.as_bool()) {
            Some(true) => Ok(result()?),
            Some(false) => Ok((None, Value::null())),
            None => result(),
        };
        Ok(Turn { condition, result })
    }
}

fn not_iterable(collection: &Operand, ty: &Type) -> Diagnostic {
    collection.error(format!("a loop needs a collection, not {}", ty.describe()))
}

fn collect(turns: &[Turn], keyed: bool, grouped: bool, demand: Demand) -> Result<Value, Stop> {
    let (mut marks, mut items) = (Vec::new(), Vec::new());
    let mut groups: BTreeMap<Str, Vec<Value>> = BTreeMap::new();
    for turn in turns {
        if let Some(condition) = &turn.condition {
            let holds = condition.known(demand, CONDITION)?;
            marks.push(holds.marks().clone());
            if holds.as_bool() != Some(true) {
                continue;
            }
        }
        let (key, value) = turn.result.as_ref().map_err(Clone::clone)?;
        let Some(key) = key else {
            items.push(value.clone());
            continue;
        };
        let name = key.known(demand, "a key")?;
        marks.push(name.marks().clone());
        let group = groups.entry(text_of(&name)).or_default();
        if !grouped && !group.is_empty() {
            let shown = if marks.iter().any(|marks| marks.sensitive) { name.sensitive() } else { name };
            let error = key.error(format!("two elements give the same key, {shown}"));
            return Err(error.help("to gather the values of a key in a list, write `...` after the value").into());
        }
        group.push(value.clone());
    }
    let gathered = |mut group: Vec<Value>| if grouped { Value::tuple(group) } else { group.swap_remove(0) };
    let pairs = groups.into_iter().map(|(key, group)| (key, gathered(group)));
    let result = if keyed { Value::object(pairs) } else { Value::tuple(items) };
    Ok(check_value(result.marked(&Marks::all(marks)))?)
}
