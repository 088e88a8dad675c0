//! Turns a Terraform state into kprov's objects.

mod tfstate;

use kprov_contract::Class;
use kprov_contract::nesting::counterpart;
use kprov_contract::plugin::Source;
use kprov_state::terraform::damaged;
use sha2::{Digest, Sha256};

use crate::catalog::{Catalog, Kind};
use crate::common::*;
use crate::config::{Module, ProviderName, written_name};
use crate::contract;
use tfstate::{Entry, TerraformState, block_name};

#[derive(Default)]
pub struct Migration {
    /// To be committed together.
    pub records: Vec<Record>,
    pub adopted: Vec<ObjectKey>,
    /// What stays behind, and why.
    pub left: Vec<(ObjectKey, String)>,
}

/// Whether a Terraform state manages anything. One that cannot be read might.
pub fn terraform_manages_objects(bytes: &[u8]) -> bool {
    let is_empty = |state: TerraformState| state.entries().is_ok_and(|entries| entries.is_empty());
    !bytes.trim_ascii().is_empty() && !TerraformState::parse(bytes).is_ok_and(is_empty)
}

pub fn migrate(root: &Module, mut catalog: Catalog, state: &State, bytes: &[u8]) -> Result<Migration, Diagnostic> {
    let source = TerraformState::parse(bytes)?;
    let (mut migration, mut objects) = (Migration::default(), BTreeMap::new());
    let entries = source.entries()?;
    for entry in &entries {
        let taken = state.objects.contains_key(&entry.key) || state.intents.contains_key(&entry.key.address);
        let object = if taken { Err("kprov's state already has it".into()) } else { adopt(root, &mut catalog, entry) };
        match object {
            Ok(_) if objects.contains_key(&entry.key) => return Err(damaged(&format!("it has {} twice", entry.key))),
            Ok(object) => drop(objects.insert(&entry.key, (entry, object))),
            Err(why) => migration.left.push((entry.key.clone(), why)),
        }
    }

    let blocks = blocks(state.objects.keys().chain(objects.keys().copied()), &mut migration.records);
    for (key, (entry, mut object)) in objects {
        let own = block_name(&key.address);
        let others = entry.dependencies().filter(|name| *name != own);
        object.dependencies = others.filter_map(|name| blocks.get(name).cloned()).collect();
        migration.records.push(Record::Put(key.clone(), Arc::new(object)));
        migration.adopted.push(key.clone());
    }
    let mut outputs = source.outputs()?;
    outputs.extend(state.outputs.clone());
    migration.records.push(Record::Outputs(outputs));
    Ok(migration)
}

/// Terraform's dependencies are on whole blocks, so a block of several objects becomes one barrier.
fn blocks<'a>(keys: impl Iterator<Item = &'a ObjectKey>, records: &mut Vec<Record>) -> BTreeMap<String, Dependency> {
    let mut blocks = BTreeMap::<_, Vec<_>>::new();
    keys.for_each(|key| blocks.entry(block_name(&key.address)).or_default().push(key.address.clone()));
    let dependency = |(block, mut members): (String, Vec<_>)| {
        members.dedup();
        if members.len() == 1 {
            return (block, Dependency::Object(members.remove(0)));
        }
        let listing: String = members.iter().map(|address| format!("{address}\n")).collect();
        let name = Str::from(hex::encode(&Sha256::digest(listing)[..16]));
        records.push(Record::Barrier(name.clone(), members.into_iter().map(Dependency::Object).collect()));
        (block, Dependency::Barrier(name))
    };
    blocks.into_iter().map(dependency).collect()
}

