//! What a unit's text says: its program's flags, and the files that it cannot start without.

use std::collections::BTreeMap;

/// Where the OS keeps its own files, or where they are made at boot.
const SYSTEM: [&str; 15] = [
    "/dev/",
    "/proc/",
    "/etc/resolv.conf",
    "/etc/pki/ca-trust/",
    "/etc/ssl/certs/",
    "/etc/pki/tls/certs/",
    "/usr/",
    "/bin/",
    "/sbin/",
    "/lib/",
    "/lib64/",
    "/run/",
    "/var/run/",
    "/etc/default/",
    "/etc/sysconfig/",
];

/// How the names of flags end that give a program a file to read.
const INPUT_FLAGS: [&str; 11] = [
    "cert-file",
    "certfile",
    "certificate",
    "key-file",
    "keyfile",
    "client-key",
    "ca-file",
    "cafile",
    "certificate-authority",
    "policy-file",
    "kubeconfig",
];

/// The long flags of a service's `ExecStart`, without their dashes.
pub struct Flags(BTreeMap<String, Vec<String>>);

impl Flags {
    pub fn of(unit: &str) -> Flags {
        let commands = service_settings(unit).into_iter().filter(|(key, _)| key == "ExecStart");
        let mut words = commands.filter_map(|(_, command)| shlex::split(&command)).flatten().peekable();
        let mut flags: BTreeMap<_, Vec<_>> = BTreeMap::new();
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix("--") else { continue };
            let (name, value) = match flag.split_once('=') {
                Some((name, value)) => (name, value.to_owned()),
                None => (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or_default()),
            };
            // Only systemd knows what a variable or specifier stands for.
            let value = if value.contains(['$', '%']) { String::new() } else { value };
            flags.entry(name.to_owned()).or_default().push(value);
        }
        Flags(flags)
    }

    /// As in the program, the last use of a flag counts.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.last().map(String::as_str)
    }

    /// The values of a flag that repeats are joined with commas.
    pub fn all(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.iter().map(|(name, values)| (&**name, values.join(",")))
    }

    /// The items of a flag that takes several, with commas between them.
    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        self.get(name).into_iter().flat_map(|value| value.split(','))
    }

    fn input_files(&self) -> impl Iterator<Item = &str> {
        // A kubelet that bootstraps writes its own credentials.
        let bootstraps = self.0.contains_key("bootstrap-kubeconfig");
        let inputs =
            self.0.iter().filter(move |(name, _)| !bootstraps && INPUT_FLAGS.iter().any(|end| name.ends_with(end)));
        inputs.filter_map(|(_, paths)| paths.last().map(String::as_str))
    }
}

#[derive(Debug, PartialEq)]
pub struct Named {
    pub path: String,
    /// False where the unit does without it, or an earlier command may make it.
    pub required: bool,
}

/// The programs, environment files and credentials of a service, outside the OS's own directories.
pub fn named_files(unit: &str) -> Vec<Named> {
    let settings = service_settings(unit);
    if settings.iter().any(|(key, _)| matches!(&**key, "RootDirectory" | "RootImage")) {
        return Vec::new();
    }
    let values = |wanted: &'static str| settings.iter().filter(move |(key, _)| key == wanted).map(|(_, value)| value);
    let prepared = values("ExecStartPre").next().is_some();
    let environment = values("EnvironmentFile").map(|value| (value.trim_start_matches('-'), !value.starts_with('-')));
    let programs = values("ExecStartPre").chain(values("ExecStart")).enumerate().map(|(at, value)| {
        let command = value.trim_start_matches(['-', '@', ':', '+', '!']);
        let ignored = value[..value.len() - command.len()].contains('-');
        (command.split_whitespace().next().unwrap_or_default(), at == 0 && !ignored)
    });
    let flags = Flags::of(unit);
    let inputs = environment.chain(flags.input_files().map(|path| (path, true)));
    let inputs = inputs.map(|(path, required)| (path, required && !prepared));
    let is_own = |path| is_plain_path(path) && !is_the_systems(path) && !path.contains(['%', '$', '*', '?', '[', '\\']);
    let own = inputs.chain(programs).filter(|(path, _)| is_own(path));
    own.map(|(path, required)| Named { path: path.to_owned(), required }).collect()
}

pub fn is_the_systems(path: &str) -> bool {
    SYSTEM.iter().any(|dir| path.starts_with(dir)) && !path.starts_with("/usr/local/")
}

/// The assignments of `[Service]`, less those that an empty one has reset.
fn service_settings(unit: &str) -> Vec<(String, String)> {
    let mut settings: Vec<(String, String)> = Vec::new();
    let (mut in_service, mut line) = (false, String::new());
    for part in kprov_lang::decode(unit).text.lines().map(str::trim).filter(|l| !l.starts_with(['#', ';'])) {
        if let Some(start) = part.strip_suffix('\\') {
            line = format!("{line}{start} ");
            continue;
        }
        let whole = std::mem::take(&mut line) + part;
        if whole.starts_with('[') {
            in_service = whole == "[Service]";
        } else if let Some((key, value)) = whole.split_once('=').filter(|_| in_service) {
            match (key.trim(), value.trim()) {
                (key, "") => settings.retain(|(other, _)| other != key),
                (key, value) => settings.push((key.to_owned(), value.to_owned())),
            }
        }
    }
    settings
}

pub fn is_plain_path(path: &str) -> bool {
    let plain = |part: &str| !matches!(part, "" | "." | "..") && part.len() <= 255 && !part.contains(char::is_control);
    path.len() < 4096 && path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(settings: &str) -> Vec<String> {
        let files = named_files(&format!("[Unit]\r\nExecStart=/not/here\r\n[Service]\r\n{settings}"));
        files.into_iter().map(|file| format!("{}{}", file.path, if file.required { "" } else { "?" })).collect()
    }

    #[test]
    fn only_what_is_unambiguous_is_required() {
        assert_eq!(named("EnvironmentFile=/etc/a b\nExecStart=\\\n # note\n /opt/a --b=/c"), ["/etc/a b", "/opt/a"]);
        assert_eq!(named("EnvironmentFile=-/etc/a\nExecStart=+/usr/local/bin/a"), ["/etc/a?", "/usr/local/bin/a"]);
        assert_eq!(named("ExecStart=/opt/a\nExecStartPre=/opt/fetch"), ["/opt/fetch", "/opt/a?"]);
        assert_eq!(named("ExecStart=/opt/a\nExecStart=\nExecStart=-/opt/b"), ["/opt/b?"]);
        let flags = "ExecStart=a --cert-file=/x \"--cert-file=/a b\" --key-file /k --log-file=/l";
        assert_eq!(named(flags), ["/a b", "/k"]);
        for settings in ["ExecStart=/usr/bin/a", "ExecStart=a", "ExecStart=/opt/%i", "RootImage=/i\nExecStart=/opt/a"] {
            assert!(named(settings).is_empty(), "{settings}");
        }
    }

    #[test]
    fn a_path_has_one_spelling() {
        for path in ["/a", "/etc/it's a $(file)*", "/a/...", "/a/-b"] {
            assert!(is_plain_path(path), "{path}");
        }
        for path in ["", "/", "a", "~/a", "/a/", "/a//b", "/a/./b", "/a/../b", "/a\nb", "/a\0"] {
            assert!(!is_plain_path(path), "{path:?}");
        }
    }
}
