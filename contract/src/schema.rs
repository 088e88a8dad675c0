//! A resource's attributes, declared once for validation, diffing, decoding and the reference.

use kprov_lang::{Str, Type, Value};

#[derive(Clone, Debug)]
pub struct Schema {
    /// The resource type, such as `host_file`.
    pub name: &'static str,
    pub doc: &'static str,
    pub attributes: Vec<Attr>,
    pub role: Role,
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
    List { min: usize, max: usize },
    Set,
}

#[derive(Clone, Debug)]
pub struct Attr {
    pub name: &'static str,
    /// The name again, for values to share.
    pub key: Str,
    pub doc: &'static str,
    pub ty: Type,
    pub required: bool,
    /// Users may set it.
    pub configurable: bool,
    /// The provider decides it when users don't.
    pub computed: bool,
    pub default: Option<Value>,
    pub force_new: bool,
    pub sensitive: bool,
    /// It is sensitive in the objects for which this holds.
    pub sensitive_if: Option<fn(&Value) -> bool>,
    /// It is computed from these attributes, and so is sensitive if any of them is.
    pub derived_from: &'static [&'static str],
    /// Messages may quote it even where it is sensitive, since they would say nothing without it.
    pub quotable: bool,
    /// Where there are any, the only strings it may be.
    pub choices: &'static [&'static str],
    /// It holds the `id` of a connection or container of this type, or of any type if empty.
    pub refers_to: Option<&'static str>,
    /// The object lives in the one that this attribute refers to.
    pub container: bool,
    /// It names local files or directories that the step reads, so a saved plan pins their content.
    pub reads_locally: bool,
    /// It is written as nested blocks, whose value is a list or set of objects.
    pub block: Option<(Nesting, Vec<Attr>)>,
}

impl Schema {
    pub fn new(name: &'static str, doc: &'static str, attributes: impl IntoIterator<Item = Attr>) -> Schema {
        Schema { name, doc, attributes: attributes.into_iter().collect(), role: Role::Plain }
    }

    #[must_use]
    pub fn role(self, role: Role) -> Schema {
        Schema { role, ..self }
    }

    /// Says what some computed attributes are made from. See [`Attr::derived_from`].
    #[must_use]
    pub fn deriving(mut self, computed: &[&str], from: &'static [&'static str]) -> Schema {
        debug_assert!(computed.iter().chain(from).all(|name| self.attribute(name).is_some()), "in {}", self.name);
        self.attributes
            .iter_mut()
            .filter(|attr| computed.contains(&attr.name))
            .for_each(|attr| attr.derived_from = from);
        self
    }

    pub fn attribute(&self, name: &str) -> Option<&Attr> {
        self.attributes.iter().find(|attr| attr.name == name)
    }
}

impl Attr {
    pub fn optional(name: &'static str, ty: Type, doc: &'static str) -> Attr {
        Attr {
            name,
            key: name.into(),
            doc,
            ty,
            required: false,
            configurable: true,
            computed: false,
            default: None,
            force_new: false,
            sensitive: false,
            sensitive_if: None,
            derived_from: &[],
            quotable: false,
            choices: &[],
            refers_to: None,
            container: false,
            reads_locally: false,
            block: None,
        }
    }

    pub fn required(name: &'static str, ty: Type, doc: &'static str) -> Attr {
        Attr { required: true, ..Attr::optional(name, ty, doc) }
    }

    /// Unknown until the object is created, then kept unless the provider plans otherwise.
    pub fn computed(name: &'static str, ty: Type, doc: &'static str) -> Attr {
        Attr { configurable: false, computed: true, ..Attr::optional(name, ty, doc) }
    }

    /// Nested blocks, at least `min` and at most `max` of them.
    pub fn blocks(
        name: &'static str,
        min: usize,
        max: usize,
        doc: &'static str,
        attributes: impl IntoIterator<Item = Attr>,
    ) -> Attr {
        Attr::nested(name, Nesting::List { min, max }, doc, attributes.into_iter().collect())
    }

    /// Nested blocks whose order means nothing. They cannot have computed attributes.
    pub fn block_set(name: &'static str, doc: &'static str, attributes: impl IntoIterator<Item = Attr>) -> Attr {
        Attr::nested(name, Nesting::Set, doc, attributes.into_iter().collect())
    }

    fn nested(name: &'static str, nesting: Nesting, doc: &'static str, attributes: Vec<Attr>) -> Attr {
        let element = Type::object(attributes.iter().map(|attr| (attr.name, attr.ty.clone())));
        let ty = if nesting == Nesting::Set { Type::set(element) } else { Type::list(element) };
        Attr { block: Some((nesting, attributes)), ..Attr::optional(name, ty, doc) }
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
    pub fn sensitive_if(self, rule: fn(&Value) -> bool) -> Attr {
        Attr { sensitive_if: Some(rule), ..self }
    }

    #[must_use]
    pub fn reads_locally(self) -> Attr {
        Attr { reads_locally: true, ..self }
    }

    #[must_use]
    pub fn one_of(self, choices: &'static [&'static str]) -> Attr {
        Attr { choices, ..self }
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

    /// Like [`Attr::refers_to`], and the object lives in that one and is replaced with it. With an
    /// empty `kind`, any container will do, and an ID that names none is just a string.
    #[must_use]
    pub fn lives_in(self, kind: &'static str) -> Attr {
        Attr { container: true, ..self.refers_to(kind).force_new() }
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