/// The type that its block has. Without a block, it is the built-in one, or else that of the plugin that made it.
fn kind_of(root: &Module, catalog: &mut Catalog, entry: &Entry) -> Result<Arc<Kind>, Diagnostic> {
    let address = &entry.key.address;
    let of_block = root.block_of(address).map(|block| catalog.of_block(root, &address.module, block)).transpose()?;
    let unnamed = || Diagnostic::error("its provider is not named as Terraform 0.13 and later do");
    let key = |name: &str| entry.provider_key(name).ok_or_else(unnamed);
    let named = crate::choice::prefix(&address.kind);
    match (of_block, catalog.owner(Class::Resource, &address.kind)) {
        (Some(kind), _) if kind.client.source.is_some() => Ok(kind),
        (Some(_), Some(owner)) => catalog.built_in(&key(owner)?, Class::Resource, &address.kind),
        (None, Some(owner)) if !root.plugins.contains_key(named) => {
            catalog.built_in(&key(owner)?, Class::Resource, &address.kind)
        }
        _ => {
            let made_by: Source = entry.source().ok_or_else(unnamed)?.parse()?;
            // The configuration's source counts if only the registry differs, as Terraform's and OpenTofu's do.
            let ours = root.route(&ModulePath::default(), ProviderName::parse(named)).source()?;
            let source =
                if (&ours.namespace, &ours.name) == (&made_by.namespace, &made_by.name) { ours } else { made_by };
            let not_built_in =
                |error| prefixed(&format!("kprov has no resource type `{}` built in, and ", address.kind), error);
            let client = catalog.plugin(&key(named)?, &source).map_err(not_built_in)?;
            catalog
                .offered(&client, Class::Resource, &address.kind)
                .ok_or_else(|| catalog.not_offered(&client, Class::Resource, &address.kind))
        }
    }
}

fn adopt(root: &Module, catalog: &mut Catalog, entry: &Entry) -> Result<Object, String> {
    let kind = kind_of(root, catalog, entry).map_err(|error| error.message.clone())?;
    let stored = entry.instance.attr("attributes");
    let (mut schema_version, mut private) = (kind.schema.version, Private::default());
    // Built-in types have versions of their own, and no use for what Terraform's providers kept.
    let mut attributes = if kind.client.source.is_some() && stored.has_entries() {
        schema_version = entry.instance.attr("schema_version").as_i64().and_then(|it| it.try_into().ok()).unwrap_or(0);
        private = entry.instance.attr("private").as_str().unwrap_or_default().to_owned().try_into()?;
        stored.without_tags(&kind.schema.ty())
    } else {
        let bodies = root.block_of(&entry.key.address).map(|block| vec![block.body.clone()]);
        translate(&kind.schema.attributes, stored, bodies.as_deref())?
    };
    // Another version's attributes stay as they are, for the next plan to upgrade. Until then, any that the present
    // version hides are hidden.
    attributes = match schema_version == kind.schema.version {
        true => contract::shape(&kind.schema.attributes, &attributes)?,
        false => {
            let hides =
                |attr: &&Attr| attr.sensitive || attr.nested.iter().any(|nested| nested.has(|attr| attr.sensitive));
            let paths = kind.schema.attributes.iter().filter(hides).map(|attr| vec![Step::Key(attr.name.clone())]);
            attributes.with_sensitive_paths(&paths.collect_vec())
        }
    };
    let sensitive = entry.sensitive_paths().ok_or("its list of sensitive attributes is damaged")?;
    Ok(Object {
        schema_version,
        tainted: entry.instance.attr("status").as_str() == Some("tainted"),
        create_before_destroy: entry.instance.attr("create_before_destroy").as_bool() == Some(true),
        ..kind.object(attributes.with_sensitive_paths(&sensitive), private)
    })
}

/// The attributes that kprov's schema has. Many providers store `""`, `0` or `[]` for an argument that
/// was left out, so one that none of the `bodies` sets is left out here too.
fn translate(attributes: &[Attr], stored: &Value, bodies: Option<&[Body]>) -> Result<Value, String> {
    if !stored.has_entries() {
        return Err("it has no attributes".into());
    }
    let mut pairs = Vec::new();
    for attr in attributes {
        let value = stored.attr(&attr.name);
        let sets_it = |body: &Body| body.attributes.iter().any(|argument| argument.name == attr.name);
        let left_out = !attr.computed && bodies.is_some_and(|bodies| !bodies.iter().any(sets_it));
        let value = match attr.as_block() {
            _ if value.is_null() && attr.required => return Err(format!("it has no `{}`", attr.name)),
            _ if value.is_null() => continue,
            Some(nested) => {
                let inner = bodies
                    .map(|all| all.iter().flat_map(|body| bodies_of(body, &attr.name, nested)).collect::<Vec<_>>());
                // What is one object in Terraform's provider may be a list of one in kprov's.
                let is_alone = value.has_entries() && !nested.fits(value);
                let value = if is_alone { Value::tuple([value.clone()]) } else { value.clone() };
                nested.try_map(&value, |_, object| translate(&nested.attributes, object, inner.as_deref()))?
            }
            None if attr.ty == Type::Dynamic => {
                value.untagged().ok_or_else(|| format!("its `{}` is damaged", attr.name))?
            }
            None if left_out && !attr.required && is_zero(value) && !has_other_default(attr, value) => continue,
            None => value.clone(),
        };
        pairs.push((attr.name.clone(), value));
    }
    Ok(Value::object(pairs))
}

