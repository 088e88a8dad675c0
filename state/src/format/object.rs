//! Objects, outputs and barriers as the snapshot and the journal both write them.
//!
//! Each struct's `V` is [`Plain`] on the way out and raw JSON on the way in.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use kprov_lang::{Plain, Str, Value};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::value::{Shape, ShapeTable};
use crate::{Address, Dependency, Intent, Object, ObjectKey, Private, Unit};

/// Starts a dependency that names a barrier. No address starts with it.
const BARRIER: char = '#';

#[derive(Serialize, Deserialize)]
pub struct StoredObject<V> {
    address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    deposed: Option<Str>,
    /// An intent's idempotency key.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Str>,
    /// An object has one of these two. A kprov that knows no `plugin` misses `provider`, and so can't drop the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    provider: Option<Str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plugin: Option<Box<StoredPlugin>>,
    #[serde(rename = "type")]
    shape: usize,
    attributes: V,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    dependencies: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    provides: Vec<Str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<StoredUnit>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pending: Vec<Str>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    tainted: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    create_before_destroy: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredPlugin {
    provider: Str,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<Str>,
    schema_version: u64,
    #[serde(default, skip_serializing_if = "Private::is_empty")]
    private: Private,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_machine: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredUnit {
    cluster: Str,
    name: Str,
    group: Str,
    order: u32,
    max_unavailable: u32,
}

#[derive(Serialize, Deserialize)]
pub struct StoredOutput<V> {
    #[serde(rename = "type")]
    shape: usize,
    value: V,
}

/// Whether it has more than version 1 of the format holds.
pub fn is_of_plugin(object: &Object) -> bool {
    object.source.is_some() || object.schema_version > 0 || !object.private.is_empty() || object.is_machine
}

#[derive(Default)]
pub struct Writer(ShapeTable);

impl Writer {
    pub fn object<'a>(&mut self, key: &ObjectKey, object: &'a Object) -> StoredObject<Plain<'a>> {
        let plugin = is_of_plugin(object).then(|| {
            let Object { provider, source, schema_version, private, is_machine, .. } = object.clone();
            Box::new(StoredPlugin { provider, source, schema_version, private, is_machine })
        });
        StoredObject {
            address: key.address.to_string(),
            deposed: key.deposed.clone(),
            key: None,
            provider: plugin.is_none().then(|| object.provider.clone()),
            plugin,
            shape: self.0.intern(&object.attributes),
            attributes: Plain(&object.attributes),
            dependencies: Writer::dependencies(&object.dependencies),
            provides: object.provides.clone(),
            unit: object.unit.as_deref().cloned().map(|Unit { cluster, name, group, order, max_unavailable }| {
                StoredUnit { cluster, name, group, order, max_unavailable }
            }),
            pending: object.pending.clone(),
            tainted: object.tainted,
            create_before_destroy: object.create_before_destroy,
        }
    }

    pub fn intent<'a>(&mut self, address: &Address, intent: &'a Intent) -> StoredObject<Plain<'a>> {
        StoredObject { key: Some(intent.key.clone()), ..self.object(&address.clone().into(), &intent.object) }
    }

    pub fn outputs<'a>(&mut self, outputs: &'a BTreeMap<Str, Value>) -> BTreeMap<Str, StoredOutput<Plain<'a>>> {
        outputs.iter().map(|(k, v)| (k.clone(), StoredOutput { shape: self.0.intern(v), value: Plain(v) })).collect()
    }

    pub fn dependencies(dependencies: &[Dependency]) -> Vec<String> {
        let text = |dependency: &Dependency| match dependency {
            Dependency::Object(address) => address.to_string(),
            Dependency::Barrier(name) => format!("{BARRIER}{name}"),
        };
        dependencies.iter().map(text).collect()
    }

    pub fn types(self) -> Vec<Box<RawValue>> {
        self.0.finish()
    }
}

pub struct Reader {
    shapes: Vec<Shape>,
    addresses: HashMap<String, Address>,
}

impl Reader {
    pub fn new(types: &[Box<RawValue>]) -> Result<Reader> {
        let shapes = types.iter().map(|json| Shape::parse(json)).collect::<Result<_>>()?;
        Ok(Reader { shapes, addresses: HashMap::new() })
    }

    pub fn object(&mut self, stored: StoredObject<&RawValue>) -> Result<(ObjectKey, Object)> {
        let key = ObjectKey { address: self.address(stored.address)?, deposed: stored.deposed };
        let built_in = stored.provider.map(|provider| StoredPlugin { provider, ..StoredPlugin::default() });
        let StoredPlugin { provider, source, schema_version, private, is_machine } =
            stored.plugin.map(|plugin| *plugin).or(built_in).with_context(|| format!("{key} has no provider"))?;
        let object = Object {
            provider,
            source,
            schema_version,
            private,
            is_machine,
            attributes: self.value(stored.shape, stored.attributes).with_context(|| format!("in {key}"))?,
            dependencies: self.dependencies(stored.dependencies)?,
            provides: stored.provides,
            unit: stored.unit.map(|StoredUnit { cluster, name, group, order, max_unavailable }| {
                Arc::new(Unit { cluster, name, group, order, max_unavailable })
            }),
            pending: stored.pending,
            tainted: stored.tainted,
            create_before_destroy: stored.create_before_destroy,
        };
        Ok((key, object))
    }

    pub fn intent(&mut self, mut stored: StoredObject<&RawValue>) -> Result<(Address, Arc<Intent>)> {
        let key = stored.key.take().context("an intent has no key")?;
        let (at, object) = self.object(stored)?;
        Ok((at.address, Arc::new(Intent { key, object })))
    }

    pub fn outputs(&self, stored: BTreeMap<Str, StoredOutput<&RawValue>>) -> Result<BTreeMap<Str, Value>> {
        stored.into_iter().map(|(name, output)| Ok((name, self.value(output.shape, output.value)?))).collect()
    }

    pub fn dependencies(&mut self, stored: Vec<String>) -> Result<Vec<Dependency>> {
        let read = |text: String| match text.strip_prefix(BARRIER) {
            Some(name) => Ok(Dependency::Barrier(name.into())),
            None => self.address(text).map(Dependency::Object),
        };
        stored.into_iter().map(read).collect()
    }

    pub fn address(&mut self, text: String) -> Result<Address> {
        if let Some(address) = self.addresses.get(&text) {
            return Ok(address.clone());
        }
        let address: Address = text.parse().ok().with_context(|| format!("{text:?} is not an address"))?;
        self.addresses.insert(text, address.clone());
        Ok(address)
    }

    fn value(&self, shape: usize, json: &RawValue) -> Result<Value> {
        self.shapes.get(shape).context("a value's type is missing")?.read(json)
    }
}
