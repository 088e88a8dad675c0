//! The name that was probably meant, out of a small set: by a synonym, a typo, or a part of it.

use kprov_lang::suggest;

/// Words for one thing, as other tools and habits have them. They are compared without case or punctuation.
const SYNONYMS: &[&str] = &[
    "controller controllers controlplane master masters control cp server api apiserver",
    "worker workers node nodes agent minion compute kubelet",
    "amd64 x8664 x64 x86 intel",
    "arm64 aarch64 arm armv8",
    "kubeapiserver apiserver api",
    "kubecontrollermanager controllermanager controller kcm",
    "cniplugins cni",
    "system os host distro preinstalled",
    "delivered kprov bundled managed install installed",
    "systemd units service services binary binaries",
    "kubeadm staticpod staticpods pods",
    "routed bridge hostgw routes kubenet native",
    "flannel vxlan overlay",
    "none calico cilium weave canal antrea kuberouter custom external false",
    "srv dns",
    "pause sandbox",
    "coredns dns kubedns",
    "kubernetes k8s kube cluster",
    "frontproxy aggregator requestheader",
    "nlb lb elb alb loadbalancer",
    "dns route53",
    "private internal",
    "bastion jump jumphost",
];
/// A shorter part of a name says too little.
const SHORTEST_PART: usize = 4;

pub(crate) fn meant<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let plain = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let (written, plains) = (plain(name), Vec::from_iter(known.iter().map(|known| plain(known))));
    let first = |fits: &dyn Fn(&str) -> bool| plains.iter().position(|it| fits(it)).map(|at| known[at]);
    let synonym = |word: &str| {
        let groups = SYNONYMS.iter().map(|group| group.split(' ')).filter(|group| group.clone().any(|it| it == word));
        groups.filter_map(|group| first(&|known| group.clone().any(|it| it == known))).next()
    };
    let shares = |known: &str| {
        known.len().min(written.len()) >= SHORTEST_PART && (known.contains(&written) || written.contains(known))
    };
    let of_known = SYNONYMS
        .iter()
        .flat_map(|group| group.split(' '))
        .filter(|it| it.len() > SHORTEST_PART && synonym(it).is_some());
    first(&|known| known == written)
        .or_else(|| synonym(&written))
        .or_else(|| suggest(name, known.iter().copied()))
        .or_else(|| synonym(suggest(&written, of_known)?))
        .or_else(|| first(&shares).filter(|_| plains.iter().filter(|it| shares(it)).count() == 1))
}