/// Whether an object is as its state says, allowing for a state that came from Terraform. Where a provider
/// there had nothing to report, it stored `""`, `0` or no block, and reading the object again is no change.
pub fn agrees(kind: &Kind, stored: &Value, found: &Value) -> bool {
    if kind.client.source.is_some() {
        is_alike(stored, found)
    } else {
        has_alike(&kind.schema.attributes, stored, found)
    }
}

/// Terraform's first SDK doesn't tell null from empty anywhere.
fn is_alike(stored: &Value, found: &Value) -> bool {
    let keys = |value: &Value| value.entries().iter().map(|(key, _)| key.clone()).collect_vec();
    let is_collection = stored.children().next().is_some() && stored.children().count() == found.children().count();
    stored == found
        || (stored.is_null() && is_zero(found))
        || (found.is_null() && is_zero(stored))
        || (is_collection
            && keys(stored) == keys(found)
            && stored.children().zip(found.children()).all(|(was, now)| is_alike(was, now)))
}

fn has_alike(attributes: &[Attr], stored: &Value, found: &Value) -> bool {
    let is_blank = |value: &Value| value.is_null() || is_zero(value);
    stored == found
        || attributes.iter().all(|attr| {
            let (was, now) = (stored.attr(&attr.name), found.attr(&attr.name));
            match attr.as_block() {
                None => was == now || (attr.computed && is_blank(was) && is_blank(now)),
                Some(_) if attr.computed && is_blank(was) => true,
                Some(nested) => {
                    let same = |(step, was): &(_, &Value)| {
                        counterpart(now, step).is_some_and(|now| has_alike(&nested.attributes, was, now))
                    };
                    let objects = nested.objects(was);
                    objects.len() == nested.objects(now).len() && objects.iter().all(same)
                }
            }
        })
}

fn is_zero(value: &Value) -> bool {
    let is_empty = (value.has_items() || value.has_entries()) && value.items().is_empty() && value.entries().is_empty();
    is_empty || value.as_str() == Some("") || value.as_i64() == Some(0) || value.as_bool() == Some(false)
}

/// Then a stored `false` or `0` is the truth about the object, and the plan must show the difference.
fn has_other_default(attr: &Attr, value: &Value) -> bool {
    attr.default.as_ref().is_some_and(|default| !is_zero(default)) && value.as_str().is_none()
}

/// The bodies of the nested blocks of one kind, static or dynamic.
fn bodies_of(body: &Body, kind: &str, nested: &Nested) -> Vec<Body> {
    let labels = usize::from(nested.nesting == Nesting::Map);
    let Ok(body) = body.with_json_blocks(|name| (name == kind).then_some(labels)) else { return Vec::new() };
    let blocks = body.blocks.iter().filter(|block| written_name(block) == kind);
    let contents = blocks.map(|block| block.body.blocks.first().filter(|_| &*block.kind == "dynamic").unwrap_or(block));
    contents.map(|block| block.body.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_terraform_had_nothing_for_may_differ() {
        let inner = [Attr::optional("iops", Type::Number, "").or_computed(), Attr::optional("size", Type::Number, "")];
        let schema = [Attr::blocks("disk", 0, 1, "", inner.into()).or_computed()];
        let disk = |iops: Option<i64>, size: Option<i64>| {
            Value::object([("disk", Value::tuple([Value::object([("iops", iops.into()), ("size", size.into())])]))])
        };
        let none = Value::object([("disk", Value::tuple([]))]);
        assert!(has_alike(&schema, &none, &disk(Some(100), Some(8))));
        assert!(has_alike(&schema, &disk(Some(0), Some(8)), &disk(None, Some(8))));
        assert!(!has_alike(&schema, &disk(Some(0), Some(8)), &disk(Some(100), Some(8))));
        assert!(!has_alike(&schema, &disk(None, Some(0)), &disk(None, None)));
        assert!(!has_alike(&schema, &disk(None, Some(8)), &none));
    }
}
