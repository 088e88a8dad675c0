//! Values as plain JSON, beside a shape that holds what JSON lacks: types and sensitive places.
//!
//! A shape is a type in Terraform's JSON notation, with two additions. `["sensitive", S]` marks a
//! place. A list, set or map whose elements differ from its element type lists their shapes third.
//!
//! Reading goes one level at a time, so that numbers keep every digit and no value that could be
//! written is too deep to read.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use kprov_lang::{Kind, Number, Plain, Str, Type, Value};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::RawValue;

/// The distinct shapes of the values in one file.
#[derive(Default)]
pub struct ShapeTable {
    numbers: HashMap<String, usize>,
    scratch: String,
}

impl ShapeTable {
    pub fn intern(&mut self, value: &Value) -> usize {
        self.scratch.clear();
        write_shape(value, &mut self.scratch);
        self.numbers.get(&self.scratch).copied().unwrap_or_else(|| {
            self.numbers.insert(self.scratch.clone(), self.numbers.len());
            self.numbers.len() - 1
        })
    }

    pub fn finish(self) -> Vec<Box<RawValue>> {
        let in_order: BTreeMap<_, _> = self.numbers.into_iter().map(|(text, number)| (number, text)).collect();
        in_order.into_values().map(|text| RawValue::from_string(text).expect("shapes are JSON")).collect()
    }
}

fn write_shape(value: &Value, out: &mut String) {
    let sensitive = value.marks().sensitive;
    if sensitive {
        out.push_str("[\"sensitive\",");
    }
    match value.kind() {
        Kind::Tuple(_) => write_tuple(value.items(), out, write_shape),
        Kind::Object(_) => write_object(value.entries().iter().map(|(k, v)| (k, v)), out, write_shape),
        _ => {
            let ty = value.ty();
            write_type(&ty, out);
            if let Some(element) = ty.element() {
                write_exceptions(value, element, out);
            }
        }
    }
    if sensitive {
        out.push(']');
    }
}

/// Extends the collection type that ends `out` with its elements' shapes, if they add anything.
fn write_exceptions(collection: &Value, element: &Type, out: &mut String) {
    let (mut usual, mut shapes, mut differ) = (String::new(), String::new(), false);
    write_type(element, &mut usual);
    write_each(collection.children(), &mut shapes, |child, shapes| {
        let start = shapes.len();
        write_shape(child, shapes);
        differ |= shapes[start..] != usual;
    });
    if differ {
        out.pop();
        out.extend([",[", &shapes, "]]"]);
    }
}

fn write_type(ty: &Type, out: &mut String) {
    let (name, element) = match ty {
        Type::Dynamic => return out.push_str("\"dynamic\""),
        Type::Bool => return out.push_str("\"bool\""),
        Type::Number => return out.push_str("\"number\""),
        Type::String => return out.push_str("\"string\""),
        Type::Tuple(types) => return write_tuple(types, out, write_type),
        Type::Object(object) => return write_object(object.attributes.iter(), out, write_type),
        Type::List(element) => ("list", element),
        Type::Set(element) => ("set", element),
        Type::Map(element) => ("map", element),
    };
    out.extend(["[\"", name, "\","]);
    write_type(element, out);
    out.push(']');
}

type Write<T> = fn(&T, &mut String);

fn write_tuple<T>(items: &[T], out: &mut String, write: Write<T>) {
    out.push_str("[\"tuple\",[");
    write_each(items.iter(), out, write);
    out.push_str("]]");
}

fn write_object<'a, T: 'a>(pairs: impl Iterator<Item = (&'a Str, &'a T)>, out: &mut String, write: Write<T>) {
    out.push_str("[\"object\",{");
    write_each(pairs, out, |(key, item), out| {
        if key.bytes().all(|b| b >= b' ' && b != b'"' && b != b'\\') {
            out.extend(["\"", key, "\":"]);
        } else {
            out.extend([&serde_json::Value::from(&**key).to_string(), ":"]);
        }
        write(item, out);
    });
    out.push_str("}]");
}

fn write_each<T>(items: impl Iterator<Item = T>, out: &mut String, mut write: impl FnMut(T, &mut String)) {
    for (i, item) in items.enumerate() {
        if i > 0 {
            out.push(',');
        }
        write(item, out);
    }
}

pub struct Shape {
    ty: Type,
    sensitive: bool,
    /// The shape of each element or entry, in order.
    children: Vec<Shape>,
    /// The shape of every element or entry, where they are all alike.
    uniform: Option<Box<Shape>>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

fn level<'a, T: Deserialize<'a>>(json: &'a RawValue) -> Result<T> {
    serde_json::from_str(json.get()).ok().context("a value does not match its type")
}

impl Shape {
    pub fn parse(json: &RawValue) -> Result<Shape> {
        let shape = |ty, children| Shape { ty, sensitive: false, children, uniform: None };
        let each = |json| level::<Vec<&RawValue>>(json)?.into_iter().map(Shape::parse).collect::<Result<Vec<_>>>();
        let parts: Vec<&RawValue> = if json.get().starts_with('[') { level(json)? } else { vec![json] };
        let (name, arguments) = parts.split_first().context("a type is empty")?;
        Ok(match (level::<&str>(name)?, arguments) {
            ("dynamic", []) => shape(Type::Dynamic, Vec::new()),
            ("bool", []) => shape(Type::Bool, Vec::new()),
            ("number", []) => shape(Type::Number, Vec::new()),
            ("string", []) => shape(Type::String, Vec::new()),
            ("sensitive", [inner]) => Shape { sensitive: true, ..Shape::parse(inner)? },
            ("tuple", [items]) => {
                let children = each(items)?;
                shape(Type::Tuple(children.iter().map(|child| child.ty.clone()).collect()), children)
            }
            ("object", [pairs]) => {
                let pairs: BTreeMap<Str, &RawValue> = level(pairs)?;
                let children = pairs.values().map(|json| Shape::parse(json)).collect::<Result<Vec<_>>>()?;
                shape(Type::object(pairs.into_keys().zip(children.iter().map(|child| child.ty.clone()))), children)
            }
            (name @ ("list" | "set" | "map"), [element, exceptions @ ..]) => {
                let element = Shape::parse(element)?;
                let ty = match name {
                    "list" => Type::list(element.ty.clone()),
                    "set" => Type::set(element.ty.clone()),
                    _ => Type::map(element.ty.clone()),
                };
                match exceptions.first() {
                    Some(items) => shape(ty, each(items)?),
                    None => Shape { uniform: Some(Box::new(element)), ..shape(ty, Vec::new()) },
                }
            }
            _ => bail!("a type is not one that kprov knows"),
        })
    }

