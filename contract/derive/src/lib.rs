//! The derive macros of `kprov-contract`.

mod choice;
mod field;
mod schema;

use darling::FromDeriveInput;
use proc_macro::TokenStream;

/// Makes a struct a schema. Its doc comments are the reference, and each field gets a constant, as in `Record::TTL`.
///
/// On the struct, `#[schema(…)]` takes `resource = "TYPE"`, `data = "TYPE"` or `settings = "NAME"`, which a nested or
/// shared part has none of; `role = Container`; and `refine = f`, a function from schema to schema.
///
/// | A field | Is |
/// |---|---|
/// | `T` | Required |
/// | `Option<T>` | Optional. With `required`, it is null only in objects that were imported |
/// | `T` with `default = 300` | Optional |
/// | A collection or `Value`, with `optional` | Optional, and empty or null if left out |
/// | `Computed<T>` | Decided by the provider. With `optional`, only where users leave it out |
/// | `Ref<T>` | The `id` of a `T`. With `lives_in` the object is inside that, or, as a string, inside any container |
/// | `Block<T>` | A nested block, at most once. With `required`, exactly once |
/// | `Vec<T>` with `blocks = 1..=8`, `blocks = 0..` or `block_set` | Nested blocks |
/// | `T` with `flatten` | The attributes of `T` |
///
/// A field also takes `rename = "type"`, `force_new`, `sensitive`, `sensitive_if = f`, `quotable`, `reads_locally`,
/// `one_of = LIST`, `range = 1..=65535`, `derived_from(a, b)` and `ty = "map(any)"`. With `unchecked`, it is for
/// `plan` to refuse what the type cannot hold, in words of its own.
#[proc_macro_derive(Schema, attributes(schema))]
pub fn schema(input: TokenStream) -> TokenStream {
    derive(input, schema::Struct::expand)
}

/// Makes an enum an attribute that is one of its variants: in lower case, or as `#[choice(case = "kebab-case")]` on the
/// enum or `#[choice(rename = "…")]` on a variant says.
#[proc_macro_derive(Choice, attributes(choice))]
pub fn choice(input: TokenStream) -> TokenStream {
    derive(input, choice::Enum::expand)
}

fn derive<T: FromDeriveInput>(input: TokenStream, expand: fn(T) -> proc_macro2::TokenStream) -> TokenStream {
    T::from_derive_input(&syn::parse_macro_input!(input)).map_or_else(darling::Error::write_errors, expand).into()
}
