//! A resource's attributes, declared once for validation, diffing, decoding and the reference.

use kprov_lang::ObjectType;
use std::borrow::Cow;

use crate::common::*;

type Doc = Cow<'static, str>;

#[derive(Clone, Debug)]
pub struct Schema {
    /// The resource type, such as `host_file`.
    pub name: Str,
    pub doc: Doc,
    pub attributes: Vec<Attr>,
    pub role: Role,
    /// An object that was stored under a lower one goes through [`crate::dynamic::Resource::upgrade`].
    pub version: u64,
}

/// What an object is to the engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Something in the world.
    #[default]
    Plain,
    /// It lives only in state, so making it needs no journalled intent, and it is never read.
    Logical,
    /// Others refer to it by its `id`, for the way to reach something that outlives it.
    Connection,
    /// Others live in it and name it by its `id`. Deleting it destroys them, so they are forgotten
    /// without contact.
    Container,
    /// What was left behind a connection that could not be reached. No configuration has it. It stays in state, holding
    /// nothing up, until a refresh can read it, and is then deleted.
    Remains,
    /// A condition that closes its unit's turn in a rollout. The unit is healthy while its gates
    /// hold. Where several units have failing gates, the lowest rank is repaired first.
    Gate { rank: u8 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nesting {
    /// One object, or null.
    Single,
    /// One object. Where its block is left out, so is all that the block would hold, even what is required.
    Group,
    List,
    Set,
    /// Objects by key. As blocks, each has its key for a label.
    Map,
}

/// The objects that an attribute holds, where they have a schema of their own.
#[derive(Clone, Debug)]
pub struct Nested {
    pub nesting: Nesting,
    pub attributes: Vec<Attr>,
    /// The type of each object. If that is partly `any`, they may differ, so a list is a tuple and a map an object.
    pub element: Type,
    /// They are written as blocks, not as one argument's value.
    pub is_block: bool,
    /// How many blocks there may be.
    pub min: usize,
    pub max: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Attr {
    pub name: Str,
    pub doc: Doc,
    pub ty: Type,
    pub required: bool,
    /// Users may set it.
    pub configurable: bool,
    /// The provider decides it when users don't.
    pub computed: bool,
    pub default: Option<Value>,
    pub force_new: bool,
    pub sensitive: bool,
    /// Its provider is given it, but no plan or state holds it. It may be ephemeral.
    pub write_only: bool,
    /// It is sensitive in the objects for which this holds.
    pub sensitive_if: Option<fn(&Value) -> bool>,
    /// It is computed from these attributes, and so is sensitive if any of them is.
    pub derived_from: &'static [&'static str],
    /// Messages may quote it even where it is sensitive, since they would say nothing without it.
    pub quotable: bool,
    /// Where there are any, the only strings it may be.
    pub choices: Vec<Str>,
    /// It holds the `id` of a connection or container of this type, or of any type if empty.
    pub refers_to: Option<&'static str>,
    /// The object lives in the one that this attribute refers to.
    pub container: bool,
    /// It names local files or directories that the step reads, so a saved plan pins their content.
    pub reads_locally: bool,
    pub nested: Option<Nested>,
    /// What it is taken for where it is written as blocks, as Terraform's first SDK allows for some lists and sets.
    pub block_form: Option<Arc<Attr>>,
}

impl Schema {
    pub fn new(name: impl Into<Str>, doc: impl Into<Doc>, attributes: impl IntoIterator<Item = Attr>) -> Schema {
        let attributes = attributes.into_iter().collect();
        Schema { name: name.into(), doc: doc.into(), attributes, role: Role::Plain, version: 0 }
    }

    #[must_use]
    pub fn role(self, role: Role) -> Schema {
        Schema { role, ..self }
    }

    /// Says what some computed attributes are made from. See [`Attr::derived_from`].
    #[must_use]
    pub fn deriving(mut self, computed: &[&str], from: &'static [&'static str]) -> Schema {
        debug_assert!(computed.iter().chain(from).all(|name| self.attribute(name).is_some()), "in {}", self.name);
        for attr in self.attributes.iter_mut().filter(|attr| computed.contains(&&*attr.name)) {
            attr.derived_from = from;
        }
        self
    }

    /// The type of a whole object.
    pub fn ty(&self) -> Type {
        Type::object(self.attributes.iter().map(|attr| (attr.name.clone(), attr.ty.plain())))
    }

    pub fn attribute(&self, name: &str) -> Option<&Attr> {
        self.attributes.iter().find(|attr| *attr.name == *name)
    }
}

