//! Where an SSH server is and how to log in to it.

use anyhow::{Context as _, Result};
use kprov_lang::Value;

#[derive(Clone, PartialEq, Eq, Hash)]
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
    /// Reads an `ssh_host`. Its bastion shares whatever credentials it doesn't set.
    pub fn of_host(host: &Value) -> Result<Endpoint> {
        let bastion = Some(host.attr("bastion")).filter(|bastion| !bastion.is_null());
        let bastion = bastion.map(|bastion| Endpoint::read(bastion, host)).transpose()?.map(Box::new);
        Ok(Endpoint { bastion, ..Endpoint::read(host, host)? })
    }

    fn read(own: &Value, host: &Value) -> Result<Endpoint> {
        let shared = |attribute| own.attr(attribute).as_str().or(host.attr(attribute).as_str());
        let address = own.attr("address").as_str().or(own.attr("name").as_str()).context("there is no address")?;
        let port = match (own.attr("port").as_i64(), own.attr("port").as_str()) {
            (Some(number), _) => u16::try_from(number).ok(),
            (_, Some(text)) => text.parse().ok(),
            _ => Some(22),
        };
        let private_key = shared("private_key").map(super::key::tidy);
        Ok(Endpoint {
            address: address.trim_matches(['[', ']']).to_owned(),
            port: port.context("the SSH port must be from 1 to 65535")?,
            user: shared("user").unwrap_or("root").to_owned(),
            agent: host.attr("agent").as_bool().unwrap_or(private_key.is_none()),
            private_key,
            password: shared("password").map(str::to_owned),
            bastion: None,
        })
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&super::dialer::authority(&self.address, self.port))
    }
}
