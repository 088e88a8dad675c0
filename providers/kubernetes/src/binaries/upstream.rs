//! Where each program's makers publish it.

use kprov_kit::digest;

pub const NAMES: &[&str] = &[
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "kubelet",
    "kubeadm",
    "kubectl",
    "etcd",
    "etcdctl",
    "etcdutl",
    "containerd",
    "runc",
    "cni-plugins",
    "crictl",
    "age",
    "age-keygen",
];
/// The programs that come in etcd's archive.
const ETCD: &[&str] = &["etcd", "etcdctl", "etcdutl"];
const AGE: &[&str] = &["age", "age-keygen"];
/// The checksums of files whose makers publish none.
const KNOWN: [(&str, &str); 2] = [
    ("age-v1.2.1-linux-amd64.tar.gz", "7df45a6cc87d4da11cc03a539a7470c15b1041ab2b396af088fe9990f7c79d50"),
    ("age-v1.2.1-linux-arm64.tar.gz", "57fd79a7ece5fe501f351b9dd51a82fbee1ea8db65a8839db17f5c080245e99f"),
];

pub struct Release {
    /// The folder that holds both files, without `https://`.
    pub folder: String,
    pub file: String,
    pub checksums: String,
    /// The programs to take out of `file`, which is then a `.tar.gz`. With none, it is kept whole.
    pub members: &'static [&'static str],
}

impl Release {
    pub fn of(name: &str, version: &str, arch: &str) -> Release {
        let github = |repository| format!("github.com/{repository}/releases/download/v{version}");
        let folder = match name {
            "etcd" | "etcdctl" | "etcdutl" => github("etcd-io/etcd"),
            "age" | "age-keygen" => github("FiloSottile/age"),
            "runc" => github("opencontainers/runc"),
            "containerd" => github("containerd/containerd"),
            "cni-plugins" => github("containernetworking/plugins"),
            "crictl" => github("kubernetes-sigs/cri-tools"),
            _ => format!("dl.k8s.io/release/v{version}/bin/linux/{arch}"),
        };
        let beside = |file: String, suffix| (file.clone(), file + suffix);
        let (file, checksums) = match name {
            "etcd" | "etcdctl" | "etcdutl" => (format!("etcd-v{version}-linux-{arch}.tar.gz"), "SHA256SUMS".into()),
            "runc" => (format!("runc.{arch}"), "runc.sha256sum".into()),
            // The other build needs a newer glibc than RHEL 9 has.
            "containerd" => beside(format!("containerd-static-{version}-linux-{arch}.tar.gz"), ".sha256sum"),
            "cni-plugins" => beside(format!("cni-plugins-linux-{arch}-v{version}.tgz"), ".sha256"),
            "crictl" => beside(format!("crictl-v{version}-linux-{arch}.tar.gz"), ".sha256"),
            // Only a mirror has this listing. It serves for a version that is not among `KNOWN`.
            "age" | "age-keygen" => beside(format!("age-v{version}-linux-{arch}.tar.gz"), ".sha256"),
            _ => beside(name.into(), ".sha256"),
        };
        let members = [ETCD, AGE, &["crictl"]].into_iter().find(|members| members.contains(&name)).unwrap_or_default();
        Release { folder, file, checksums, members }
    }

    pub fn known_checksum(&self) -> Option<String> {
        KNOWN.iter().find(|(file, _)| *file == self.file).map(|(_, sum)| (*sum).to_owned())
    }

    /// The file's hash in `listing`, which is `sha256sum`'s output or just the hash.
    pub fn checksum_in(&self, listing: &str) -> Option<String> {
        kprov_lang::decode(listing).text.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            let hash = digest::parse(words.next()?).ok()?;
            words.next().is_none_or(|name| name.rsplit(['*', '/']).next() == Some(&self.file)).then_some(hash)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_right_line_of_a_listing_is_found() {
        let (right, wrong) = ("a".repeat(64), "b".repeat(64));
        let runc = Release::of("runc", "1.2.0", "arm64");
        let signed =
            format!("-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{wrong}  runc.amd64\n{right} *runc.arm64\r\n");
        assert_eq!(runc.checksum_in(&signed).as_ref(), Some(&right));
        assert_eq!(runc.checksum_in(&right.to_uppercase()), Some(right));
        assert_eq!(runc.checksum_in(&format!("{wrong}  runc.arm64.asc\n<html>")), None);
    }
}
