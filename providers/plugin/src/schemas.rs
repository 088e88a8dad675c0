//! A plugin's schemas, as the engine's.

use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use kprov_contract::{Attr, Nested, Nesting, Schema};
use kprov_lang::{Str, Type, Value};
use prost::Message;

use crate::messages::{self, Attribute, Attribute5, Attribute6, Block};
use crate::transport::Protocol;
use crate::wire::parse_type;

pub fn translate(protocol: Protocol, name: &str, schema: &messages::Schema) -> Result<Schema> {
    let block = schema.block.clone().unwrap_or_default();
    let attributes = contents(protocol, &block)?;
    Ok(Schema { version: schema.version.try_into()?, ..Schema::new(name, block.description, attributes) })
}

fn nesting(number: i32) -> Result<Nesting> {
    Ok(match number {
        1 => Nesting::Single,
        2 => Nesting::List,
        3 => Nesting::Set,
        4 => Nesting::Map,
        5 => Nesting::Group,
        _ => bail!("it has a kind of nesting that kprov doesn't know"),
    })
}

fn contents(protocol: Protocol, block: &Block) -> Result<Vec<Attr>> {
    let mut all = attributes(protocol, &block.attributes)?;
    // A schema with arguments that hold objects is from a later SDK, whose lists are never blocks.
    if all.iter().all(|attr| attr.nested.is_none()) {
        all.iter_mut()
            .filter(|attr| attr.configurable)
            .for_each(|attr| attr.block_form = block_form(&attr.name, &attr.ty));
    }
    for nested in &block.blocks {
        let inner = nested.block.clone().unwrap_or_default();
        let attr = Attr::block(
            &*nested.name,
            nesting(nested.nesting)?,
            inner.description.clone(),
            contents(protocol, &inner)?,
        );
        let (min, max) = (usize::try_from(nested.min)?, usize::try_from(nested.max)?);
        let limited = |it: Nested| Nested { min, max: if max == 0 { it.max } else { max }, ..it };
        all.push(Attr { nested: attr.nested.map(limited), ..attr });
    }
    Ok(all)
}

fn attributes(protocol: Protocol, encoded: &[Bytes]) -> Result<Vec<Attr>> {
    let read = |bytes: &Bytes| {
        let Attribute { name, ty, description, required, optional, computed, sensitive } =
            Attribute::decode(&bytes[..])?;
        let Attribute6 { objects, write_only } = match protocol {
            Protocol::Five => Attribute6 { objects: None, write_only: Attribute5::decode(&bytes[..])?.write_only },
            Protocol::Six => Attribute6::decode(&bytes[..])?,
        };
        let attr = match objects {
            Some(objects) => {
                Attr::objects(name, nesting(objects.nesting)?, description, attributes(protocol, &objects.attributes)?)
            }
            None => Attr::optional(name, parse_type(&ty)?, description),
        };
        Ok(Attr { required, configurable: required || optional, computed, sensitive, write_only, ..attr })
    };
    encoded.iter().map(read).collect()
}

/// A list or set of objects as blocks, in which every argument is optional. With no block it is null, and not empty.
fn block_form(name: &Str, ty: &Type) -> Option<Arc<Attr>> {
    let (nesting, object) = match (ty, ty.element()?) {
        (Type::List(_), Type::Object(object)) => (Nesting::List, object),
        (Type::Set(_), Type::Object(object)) => (Nesting::Set, object),
        _ => return None,
    };
    let inner = |(name, ty): (&Str, &Type)| Attr {
        block_form: block_form(name, ty),
        ..Attr::optional(name.clone(), ty.clone(), "")
    };
    let blocks = Attr::block(name.clone(), nesting, "", object.attributes.iter().map(inner).collect());
    Some(Arc::new(blocks.default(Value::null())))
}

/// The values in an object that its schema calls secret.
pub fn secrets(attributes: &[Attr], object: &Value, found: &mut Vec<Value>) {
    for attr in attributes {
        match &attr.nested {
            _ if attr.sensitive || attr.write_only => found.push(object.attr(&attr.name).clone().sensitive()),
            Some(nested) => {
                nested
                    .objects(object.attr(&attr.name))
                    .iter()
                    .for_each(|(_, inner)| secrets(&nested.attributes, inner, found));
            }
            None => {}
        }
    }
}
