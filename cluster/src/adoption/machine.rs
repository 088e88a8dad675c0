//! What one host says of itself. Nothing here writes to it.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use kprov_kubernetes::kubernetes::yaml;
use serde_json::{Map, Value as Json};

use super::access::Contact;
use super::program::{Flags, Program, items, text};
use crate::prelude::*;

/// No setting or key comes near it, and SSH keeps only the end of a long answer.
const LARGEST_FILE: u32 = 4 << 20;

pub const CONTROL_PLANE: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

pub const MEND_FIRST: &str = "kprov adopts only a healthy cluster; mend that, or remove the node";

/// An error that says what to do about it.
pub fn refusal(problem: impl Into<String>, remedy: impl Into<String>) -> anyhow::Error {
    Diagnostic::error(problem.into()).help(remedy.into()).into()
}

pub struct Kubelet {
    pub flags: Flags,
    pub settings: Map<String, Json>,
    /// The API's URL in its kubeconfig.
    pub server: Option<String>,
}

pub struct StaticPod {
    pub path: String,
    pub pod: Json,
}

impl StaticPod {
    pub fn name(&self) -> &str {
        text(&self.pod["metadata"]["name"])
    }

    /// Whether kprov runs its program from now on.
    pub fn is_kubeadms(&self) -> bool {
        self.pod["metadata"]["namespace"] == "kube-system"
            && (self.name() == "etcd" || CONTROL_PLANE.contains(&self.name()))
    }
}

pub struct Machine {
    pub contact: Contact,
    facts: HashMap<String, Vec<String>>,
    pub kubelet: Option<Kubelet>,
    pub pods: Vec<StaticPod>,
    /// The SHA-256 of each file that the configuration is written from.
    pub digests: Mutex<BTreeMap<String, String>>,
    /// Its files that hold keys.
    pub secrets: Mutex<BTreeSet<String>>,
}

impl Machine {
    pub async fn survey(contact: Contact) -> Result<Machine> {
        let mut facts: HashMap<_, Vec<_>> = HashMap::new();
        for (key, value) in
            contact.host.check(include_str!("survey.sh")).await?.lines().filter_map(|it| it.split_once('='))
        {
            facts
                .entry(key.to_owned())
                .or_default()
                .push(String::from_utf8_lossy(&BASE64_STANDARD.decode(value)?).into());
        }
        let (digests, secrets) = Default::default();
        let mut machine = Machine { contact, facts, kubelet: None, pods: Vec::new(), digests, secrets };
        if !machine.fact("managed").is_empty() {
            let remedy = "use the state that it was applied from; if that is lost, see docs/runbooks/lost-state.md";
            bail!(refusal(format!("kprov already manages {machine}, so its cluster cannot be adopted again"), remedy));
        }
        machine.secrets.lock().extend(machine.fact("keys").lines().map(|path| path.replace("//", "/")));
        let environments = machine.facts.get("environment_files").into_iter().flatten().flat_map(|files| files.lines());
        for path in environments.filter_map(|line| Some(line.rsplit_once(" (")?.0)) {
            // It is read only to be watched, and need not be there.
            machine.read(path).await.ok();
        }
        if !machine.fact("kubelet").is_empty() {
            let kubelet = machine.read_kubelet().await?;
            if let Some(directory) = kubelet.static_pod_path() {
                machine.pods = machine.read_pods(directory).await?;
            }
            machine.kubelet = Some(kubelet);
        }
        Ok(machine)
    }

    /// What `survey.sh` printed under this key, or nothing.
    pub fn fact(&self, key: &str) -> &str {
        self.facts.get(key).map_or("", |values| values[0].trim())
    }

    pub fn has_address(&self, address: &str) -> bool {
        self.fact("addresses").lines().any(|own| own == address)
    }

    /// A file's text, or `None` if there is no such file.
    pub async fn peek(&self, path: &str) -> Result<Option<String>> {
        let script = format!(
            "path={}; [ ! -f \"$path\" ] || {{ echo found; head -c {} -- \"$path\" | base64 -w 0; }}",
            quote(path),
            LARGEST_FILE + 1
        );
        let printed = self.contact.host.check(&script).await?;
        let Some(encoded) = printed.strip_prefix("found\n") else { return Ok(None) };
        let bytes = BASE64_STANDARD.decode(encoded)?;
        ensure!(bytes.len() <= LARGEST_FILE as usize, "{path} on {self} is larger than {} MiB", LARGEST_FILE >> 20);
        String::from_utf8(bytes).map(Some).map_err(|_| anyhow!("{path} on {self} is not UTF-8 text"))
    }

