//! Conversion between types.

use itertools::Itertools;

use super::unify::{unify, unify_known};
use crate::value::{Outline, lazily};
use crate::{Diagnostic, Kind, Number, ObjectType, Path, Span, Step, Type, Unknown, Value, display_path, suggest};

/// Neither the path nor the message reaches into a sensitive value.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ConvertError {
    pub path: Path,
    /// What is wrong at `path`, which it doesn't repeat.
    pub message: String,
}

impl ConvertError {
    fn new(message: impl ToString) -> ConvertError {
        ConvertError { path: Path::new(), message: message.to_string() }
    }

    fn mismatch(value: &Value, to: &Type) -> ConvertError {
        ConvertError::new(format!("{} is required, not {}", to.describe(), value.ty().describe()))
    }

    fn under(mut self, step: Step) -> ConvertError {
        self.path.insert(0, step);
        self
    }

    /// The message with its path: `at .nodes[0]: a string is required, not a list`.
    pub fn located(&self) -> String {
        if self.path.is_empty() { self.message.clone() } else { format!("at {}: {self}", display_path(&self.path)) }
    }
}

impl From<ConvertError> for Diagnostic {
    fn from(error: ConvertError) -> Diagnostic {
        Diagnostic::error(error.located())
    }
}

impl Value {
    /// Converts as Terraform does, filling in `optional()` defaults. Marks stay where they are.
    pub fn convert(&self, to: &Type) -> Result<Value, ConvertError> {
        Conversion { strict: false, span: None }.apply(self, to)
    }

    /// Like [`Value::convert`], with the place to report if an unknown turns out not to convert.
    pub fn convert_at(&self, to: &Type, span: &Span) -> Result<Value, ConvertError> {
        Conversion { strict: false, span: Some(span) }.apply(self, to)
    }

    /// Like [`Value::convert`], but an attribute that an object type doesn't declare is an error
    /// that suggests the nearest name, instead of being dropped.
    pub fn convert_strictly(&self, to: &Type) -> Result<Value, ConvertError> {
        Conversion { strict: true, span: None }.apply(self, to)
    }

    /// Whether an unknown in this value has a type that is itself unknown.
    pub(crate) fn has_open_type(&self) -> bool {
        match self.kind() {
            Kind::Unknown(unknown) => unknown.ty().has_dynamic(),
            _ => !self.is_wholly_known() && self.children().any(Value::has_open_type),
        }
    }
}

#[derive(Clone, Copy)]
struct Conversion<'a> {
    strict: bool,
    span: Option<&'a Span>,
}

/// `None` where the value needs no change.
type Changed<T = Value> = Result<Option<T>, ConvertError>;

