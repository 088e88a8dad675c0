//! Kubernetes objects as users write them.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use kprov_contract::secrecy::SHORTEST_SECRET;
use kprov_lang::SENSITIVE;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::yaml;

/// How Helm and the built-in modules say which file the next documents came from.
const SOURCE: &str = "# Source: ";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub api_version: String,
    pub kind: String,
    /// Meaningless for a kind that has no namespaces.
    pub namespace: String,
    pub name: String,
}

impl Identity {
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group() == group && self.kind == kind
    }

    /// What makes it the same object, in whichever version it is written.
    pub fn key(&self) -> [&str; 4] {
        [self.group(), &self.kind, &self.namespace, &self.name]
    }

    /// Objects are applied in this order and deleted in the reverse.
    pub fn rank(&self) -> u8 {
        match (self.group(), &*self.kind) {
            ("", "Namespace") | ("apiextensions.k8s.io", _) => 0,
            ("", "Pod") | ("apps" | "batch", _) => 2,
            ("" | "rbac.authorization.k8s.io" | "scheduling.k8s.io" | "storage.k8s.io" | "policy", _) => 1,
            // Last, because they call on the workloads above.
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => 4,
            _ => 3,
        }
    }
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &*self.namespace {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

pub struct Document {
    pub id: Identity,
    pub body: Json,
}

impl Document {
    pub fn is_secret(&self) -> bool {
        self.id.is("", "Secret")
    }

    /// A Job may ask to be cleaned up once it has finished.
    pub fn may_expire(&self) -> bool {
        !self.body["spec"]["ttlSecondsAfterFinished"].is_null()
    }
}

/// The API groups that the CRDs among `documents` define.
pub fn defined_groups<'a>(documents: impl IntoIterator<Item = &'a Document>) -> HashSet<&'a str> {
    let definitions = documents.into_iter().filter(|it| it.id.is("apiextensions.k8s.io", "CustomResourceDefinition"));
    definitions.filter_map(|definition| definition.body["spec"]["group"].as_str()).collect()
}

/// Reads a stream of YAML or JSON documents, in the order that they are to be applied. No error
/// quotes the text, which may hold secrets.
pub fn parse(text: &str) -> Result<Vec<Document>> {
    let (mut reader, mut documents) = (yaml::Reader::default(), Vec::new());
    let (mut source, mut lines, mut count) = (String::new(), 0, 0);
    for part in parts(text) {
        let mut body = part;
        if body.lines().next().is_some_and(is_separator) {
            (body, lines) = (after_line(body), lines + 1);
        }
        if let Some(name) = body.lines().next().and_then(|line| line.strip_prefix(SOURCE)) {
            (body, source, lines, count) = (after_line(body), format!("in {}, ", name.trim()), 0, 0);
        }
        // A directive stands alone, ahead of its document's separator.
        let is_bare = body.lines().all(|line| line.trim().is_empty() || line.starts_with(['#', '%']));
        let bodies = reader.read(&kprov_lang::decode(if is_bare { "" } else { body }).text).map_err(|fault| {
            let (line, column) = (lines + fault.line, fault.column);
            anyhow!("{source}the YAML cannot be read at line {line}, column {column}: {}", fault.remedy)
        })?;
        for body in bodies.into_iter().filter(|body| !body.is_null()) {
            count += 1;
            collect(body, &mut documents).map_err(|error| anyhow!("{source}document {count} {error}"))?;
        }
        lines += body.matches('\n').count();
    }
    let mut documents = distinct(documents)?;
    documents.sort_by_key(|document| document.id.rank());
    Ok(documents)
}

/// The text in parts, each but the first starting with a separator.
pub fn parts(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let mut lines = rest.split_inclusive('\n');
        let length = lines.next()?.len() + lines.take_while(|line| !is_separator(line)).map(str::len).sum::<usize>();
        let (part, after) = rest.split_at(length);
        rest = after;
        Some(part)
    })
}

fn is_separator(line: &str) -> bool {
    let line = kprov_lang::decode(line).text;
    let rest = line.strip_prefix("---").map(str::trim);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('#'))
}

fn after_line(text: &str) -> &str {
    text.split_once('\n').map_or("", |(_, rest)| rest)
}

/// Charts that share a subchart repeat its objects.
fn distinct(documents: Vec<Document>) -> Result<Vec<Document>> {
    let (mut first, mut is_new) = (HashMap::new(), Vec::new());
    for Document { id, body } in &documents {
        let earlier = first.insert(id.key(), body);
        ensure!(earlier.is_none_or(|earlier| earlier == body), "{id} is there twice, with different fields; keep one");
        is_new.push(earlier.is_none());
    }
    Ok(documents.into_iter().zip(is_new).filter_map(|(document, is_new)| is_new.then_some(document)).collect())
}

/// Refuses an object that is there both with no namespace and, with other fields, in `default`, where it would go.
pub fn check_twins(documents: &[Document], default: &str) -> Result<()> {
    let homeless = documents.iter().filter(|one| one.id.namespace.is_empty());
    let homeless: HashMap<_, _> = homeless.map(|one| (one.id.key(), &one.body)).collect();
    for Document { id, body } in documents.iter().filter(|one| one.id.namespace == default) {
        let Some(&twin) = homeless.get(&[id.group(), &id.kind, "", &id.name]) else { continue };
        let mut twin = twin.clone();
        twin["metadata"]["namespace"] = body["metadata"]["namespace"].clone();
        ensure!(default.is_empty() || twin == *body, "{id} is there twice, with different fields; keep one");
    }
    Ok(())
}

