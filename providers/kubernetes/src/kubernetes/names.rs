//! The names and labels that the API server takes.

use anyhow::{Result, anyhow, ensure};
use serde_json::Value as Json;

use super::documents::{Document, Identity, defined_groups};

pub const LABEL_RULE: &str =
    "a name or value has up to 63 letters, digits and `._-`, and a name may have a lower-case `domain/` prefix";

/// The groups whose objects' names are all DNS names.
const STRICT_GROUPS: [&str; 9] = [
    "",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apps",
    "autoscaling",
    "batch",
    "networking.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];
/// Where an object, or the pods of a workload, have their labels and annotations.
pub const METADATA: [&str; 3] = ["/metadata", "/spec/template/metadata", "/spec/jobTemplate/spec/template/metadata"];

fn is_word(word: &str, allowed: impl Fn(char) -> bool) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    word.starts_with(is_edge) && word.ends_with(is_edge) && word.chars().all(allowed)
}

pub fn is_dns_name(name: &str, longest: usize) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    name.len() <= longest && name.split('.').all(|part| is_word(part, allowed))
}

pub fn is_label(key: &str, value: &str) -> bool {
    let word = |word: &str| word.len() <= 63 && is_word(word, |c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let key = key.split_once('/').map_or(word(key), |(prefix, name)| is_dns_name(prefix, 253) && word(name));
    key && (value.is_empty() || word(value))
}

pub fn check_namespace(name: &str) -> Result<()> {
    let valid = name.is_empty() || (is_dns_name(name, 63) && !name.contains('.'));
    ensure!(valid, "{name:?} cannot be a namespace; use up to 63 lower-case letters, digits and inner hyphens");
    Ok(())
}

/// Kinds that the set neither defines nor Kubernetes has may have rules of their own, so their names pass.
pub fn check(documents: &[Document]) -> Result<()> {
    let defined = defined_groups(documents);
    for Document { id, body } in documents {
        let is_built_in = STRICT_GROUPS.contains(&id.group());
        let check = || {
            check_namespace(&id.namespace)?;
            let namespace = &body["metadata"]["namespace"];
            ensure!(namespace.is_null() || namespace.is_string(), "its namespace is not text; put it in quotes");
            if is_built_in || defined.contains(id.group()) {
                check_name(id)?;
            }
            let places = if is_built_in { &METADATA[..] } else { &METADATA[..1] };
            places.iter().filter_map(|place| body.pointer(place)).try_for_each(check_marks)
        };
        check().map_err(|error| anyhow!("Kubernetes would refuse {id}: {error}"))?;
    }
    Ok(())
}

fn check_name(id: &Identity) -> Result<()> {
    let (longest, dots) = match (id.group(), &*id.kind) {
        ("", "Event") | ("networking.k8s.io", "IPAddress") | ("storage.k8s.io", "CSIDriver") => return Ok(()),
        ("", "Namespace" | "Service") | ("apps", "StatefulSet") => (63, false),
        ("batch", "CronJob") => (52, true),
        ("batch", "Job") => (63, true),
        _ => (253, true),
    };
    let inner = if dots { "hyphens and dots" } else { "hyphens" };
    let valid = is_dns_name(&id.name, longest) && (dots || !id.name.contains('.'));
    ensure!(valid, "its name must be up to {longest} lower-case letters, digits and inner {inner}");
    Ok(())
}

/// No value is quoted, since one may be a secret.
fn check_marks(metadata: &Json) -> Result<()> {
    for (field, what) in [("labels", "label"), ("annotations", "annotation")] {
        for (key, value) in metadata[field].as_object().into_iter().flatten() {
            let is_text = value.is_string() || value.is_null();
            ensure!(is_text, "the value of the {what} {key:?} is not text; put it in quotes");
            let valid = match field {
                "labels" => is_label(key, value.as_str().unwrap_or_default()),
                _ => is_label(&key.to_ascii_lowercase(), ""),
            };
            ensure!(valid, "the {what} {key:?} is not valid; {LABEL_RULE}");
        }
    }
    Ok(())
}
