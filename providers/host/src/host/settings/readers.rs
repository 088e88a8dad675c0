//! Which services a change of settings restarts. The plan and the step both ask here, so they agree.

use kprov_contract::prelude::*;
use kprov_ssh::unit_name;

use super::arguments::{File, HostSettings, Proxy, Settings};
use super::rendering::{PROXY_FILE, anchors, proxy_drop_in};

/// The settings as they were refreshed, and as they are to be. Those that don't exist are null.
#[derive(Clone, Copy)]
pub struct Edit<'a> {
    pub old: Partial<'a, HostSettings>,
    pub new: Partial<'a, HostSettings>,
}

/// What a service watches, so that it restarts for the settings that it reads.
pub fn settings_of(host: &str, unit: &str) -> Fact {
    Fact::parse(format!("settings read by {unit} on {host}"))
}

/// What is true once all of a host's settings are in place.
pub fn settled(host: &str) -> Fact {
    Fact::parse(format!("settings of {host}"))
}

fn differ(old: &Value, new: &Value) -> bool {
    !new.is_wholly_known() || old.to_json() != new.to_json()
}

/// A unit reads its own file and its drop-ins without being named.
fn unit_of(path: &str) -> Option<&str> {
    let name = path.strip_prefix("/etc/systemd/system/")?;
    let unit = name.split_once(".d/").map_or(name, |(unit, _)| unit);
    Some(unit).filter(|unit| unit.ends_with(".service") && !unit.contains('/') && !unit.contains("@."))
}

impl<'a> Edit<'a> {
    fn amiss(self, kind: &'a str) -> impl Iterator<Item = &'a str> {
        self.old.texts(HostSettings::AMISS).filter_map(move |it| it.strip_prefix(kind)?.strip_prefix(' '))
    }

    fn is_amiss(self, path: &str) -> bool {
        self.amiss("file").any(|it| it == path)
    }

    /// Whether the host is to be any different, apart from the proxy's further exceptions.
    pub fn acts(self) -> bool {
        let is_blank = |value: &Value| !value.is_unknown() && value.children().next().is_none();
        let edited = Settings::attributes().iter().filter(|it| *it.name != *Settings::TRUSTED_CAS.name).any(|it| {
            let [old, new] = [self.old, self.new].map(|side| side.whole().attr(&it.name));
            differ(old, new) && !(is_blank(old) && is_blank(new))
        });
        edited || !self.old.value(HostSettings::AMISS).items().is_empty() || self.changes_trust()
    }

    pub fn rewrites(self, path: &str) -> bool {
        let [old, new] = [self.old, self.new].map(|side| side.value(Settings::FILES).attr(path));
        let contents = [File::CONTENT.name, File::CONTENT_BASE64.name];
        new.is_unknown() || contents.iter().any(|name| differ(old.attr(name), new.attr(name))) || self.is_amiss(path)
    }

    pub fn restarts(self) -> BTreeSet<String> {
        let owed = self.amiss("restart").map(String::from);
        let trust = self.new.texts(HostSettings::TRUST_READERS).filter(|_| self.changes_trust()).map(unit_name);
        let runtime = self.installs_runtime().then(|| "containerd.service".into());
        self.file_readers().into_iter().chain(self.proxy_readers()).chain(trust).chain(runtime).chain(owed).collect()
    }

    /// containerd's package restarts it.
    fn installs_runtime(self) -> bool {
        let added =
            self.new.texts(Settings::PACKAGES).filter(|spec| !self.old.texts(Settings::PACKAGES).contains(spec));
        let lacking = self.amiss("package").filter(|spec| self.new.texts(Settings::PACKAGES).contains(spec));
        added.chain(lacking).any(|spec| matches!(spec.split('=').next(), Some("containerd" | "containerd.io")))
    }

    pub fn file_readers(self) -> BTreeSet<String> {
        let files = [self.old, self.new].into_iter().flat_map(|side| side.value(Settings::FILES).entries());
        let readers = files.filter(|(path, _)| self.rewrites(path)).flat_map(|(path, file)| {
            Partial::<File>::of(file).texts(File::RESTARTS).chain(unit_of(path)).map(unit_name)
        });
        readers.collect()
    }

    fn proxy_readers(self) -> BTreeSet<String> {
        let [old, new] = [self.old, self.new].map(|side| Partial::<Proxy>::of(side.value(Settings::PROXY)));
        let [before, after] = [old, new].map(|it| it.texts(Proxy::SERVICES).map(unit_name).collect::<BTreeSet<_>>());
        let parts = [Proxy::HTTP.name, Proxy::HTTPS.name, Proxy::NO_PROXY.name];
        let is_new = parts.iter().any(|name| differ(old.whole().attr(name), new.whole().attr(name)));
        let is_spared = |unit: &String| {
            !(is_new || self.is_amiss(PROXY_FILE) || self.is_amiss(&proxy_drop_in(unit)))
                && before.contains(unit)
                && after.contains(unit)
        };
        before.union(&after).filter(|unit| !is_spared(unit)).cloned().collect()
    }

    /// The same certificates, saved or ordered another way, are no change.
    fn changes_trust(self) -> bool {
        let [old, new] = [self.old, self.new].map(|side| side.value(Settings::TRUSTED_CAS));
        let read = |list: &Value| anchors(list.items().iter().filter_map(Value::as_str)).ok();
        let is_anchor = |path: &str| path.contains("/kprov-") && (path.ends_with(".crt") || path.ends_with(".pem"));
        !new.is_wholly_known()
            || (differ(old, new) && read(old) != read(new))
            || self.amiss("trust").next().is_some()
            || self.amiss("file").any(|path| is_anchor(path) && self.new.value(Settings::FILES).get(path).is_none())
    }
}