fn collect(mut body: Json, documents: &mut Vec<Document>) -> Result<()> {
    ensure!(body.is_object(), "is not a Kubernetes object");
    let is_nameless = body["metadata"]["name"].is_null();
    if let Some(kind) = body["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned)
        && (body["items"].is_array() || (body["items"].is_null() && is_nameless && body["spec"].is_null()))
    {
        let Json::Array(items) = body["items"].take() else { return Ok(()) };
        for mut item in items {
            // The API leaves these out of the items of a list of one kind.
            if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
                (item["kind"], item["apiVersion"]) = (kind.as_str().into(), body["apiVersion"].clone());
            }
            collect(item, documents)?;
        }
        return Ok(());
    }
    let is_generated = is_nameless && !body["metadata"]["generateName"].is_null();
    ensure!(!is_generated, "has a `generateName`, which cannot be applied; give it a `metadata.name`");
    ensure!(is_nameless || body["metadata"]["name"].is_string(), "has a name that is not text; put it in quotes");
    let field = |value: &Json, name: &str| {
        value.as_str().filter(|text| !text.is_empty()).map(str::to_owned).ok_or_else(|| anyhow!("has no `{name}`"))
    };
    let id = Identity {
        api_version: field(&body["apiVersion"], "apiVersion")?,
        kind: field(&body["kind"], "kind")?,
        name: field(&body["metadata"]["name"], "metadata.name")?,
        namespace: body["metadata"]["namespace"].as_str().unwrap_or_default().to_owned(),
    };
    let word = |word: &str| {
        word.starts_with(char::is_alphanumeric) && word.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    };
    ensure!(id.api_version.splitn(2, '/').all(word), "has an `apiVersion` that is not GROUP/VERSION");
    let segment = |text: &str| !matches!(text, "." | "..") && !text.contains(['/', '%']);
    ensure!(segment(&id.name) && segment(&id.namespace), "has a name or namespace that Kubernetes does not allow");
    documents.push(Document { id, body });
    Ok(())
}

/// The values of any Secret among `documents`, plain and encoded, longest first.
pub fn secret_forms(documents: &[Document]) -> Vec<String> {
    let secrets = documents.iter().filter(|document| document.is_secret());
    let values =
        secrets.flat_map(|secret| ["data", "stringData"].map(|field| secret.body[field].as_object())).flatten();
    let mut forms = Vec::new();
    for value in values.flat_map(serde_json::Map::values) {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let decoded = BASE64.decode(&text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        forms.push(BASE64.encode(&text));
        forms.extend([text].iter().chain(&decoded).flat_map(|text| text.lines()).map(|line| line.trim().to_owned()));
    }
    forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
    forms.retain(|form| form.len() >= SHORTEST_SECRET);
    forms
}

/// `message` without the values of any Secret among `documents`.
pub fn redact(message: String, documents: &[Document]) -> String {
    secret_forms(documents).iter().fold(message, |message, form| message.replace(form, SENSITIVE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_come_first_and_lists_are_opened() {
        let yaml = "\u{feff}# comment\r\n---\r\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: d, namespace: m}, mode: 0644}\r\n\
                    ---\n---\napiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Secret, metadata: {name: s}}\n\
                    - {apiVersion: v1, kind: Namespace, metadata: {name: m}}\n";
        let documents = parse(yaml).unwrap();
        let names: Vec<_> = documents.iter().map(|document| document.id.to_string()).collect();
        assert_eq!(names, ["Namespace m", "Secret s", "Deployment m/d"]);
        assert_eq!(documents[2].body["mode"], 0o644);
        assert!(parse("").unwrap().is_empty());
    }

    #[test]
    fn errors_say_where_and_quote_nothing() {
        let pod = "{apiVersion: v1, kind: Pod, metadata: {name: p}}";
        let doubling = |all: String, n: u32| format!("{all}a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1);
        for (yaml, expected) in [
            ("a: 1\npassword: \"hunter2\n".to_owned(), "at line"),
            (format!("{pod}\n---\nhunter2"), "document 2 is not a Kubernetes object"),
            ("{apiVersion: v1, kind: Pod}".to_owned(), "document 1 has no `metadata.name`"),
            (format!("{pod}\n---\n{}", pod.replace("}}", "}, spec: {}}")), "Pod p is there twice"),
            (
                format!("{pod}\n---\n# Source: a.yaml\n{pod}\n--- # b\na: hunter2: c"),
                "in a.yaml, the YAML cannot be read at line 3",
            ),
            (pod.replace("name", "generateName"), "give it a `metadata.name`"),
            ((1..30).fold("a0: &a0 [x]\n".into(), doubling), "aliases"),
            (pod.replace("v1", "../v1"), "not GROUP/VERSION"),
            (pod.replace(": p", ": '..'"), "does not allow"),
        ] {
            let error = parse(&yaml).err().unwrap().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn secrets_are_removed_in_every_form() {
        let yaml =
            "{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {a: aHVudGVyMg==}, stringData: {b: swordfish}}";
        let message = redact("hunter2 aHVudGVyMg== swordfish c3dvcmRmaXNo kept".into(), &parse(yaml).unwrap());
        assert_eq!(message, format!("{}kept", "(sensitive value) ".repeat(4)));
    }
}
