//! Names that go into the lab's configuration files.

use kprov_contract::prelude::*;

/// Lower case with no final dot, or `None` if it isn't a host name.
pub fn canonical(name: &str) -> Option<String> {
    let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    (name.len() <= 253 && name.split('.').all(is_label)).then_some(name)
}

/// Checks an argument that is a host name, and returns it if it is known. A new spelling is no change.
pub fn plan<R>(draft: &mut Draft<R>, field: Field<R, String>) -> Result<Option<String>, Diagnostic> {
    let Some(text) = draft.text(field) else { return Ok(None) };
    let Some(name) = canonical(text) else {
        let error = draft.invalid(field, format!("{} is not a DNS name", draft.value(field)));
        return Err(error.help("use letters, digits and inner hyphens, with dots between the labels"));
    };
    if draft.prior().and_then(|prior| canonical(prior.text(field)?)).as_ref() == Some(&name) {
        draft.keep_prior(field);
    }
    Ok(Some(name))
}
