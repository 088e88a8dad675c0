//! Between the fields of objects and those of AWS's requests and replies, where everything is optional.

use kprov_contract::prelude::*;

pub type Objects<'a, K> = &'a [Partial<'a, K>];

/// Each object as it is now, or `None` where AWS doesn't list it. One that cannot be read fails alone.
pub type Found<K> = Vec<Option<Result<K>>>;

#[derive(Debug, thiserror::Error)]
#[error("AWS's reply has no {0}")]
pub struct Unreported(pub &'static str);

pub trait Given {
    /// The text, unless it is null, unknown or empty. Terraform's users and states leave things out with `""`.
    fn given(&self) -> Option<String>;

    /// The same, as one of the SDK's enums.
    fn chosen<T: for<'a> From<&'a str>>(&self) -> Option<T> {
        self.given().as_deref().map(T::from)
    }
}

impl<T: AsRef<str>> Given for Option<T> {
    fn given(&self) -> Option<String> {
        self.as_ref().map(T::as_ref).filter(|text| !text.is_empty()).map(String::from)
    }
}

impl Given for Computed<String> {
    fn given(&self) -> Option<String> {
        self.known().given()
    }
}

/// A list for a request, unless it is empty.
pub fn strings<'a>(all: impl IntoIterator<Item = &'a String>) -> Option<Vec<String>> {
    Some(all.into_iter().cloned().collect()).filter(|all: &Vec<_>| !all.is_empty())
}

pub fn seen<T>(value: Option<T>) -> Computed<T> {
    value.map_or(Computed::Null, Computed::Known)
}

/// Like [`seen`], for borrowed text and the SDK's enums.
pub fn said(text: Option<impl AsRef<str>>) -> Computed<String> {
    seen(text.map(|text| text.as_ref().into()))
}

/// What AWS reports of every object of the kind.
pub fn reported(text: Option<impl AsRef<str>>, what: &'static str) -> Result<String> {
    Ok(text.ok_or(Unreported(what))?.as_ref().into())
}

pub fn each_decoded<K: Shape>(objects: Objects<K>, show: impl Fn(K) -> Option<K>) -> Found<K> {
    objects.iter().map(|known| known.decode().map(&show).map_err(Into::into).transpose()).collect()
}

/// The planned value, if the plan knows one and wants it different from how it is.
pub fn changed<'a, T: PartialEq>(current: &Computed<T>, planned: &'a Computed<T>) -> Option<&'a T> {
    planned.known().filter(|new| current.known() != Some(new))
}

/// The planned block, if any of its fields has [`changed`].
pub fn changed_block<'a, S: Shape>(current: &Computed<Block<S>>, planned: &'a Computed<Block<S>>) -> Option<&'a S> {
    let (old, new) = (block(current)?.to_value(), block(planned)?);
    let differs = |(name, value): &(Str, Value)| !value.is_null() && !value.is_unknown() && old.attr(name) != value;
    new.to_value().entries().iter().any(differs).then_some(new)
}

pub fn block<S>(block: &Computed<Block<S>>) -> Option<&S> {
    block.known()?.as_ref()
}

/// One attribute of each object that has it.
pub fn texts<'a, R: Includes<S>, S>(objects: &[Partial<'a, R>], field: Field<S, String>) -> Vec<&'a str> {
    objects.iter().filter_map(|object| object.text(field)).collect()
}
