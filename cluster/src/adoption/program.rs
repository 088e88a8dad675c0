//! A program as it runs on a host: its flags, and what runs it.

use serde_json::Value as Json;

use crate::prelude::*;

/// Each flag's values, by its name without dashes.
#[derive(Clone, Default, PartialEq, Debug, derive_more::Deref)]
pub struct Flags(pub BTreeMap<String, Vec<String>>);

impl Flags {
    /// `words` has the program first.
    pub fn parse<'a>(words: impl IntoIterator<Item = &'a str>) -> Flags {
        let (mut flags, mut words) = (Flags::default(), words.into_iter().skip(1).peekable());
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix('-').map(|flag| flag.trim_start_matches('-')) else { continue };
            let apart = || (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or("true"));
            let (name, value) = flag.split_once('=').unwrap_or_else(apart);
            flags.0.entry(name.replace('_', "-")).or_default().push(value.to_owned());
        }
        flags
    }

    /// Adds etcd's settings from its environment, where `ETCD_DATA_DIR` is `--data-dir`.
    pub fn with_environment<'a>(mut self, variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Flags {
        for (name, value) in variables {
            let flag =
                name.strip_prefix("ETCD_").filter(|_| !value.is_empty()).map(|it| it.to_lowercase().replace('_', "-"));
            self.0.extend(flag.filter(|flag| !self.0.contains_key(flag)).map(|flag| (flag, vec![value.to_owned()])));
        }
        self
    }

    /// The value that counts, for a flag that takes one.
    pub fn last(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.last().map(String::as_str)
    }
}

#[derive(Clone)]
pub enum Runner {
    Pod { manifest: String, name: String },
    Unit(String),
}

#[derive(Clone)]
pub struct Program {
    pub flags: Flags,
    pub runner: Runner,
    /// Each path in its container, and the host's that is mounted there.
    pub mounts: Vec<(String, String)>,
    /// What its pod has that a systemd unit of kprov's would not.
    pub extras: Vec<String>,
}

pub fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Json) -> &str {
    value.as_str().unwrap_or_default()
}

impl Program {
    pub fn of_unit(unit: &str, flags: Flags) -> Program {
        Program { flags, runner: Runner::Unit(unit.to_owned()), mounts: Vec::new(), extras: Vec::new() }
    }

    pub fn of_pod(manifest: &str, pod: &Json) -> Program {
        let (name, containers) = (text(&pod["metadata"]["name"]), items(&pod["spec"]["containers"]));
        let own = containers.iter().find(|it| it["name"] == name).unwrap_or(&pod["spec"]["containers"][0]);
        let variables = items(&own["env"]).iter().map(|it| (text(&it["name"]), text(&it["value"]))).collect_vec();

        // The kubelet expands `$(NAME)`, and reads `$$` as `$`.
        let expand = |word: &Json| {
            let expand = |part: &str| {
                variables.iter().fold(part.to_owned(), |part, (name, value)| part.replace(&format!("$({name})"), value))
            };
            text(word).split("$$").map(expand).join("$")
        };
        let words = items(&own["command"]).iter().chain(items(&own["args"])).map(expand).collect_vec();
        let mut flags = Flags::parse(words.iter().map(String::as_str));
        if name == "etcd" {
            flags = flags.with_environment(variables.iter().copied());
        }

        let source = |mount: &Json| {
            let volume = items(&pod["spec"]["volumes"]).iter().find(|it| it["name"] == mount["name"])?;
            let path = Path::new(volume["hostPath"]["path"].as_str()?).join(text(&mount["subPath"]));
            Some((text(&mount["mountPath"]).to_owned(), path.to_string_lossy().trim_end_matches('/').to_owned()))
        };
        let others = containers.iter().chain(items(&pod["spec"]["initContainers"])).filter(|it| *it != own);
        let others = others.map(|it| format!("the container {}", text(&it["name"])));
        let variables = variables.iter().filter(|(name, _)| !name.starts_with("ETCD_"));
        Program {
            flags,
            runner: Runner::Pod { manifest: manifest.to_owned(), name: name.to_owned() },
            mounts: items(&own["volumeMounts"]).iter().filter_map(source).collect(),
            extras: others.chain(variables.map(|(name, _)| format!("the variable {name}"))).collect(),
        }
    }

    /// Where the host has what the program sees at `path`.
    pub fn on_host(&self, path: &str) -> String {
        let within = self.mounts.iter().filter_map(|(at, from)| Some((Path::new(path).strip_prefix(at).ok()?, from)));
        match within.min_by_key(|(rest, _)| rest.as_os_str().len()) {
            Some((rest, from)) if rest.as_os_str().is_empty() => from.clone(),
            Some((rest, from)) => format!("{from}/{}", rest.display()),
            None => path.to_owned(),
        }
    }

    /// Where the host has the file that a flag names.
    pub fn path(&self, flag: &str) -> Option<String> {
        self.flags.last(flag).filter(|path| !path.is_empty()).map(|path| self.on_host(path))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_gives_its_flags_as_its_program_gets_them_and_its_paths_as_the_host_has_them() {
        let command = ["etcd", "--a=1=2", "-v", "3", "--on", "--a_b=$(X)$$(X)", "--a=4", "--log=/logs/deep/x"];
        let mounts =
            json!([{ "name": "a", "mountPath": "/logs" }, { "name": "b", "mountPath": "/logs/deep/", "subPath": "s" }]);
        let environment = json!([{ "name": "X", "value": "x" }, { "name": "ETCD_MAX_WALS", "value": "7" }]);
        let pod = json!({ "metadata": { "name": "etcd" }, "spec": {
            "containers": [{ "name": "helper" }, { "name": "etcd", "command": command, "env": environment, "volumeMounts": mounts }],
            "volumes": [{ "name": "a", "hostPath": { "path": "/a" } }, { "name": "b", "hostPath": { "path": "/b/" } }],
        } });
        let program = Program::of_pod("etcd.yaml", &pod);
        let wanted = json!({ "a": ["1=2", "4"], "v": ["3"], "on": ["true"], "a-b": ["x$(X)"], "log": ["/logs/deep/x"], "max-wals": ["7"] });
        assert_eq!(json!(program.flags.0), wanted);
        assert_eq!(["/logs/deep/x", "/logs", "/logsx"].map(|path| program.on_host(path)), ["/b/s/x", "/a", "/logsx"]);
        assert_eq!(program.extras, ["the container helper", "the variable X"]);
    }
}
