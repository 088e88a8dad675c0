//! How `adopt` logs in to the hosts, and which keys it holds them to.

use kprov_ssh::{Bastion, KnownHosts};

use crate::prelude::*;

/// `[USER@]HOST[:PORT]`
#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
}

impl std::str::FromStr for Login {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Login> {
        let form = regex::Regex::new(r"^(?:([^@\s]+)@)?([-\w.]+|\[[0-9a-fA-F:.]+\])(?::([0-9]+))?$")?;
        let parts = form.captures(text).context("write it as [USER@]HOST[:PORT], such as admin@192.0.2.11")?;
        let port = parts.get(3).map(|port| port.as_str().parse().ok().filter(|port| *port > 0));
        Ok(Login {
            user: parts.get(1).map(|user| user.as_str().to_owned()),
            host: parts[2].trim_matches(['[', ']']).to_owned(),
            port: port.map(|port| port.context("a port is from 1 to 65535")).transpose()?,
        })
    }
}

pub struct Key {
    /// An expression for the path of its file.
    pub(super) path: String,
    text: String,
}

impl Key {
    pub fn read(path: &Path) -> Result<Key> {
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read the key {}", path.display()))?;
        kprov_ssh::check_private_key(&text).with_context(|| format!("cannot use the key {}", path.display()))?;
        let written = match std::env::home_dir().and_then(|home| path.strip_prefix(home).ok()) {
            Some(within) => format!("pathexpand({})", kprov_lang::quote(&format!("~/{}", within.display()))),
            None => kprov_lang::quote(&path.to_string_lossy()),
        };
        Ok(Key { path: written, text })
    }
}

pub struct Access {
    pub controller: Login,
    pub key: Option<Key>,
    pub bastion: Option<Login>,
    /// The hosts that are reached in another way than the controller is, by their names or addresses in the cluster.
    pub others: BTreeMap<String, Login>,
}

/// A host that has been logged in to.
pub struct Contact {
    pub object: SshHost,
    pub host: Host,
    /// The keys that `known_hosts` does not have, each as the server's address and a fingerprint.
    pub unverified: Vec<(String, String)>,
}

impl Access {
    pub(super) fn user(&self) -> &str {
        self.controller.user.as_deref().unwrap_or("root")
    }

    pub(super) fn port(&self) -> u16 {
        self.controller.port.unwrap_or(22)
    }

    pub(super) fn login_of(&self, name: &str, address: &str) -> Login {
        let given = self.others.get(name).or_else(|| self.others.get(address));
        given.cloned().unwrap_or_else(|| Login { user: None, host: address.to_owned(), port: None })
    }

    pub(super) async fn connect(&self, pool: &Pool, known: &KnownHosts, login: &Login) -> Result<Contact> {
        let listed = |host: &str, port| {
            Some(known.keys_of(&[host], port).iter().map(|it| it.key.to_string()).join("\n"))
                .filter(|it| !it.is_empty())
        };
        let mut object = SshHost::named(&login.host);
        object.id.set(uuid::Uuid::new_v4().to_string());
        object.address = Some(login.host.clone());
        object.port = login.port.unwrap_or(self.port());
        object.user = login.user.as_deref().unwrap_or(self.user()).to_owned();
        object.private_key = self.key.as_ref().map(|key| key.text.as_str().into());
        object.host_key.put(listed(&login.host, object.port));
        if let Some(Login { user, host, port }) = self.bastion.clone() {
            object.bastion_host_key.put(listed(&host, port.unwrap_or(22)));
            let port = port.map(|port| port.to_string());
            object.bastion = Some(Bastion { address: host, port, user, private_key: None, host_key: None });
        }

        let (own, bastions) = pool.host_of(&object)?.contact().await?;
        let mut unverified = Vec::new();
        let servers = [Some(&login.host), self.bastion.as_ref().map(|bastion| &bastion.host)];
        let pins = [(&mut object.host_key, Some(own)), (&mut object.bastion_host_key, bastions)];
        for ((pin, key), server) in pins.into_iter().zip(servers) {
            let Some((key, server)) = key.zip(server) else { continue };
            ensure!(
                !known.revokes(&key),
                "{server} shows the host key {}, which known_hosts revokes",
                key.fingerprint()
            );
            unverified.extend(pin.known().is_none().then(|| (server.clone(), key.fingerprint())));
            pin.set(key.to_string());
        }
        Ok(Contact { host: pool.host_of(&object)?, object, unverified })
    }
}

#[cfg(test)]
mod tests {
    use super::Login;

    #[test]
    fn a_login_has_a_host_and_may_have_a_user_and_a_port() {
        let read = |text: &str| text.parse().ok().map(|Login { user, host, port }| (user, host, port));
        assert_eq!(read("cp1"), Some((None, "cp1".into(), None)));
        assert_eq!(read("me@[::1]:2222"), Some((Some("me".into()), "::1".into(), Some(2222))));
        for bad in ["", "me@", "https://cp1", "cp1:0", "cp1:70000", "a b"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
