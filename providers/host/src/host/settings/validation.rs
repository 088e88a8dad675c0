//! What is wrong with settings, as far as they are known. No message quotes a URL or a file's content.

use std::net::IpAddr;

use kprov_contract::prelude::*;
use kprov_kit::tls::{pem, x509};
use kprov_kit::unit_file::is_plain_path;
use kprov_lang::holds_private_key;
use kprov_ssh::unit_name;
use reqwest::Url;

use super::arguments::{File, Login, Proxy, Settings};
use super::rendering::hosts_file;
use crate::codes::BAD_NODE_CONFIG;
use crate::host::file::{Mode, inline_content};

pub type Verdict = Result<(), Diagnostic>;

/// A message starts with the setting's name, so that a caller can put its own place before that.
pub fn require(holds: bool, problem: impl FnOnce() -> String, remedy: &str) -> Verdict {
    if holds { Ok(()) } else { Err(BAD_NODE_CONFIG.finding(problem()).help(remedy)) }
}

pub fn is_within(path: &str, folder: &str) -> bool {
    Path::new(path).starts_with(folder)
}

pub fn validate(settings: Partial<Settings>) -> Verdict {
    for (name, value) in settings.whole().entries() {
        let is_ours = Settings::attributes().iter().any(|attribute| attribute.name == *name);
        let is_judged_below = [Settings::PROXY.name, Settings::REGISTRY_MIRRORS.name].contains(&&**name);
        let has_null = is_ours && !is_judged_below && value.children().any(Value::is_null);
        require(!has_null, || format!("{name} holds a null"), "leave that entry out")?;
    }
    settings.value(Settings::SYSCTLS).entries().iter().try_for_each(|(key, value)| sysctl(key, value))?;
    settings.texts(Settings::KERNEL_MODULES).try_for_each(module)?;
    settings.texts(Settings::PACKAGES).try_for_each(package)?;
    files(settings)?;
    for (at, text) in settings.value(Settings::TRUSTED_CAS).items().iter().enumerate() {
        text.as_str().map_or(Ok(()), |text| authorities(&format!("trusted_cas[{at}]"), text))?;
    }
    settings.value(Settings::REGISTRY_MIRRORS).entries().iter().try_for_each(|(name, urls)| mirrors(name, urls))?;
    for (host, entry) in settings.value(Settings::REGISTRY_CREDENTIALS).entries() {
        login(host, Partial::of(entry))?;
    }
    let given = settings.value(Settings::PROXY);
    if given.has_entries() { proxy(Partial::of(given)) } else { Ok(()) }
}

/// For all the settings of a host. One place's may add only exceptions to another's proxy.
pub fn validate_whole(settings: Partial<Settings>) -> Verdict {
    let proxy = Partial::<Proxy>::of(settings.value(Settings::PROXY));
    let has_url =
        proxy.whole().is_null() || !proxy.value(Proxy::HTTP).is_null() || !proxy.value(Proxy::HTTPS).is_null();
    require(has_url, || "the proxy has no URL".into(), "give it `https`, `http` or both")?;
    validate(settings)
}

