//! Values as the protocol carries them: MessagePack, shaped by their types.

use anyhow::{Context as _, Result, bail, ensure};
use kprov_lang::{Kind, Number, Step, Type, Value};
use rmpv::Value as Raw;

use crate::messages::Packed;

pub fn parse_type(json: &[u8]) -> Result<Type> {
    let json = Value::from_json_str(str::from_utf8(json)?).ok();
    json.as_ref().and_then(Type::from_notation).context("it names a type that doesn't exist")
}

/// The value must have the type already. Its marks are left behind.
pub fn pack(value: &Value, ty: &Type) -> Option<Packed> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, &raw(value, ty)).expect("a vector takes every byte");
    Some(Packed { msgpack: bytes.into(), ..Packed::default() })
}

fn raw(value: &Value, ty: &Type) -> Raw {
    if *ty == Type::Dynamic
        && let own = value.ty()
        && own != Type::Dynamic
    {
        return Raw::Array(vec![Raw::Binary(own.to_notation().to_string().into()), raw(value, &own)]);
    }
    let inner = |step: Step, child: &Value| raw(child, ty.child(&step).unwrap_or(&Type::Dynamic));
    match (value.kind(), ty) {
        (Kind::Null(_), _) => Raw::Nil,
        (Kind::Unknown(_), _) => Raw::Ext(0, vec![0]),
        (Kind::Bool(flag), _) => Raw::Boolean(*flag),
        // As text, a number keeps every digit.
        (Kind::Number(number), _) => number.as_i64().map_or_else(|| number.to_string().into(), Raw::from),
        (Kind::String(text), _) => Raw::from(&**text),
        (Kind::Tuple(_) | Kind::List(_) | Kind::Set(_), _) => {
            Raw::Array(value.items().iter().enumerate().map(|(at, item)| inner(Step::Index(at), item)).collect())
        }
        (_, Type::Object(object)) => Raw::Map(
            object.attributes.iter().map(|(name, ty)| (Raw::from(&**name), raw(value.attr(name), ty))).collect(),
        ),
        _ => Raw::Map(
            value.entries().iter().map(|(key, it)| (Raw::from(&**key), inner(Step::Key(key.clone()), it))).collect(),
        ),
    }
}

/// No value at all is null.
pub fn unpack(packed: &Option<Packed>, ty: &Type) -> Result<Value> {
    let read = || match packed {
        Some(Packed { msgpack, .. }) if !msgpack.is_empty() => value(&rmpv::decode::read_value(&mut &msgpack[..])?, ty),
        Some(Packed { json, .. }) if !json.is_empty() => {
            let plain = Value::from_json_str(str::from_utf8(json)?).ok().context("it is not JSON")?;
            plain.without_tags(ty).convert(ty).ok().context("it has the wrong type")
        }
        _ => Ok(Value::null_of(ty.clone())),
    };
    read().context("the plugin's answer doesn't fit its own schema")
}

fn text(raw: &Raw) -> Result<&str> {
    raw.as_slice().and_then(|bytes| str::from_utf8(bytes).ok()).context("a string is not UTF-8")
}

/// The type that all the elements have. They may differ where `declared` allows any.
fn shared<'v>(declared: &Type, mut elements: impl Iterator<Item = &'v Value>) -> Option<Type> {
    let Some(first) = elements.next().filter(|_| declared.has_dynamic()).map(Value::ty) else {
        return Some(declared.clone());
    };
    elements.all(|element| element.ty() == first).then_some(first)
}

