//! What deriving a schema gives a struct.

use crate::common::*;
use crate::{Attr, Schema};

/// A struct whose fields are attributes: a whole object, a nested one, or a part that several share.
pub trait Shape: Sized + Send + Sync + 'static {
    fn attributes() -> Vec<Attr>;

    /// Fails if anything but a computed attribute is unknown, or if a required one is null.
    fn read(object: &Value) -> Result<Self, Diagnostic>;

    #[doc(hidden)]
    fn entries(&self, like: &Value, entries: &mut Vec<(Str, Value)>);

    /// Whether [`Shape::read`] would give this.
    fn matches(&self, object: &Value) -> bool;

    /// Refuses what is known of the arguments, and names the one at fault.
    fn validate(object: &Value) -> Result<(), (&'static str, Diagnostic)>;

    /// This as an object. An attribute that means what it does in `like` keeps its spelling and its marks.
    fn write(&self, like: &Value) -> Value {
        let mut entries = Vec::with_capacity(like.entries().len());
        self.entries(like, &mut entries);
        Value::object(entries).marked(like.marks())
    }

    fn to_value(&self) -> Value {
        self.write(&Value::null())
    }

    /// Its type as the value of an attribute, where what isn't required may be left out.
    fn object_type() -> Type {
        let all = Self::attributes();
        let optional = all.iter().filter(|attr| attr.configurable && !attr.required);
        Type::Object(std::sync::Arc::new(kprov_lang::ObjectType {
            optional: optional.map(|attr| (attr.name.clone(), attr.default.clone())).collect(),
            attributes: all.into_iter().map(|attr| (attr.name, attr.ty)).collect(),
        }))
    }
}

/// A shape with a name: a resource type, a data source, or the arguments of a provider or provisioner.
pub trait Typed: Shape {
    const TYPE_NAME: &'static str;
    const IS_DATA: bool;

    fn schema() -> Schema;

    /// Like [`Shape::read`], for an object that the state has at `place`.
    fn stored(place: &impl std::fmt::Display, object: &Object) -> Result<Self, Diagnostic> {
        Self::read(&object.attributes).map_err(|mut error| {
            error.message = format!("cannot read {place} from state: {}", error.message);
            error
        })
    }
}

/// Makes a shape the type of an attribute.
#[doc(hidden)]
#[macro_export]
macro_rules! nested {
    ($shape:ty) => {
        use $crate::lang as l;

        impl $crate::Attribute for $shape {
            fn ty() -> l::Type {
                <Self as $crate::Shape>::object_type()
            }

            fn decode(value: &l::Value, name: &str) -> ::std::result::Result<Self, l::Diagnostic> {
                match value.has_entries() {
                    true => $crate::Shape::read(value),
                    false => Err(l::Diagnostic::error(format!("`{name}` must be a known object"))),
                }
            }

            fn encode(&self, like: &l::Value) -> l::Value {
                $crate::Shape::write(self, like)
            }

            fn is(&self, value: &l::Value) -> bool {
                $crate::Shape::matches(self, value)
            }

            fn check(value: &l::Value, _: &str) -> ::std::result::Result<(), l::Diagnostic> {
                <Self as $crate::Shape>::validate(value).map_err(|(_, error)| error)
            }
        }
    };
}