fn is_made_of(text: &str, signs: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

fn sysctl(key: &str, value: &Value) -> Verdict {
    let (first, rest) = key.split_once('.').unwrap_or((key, ""));
    let is_name = is_made_of(first, "_") && rest.split('.').all(|part| is_made_of(part, "_-/"));
    let remedy = "write it with dots, as in \"vm.max_map_count\"; a `/` stands for a dot in an interface's name";
    require(is_name, || format!("sysctls has {key:?}, which is not the name of a sysctl"), remedy)?;
    let is_plain = |text: &str| !text.trim().is_empty() && !text.trim().contains(|c: char| c.is_control() && c != '\t');
    let is_value = value.as_str().is_none_or(|text| is_plain(text) && !["true", "false"].contains(&text));
    let remedy = "give one line as `sysctl` prints it, with 1 or 0 for on or off";
    require(is_value, || format!("sysctls[{key:?}] is not a value that the kernel takes"), remedy)
}

fn module(name: &str) -> Verdict {
    let remedy = "give a name such as \"nvme_tcp\"; its options go in a file under /etc/modprobe.d";
    require(is_made_of(name, "_-"), || format!("kernel_modules has {name:?}, which is not a module's name"), remedy)
}

fn package(spec: &str) -> Verdict {
    let (name, version) = spec.split_once('=').unwrap_or((spec, "0"));
    // To apt, a final hyphen asks for a removal. Both managers would take a file's name for that file.
    let is_odd = spec.ends_with('-') || [".deb", ".rpm"].iter().any(|end| spec.ends_with(end));
    let is_spec = is_made_of(name, "+._-") && is_made_of(version, "+._-~:^") && !is_odd;
    let remedy = "give one name for each entry, as in \"open-iscsi\" or \"open-iscsi=2.1.8-1\"";
    require(is_spec, || format!("packages has {spec:?}, which is not a package's name"), remedy)
}

fn unit(place: &str, name: &str) -> Verdict {
    let whole = unit_name(name);
    let is_unit = is_made_of(name, ":-_.@") && !whole.contains("@.") && whole.len() <= 200;
    let restarts = [".service", ".socket", ".timer", ".path"].iter().any(|end| whole.ends_with(end));
    let remedy = "name a service, socket or timer, as in \"chrony.service\"";
    require(is_unit && restarts, || format!("{place} has {name:?}, which is not a unit that can be restarted"), remedy)
}

fn files(settings: Partial<Settings>) -> Verdict {
    let all = settings.value(Settings::FILES);
    let registries = [settings.value(Settings::REGISTRY_MIRRORS), settings.value(Settings::REGISTRY_CREDENTIALS)];
    let generated = registries.iter().flat_map(|it| it.entries()).map(|(name, _)| hosts_file(name)).collect_vec();
    for (path, entry) in all.entries() {
        let place = format!("files[{path:?}]");
        let remedy = "start it with `/`, and leave out `.`, `..`, doubled or final slashes and control characters";
        let is_path = is_plain_path(path) && path.trim() == &**path && path.split('/').all(|part| part.len() < 240);
        require(is_path, || format!("{place} is not a plain absolute path"), remedy)?;
        let mut above = Path::new(&**path).ancestors().skip(1).filter_map(Path::to_str);
        let outer = above.find(|outer| all.get(outer).is_some());
        let problem = || format!("{place} is inside {}, which is a file too", outer.unwrap_or_default());
        require(outer.is_none(), problem, "move one of them")?;
        let is_generated = generated.iter().any(|own| is_within(own, path) || is_within(path, own));
        let remedy = "remove the file, or that registry's entries in registry_mirrors and registry_credentials";
        require(!is_generated, || format!("{place} is where kprov writes a registry's settings"), remedy)?;
        if entry.has_entries() {
            file(&place, Partial::of(entry), all.marks().sensitive || entry.marks().sensitive)?;
        }
    }
    Ok(())
}

fn file(place: &str, file: Partial<File>, is_within_secret: bool) -> Verdict {
    let contents = [file.value(File::CONTENT), file.value(File::CONTENT_BASE64)];
    let given = contents.iter().filter(|content| !content.is_null()).collect_vec();
    let has_one = given.len() == 1 || given.iter().any(|content| content.is_unknown());
    require(has_one, || format!("{place} needs exactly one of `content` and `content_base64`"), "give one")?;
    let decodes = inline_content(None, file.text(File::CONTENT_BASE64)).is_ok();
    require(decodes, || format!("{place}.content_base64 is not Base64"), "use `filebase64` or `base64encode`")?;
    let mode = file.text(File::MODE).map(Mode::parse).transpose();
    require(mode.is_ok(), || format!("{place}.mode is not an octal mode"), "write it in quotes, as in \"0644\"")?;
    let is_secret = is_within_secret
        || contents.iter().any(|content| content.marks().sensitive || content.as_str().is_some_and(holds_private_key));
    let is_open = mode.ok().flatten().is_some_and(|mode| mode.0 & 0o004 != 0);
    let remedy = "leave `mode` out, or use \"0640\" with a `group`; if it is no secret, wrap it in `nonsensitive`";
    require(!(is_secret && is_open), || format!("{place} is sensitive, but its mode lets everyone read it"), remedy)?;
    for field in [File::OWNER, File::GROUP] {
        let is_name = file.text(field).is_none_or(|name| is_made_of(name.trim_start_matches('_'), "_-.@$"));
        require(is_name, || format!("{place}.{field} is not a name or a number"), "give one, as in \"root\"")?;
    }
    file.texts(File::RESTARTS).try_for_each(|name| unit(&format!("{place}.restarts"), name))
}

fn authorities(place: &str, text: &str) -> Verdict {
    let has_key = pem::blocks(text).is_ok_and(|blocks| blocks.iter().any(|block| block.label.contains("PRIVATE KEY")));
    require(!has_key, || format!("{place} holds a private key"), "give only the CA's certificate")?;
    let certificates = x509::certificates(text).map_err(|error| {
        BAD_NODE_CONFIG.finding(format!("{place} cannot be read: {error:#}")).help("give certificates in PEM form")
    })?;
    // A server's own certificate is its CA if it signed itself.
    let are_anchors = certificates.iter().all(|certificate| {
        x509::has_signed(certificate, certificate)
            || x509::extension(certificate, "Basic Constraints").is_some_and(|text| text.contains("CA:TRUE"))
    });
    require(are_anchors, || format!("{place} holds a certificate that is not a CA's"), "give that of its issuer")
}

fn registry(place: &str, name: &str) -> Verdict {
    let is_host = is_made_of(name, ".-:")
        && !name.contains(|c: char| c.is_ascii_uppercase())
        && !name.ends_with(':')
        && Url::parse(&format!("https://{name}")).is_ok()
        // In an image's name, any other first part is a path on Docker Hub.
        && (name.contains(['.', ':']) || name == "localhost");
    let shown = if name.contains('@') { "a key".into() } else { format!("{name:?}") };
    let remedy = "write it as an image's name begins, as in \"docker.io\" or \"registry.example.com:5000\"";
    require(is_host, || format!("{place} has {shown}, which is not a registry's host"), remedy)
}

/// Parsers mend a URL in different ways, so it must be right as it is written.
fn web_url(text: &str) -> Option<Url> {
    let text = text.trim();
    let is_clean = text.chars().all(|c| c.is_ascii_graphic() && !"'\"\\`<>^{|}?#".contains(c))
        && text.split('%').skip(1).all(|rest| rest.get(..2).is_some_and(|code| hex::decode(code).is_ok()));
    let rest = text.strip_prefix("http://").or(text.strip_prefix("https://"))?;
    Url::parse(text).ok().filter(|url| is_clean && !rest.starts_with('/') && url.port() != Some(0))
}

fn mirrors(name: &str, urls: &Value) -> Verdict {
    registry("registry_mirrors", name)?;
    let place = format!("registry_mirrors[{name:?}]");
    require(urls.is_unknown() || !urls.items().is_empty(), || format!("{place} is empty"), "give a URL, or remove it")?;
    for (at, url) in urls.items().iter().enumerate().filter(|(_, url)| !url.is_unknown()) {
        let text = url.as_str().unwrap_or_default();
        let remedy = "put that in registry_credentials, under the mirror's host";
        require(!text.contains('@'), || format!("{place}[{at}] holds a login"), remedy)?;
        let remedy = "write it as in \"https://mirror.example.com\", with no query";
        require(web_url(text).is_some(), || format!("{place}[{at}] is not an http or https URL"), remedy)?;
    }
    Ok(())
}

fn login(host: &str, login: Partial<Login>) -> Verdict {
    registry("registry_credentials", host)?;
    let place = format!("registry_credentials[{host:?}]");
    let is_alias = ["index.docker.io", "registry-1.docker.io"].contains(&host);
    require(!is_alias, || format!("{place} is another name of Docker Hub"), "write \"docker.io\"")?;
    for field in [Login::USERNAME, Login::PASSWORD] {
        let is_given = !login.whole().has_entries() || login.value(field).is_unknown();
        let is_given = is_given || login.text(field).is_some_and(|text| !text.is_empty());
        require(is_given, || format!("{place}.{field} is empty"), "give both a username and a password or token")?;
    }
    let is_name = login.text(Login::USERNAME).is_none_or(|name| !name.contains(|c: char| c == ':' || c.is_control()));
    require(is_name, || format!("{place}.username holds a colon or a line break"), "give only the name")?;
    // A service account's key is JSON of several lines.
    let is_stray = |text: &str| text.contains(['\0', '\x7f']) || (text.ends_with('\n') && text.lines().count() == 1);
    let problem = || format!("{place}.password ends in a line break, or holds a control character");
    require(!login.text(Login::PASSWORD).is_some_and(is_stray), problem, "if it is from a file, use `trimspace`")
}

fn proxy(proxy: Partial<Proxy>) -> Verdict {
    for field in [Proxy::HTTP, Proxy::HTTPS] {
        let is_url = proxy.text(field).is_none_or(|text| web_url(text).is_some_and(|url| url.path() == "/"));
        let remedy = "write it as in \"http://proxy.example.com:3128\", and pass a login's parts through `urlencode`";
        require(is_url, || format!("proxy.{field} is not the URL of a proxy"), remedy)?;
    }
    for entry in proxy.texts(Proxy::NO_PROXY) {
        let is_entry = match entry.split_once('/') {
            Some((address, length)) => address.parse().is_ok_and(|address: IpAddr| {
                length.parse().is_ok_and(|length: u8| length <= if address.is_ipv4() { 32 } else { 128 })
            }),
            None => entry.parse::<IpAddr>().is_ok() || is_made_of(entry.strip_prefix('.').unwrap_or(entry), ".-_:"),
        };
        let shown = if entry.contains('@') { "an entry".into() } else { format!("{entry:?}") };
        let remedy = "give one for each entry, as in \"git.example.com\", \".example.com\" or \"192.0.2.0/24\"";
        require(is_entry, || format!("proxy.no_proxy has {shown}, which is no host, domain or range"), remedy)?;
    }
    proxy.texts(Proxy::SERVICES).try_for_each(|name| {
        unit("proxy.services", name)?;
        let problem = || format!("proxy.services has {name:?}, which is not a service");
        require(unit_name(name).ends_with(".service"), problem, "name the service that it starts")
    })
}