    pub fn read(&self, json: &RawValue) -> Result<Value> {
        let pairs = || level::<BTreeMap<Text, &RawValue>>(json);
        let value = match &self.ty {
            ty if json.get() == "null" => Value::null_of(ty.clone()),
            Type::Dynamic => bail!("a value has no type"),
            Type::Bool => level::<bool>(json)?.into(),
            Type::Number => Number::parse(json.get()).context("a value is not a number")?.into(),
            Type::String => (*level::<Text>(json)?.0).into(),
            Type::Tuple(_) => Value::tuple(self.read_children(level(json)?)?),
            Type::List(element) => Value::list((**element).clone(), self.read_children(level(json)?)?),
            Type::Set(element) => Value::set((**element).clone(), self.read_children(level(json)?)?),
            Type::Map(element) => {
                let pairs = pairs()?;
                let values = self.read_children(pairs.values().copied().collect())?;
                Value::map((**element).clone(), pairs.keys().map(|key| &*key.0).zip(values))
            }
            Type::Object(object) => {
                let pairs = pairs()?;
                let names = object.attributes.keys();
                let same_names = pairs.keys().map(|k| &*k.0).eq(names.clone().map(|k| &**k));
                ensure!(same_names, "an object does not match its type");
                Value::object(names.cloned().zip(self.read_children(pairs.into_values().collect())?))
            }
        };
        Ok(if self.sensitive { value.sensitive() } else { value })
    }

    fn read_children(&self, children: Vec<&RawValue>) -> Result<Vec<Value>> {
        if let Some(shape) = &self.uniform {
            return children.into_iter().map(|json| shape.read(json)).collect();
        }
        ensure!(children.len() == self.children.len(), "a collection does not match its type");
        self.children.iter().zip(children).map(|(shape, json)| shape.read(json)).collect()
    }
}

/// One value that goes through `serde_json` with its types, sensitive places and exact numbers.
#[derive(Clone, Debug, PartialEq)]
pub struct TypedValue(pub Value);

impl Serialize for TypedValue {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut table = ShapeTable::default();
        table.intern(&self.0);
        (&table.finish()[0], Plain(&self.0)).serialize(out)
    }
}

impl<'de> Deserialize<'de> for TypedValue {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<TypedValue, D::Error> {
        let (shape, json) = <(Box<RawValue>, Box<RawValue>)>::deserialize(from)?;
        Shape::parse(&shape).and_then(|shape| shape.read(&json)).map(TypedValue).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn any_value(random: &mut fastrand::Rng, depth: u32) -> Value {
        let mut children = || (0..random.usize(..4)).map(|_| any_value(random, depth - 1)).collect::<Vec<_>>();
        let children = if depth > 0 { children() } else { Vec::new() };
        let keyed = ["a", "\"\n", "é"].into_iter().zip(children.clone());
        let element = children.first().filter(|_| random.bool()).map_or(Type::Dynamic, Value::ty);
        let value = match random.u8(..10) {
            0 => Value::null_of(Type::map(element)),
            1 => random.bool().into(),
            2 => Number::parse("-123456789012345678901234567890.000000000000000000001").into(),
            3 => random.i64(..).into(),
            4 => "null\u{1e}\"".into(),
            5 => Value::tuple(children),
            6 => Value::list(element, children),
            7 => Value::set(Type::String, ["b", "a"].map(Value::from)),
            8 => Value::map(element, keyed),
            _ => Value::object(keyed),
        };
        if random.u8(..8) == 0 { value.sensitive() } else { value }
    }

    fn round_trip(value: &Value) -> Value {
        serde_json::from_str::<TypedValue>(&serde_json::to_string(&TypedValue(value.clone())).unwrap()).unwrap().0
    }

    #[test]
    fn values_keep_their_types_digits_and_secrecy() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let value = any_value(&mut random, 3);
            let read = round_trip(&value);
            assert_eq!((&read, read.ty(), read.sensitive_paths()), (&value, value.ty(), value.sensitive_paths()));
        }
    }

    #[test]
    fn unknowns_become_typed_nulls() {
        let read = round_trip(&Value::object([("id", Value::unknown(Type::String))]));
        assert!(read.attr("id").is_null());
        assert_eq!(read.attr("id").ty(), Type::String);
    }

    #[test]
    fn depth_is_not_limited_by_the_json_parser() {
        let deep = (0..140).fold(Value::from(1), |inner, _| Value::tuple([inner]));
        assert_eq!(round_trip(&deep), deep);
    }
}
