//! Where in the configuration a fault comes from, so that its fix can name the input to change.

use kprov_state::{InstanceKey, ModulePath};

use crate::prelude::*;

/// The programs that `extra_flags` has a key for.
const PROGRAMS: [&str; 6] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy"];
/// How programs say that they refuse a setting, in lower case.
const REFUSALS: [(&str, Setting); 19] = [
    ("cannot assign requested address", Setting::Address),
    ("failed to validate nodeip", Setting::Address),
    ("not found in the host's network interfaces", Setting::Address),
    ("unknown flag", Setting::Flag),
    ("unknown shorthand flag", Setting::Flag),
    ("flag provided but not defined", Setting::Flag),
    ("invalid argument \"", Setting::Flag),
    ("for flag -", Setting::Flag),
    ("failed to verify flags", Setting::Flag),
    ("unrecognized feature gate", Setting::Flag),
    ("admission-plugins plugin", Setting::Flag),
    ("not in the list of known controllers", Setting::Flag),
    ("failed to validate kubelet flags", Setting::Flag),
    ("loading audit policy file", Setting::File),
    ("failed to load kubelet config file", Setting::File),
    ("failed to validate kubelet configuration", Setting::File),
    ("strict decoding error", Setting::File),
    ("failed to load toml", Setting::File),
    ("invalid plugin config", Setting::File),
];
/// Programs that are well say these of other things, so they count only on the line that ends a run.
const LAST_WORDS: [(&str, Setting); 3] =
    [("invalid configuration", Setting::File), ("invalid value", Setting::Flag), ("--", Setting::Flag)];
/// What systemd logs when a run of a unit ends.
const EXIT: &str = "Main process exited";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Flag,
    /// One in a file that the program reads.
    File,
    /// The address that it is to listen on.
    Address,
}

/// The line with which a program refused a setting in its last run that ended.
pub fn refusal(log: &str) -> Option<(&str, Setting)> {
    let run = log.rsplit(EXIT).nth(1).unwrap_or(log);
    run.lines().rev().find_map(|line| {
        let lower = line.to_lowercase().replace("\\\"", "\"");
        let is_fatal = lower.contains("command failed") || lower.starts_with("error:");
        let mut known = REFUSALS.iter().chain(LAST_WORDS.iter().filter(|_| is_fatal));
        known.find(|(words, _)| lower.contains(words)).map(|(_, setting)| (line, *setting))
    })
}

/// An argument that the user wrote, or could write.
pub struct Input {
    /// As in `extra_flags.kubelet`.
    pub name: String,
    /// The module or resource block that takes it.
    block: String,
}

impl std::fmt::Display for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}` of {}", self.name, self.block)
    }
}

impl Input {
    /// The input `name` of the cluster module that made the object, or else the object's own `argument`.
    pub fn of(object: &Address, name: Option<String>, argument: &str) -> Input {
        let path = &object.module.0;
        let call = match path.split_last() {
            Some(((last, _), [])) if &**last == "kubernetes" => Some(&path[..]),
            Some(((last, _), platform)) if &**last == "kubernetes" => Some(platform),
            Some(_) if *object.kind == *SshHost::TYPE_NAME && &*object.name == "node" => Some(&path[..]),
            _ => None,
        };
        let Some((name, call)) = name.zip(call) else {
            return Input { name: argument.to_owned(), block: object.to_string() };
        };
        let call = ModulePath(call.iter().cloned().collect());
        Input { name, block: call.address() }
    }

    /// What sets a program's settings of one kind. `said` is its complaint, if it made one.
    pub fn of_program(object: &Address, program: &str, setting: Setting, said: &str) -> Input {
        let program = program.trim_end_matches(".service");
        let name = match (program, setting) {
            (_, Setting::Address) => key(object).map(|node| format!("nodes.{node}.address")),
            ("containerd", _) => Some("containerd_settings".into()),
            ("kubelet", Setting::File) => Some("kubelet_config".into()),
            ("kube-apiserver", Setting::File) if said.contains("audit policy") => Some("api_server_files".into()),
            ("kube-apiserver", _) if said.contains("oidc-") && !said.contains("unknown flag") => Some("oidc".into()),
            _ => PROGRAMS.contains(&program).then(|| format!("extra_flags.{program}")),
        };
        Input::of(object, name, if *object.kind == *HostService::TYPE_NAME { "unit" } else { "service" })
    }

    /// What sets an add-on's manifests, or the image that `evidence` says cannot be pulled.
    pub fn of_addon(set: &Address, evidence: &str) -> Input {
        let name = match &*set.name {
            _ if evidence.contains("sandbox image") => Some("images.pause".into()),
            "addon" => key(set).map(|name| format!("addons.{name}")),
            "flannel" if evidence.contains("container install-cni-plugin") => Some("images.flannel-cni-plugin".into()),
            "probe" => Some("images.pause".into()),
            name @ ("coredns" | "flannel") => Some(format!("images.{name}")),
            _ => None,
        };
        Input::of(set, name, "yaml")
    }

    /// What says where a host is.
    pub fn of_host(host: &Address) -> Input {
        Input::of(host, key(host).map(|node| format!("nodes.{node}.address")), "address")
    }

    /// The fix for a fault that this input is known to cause.
    pub fn fix(&self) -> String {
        format!("the cause is in the configuration, so an apply alone won't help: correct {self}, then apply")
    }
}

fn key(address: &Address) -> Option<&str> {
    let InstanceKey::Name(key) = &address.key else { return None };
    key.split('/').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_complaint_about_an_object_is_not_one_about_a_setting() {
        let complaint = "E0102 replica_set.go:587] ReplicaSet is invalid: spec.replicas: Invalid value: -1";
        assert_eq!(refusal(&format!("{complaint}\nE0102 leaderelection lost\n{EXIT}")), None);
        let fatal = "E0102 run.go:72] \"command failed\" err=\"format: Invalid value: yaml\"";
        assert_eq!(refusal(&format!("{fatal}\n{EXIT}")), Some((fatal, Setting::Flag)));
    }

    #[test]
    fn only_the_last_run_that_ended_is_read() {
        let refused = "E0102 run.go:72] \"command failed\" err=\"unknown flag: --nope\"";
        let log = format!("{refused}\nkubelet.service: {EXIT}, status=1\nStarted kubelet.service");
        assert_eq!(refusal(&log), Some((refused, Setting::Flag)));
        assert_eq!(refusal(&format!("{log}\nno space left on device\n{EXIT}")), None);
    }
}