fn value(raw: &Raw, ty: &Type) -> Result<Value> {
    let number = |number: Option<Number>| number.map(Value::from).context("a number is out of range");
    Ok(match (raw, ty) {
        (Raw::Nil, _) => Value::null_of(ty.clone()),
        // Every extension is an unknown. What some say of its future value is not needed.
        (Raw::Ext(..), _) => Value::unknown(ty.clone()),
        (Raw::Array(pair), Type::Dynamic) if let [own, inner] = &pair[..] => {
            value(inner, &parse_type(text(own)?.as_bytes())?)?
        }
        (Raw::Boolean(flag), Type::Bool) => (*flag).into(),
        (Raw::Integer(whole), Type::Number) => number(Number::parse(&whole.to_string()))?,
        (Raw::F32(_) | Raw::F64(_), Type::Number) => number(raw.as_f64().and_then(Number::from_f64))?,
        (Raw::String(_), Type::Number) => number(Number::parse(text(raw)?))?,
        (Raw::String(_) | Raw::Binary(_), Type::String) => text(raw)?.into(),
        (Raw::Array(items), Type::Tuple(types)) => {
            ensure!(items.len() == types.len(), "a tuple has the wrong length");
            Value::tuple(items.iter().zip(types.iter()).map(|(item, ty)| value(item, ty)).collect::<Result<Vec<_>>>()?)
        }
        (Raw::Array(items), Type::List(element) | Type::Set(element)) => {
            let items = items.iter().map(|item| value(item, element)).collect::<Result<Vec<_>>>()?;
            match (shared(element, items.iter()), ty) {
                (None, _) => Value::tuple(items),
                (Some(element), Type::List(_)) => Value::list(element, items),
                (Some(element), _) => Value::set(element, items),
            }
        }
        (Raw::Map(pairs), Type::Map(element)) => {
            let pairs =
                pairs.iter().map(|(key, it)| Ok((text(key)?, value(it, element)?))).collect::<Result<Vec<_>>>()?;
            match shared(element, pairs.iter().map(|(_, it)| it)) {
                Some(element) => Value::map(element, pairs),
                None => Value::object(pairs),
            }
        }
        (Raw::Map(pairs), Type::Object(object)) => {
            let read = |(key, it): &(Raw, Raw)| {
                let (name, ty) =
                    object.attributes.get_key_value(text(key)?).context("an object has a stray attribute")?;
                Ok((name.clone(), value(it, ty).with_context(|| format!("in `{name}`"))?))
            };
            ensure!(pairs.len() == object.attributes.len(), "an object lacks an attribute");
            Value::object(pairs.iter().map(read).collect::<Result<Vec<_>>>()?)
        }
        _ => bail!("{} is required", ty.describe()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn any_type(random: &mut fastrand::Rng, depth: u8) -> Type {
        match random.u8(..if depth == 0 { 3 } else { 8 }) {
            0 => Type::Bool,
            1 => Type::Number,
            2 => Type::String,
            3 => Type::list(any_type(random, depth - 1)),
            4 => Type::set(any_type(random, depth - 1)),
            5 => Type::map(any_type(random, depth - 1)),
            6 => Type::Tuple((0..random.u8(..3)).map(|_| any_type(random, depth - 1)).collect()),
            _ => Type::object(["a", "b"].map(|name| (name, any_type(random, depth - 1)))),
        }
    }

    fn any_value(random: &mut fastrand::Rng, ty: &Type) -> Value {
        let count = random.usize(..3);
        match ty {
            _ if random.u8(..8) == 0 => Value::null_of(ty.clone()),
            Type::Bool => random.bool().into(),
            Type::Number => {
                Number::parse(["0", "-7", "0.1", "18446744073709551616", "1e-30"][random.usize(..5)]).into()
            }
            Type::List(element) => Value::list((**element).clone(), (0..count).map(|_| any_value(random, element))),
            Type::Set(element) => Value::set((**element).clone(), (0..count).map(|_| any_value(random, element))),
            Type::Map(element) => {
                Value::map((**element).clone(), (0..count).map(|at| (at.to_string(), any_value(random, element))))
            }
            Type::Tuple(types) => Value::tuple(types.iter().map(|ty| any_value(random, ty))),
            Type::Object(object) => {
                Value::object(object.attributes.iter().map(|(name, ty)| (name.clone(), any_value(random, ty))))
            }
            _ => ["", "é\0", "1"][random.usize(..3)].into(),
        }
    }

    #[test]
    fn values_come_back_with_their_types_and_damage_is_no_panic() {
        for seed in 0..2000 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let ty = any_type(random, 3);
            let (value, ty) = (any_value(random, &ty), if random.bool() { ty } else { Type::Dynamic });
            let packed = pack(&value, &ty);
            let back = unpack(&packed, &ty).unwrap();
            assert!(back == value && back.ty() == value.ty(), "seed {seed}: {value} came back as {back}");

            let mut bytes = packed.unwrap().msgpack.to_vec();
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            let _ = unpack(&Some(Packed { msgpack: bytes.into(), ..Packed::default() }), &ty);
        }
    }

    #[test]
    fn unknowns_keep_their_types_and_floats_their_shortest_digits() {
        let list = Value::list(Type::String, [Value::unknown(Type::String)]);
        assert_eq!(&pack(&list, &list.ty()).unwrap().msgpack[..], [0x91, 0xd4, 0, 0]);
        let back = unpack(&pack(&list, &Type::Dynamic), &Type::Dynamic).unwrap();
        assert!(back.ty() == list.ty() && back.items()[0].is_unknown());
        assert_eq!(value(&Raw::F64(0.1), &Type::Number).unwrap(), Number::parse("0.1").into());
    }
}
