//! Short-lived kubeconfigs, signed with the CA in state. Nothing is contacted, and nothing is recorded.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use kprov_core::tls::Stage;
use kprov_kit::tls::distinguished_name;
use kprov_kit::tls::x509::Authority;
use kprov_kubernetes::kubernetes::Admins;
use openssl::ec::{EcGroup, EcKey};
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use openssl::x509::extension::{BasicConstraints, ExtendedKeyUsage, KeyUsage};

use super::rekey::beside;
use super::scope::{is_within, module_of};
use crate::prelude::*;

/// How far behind this machine's clock a server's may be.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);
/// The API server lets the first two through whatever is bound, and kubeadm binds the third again whenever it runs.
const LASTING_GROUPS: [&str; 3] = ["system:masters", "system:nodes", "kubeadm:cluster-admins"];
const API_SERVER_USER: &str = "kube-apiserver-kubelet-client";

/// Whom a kubeconfig is for.
pub struct Holder {
    /// Without one, it is for whoever runs kprov.
    pub user: Option<String>,
    pub groups: Vec<String>,
    pub ttl: SignedDuration,
}

pub struct Kubeconfig {
    pub text: String,
    pub cluster: String,
    pub user: String,
    pub groups: Vec<String>,
    pub expiry: Timestamp,
    pub warnings: Vec<Diagnostic>,
}

impl Holder {
    /// Reads `-ttl`. A day is 24 hours.
    pub fn parse_ttl(text: &str) -> Result<SignedDuration, String> {
        let span = text.trim().parse::<jiff::Span>();
        let ttl = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
        let ttl = ttl.ok().filter(|ttl| ttl.as_secs() > 0);
        ttl.ok_or_else(|| "give a time of a second or more, such as 30m, 8h or 7d".into())
    }

    /// The user and the groups. With neither given, it is an administrator.
    fn names(&self, admins: &str) -> Result<(String, Vec<String>)> {
        let login =
            || ["USER", "LOGNAME"].into_iter().find_map(|it| std::env::var(it).ok().filter(|it| !it.is_empty()));
        let user = self.user.clone().or_else(login).unwrap_or("kprov-user".into());
        let default = (self.user.is_none() && self.groups.is_empty()).then_some(admins);
        let groups = self.groups.iter().map(|group| if group == Admins::FIRST_GROUP { admins } else { group });
        let groups: Vec<_> = groups.chain(default).sorted().dedup().map(str::to_owned).collect();

        for (flag, name) in [("user", &user)].into_iter().chain(groups.iter().map(|group| ("group", group))) {
            let is_plain = !name.is_empty() && name.trim() == name && !name.contains(char::is_control);
            let error = Diagnostic::error(format!("{name:?} cannot be the name of a {flag}"));
            ensure!(
                is_plain,
                error.help(format!("give -{flag} some text, with no control character and no space at either end"))
            );
        }
        if user.starts_with("system:") || user == API_SERVER_USER {
            let message = format!("the user `{user}` is for the cluster's own parts, so this could never be shut out");
            bail!(
                Diagnostic::error(message)
                    .help("choose another name; to see what that user may do, use `kubectl --as`")
            );
        }
        for group in &groups {
            let message = if LASTING_GROUPS.contains(&&**group) {
                format!("the rights of `{group}` cannot be taken away, so this could never be shut out")
            } else if group.starts_with(&format!("{}:", Admins::FIRST_GROUP)) && group != admins {
                format!("`{group}` is not the administrators' present group, and has no rights")
            } else {
                continue;
            };
            bail!(
                Diagnostic::error(message).help(format!("for an administrator, pass -group {}", Admins::FIRST_GROUP))
            );
        }
        Ok((user, groups))
    }
}

