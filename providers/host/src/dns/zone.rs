//! `dns_zone`: the way to reach a zone.

use kprov_contract::prelude::*;
use kprov_kit::dns::data;

use super::objects::Zone;
use super::server;
use super::writer::Dns;

impl Resource<Zone> for Dns {
    fn plan(&self, draft: &mut Draft<Zone>) -> Result<(), Diagnostic> {
        draft.exactly_one(&[Zone::SERVER.name, Zone::FILE.name])?;
        let written = draft.value(Zone::NAME);
        let refuse = |error| draft.invalid(Zone::NAME, format!("{written} is not a zone's name: {error}"));
        let name = written.as_str().map(data::name).transpose().map_err(refuse)?;
        if draft.prior().is_some_and(|prior| name != prior.text(Zone::NAME).and_then(|name| data::name(name).ok())) {
            draft.replace(Zone::NAME);
        }

        let tsig = draft.known(Zone::TSIG);
        if draft.text(Zone::FILE).is_some() && (tsig.is_some() || !draft.items(Zone::VIA).is_empty()) {
            return Err(draft.invalid(Zone::FILE, "`tsig` and `via` are for a `server`, not a `file`"));
        }
        tsig.as_ref()
            .map(server::signer)
            .transpose()
            .map_err(|error| draft.invalid(Zone::TSIG, format!("{error:#}")))?;
        let hosts: Vec<_> = draft.planned().texts(Zone::VIA).map(facts::host).collect();
        hosts.into_iter().for_each(|host| draft.needs(Need::any(host).optional()));
        Ok(())
    }

    async fn create(&self, ctx: &Context, zone: Zone) -> Result<Zone> {
        Ok(Zone { id: format!("zone-{}", ctx.key()).into(), ..zone })
    }
}
