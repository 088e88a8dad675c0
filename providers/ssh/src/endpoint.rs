//! Where an SSH server is and how to log in to it.

use anyhow::Result;

use super::key::tidy;
use super::{Bastion, SshHost};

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