impl Kubeconfig {
    pub fn mint(state: &State, module: Option<&str>, holder: &Holder) -> Result<Kubeconfig> {
        let stored = choose(state, module)?;
        let cluster = stored.decode()?;
        let admins = beside::<Admins>(state, &stored).and_then(|admins| admins.view().known(Admins::GROUP));
        let (user, groups) = holder.names(admins.as_deref().unwrap_or(Admins::FIRST_GROUP))?;

        // The cluster's own object has a CA that every server trusts, at any point of a rotation.
        let authority = Authority::new(&cluster.ca_cert_pem, cluster.ca_key_pem.as_deref().unwrap_or_default())?;
        let now = Timestamp::now();
        let expiry = expiry(&authority, now, holder.ttl)?;
        let (certificate, key) = issue(&authority, &user, &groups, now - CLOCK_SKEW, expiry)?;

        let signs = |signer: &Stored<Signer>| {
            signer.view().text(Signer::SIGNING_PRIVATE_KEY_PEM) == cluster.ca_key_pem.as_deref()
        };
        let signer = Stored::all(state).find(signs);
        let issuers = signer.iter().flat_map(|signer| signer.view().texts(Signer::ISSUER_PEMS));
        let trust: String = [&*cluster.ca_cert_pem].into_iter().chain(issuers).collect();
        let mut warnings = Vec::new();
        if signer.is_some_and(|signer| signer.view().known(Signer::STAGE) == Some(Stage::Trusting)) {
            let warning = Diagnostic::warning("the CA is being rotated, and this kubeconfig ends with the last stage");
            warnings.push(warning.help("one that is made after the next stage outlasts the rotation"));
        }

        let [name, context, server] =
            [&cluster.name, &format!("{user}@{}", cluster.name), &endpoint(state, &stored, &cluster)]
                .map(|it| quoted(it));
        let [trust, certificate, key] = [trust.into_bytes(), certificate.to_pem()?, key.private_key_to_pem_pkcs8()?]
            .map(|it| BASE64_STANDARD.encode(it));
        let text = format!(
            "apiVersion: v1
kind: Config
current-context: {context}
clusters:
  - name: {name}
    cluster:
      server: {server}
      certificate-authority-data: {trust}
users:
  - name: {context}
    user:
      client-certificate-data: {certificate}
      client-key-data: {key}
contexts:
  - name: {context}
    context:
      cluster: {name}
      user: {context}
"
        );
        Ok(Kubeconfig { text, cluster: cluster.name, user, groups, expiry, warnings })
    }
}

/// The one cluster in the module whose CA's key is in state.
fn choose(state: &State, module: Option<&str>) -> Result<Stored<Cluster>> {
    let all: Vec<_> =
        Stored::<Cluster>::all(state).filter(|it| it.view().text(Cluster::CA_KEY_PEM).is_some()).collect();
    ensure!(!all.is_empty(), Diagnostic::error("the state has no cluster").help(NO_CLUSTER_REMEDY));
    let choice = |cluster: &Stored<Cluster>| {
        let module = module_of(&cluster.key.address, all.iter().map(|it| &it.key.address));
        let name = cluster.view().text(Cluster::NAME).unwrap_or_default();
        format!("-module {} for {name}", shlex::try_quote(&module).unwrap_or_default())
    };
    let message = match (all.iter().filter(|it| is_within(module, &it.key.address)).at_most_one(), module) {
        (Ok(Some(one)), _) => return Ok(one.clone()),
        (Ok(None), Some(module)) => format!("the state has no cluster in {module}"),
        _ => "the state has several clusters".into(),
    };
    bail!(Diagnostic::error(message).help(format!("pass {}", all.iter().map(choice).join(", or "))))
}

/// While the API moves to a new name, kprov itself keeps to the old one, which the next apply drops.
fn endpoint(state: &State, stored: &Stored<Cluster>, cluster: &Cluster) -> String {
    let moved = beside::<HealthGate>(state, stored).and_then(|gate| {
        let rest = |name: &str| cluster.endpoint.strip_prefix(&format!("https://{name}:"));
        let port = gate.view().texts(HealthGate::FORMER_API_NAMES).find_map(rest)?;
        Some(format!("https://{}:{port}", gate.view().text(HealthGate::API_NAME)?))
    });
    moved.unwrap_or_else(|| cluster.endpoint.clone())
}

fn expiry(authority: &Authority, now: Timestamp, ttl: SignedDuration) -> Result<Timestamp> {
    let end = x509::timestamp(authority.cert.not_after()).context("cannot read when the CA expires")?;
    ensure!(end > now, Diagnostic::error(format!("the cluster's CA expired at {end}")).help("run `kprov rotate ca`"));
    let left = SignedDuration::from_secs(end.duration_since(now).as_secs());
    let error = Diagnostic::error(format!("a -ttl of {ttl:#} would outlast the cluster's CA, which expires at {end}"));
    ensure!(ttl <= left, error.help(format!("give less than {left:#}, or run `kprov rotate ca` first")));
    Ok(Timestamp::from_second((now + ttl).as_second())?)
}

fn issue(
    by: &Authority,
    user: &str,
    groups: &[String],
    from: Timestamp,
    to: Timestamp,
) -> Result<(X509, PKey<Private>)> {
    let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
    let names = groups.iter().map(|group| (Nid::ORGANIZATIONNAME, &**group)).chain([(Nid::COMMONNAME, user)]);
    let mut builder = x509::start(&*distinguished_name(names)?, &key, from, to)?;
    let uses = [
        KeyUsage::new().critical().digital_signature().build()?,
        ExtendedKeyUsage::new().client_auth().build()?,
        BasicConstraints::new().critical().build()?,
    ];
    uses.into_iter().try_for_each(|extension| builder.append_extension(extension))?;
    Ok((by.sign(builder)?, key))
}

/// A YAML string in plain ASCII, since YAML takes some other characters for line breaks and refuses others.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
