//! What several checks read of a service: its flags, the URLs in them, and its host.

use kprov_contract::PartOf;
use kprov_kit::unit_file::Flags;

use crate::prelude::*;

/// A secret unit has none, since they would show in messages.
pub fn flags(look: &Look, service: Planned<HostService>) -> Flags {
    Flags::of(look.public(service.value(Inputs::UNIT)).as_deref().unwrap_or(""))
}

pub fn host_name<'a, R>(resource: Planned<'a, R>, host: Field<impl PartOf<R>, Ref<SshHost>>) -> Option<&'a str> {
    resource.related(host).text(SshHost::NAME)
}

/// The host of a URL, in lower case and without brackets or a final dot.
pub fn host_of(url: &str) -> Option<String> {
    let url = reqwest::Url::parse(url).ok()?;
    Some(url.host_str()?.trim_matches(['[', ']', '.']).to_owned())
}
