//! What the operator of an adopted cluster should know of it as a whole.

use super::found::Found;
use super::program::Runner;

pub fn of(found: &Found) -> Vec<String> {
    let mut notes = Vec::new();
    let mut note = |holds: bool, text: &str| notes.extend(holds.then(|| text.to_owned()));
    let has_flag = |program: &str, flag: &str| found.flags[program].contains_key(flag);
    note(
        !found.encryption.is_on,
        "Secrets are not encrypted in etcd. After the takeover, `kprov rotate encryption-key` encrypts them.",
    );
    note(
        found.encryption.inherited.is_none(),
        "The KMS plugin and its keys stay yours. A new controller needs the plugin too.",
    );
    note(
        found.ranges.pods.is_none(),
        "The controller manager does not know the pods' range. Set pod_cidr to that of your pod network.",
    );
    note(!found.has_dns, "There is no Service kube-dns or coredns, so kprov's health check will send no traffic.");
    note(
        has_flag("kube-apiserver", "etcd-servers-overrides"),
        "The etcd of --etcd-servers-overrides stays yours. kprov does not back it up, and `kprov rotate ca etcd` would cut it off.",
    );
    for code in found.waivers() {
        note(
            true,
            &format!(
                "A new cluster like this would fail the check {code}, so main.tf waives it. See docs/reference/checks.md."
            ),
        );
    }
    for (name, authority) in &found.authorities {
        let text =
            format!("The {name} CA has issuers in its file. kprov accepts only clients that the CA itself has signed.");
        note(!authority.issuers.is_empty(), &text);
    }
    for node in found.nodes.iter().filter(|node| node.object.is_none()) {
        let is_pod = node.member.as_ref().is_some_and(|member| matches!(member.program.runner, Runner::Pod { .. }));
        note(
            is_pod,
            &format!(
                "The kubelet on {} belongs to no cluster. It stays, with nothing of etcd's left to run.",
                node.key
            ),
        );
    }
    notes
}
