//! Terraform's JSON notation for types, and for values in its states.

use serde_json::{Value as Json, json};

use crate::{Type, Value};

impl Type {
    /// Such as `["list", "string"]`.
    pub fn to_notation(&self) -> Json {
        match self {
            Type::Dynamic => json!("dynamic"),
            Type::Bool => json!("bool"),
            Type::Number => json!("number"),
            Type::String => json!("string"),
            Type::List(element) => json!(["list", element.to_notation()]),
            Type::Set(element) => json!(["set", element.to_notation()]),
            Type::Map(element) => json!(["map", element.to_notation()]),
            Type::Tuple(types) => json!(["tuple", types.iter().map(Type::to_notation).collect::<Json>()]),
            Type::Object(object) => {
                json!([
                    "object",
                    object.attributes.iter().map(|(name, ty)| (&**name, ty.to_notation())).collect::<Json>()
                ])
            }
        }
    }

    pub fn from_notation(json: &Value) -> Option<Type> {
        let [kind, inner, ..] = json.items() else {
            return match json.as_str()? {
                "string" => Some(Type::String),
                "number" => Some(Type::Number),
                "bool" => Some(Type::Bool),
                "dynamic" => Some(Type::Dynamic),
                _ => None,
            };
        };
        match kind.as_str()? {
            "list" => Type::from_notation(inner).map(Type::list),
            "set" => Type::from_notation(inner).map(Type::set),
            "map" => Type::from_notation(inner).map(Type::map),
            "tuple" => inner.items().iter().map(Type::from_notation).collect::<Option<_>>().map(Type::Tuple),
            "object" => {
                let attributes =
                    inner.entries().iter().map(|(name, ty)| Some((name.clone(), Type::from_notation(ty)?)));
                attributes.collect::<Option<Vec<_>>>().map(Type::object)
            }
            _ => None,
        }
    }

    /// The type of one element or attribute.
    pub fn child(&self, step: &crate::Step) -> Option<&Type> {
        match (self, step) {
            (Type::Object(object), crate::Step::Key(key)) => object.attributes.get(key),
            (Type::Tuple(types), crate::Step::Index(index)) => types.get(*index),
            _ => self.element(),
        }
    }
}

impl Value {
    /// Reads `{"value": …, "type": …}`, the form of a value whose type no schema gives.
    pub fn untagged(&self) -> Option<Value> {
        self.attr("value").convert(&Type::from_notation(self.attr("type"))?).ok()
    }

    /// This value from a Terraform state, with the tag taken off wherever `ty` allows any type.
    #[must_use]
    pub fn without_tags(&self, ty: &Type) -> Value {
        self.at_dynamic_places(ty, &|value| value.untagged().unwrap_or_else(|| value.clone()))
    }

    /// The reverse of [`Value::without_tags`].
    #[must_use]
    pub fn with_tags(&self, ty: &Type) -> Value {
        let tag = |value: &Value| Value::from_json(&value.ty().to_notation());
        self.at_dynamic_places(ty, &|value| Value::object([("type", tag(value)), ("value", value.clone())]))
    }

    fn at_dynamic_places(&self, ty: &Type, change: &impl Fn(&Value) -> Value) -> Value {
        match ty {
            _ if self.is_null() || !ty.has_dynamic() => self.clone(),
            Type::Dynamic => change(self),
            _ => self.map_children(|step, child| match ty.child(&step) {
                Some(ty) => child.at_dynamic_places(ty, change),
                None => child.clone(),
            }),
        }
    }
}