    /// A file that the configuration is written from, so that the takeover is refused if it changes.
    pub async fn read(&self, path: &str) -> Result<String> {
        let text = self.peek(path).await?.with_context(|| format!("{path} is missing on {self}"))?;
        self.digests.lock().insert(path.to_owned(), kprov_kit::digest::of_bytes(text.as_bytes()));
        Ok(text)
    }

    /// The files of a directory that are not hidden, or else the file itself.
    pub async fn list(&self, path: &str) -> Result<Vec<String>> {
        let script = format!(
            r#"for path in {0} {0}/*; do [ ! -f "$path" ] || printf '%s\n' "$path"; done"#,
            quote(path.trim_end_matches('/'))
        );
        Ok(self.contact.host.check(&script).await?.lines().map(String::from).sorted().collect())
    }

    pub fn yaml(&self, path: &str, text: &str) -> Result<Json> {
        let documents = yaml::Reader::default().read(text);
        let documents =
            documents.map_err(|it| anyhow!("cannot read {path}:{}:{} on {self}: {}", it.line, it.column, it.remedy))?;
        Ok(documents.into_iter().find(|document| !document.is_null()).unwrap_or_default())
    }

    async fn read_kubelet(&self) -> Result<Kubelet> {
        let flags = Flags::parse(self.facts["kubelet"][0].split_terminator('\0'));
        let mut paths = Vec::from_iter(flags.last("config").map(String::from));
        if let Some(directory) = flags.last("config-dir") {
            paths.extend(self.list(directory).await?.into_iter().filter(|path| path.ends_with(".conf")));
        }
        let mut settings = Json::Object(Map::new());
        for path in paths {
            overlay(&mut settings, self.yaml(&path, &self.read(&path).await?)?);
        }
        let mut server = None;
        if let Some(path) = flags.last("kubeconfig") {
            let kubeconfig = self.yaml(path, &self.peek(path).await?.unwrap_or_default())?;
            server = kubeconfig["clusters"][0]["cluster"]["server"].as_str().map(String::from);
        }
        Ok(Kubelet { flags, settings: settings.as_object().cloned().unwrap_or_default(), server })
    }

    /// The kubelet passes over a file that is no pod.
    async fn read_pods(&self, directory: &str) -> Result<Vec<StaticPod>> {
        let mut pods: Vec<StaticPod> = Vec::new();
        for path in self.list(directory).await? {
            let Some(pod) = self.peek(&path).await.ok().flatten().and_then(|text| self.yaml(&path, &text).ok()) else {
                continue;
            };
            if pod["kind"] != "Pod" || items(&pod["spec"]["containers"]).is_empty() {
                continue;
            }
            self.read(&path).await?;
            let pod = StaticPod { path, pod };
            if let Some(twin) = pods.iter().find(|other| other.name() == pod.name() && pod.is_kubeadms()) {
                let problem =
                    format!("both {} and {} on {self} are the static pod {}", twin.path, pod.path, pod.name());
                bail!(refusal(
                    problem,
                    "the kubelet reads every file there; move the spare copy out of that directory"
                ));
            }
            pods.push(pod);
        }
        Ok(pods)
    }

    pub fn static_pod(&self, name: &str) -> Option<Program> {
        let found = self.pods.iter().find(|pod| pod.name() == name && pod.is_kubeadms())?;
        Some(Program::of_pod(&found.path, &found.pod))
    }

    /// The member that listens on etcd's usual peer port. Kubespray may run a second, for events.
    pub fn etcd(&self) -> Option<Program> {
        let all = |key: &str| self.facts.get(key).into_iter().flatten();
        let units = all("etcd_unit").zip(all("etcd_arguments")).zip(all("etcd_environment"));
        let units = units.map(|((unit, arguments), environment)| {
            let variables = environment.split('\0').filter_map(|variable| variable.split_once('='));
            Program::of_unit(unit.trim(), Flags::parse(arguments.split_terminator('\0')).with_environment(variables))
        });
        let is_main = |it: &Program| it.flags.last("listen-peer-urls").is_none_or(|urls| urls.contains(":2380"));
        self.static_pod("etcd").into_iter().chain(units).find(is_main)
    }
}

impl Kubelet {
    pub fn static_pod_path(&self) -> Option<&str> {
        let path = self.flags.last("pod-manifest-path").or_else(|| self.settings.get("staticPodPath")?.as_str());
        path.filter(|path| !path.is_empty())
    }
}

impl std::fmt::Display for Machine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.fact("hostname"), self.contact.object.address())
    }
}

/// As the kubelet merges a drop-in: objects key by key, and anything else whole.
fn overlay(base: &mut Json, top: Json) {
    match (base, top) {
        (Json::Object(base), Json::Object(top)) => {
            top.into_iter().for_each(|(key, value)| overlay(base.entry(key).or_insert(Json::Null), value));
        }
        (_, Json::Null) => {}
        (base, top) => *base = top,
    }
}