impl Conversion<'_> {
    /// This conversion, to be made when an unknown resolves.
    fn later(self, to: &Type) -> impl Fn(Value) -> Result<Value, Diagnostic> + Send + Sync + 'static {
        let (strict, span, to) = (self.strict, self.span.cloned(), to.clone());
        move |known| {
            let converted = Conversion { strict, span: span.as_ref() }.apply(&known, &to);
            converted.map_err(|error| span.iter().fold(Diagnostic::from(error), Diagnostic::at))
        }
    }

    fn apply(self, value: &Value, to: &Type) -> Result<Value, ConvertError> {
        Ok(self.change(value, to)?.unwrap_or_else(|| value.clone()))
    }

    fn change(self, value: &Value, to: &Type) -> Changed {
        let changed = match (value.kind(), to) {
            (_, Type::Dynamic)
            | (Kind::String(_), Type::String)
            | (Kind::Number(_), Type::Number)
            | (Kind::Bool(_), Type::Bool) => return Ok(None),
            (Kind::Unknown(unknown), _) => return self.unknown(value, unknown, to),
            (Kind::Null(from), _) if from == to => None,
            (Kind::Null(from), _) if from.converts_to(to) => {
                let ty = to.plain();
                (ty != *from).then(|| Value::null_of(ty))
            }
            (Kind::Number(n), Type::String) => Some(n.to_string().into()),
            (Kind::Bool(b), Type::String) => Some(b.to_string().into()),
            (Kind::String(s), Type::Number) => Some(Number::read(s).map_err(ConvertError::new)?.into()),
            (Kind::String(s), Type::Bool) => match &**s {
                "true" | "1" => Some(true.into()),
                "false" | "0" => Some(false.into()),
                _ => return Err(ConvertError::new("a bool is required: write true or false")),
            },
            (Kind::Set(_), Type::List(_)) if value.is_unsettled_set() => return self.once_settled(value, to),
            (Kind::Tuple(_), Type::Tuple(_))
            | (Kind::Tuple(_) | Kind::List(_) | Kind::Set(_), Type::List(_) | Type::Set(_))
            | (Kind::Object(_) | Kind::Map(_), Type::Map(_) | Type::Object(_)) => {
                crate::budget::room_for(0).map_err(|error| ConvertError::new(&error.message))?;
                let changed = match value.derived() {
                    Some(memo) => memo.converted.get_or_try((to.clone(), self.strict), || self.elements(value, to)),
                    None => self.elements(value, to),
                };
                changed.map_err(|error| match value.marks().sensitive {
                    true => ConvertError::new(format!("this sensitive value doesn't have the type {to}")),
                    false => error,
                })?
            }
            _ => return Err(ConvertError::mismatch(value, to)),
        };
        Ok(changed.map(|changed| changed.marked(value.marks())))
    }

    fn unknown(self, value: &Value, unknown: &Unknown, to: &Type) -> Changed {
        let ty = to.plain();
        if *unknown.ty() == ty && !to.has_defaults() && !ty.has_dynamic() {
            return Ok(None);
        }
        if !unknown.ty().converts_to(to) {
            return Err(ConvertError::new(format!("{} is required, not {}", ty.phrase(), unknown.ty().phrase())));
        }
        Ok(Some(unknown.adapted(ty, self.later(to), value.marks())))
    }

    fn once_settled(self, set: &Value, to: &Type) -> Changed {
        if !set.ty().converts_to(to) {
            return Err(ConvertError::mismatch(set, to));
        }
        let settled = lazily(
            (set.clone(), self.later(to)),
            |(set, convert), demand| Ok(convert(demand.deep(set)?)?),
            |(set, _)| Ok(Outline::of(to.plain()).marked([set.deep_marks()]).never_null()),
        );
        settled.map(Some).map_err(|error| ConvertError::new(&error.message))
    }

    /// The result lacks the collection's own marks.
    fn elements(self, value: &Value, to: &Type) -> Changed {
        match to {
            Type::Object(object) => self.object(value, object),
            Type::Tuple(types) if types.len() != value.len() => {
                Err(ConvertError::new(format!("exactly {} elements are required, not {}", types.len(), value.len())))
            }
            Type::Tuple(types) => Ok(self.each(value, types.iter())?.map(Value::tuple)),
            _ => self.collection(value, to, to.element().unwrap_or(&Type::Dynamic)),
        }
    }

    /// All the elements, if any of them changes.
    fn each<'a>(self, value: &Value, types: impl Iterator<Item = &'a Type>) -> Changed<Vec<Value>> {
        let mut changed: Option<Vec<Value>> = None;
        for (at, (child, to)) in value.children().zip(types).enumerate() {
            let step = || value.entries().get(at).map_or(Step::Index(at), |(key, _)| Step::Key(key.clone()));
            match (self.change(child, to).map_err(|error| error.under(step()))?, &mut changed) {
                (None, None) => {}
                (new, Some(changed)) => changed.push(new.unwrap_or_else(|| child.clone())),
                (Some(new), None) => changed = Some(value.children().take(at).cloned().chain([new]).collect()),
            }
        }
        Ok(changed)
    }

    fn collection(self, value: &Value, to: &Type, element: &Type) -> Changed {
        let same_kind = matches!(
            (value.kind(), to),
            (Kind::List(_), Type::List(_)) | (Kind::Set(_), Type::Set(_)) | (Kind::Map(_), Type::Map(_))
        );
        let from = value.element_type();
        if value.len() == 0 && from.is_some_and(|from| !from.converts_to(element)) {
            return Err(ConvertError::new(format!("{} is required, not {}", to.phrase(), value.ty().phrase())));
        }
        let changed = self.each(value, std::iter::repeat(element))?;
        let mut ty = element.plain();
        if changed.is_none() && same_kind && from.is_some_and(|from| ty == Type::Dynamic || *from == ty) {
            return Ok(None);
        }
        let mut children = changed.unwrap_or_else(|| value.children().cloned().collect());
        if ty.has_dynamic() && !children.is_empty() {
            (ty, children) = common(children, ty)?;
        } else if let (Type::Dynamic, Some(from)) = (&ty, from) {
            ty = from.clone();
        }
        Ok(Some(match to {
            Type::List(_) => Value::list(ty, children),
            Type::Set(_) => Value::set(ty, children),
            _ => Value::map(ty, value.entries().iter().map(|(key, _)| key.clone()).zip(children)),
        }))
    }

    fn object(self, value: &Value, to: &ObjectType) -> Changed {
        let entries = value.entries();
        let same_names = entries.iter().map(|(name, _)| name).eq(to.attributes.keys());
        if self.strict && !same_names {
            undeclared(value, to)?;
        }
        let awaits_default = |(name, default): (&crate::Str, &Option<Value>)| {
            default.is_some() && matches!(value.attr(name).kind(), Kind::Null(_) | Kind::Unknown(_))
        };
        if same_names && matches!(value.kind(), Kind::Object(_)) && !to.optional.iter().any(awaits_default) {
            let changed = self.each(value, to.attributes.values())?;
            return Ok(changed.map(|values| Value::object(to.attributes.keys().cloned().zip(values))));
        }
        let mut pairs = Vec::with_capacity(to.attributes.len());
        for (name, ty) in &to.attributes {
            let converted = match (value.get(name), to.optional.get(name)) {
                (None, None) => return Err(missing(name, value, to)),
                (None, Some(None)) => Ok(Value::null_of(ty.plain())),
                (None, Some(Some(default))) => Ok(default.clone()),
                (Some(given), Some(Some(default))) => self.apply(given, ty).map(|given| or_default(given, default)),
                (Some(given), _) => self.apply(given, ty),
            };
            pairs.push((name.clone(), converted.map_err(|error| error.under(Step::Key(name.clone())))?));
        }
        Ok(Some(Value::object(pairs)))
    }
}

