//! What kprov cannot mend on a host. Unlike its ports and free space, these can be judged again while it is in service.

use kprov_contract::prelude::*;
use kprov_ssh::quote;

use super::script::{field, fields, words};

/// A kernel module, and its option in the kernel's configuration.
type Module = (&'static str, &'static str);

const FEATURES: &[&str] =
    &["bridge", "br_netfilter", "conntrack", "iptables", "ipvs", "nat", "nftables", "overlay", "veth", "vxlan"];

/// A feature needs one module of each group.
fn modules(feature: &str) -> &'static [&'static [Module]] {
    match feature {
        "bridge" => &[&[("bridge", "BRIDGE")]],
        "br_netfilter" => &[&[("br_netfilter", "BRIDGE_NETFILTER")]],
        "conntrack" => &[&[("nf_conntrack", "NF_CONNTRACK")]],
        "iptables" => &[
            &[("nft_compat", "NFT_COMPAT"), ("iptable_nat", "IP_NF_NAT")],
            &[("nft_chain_nat", "NFT_NAT"), ("iptable_nat", "IP_NF_NAT")],
            &[("xt_comment", "NETFILTER_XT_MATCH_COMMENT")],
            &[("xt_conntrack", "NETFILTER_XT_MATCH_CONNTRACK")],
            &[("xt_statistic", "NETFILTER_XT_MATCH_STATISTIC")],
        ],
        "ipvs" => &[&[("ip_vs", "IP_VS")], &[("ip_set", "IP_SET")]],
        "nat" => &[&[("nf_nat", "NF_NAT")]],
        "nftables" => &[&[("nf_tables", "NF_TABLES")], &[("nft_chain_nat", "NFT_NAT")]],
        "overlay" => &[&[("overlay", "OVERLAY_FS")]],
        "veth" => &[&[("veth", "VETH")]],
        "vxlan" => &[&[("vxlan", "VXLAN")]],
        _ => &[],
    }
}

#[derive(Schema, Clone, PartialEq)]
pub struct Fitness {
    /// Whether it must use cgroup v2 (`host-cgroup`).
    pub cgroup_v2: Option<bool>,
    /// What its kernel must have, built in or as a module (`host-kernel`).
    #[schema(optional, one_of = FEATURES)]
    pub kernel_features: Vec<String>,
    /// Programs that it must have, unless it has apt or dnf to install them (`host-programs`).
    #[schema(optional)]
    pub programs: Vec<String>,
    /// Whether it must have apt or dnf (`host-programs`).
    pub package_manager: Option<bool>,
    /// The path of a CNI file that no other may precede (`host-cni`).
    pub cni_config: Option<String>,
    /// A pod writes that file, so until it is there any other would win.
    pub cni_config_is_late: Option<bool>,
    /// Full names of systemd units whose command no drop-in may replace (`host-drop-in`).
    #[schema(optional)]
    pub units: Vec<String>,
    /// When these values change, the ones above are checked again.
    pub triggers: Option<BTreeMap<String, String>>,
}

pub fn survey(wanted: &Fitness) -> String {
    let modules = wanted.kernel_features.iter().flat_map(|it| modules(it)).copied().flatten();
    let mut script = format!(
        "{}
        if [ -e /sys/fs/cgroup/cgroup.controllers ]; then echo cgroup=2; else echo cgroup=1; fi
        echo \"kernel=$(uname -r)\"
        look_for_modules {}
        has_package_manager || echo manager=none
        look_for_programs {}
        look_for_drop_ins {}\n",
        include_str!("fitness.sh"),
        modules.map(|(module, option)| format!("{module}={option}")).join(" "),
        words(&wanted.programs),
        words(&wanted.units),
    );
    let late = wanted.cni_config_is_late == Some(true);
    script.extend(wanted.cni_config.iter().map(|path| format!("look_for_cni_files {} {late}\n", quote(path))));
    script
}

pub struct Finding {
    pub code: &'static str,
    pub problem: String,
    pub remedy: &'static str,
}

/// `text` is what [`survey`] printed.
pub fn judge(wanted: &Fitness, text: &str) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut find = |code, problem, remedy| findings.push(Finding { code, problem, remedy });

    if wanted.cgroup_v2 == Some(true) && field(text, "cgroup") == "1" {
        let remedy = "boot it with `systemd.unified_cgroup_hierarchy=1`";
        find("host-cgroup", "it uses cgroup v1, on which this kubelet will not start".into(), remedy);
    }
    let is_absent = |(module, _): &Module| fields(text, "module").any(|absent| absent == *module);
    let groups = wanted.kernel_features.iter().flat_map(|it| modules(it)).filter(|group| group.iter().all(is_absent));
    let lacking: Vec<_> = groups.map(|group| group[0].0).collect();
    if !lacking.is_empty() {
        let problem = format!("its kernel, {}, lacks or cannot load {}", field(text, "kernel"), lacking.join(", "));
        let remedy =
            "install this kernel's modules or boot one that has them, and see that /etc/modprobe.d allows them";
        find("host-kernel", problem, remedy);
    }
    let programs: Vec<_> = fields(text, "program").collect();
    if !programs.is_empty() {
        let problem = format!("it lacks {}, and has no apt or dnf that could install them", programs.join(", "));
        find("host-programs", problem, "install them, or add them to its image");
    }
    if wanted.package_manager == Some(true) && field(text, "manager") == "none" {
        let problem = "it is to get packages, but like Flatcar it has no apt or dnf that could install them";
        find("host-programs", problem.into(), "set `packages` only for the nodes that have one");
    }
    for (path, own) in fields(text, "cni").zip(wanted.cni_config.iter().cycle()) {
        let problem = format!("pods would get their network from {path}, not from {own}");
        find("host-cni", problem, "remove that file, or set `pod_network = \"none\"` if it is the network you want");
    }
    for path in fields(text, "drop_in") {
        let remedy = "remove the package that owns it, or the file, and run `systemctl daemon-reload`";
        find("host-drop-in", format!("{path} would replace the command that kprov gives the unit"), remedy);
    }
    findings
}

/// Fails with all the findings that are not waived, under the code of the first.
pub fn refuse<'a>(ctx: &Context, hosts: impl IntoIterator<Item = (&'a str, Vec<Finding>)>) -> Result<()> {
    let (mut lines, mut codes) = (Vec::new(), Vec::new());
    for (host, mut findings) in hosts {
        findings.retain(|finding| !ctx.waives(finding.code));
        lines.extend(findings.first().map(|_| format!("{host} failed its preflight checks:")));
        for Finding { code, problem, remedy } in findings {
            lines.push(format!("[{code}] {problem}: {remedy}"));
            codes.extend((!codes.contains(&code)).then_some(code));
        }
    }
    let Some(first) = codes.first() else { return Ok(()) };
    let error = Diagnostic::error(lines.join("\n")).code(first);
    Err(error.help(format!("fix the host and apply again, or accept this with `waive = {codes:?}`")).into())
}
