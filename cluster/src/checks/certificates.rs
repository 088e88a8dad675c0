//! Whether the certificates that a unit's flags name can do the job that the flags give them.

use kprov_kit::unit_file::Flags;

use super::material::{CLIENT, Material, SERVER, Usage};
use super::units::{flags, host_name, host_of};
use crate::prelude::*;

/// One use of a certificate, by the flags of etcd and Kubernetes that describe it.
struct Job {
    certificate: &'static str,
    key: &'static str,
    usages: &'static [Usage],
    /// The CAs that the other side, set up like this one, trusts.
    authorities: Option<&'static str>,
    urls: Option<&'static str>,
}

const fn job(certificate: &'static str, key: &'static str, usages: &'static [Usage]) -> Job {
    Job { certificate, key, usages, authorities: None, urls: None }
}

const JOBS: [Job; 7] = [
    Job { urls: Some("advertise-client-urls"), ..job("cert-file", "key-file", &[SERVER]) },
    Job {
        urls: Some("initial-advertise-peer-urls"),
        authorities: Some("peer-trusted-ca-file"),
        ..job("peer-cert-file", "peer-key-file", &[SERVER, CLIENT])
    },
    job("tls-cert-file", "tls-private-key-file", &[SERVER]),
    Job { authorities: Some("etcd-cafile"), ..job("etcd-certfile", "etcd-keyfile", &[CLIENT]) },
    job("kubelet-client-certificate", "kubelet-client-key", &[CLIENT]),
    Job {
        authorities: Some("requestheader-client-ca-file"),
        ..job("proxy-client-cert-file", "proxy-client-key-file", &[CLIENT])
    },
    job("cluster-signing-cert-file", "cluster-signing-key-file", &[]),
];

/// A resource that connects to a unit, and so has expectations of one of its certificates.
struct Caller {
    certificate: &'static str,
    url: Value,
    authorities: Value,
}

/// The content of each file on one host, by path.
type Files = HashMap<String, Value>;

pub fn check(review: &mut Review) {
    let mut hosts: HashMap<_, Files> = HashMap::new();
    for file in review.planned::<HostFile>() {
        let content = file.object().known(HostFile::PATH).map(|path| (path, file.value(HostFile::CONTENT).clone()));
        hosts.entry(host_name(file, OnHost::HOST)).or_default().extend(content);
    }
    let hosts: HashMap<_, _> = hosts.into_iter().map(|(host, files)| (host, Arc::new(files))).collect();

    let mut callers: HashMap<_, Vec<_>> = HashMap::new();
    let mut call = |host, service: Option<&str>, certificate, url: &Value, authorities: &Value| {
        let caller = Caller { certificate, url: url.clone(), authorities: authorities.clone() };
        callers.entry((host, service.map(unit_name))).or_default().push(caller);
    };
    for join in review.planned::<Join>() {
        let (host, service) = (host_name(join, Join::HOST), join.object().text(Join::SERVICE));
        let authorities = join.related(Join::CLUSTER).value(EtcdCluster::CA_CERT_PEM);
        call(host, service, "cert-file", join.value(Join::CLIENT_URL), authorities);
        call(host, service, "peer-cert-file", join.value(Join::PEER_URL), authorities);
    }
    for api in review.planned::<ApiGate>() {
        let (host, service) = (host_name(api, ApiGate::HOST), api.object().text(ApiGate::SERVICE));
        let cluster = api.related(ApiGate::CLUSTER);
        call(host, service, "tls-cert-file", cluster.value(Cluster::ENDPOINT), cluster.value(Cluster::CA_CERT_PEM));
    }

    for service in review.planned::<HostService>() {
        let host = host_name(service, OnHost::HOST);
        let Some(files) = hosts.get(&host).cloned() else { continue };
        let unit = service.object().text(HostService::NAME).map(unit_name);
        let callers = callers.remove(&(host, unit)).unwrap_or_default();
        review.judge(service, Inputs::UNIT.name, move |look, service| {
            let unit = Unit { look, flags: flags(look, service), files: &files, callers: &callers };
            JOBS.iter().filter_map(|job| unit.judge(job)).flatten().collect::<Vec<_>>()
        });
    }
}

struct Unit<'u, 'a> {
    look: &'u Look<'a>,
    flags: Flags,
    files: &'u Files,
    callers: &'u [Caller],
}

impl<'a> Unit<'_, 'a> {
    /// The path in a flag and what is delivered there.
    fn file(&self, flag: &str) -> Option<(&str, Material<'a>)> {
        let path = self.flags.get(flag)?;
        Some((path, Material::of(self.look, self.files.get(path)?)?))
    }

    fn judge(&self, job: &Job) -> Option<Vec<Diagnostic>> {
        let (look, (path, certificate)) = (self.look, self.file(job.certificate)?);
        let it = format!("the certificate {path} (--{})", job.certificate);
        let callers = || self.callers.iter().filter(|caller| caller.certificate == job.certificate);
        let mut findings = Vec::new();

        if let Some(key_path) = self.flags.get(job.key)
            && let Some(key) = self.files.get(key_path).and_then(|content| Material::key(look, content))
            && certificate.has_key(look, &key) == Some(false)
        {
            let message = format!("{key_path} (--{}) is not the private key of {it}", job.key);
            let help = "deliver the key that the certificate was requested with";
            findings.push(KEY_MISMATCH.finding(message).help(help));
        }

        for usage in job.usages.iter().filter(|usage| certificate.allows(usage) == Some(false)) {
            let finding = CERT_USAGE.finding(format!("{it} is not allowed {}", usage.name));
            findings.push(finding.help(format!("add \"{}\" to its `allowed_uses`", usage.name)));
        }

        let in_flags = job.authorities.and_then(|flag| self.file(flag));
        let of_callers = callers().filter_map(|caller| Material::of(look, &caller.authorities));
        let of_callers = of_callers.map(|authorities| ("its cluster's `ca_cert_pem`", authorities));
        let mut trusted = in_flags.into_iter().chain(of_callers);
        if let Some((place, _)) = trusted.find(|(_, it)| certificate.is_trusted_by(look, it) == Some(false)) {
            let finding = CERT_ISSUER.finding(format!("{it} is signed by no CA in {place}"));
            findings.push(finding.help("sign it with that CA, or trust the one that signs it"));
        }

        let called: Vec<_> = callers().filter_map(|caller| look.public(&caller.url)).collect();
        let urls = job.urls.into_iter().flat_map(|flag| self.flags.list(flag)).chain(called.iter().map(|url| &**url));
        let names = certificate.names(look);
        let mut hosts = urls.filter(|url| url.starts_with("https:")).filter_map(host_of);
        if let Some(host) = names.and_then(|names| hosts.find(|host| !names.iter().any(|name| covers(name, host)))) {
            let list = if host.parse::<IpAddr>().is_ok() { "ip_addresses" } else { "dns_names" };
            let finding = CERT_NAMES.finding(format!("{it} does not cover {host}, by which clients reach it"));
            findings.push(finding.help(format!("add {host} to its `{list}`, or correct the URL")));
        }
        Some(findings)
    }
}

fn covers(name: &str, host: &str) -> bool {
    match (host.parse::<IpAddr>(), name.strip_prefix("*.")) {
        (Ok(address), _) => name.parse() == Ok(address),
        (_, Some(domain)) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain)),
        _ => name.trim_end_matches('.').eq_ignore_ascii_case(host),
    }
}
