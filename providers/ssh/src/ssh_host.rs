//! `ssh_host`: the way to reach a machine, and the key that it must show.

use kprov_contract::prelude::*;

use super::key::tidy;

/// A Linux machine with systemd, reached over SSH.
#[derive(Schema, Clone)]
#[schema(resource = "ssh_host", role = Connection)]
pub struct SshHost {
    /// The name that facts and `kprov ssh` use, usually the FQDN.
    pub name: String,
    /// The IP address or name to connect to. By default, `name`.
    pub address: Option<String>,
    /// The SSH port.
    #[schema(default = 22, range = 1..=65535)]
    pub port: u16,
    /// The user to log in as.
    #[schema(default = "root")]
    pub user: String,
    /// An Ed25519, ECDSA or RSA key in OpenSSH or PEM format, with no passphrase.
    #[schema(sensitive)]
    pub private_key: Option<Str>,
    /// Try the SSH agent's keys. By default, only without `private_key`.
    pub agent: Option<bool>,
    /// Make changes through `sudo -n`. By default, unless `user` is root.
    pub sudo: Option<bool>,
    /// The host's public keys, as OpenSSH's tools print them, or a `SHA256:` fingerprint. By default, the key from its
    /// machine's platform, from `known_hosts`, or that the plan shows.
    #[schema(optional)]
    pub host_key: Computed<String>,
    /// A jump host: `address`, and optionally `port`, `host_key`, and a `user` and `private_key` that differ from the
    /// host's.
    #[schema(ty = "map(string)")]
    pub bastion: Option<Bastion>,
    /// The bastion's pinned public key.
    pub bastion_host_key: Computed<String>,
    /// The `id` of its machine. When that is replaced, so are the pin and all on the host.
    #[schema(lives_in)]
    pub machine_id: Option<String>,
    /// How long a step waits for the host to come up, or for its sshd or systemd to answer.
    #[schema(default = "5m")]
    pub timeout: Duration,
    /// Names this incarnation of the host.
    pub id: Computed<String>,
}

/// The entries of [`SshHost::bastion`], which is a map of strings.
#[derive(Schema, Clone)]
pub struct Bastion {
    pub address: String,
    pub port: Option<String>,
    pub user: Option<String>,
    pub private_key: Option<Str>,
    pub host_key: Option<String>,
}

impl Bastion {
    pub fn port(&self) -> Result<u16> {
        self.port.as_ref().map_or(Some(22), |port| port.parse().ok()).context("the SSH port must be from 1 to 65535")
    }
}

impl SshHost {
    /// A host that no resource describes, with every default.
    pub fn named(name: &str) -> SshHost {
        SshHost::read(&Value::object([("name", name.into())])).expect("only `name` is required")
    }

    /// A planned host, if it is known well enough to be reached before it is applied.
    pub fn described(host: Partial<SshHost>) -> Option<SshHost> {
        let way = [Self::ADDRESS.name, Self::PORT.name, Self::BASTION.name, Self::MACHINE_ID.name];
        let mut all = way.into_iter().chain([Self::USER.name, Self::PRIVATE_KEY.name]);
        all.all(|name| host.whole().attr(name).is_wholly_known()).then(|| SshHost::so_far(host).ok())?
    }

    /// A planned host, with defaults in place of what is unknown.
    pub fn so_far(host: Partial<SshHost>) -> Result<SshHost, Diagnostic> {
        fn known(value: &Value) -> Value {
            let entries = value.entries().iter().map(|(name, value)| (name.clone(), known(value)));
            match value.is_unknown() {
                true => Value::null(),
                false if value.is_wholly_known() => value.clone(),
                false => Value::object(entries),
            }
        }
        SshHost::read(&known(host.whole()))
    }

    /// What is connected to.
    pub fn address(&self) -> &str {
        self.address.as_ref().unwrap_or(&self.name).trim_matches(['[', ']'])
    }
}

/// Where an SSH server is and how to log in to it.
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{}", authority(address, *port))]
pub(super) struct Endpoint {
    pub address: String,
    pub port: u16,
    pub user: String,
    pub private_key: Option<String>,
    pub password: Option<String>,
    pub agent: bool,
    pub bastion: Option<Box<Endpoint>>,
}

impl Endpoint {
    /// The host itself, without its bastion.
    pub fn of_host(host: &SshHost, password: Option<String>) -> Endpoint {
        let (address, user) = (host.address().into(), host.user.clone());
        let private_key = host.private_key.as_deref().map(tidy);
        let agent = host.agent.unwrap_or(private_key.is_none());
        Endpoint { address, port: host.port, user, private_key, password, agent, bastion: None }
    }

    /// The host's bastion, which shares whatever credentials it doesn't set.
    pub fn of_bastion(&self, host: &SshHost, bastion: &Bastion, password: Option<String>) -> Result<Endpoint> {
        let private_key = bastion.private_key.as_deref().map(tidy).or_else(|| self.private_key.clone());
        Ok(Endpoint {
            address: bastion.address.trim_matches(['[', ']']).into(),
            port: bastion.port()?,
            user: bastion.user.as_ref().unwrap_or(&self.user).clone(),
            agent: host.agent.unwrap_or(private_key.is_none()),
            private_key,
            password: password.or_else(|| self.password.clone()),
            bastion: None,
        })
    }
}

pub(super) fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