impl Attr {
    pub fn optional(name: impl Into<Str>, ty: Type, doc: impl Into<Doc>) -> Attr {
        Attr { name: name.into(), doc: doc.into(), ty, configurable: true, ..Default::default() }
    }

    pub fn required(name: impl Into<Str>, ty: Type, doc: impl Into<Doc>) -> Attr {
        Attr { required: true, ..Attr::optional(name, ty, doc) }
    }

    /// Unknown until the object is created, then kept unless the provider plans otherwise.
    pub fn computed(name: impl Into<Str>, ty: Type, doc: impl Into<Doc>) -> Attr {
        Attr { configurable: false, computed: true, ..Attr::optional(name, ty, doc) }
    }

    /// Nested blocks, at least `min` and at most `max` of them.
    pub fn blocks(name: impl Into<Str>, min: usize, max: usize, doc: impl Into<Doc>, attributes: Vec<Attr>) -> Attr {
        let attr = Attr::block(name, Nesting::List, doc, attributes);
        Attr { nested: attr.nested.map(|nested| Nested { min, max, ..nested }), ..attr }
    }

    /// Nested blocks, as many as their nesting holds.
    pub fn block(name: impl Into<Str>, nesting: Nesting, doc: impl Into<Doc>, attributes: Vec<Attr>) -> Attr {
        let mut attr = Attr::objects(name, nesting, doc, attributes);
        attr.nested.iter_mut().for_each(|nested| nested.is_block = true);
        let may_differ = attr.ty.has_dynamic() && matches!(nesting, Nesting::List | Nesting::Map);
        Attr { ty: if may_differ { Type::Dynamic } else { attr.ty.plain() }, ..attr }
    }

    /// An optional argument that holds objects, whose own attributes are required, computed or sensitive one by one.
    pub fn objects(name: impl Into<Str>, nesting: Nesting, doc: impl Into<Doc>, attributes: Vec<Attr>) -> Attr {
        let object = Type::Object(Arc::new(ObjectType {
            attributes: attributes.iter().map(|attr| (attr.name.clone(), attr.ty.clone())).collect(),
            optional: attributes.iter().filter(|attr| !attr.required).map(|attr| (attr.name.clone(), None)).collect(),
        }));
        let element = object.plain();
        let (ty, max) = match nesting {
            Nesting::Single | Nesting::Group => (object, 1),
            Nesting::List => (Type::list(object), usize::MAX),
            Nesting::Set => (Type::set(object), usize::MAX),
            Nesting::Map => (Type::map(object), usize::MAX),
        };
        let nested = Nested { nesting, attributes, element, is_block: false, min: 0, max };
        Attr { nested: Some(nested), ..Attr::optional(name, ty, doc) }
    }

    /// What it holds, if it is written as blocks.
    pub fn as_block(&self) -> Option<&Nested> {
        self.nested.as_ref().filter(|nested| nested.is_block)
    }

    /// Where users leave it out (or write no such block), the provider decides it.
    #[must_use]
    pub fn or_computed(self) -> Attr {
        Attr { computed: true, ..self }
    }

    #[must_use]
    pub fn default(self, value: impl Into<Value>) -> Attr {
        Attr { default: Some(value.into()), ..self }
    }

    #[must_use]
    pub fn force_new(self) -> Attr {
        Attr { force_new: true, ..self }
    }

    #[must_use]
    pub fn sensitive(self) -> Attr {
        Attr { sensitive: true, ..self }
    }

    #[must_use]
    pub fn one_of<S: AsRef<str>>(self, choices: &[S]) -> Attr {
        Attr { choices: choices.iter().map(|choice| choice.as_ref().into()).collect(), ..self }
    }

    /// It holds the `id` of an object of type `kind`. The planned object is in [`super::Related`],
    /// the live one at [`super::Context::object`], and its rollout unit is inherited.
    #[must_use]
    pub fn refers_to(self, kind: &'static str) -> Attr {
        Attr { refers_to: Some(kind), ..self }
    }

    /// The object lives in the one that it refers to, and is replaced with it. If it refers to no type, any container
    /// will do, and an ID that names none is just a string.
    #[must_use]
    pub fn containing(self) -> Attr {
        Attr { container: true, refers_to: self.refers_to.or(Some("")), ..self.force_new() }
    }
}

/// A path on the workstation, as an attribute that [reads locally](Attr::reads_locally) has it: relative to the root
/// module or to `~/`.
pub fn local_path(root: &std::path::Path, written: &str) -> std::path::PathBuf {
    match written.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((inside, home)) => home.join(inside),
        None => root.join(written),
    }
}
