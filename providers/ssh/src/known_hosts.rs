//! The host keys that the user's own `ssh` trusts.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use kprov_kit::atomic::found;

use super::HostKey;
use super::pin::lists;

#[derive(Default)]
pub struct KnownHosts {
    by_name: HashMap<String, Vec<Known>>,
    /// Lines whose first field is hashed or has patterns.
    others: Vec<(String, Known)>,
    revoked: Vec<HostKey>,
}

#[derive(Clone)]
pub struct Known {
    pub key: HostKey,
    pub file: PathBuf,
    pub line: usize,
}

impl KnownHosts {
    /// The files that OpenSSH reads by default.
    pub fn load() -> Result<KnownHosts> {
        let own = std::env::home_dir().map(|home| ["known_hosts", "known_hosts2"].map(|it| home.join(".ssh").join(it)));
        let mut known = KnownHosts::default();
        for file in own.into_iter().flatten().chain(["/etc/ssh/ssh_known_hosts".into()]).filter(|file| file.is_file()) {
            let bytes = found(std::fs::read(&file)).with_context(|| format!("cannot read {}", file.display()))?;
            known.read(&file, &String::from_utf8_lossy(&bytes.unwrap_or_default()));
        }
        Ok(known)
    }

    /// As in OpenSSH, a line that cannot be used is skipped.
    fn read(&mut self, file: &Path, text: &str) {
        for (line, words) in (1..).zip(kprov_lang::decode(text).text.lines()) {
            let words: Vec<_> = words.split_whitespace().collect();
            let (is_revoked, hosts, data) = match words[..] {
                ["@revoked", hosts, _, data, ..] => (true, hosts, data),
                [hosts, _, data, ..] if !hosts.starts_with(['#', '@']) => (false, hosts, data),
                _ => continue,
            };
            let Some(key) = HostKey::from_base64(data).filter(|it| it.is_whole() && it.is_usable()) else { continue };
            let known = Known { key, file: file.into(), line };
            if is_revoked {
                self.revoked.push(known.key);
            } else if hosts.contains(['|', '*', '?', '!']) {
                self.others.push((hosts.into(), known));
            } else {
                let names = hosts.split(',').map(str::to_ascii_lowercase);
                names.for_each(|name| self.by_name.entry(name).or_default().push(known.clone()));
            }
        }
    }

    /// The keys of the server that has these names. Another port is another server.
    pub fn keys_of(&self, names: &[&str], port: u16) -> Vec<&Known> {
        let mut keys = Vec::new();
        for name in names {
            let label = if port == 22 { (*name).to_owned() } else { format!("[{name}]:{port}") }.to_ascii_lowercase();
            keys.extend(self.by_name.get(&label).into_iter().flatten());
            keys.extend(self.others.iter().filter(|(hosts, _)| lists(hosts, &label)).map(|(_, known)| known));
        }
        keys.retain(|known| !self.revokes(&known.key));
        keys
    }

    pub fn revokes(&self, key: &HostKey) -> bool {
        self.revoked.contains(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_matched_as_openssh_does() {
        let key = |number| HostKey([&11_u32.to_be_bytes()[..], b"ssh-ed25519", &[0, 0, 0, 1, number]].concat());
        let text = format!(
            "\u{feff}A,10.0.0.1 {}\r\nrubbish\n[a]:2222 {}\n*.test,!no.test {}\n# b {0}\n@cert-authority b {0}\nc {3}\n@revoked * {3}",
            key(1),
            key(2),
            key(3),
            key(4)
        );
        let mut known = KnownHosts::default();
        known.read(Path::new("f"), &text);
        let lines = |name, port| known.keys_of(&[name], port).iter().map(|known| known.line).collect::<Vec<_>>();
        assert_eq!(
            [lines("a", 22), lines("10.0.0.1", 22), lines("a", 2222), lines("X.test", 22)],
            [[1], [1], [3], [4]]
        );
        for (name, port) in [("a", 23), ("no.test", 22), ("atest", 22), ("b", 22), ("c", 22)] {
            assert!(lines(name, port).is_empty(), "{name}");
        }
        assert!(known.revokes(&key(4)));
    }
}
