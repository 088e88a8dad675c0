//! The files that the control plane's flags name, and those that they name in turn.

use kprov_kit::unit_file::is_the_systems;
use serde_json::Value as Json;

use super::machine::Machine;
use super::node::Node;
use super::program::Program;
use crate::prelude::*;

/// Where `api_server_files` puts them.
const DELIVERED: &str = "/etc/kubernetes/files";
/// kprov writes these into /etc/kubernetes/pki itself, and keeps them up to date.
const RENEWED: [&str; 8] = [
    "ca.crt",
    "front-proxy-ca.crt",
    "etcd/ca.crt",
    "sa.pub",
    "apiserver.crt",
    "apiserver.key",
    "apiserver-kubelet-client.crt",
    "apiserver-kubelet-client.key",
];
/// The fields by which Kubernetes's configuration files name others.
const REFERENCES: [&str; 9] = [
    "path",
    "kubeConfigFile",
    "certificate-authority",
    "client-certificate",
    "client-key",
    "tokenFile",
    "caBundle",
    "clientCert",
    "clientKey",
];
/// Files of these kinds hold no key or token. Any other may.
const PUBLIC_KINDS: [&str; 8] = [
    "Policy",
    "AdmissionConfiguration",
    "AuthenticationConfiguration",
    "AuthorizationConfiguration",
    "KubeSchedulerConfiguration",
    "TracingConfiguration",
    "PodSecurityConfiguration",
    "Configuration",
];

pub struct File {
    pub text: String,
    pub is_secret: bool,
}

/// By the name that each has in `api_server_files`.
#[derive(Default)]
pub struct Files {
    pub all: BTreeMap<String, File>,
    /// The name of each, by its path on the controller.
    pub names: BTreeMap<String, String>,
}

impl Files {
    /// Takes along the file that `program` sees at `path`, and says where kprov's program will find it.
    pub async fn carry(&mut self, machine: &Machine, program: &Program, path: &str) -> Result<String> {
        let source = program.on_host(path);
        let in_pki = ["/etc/kubernetes/pki/", "/etc/kubernetes/ssl/"].iter().find_map(|pki| source.strip_prefix(pki));
        if let Some(name) = in_pki.filter(|name| RENEWED.contains(name)) {
            return Ok(format!("/etc/kubernetes/pki/{name}"));
        }
        if is_the_systems(&source) || machine.peek(&source).await?.is_none() {
            return Ok(source);
        }
        if !self.names.contains_key(&source) {
            let name = self.free_name(&source);
            self.names.insert(source.clone(), name.clone());
            let mut text = machine.read(&source).await?;
            let document = machine.yaml(&source, &text).unwrap_or_default();
            for reference in references(&document) {
                let whole = Path::new(path).with_file_name(reference);
                let moved = Box::pin(self.carry(machine, program, &whole.to_string_lossy())).await?;
                if machine.peek(&program.on_host(&whole.to_string_lossy())).await?.is_some() {
                    text = repoint(&text, reference, &moved);
                }
            }
            let is_certificates =
                x509::certificates(&text).is_ok() && !text.contains("PRIVATE KEY") && !document.is_object();
            let is_secret = !is_certificates && !PUBLIC_KINDS.iter().any(|kind| document["kind"] == *kind);
            self.all.insert(name, File { text, is_secret });
        }
        Ok(format!("{DELIVERED}/{}", self.names[&source]))
    }

    /// Adds a file that holds nothing secret, and gives its path on the controllers.
    pub fn add(&mut self, name: &str, text: String) -> String {
        let name = self.free_name(name);
        self.all.insert(name.clone(), File { text, is_secret: false });
        format!("{DELIVERED}/{name}")
    }

    fn free_name(&self, path: &str) -> String {
        let last = path
            .rsplit('/')
            .next()
            .unwrap_or(path)
            .replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "-");
        let plain = Some(last.trim_start_matches(['-', '_', '.'])).filter(|name| !name.is_empty()).unwrap_or("file");
        let mut choices = [plain.to_owned()].into_iter().chain((2..).map(|number| format!("{number}-{plain}")));
        choices
            .find(|name| !self.all.contains_key(name) && !self.names.values().contains(name))
            .expect("the choices are endless")
    }
}

/// Has the other controllers' copies watched and wiped like the first one's.
pub async fn compare(nodes: &[Node], files: &Files, notes: &mut Vec<String>) -> Result<()> {
    for (path, name) in &files.names {
        let first = nodes[0].machine.peek(path).await?;
        for Node { key, machine, .. } in nodes.iter().filter(|node| node.is_controller()) {
            let Ok(own) = machine.read(path).await else { continue };
            machine.secrets.lock().extend(files.all[name].is_secret.then(|| path.clone()));
            notes.extend(
                (Some(own) != first)
                    .then(|| format!("{path} is not the same on {key}. All get that of {}.", nodes[0].key)),
            );
        }
    }
    Ok(())
}

fn references(document: &Json) -> BTreeSet<&str> {
    match document {
        Json::Array(items) => items.iter().flat_map(references).collect(),
        Json::Object(fields) => {
            let own = REFERENCES
                .iter()
                .filter_map(|name| fields.get(*name)?.as_str())
                .filter(|it| !it.is_empty() && !it.contains('\n'));
            own.chain(fields.values().flat_map(references)).collect()
        }
        _ => BTreeSet::new(),
    }
}

/// Changes the text and not its parsed form, so that comments stay.
fn repoint(text: &str, from: &str, to: &str) -> String {
    let pattern =
        format!(r#"(?m)\b((?:{})["']?\s*:\s*["']?){}(["',}}\s]|$)"#, REFERENCES.join("|"), regex::escape(from));
    let pattern = regex::Regex::new(&pattern).expect("the path is escaped");
    pattern.replace_all(text, |found: &regex::Captures| format!("{}{to}{}", &found[1], &found[2])).into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_whole_reference_is_changed() {
        let text = "# a.yaml\n- name: a.yaml\n  path: a.yaml\n- { \"path\": \"a.yaml\" }\n- path: a.yaml2\n";
        let wanted = "# a.yaml\n- name: a.yaml\n  path: /$1\n- { \"path\": \"/$1\" }\n- path: a.yaml2\n";
        assert_eq!(super::repoint(text, "a.yaml", "/$1"), wanted);
    }
}