/// Gives `values` one type. Where unknowns leave it open it stays `open`, until they resolve.
fn common(values: Vec<Value>, open: Type) -> Result<(Type, Vec<Value>), ConvertError> {
    let differ = || ConvertError::new("all elements must have the same type");
    let types: Vec<Type> = values.iter().map(Value::ty).collect();
    let undecided = values.iter().any(Value::has_open_type);
    let ty = if undecided { unify(&types) } else { unify_known(&types) }.ok_or_else(differ)?;
    if undecided && ty != Type::String {
        return Ok((open, values));
    }
    let values = values.iter().map(|value| value.convert(&ty)).collect::<Result<_, _>>().map_err(|_| differ())?;
    if ty == Type::Dynamic && types.iter().any(|ty| *ty != Type::Dynamic) { Err(differ()) } else { Ok((ty, values)) }
}

fn or_default(given: Value, default: &Value) -> Value {
    match given.kind() {
        Kind::Null(_) => default.clone().marked(given.marks()),
        Kind::Unknown(unknown) if !unknown.never_null() => {
            let default = default.clone();
            unknown.adapted(given.ty(), move |known| Ok(or_default(known, &default)), given.marks())
        }
        _ => given,
    }
}

fn undeclared(value: &Value, to: &ObjectType) -> Result<(), ConvertError> {
    let Some((name, _)) = value.entries().iter().find(|(name, _)| !to.attributes.contains_key(name)) else {
        return Ok(());
    };
    let declared = || to.attributes.keys().map(|name| &**name);
    Err(ConvertError::new(match suggest(name, declared()) {
        Some(near) => format!("there is no attribute `{name}`; did you mean `{near}`?"),
        None => format!("there is no attribute `{name}`; the attributes are: {}", declared().join(", ")),
    }))
}

fn missing(name: &str, value: &Value, to: &ObjectType) -> ConvertError {
    let spare = value.entries().iter().map(|(given, _)| &**given).filter(|given| !to.attributes.contains_key(*given));
    ConvertError::new(match suggest(name, spare) {
        Some(near) => format!("the attribute `{name}` is required; is `{near}` a misspelling of it?"),
        None => format!("the attribute `{name}` is required"),
    })
}
