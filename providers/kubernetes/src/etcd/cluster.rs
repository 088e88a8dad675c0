//! `etcd_cluster`

use kprov_contract::prelude::*;
use kprov_kit::tls::client;

use super::objects::{Cluster, Join, UNNAMED, recorded_id, stored};
use super::session::{Etcd, Stage};
use crate::codes::{ETCD_DATA_LOSS, NO_ETCD};

impl Resource<Cluster> for Etcd {
    fn plan(&self, draft: &mut Draft<Cluster>) -> Result<(), Diagnostic> {
        client::check_roots(draft, Cluster::CA_CERT_PEM)?;
        client::check_authority(draft, Cluster::CA_CERT_PEM, Cluster::CA_KEY_PEM)?;
        let members = draft.value(Cluster::MEMBERS).clone();
        if !members.is_unknown() && members.entries().is_empty() {
            let error = draft.invalid(Cluster::MEMBERS, "an etcd cluster needs at least one member");
            return Err(error.code(NO_ETCD.name).help("list one, or three"));
        }
        for (name, url) in members.entries() {
            check_name(Some(name)).and(check_url(url.as_str())).map_err(|error| draft.at(Cluster::MEMBERS, error))?;
        }
        for field in [Cluster::DISCOVERY_SRV, Cluster::DISCOVERY_SRV_NAME] {
            check_name(draft.text(field)).map_err(|error| draft.at(field, error))?;
        }
        if draft.prior.is_none() {
            draft.set_value(Cluster::RESTORED_FROM, Value::null());
        }
        if draft.prior().is_none_or(|prior| self.stage_of(prior) == Stage::Empty) {
            draft.set_value(Cluster::FOUNDERS, members);
        }
        Ok(())
    }

    fn deletion_disrupts(&self, prior: Partial<Cluster>) -> Vec<Disruption> {
        let name = prior.text(Cluster::NAME).unwrap_or(UNNAMED);
        let text = format!("deletes etcd {name}, and with it all that the cluster holds");
        let remedy = "to remove the cluster for good, run `kprov backup` and then `kprov destroy`";
        let loss = Disruption::new(Harm::DataLoss, text).needing_consent(ETCD_DATA_LOSS, name, remedy);
        Vec::from_iter((self.stage_of(prior) == Stage::Founded).then_some(loss))
    }

    async fn read(&self, ctx: &Context, cluster: Cluster) -> Result<Observed<Cluster>> {
        let id = cluster.id.get()?;
        let stage = match recorded_id(ctx, id) {
            Some(_) => Stage::Founded,
            None if stored(ctx, Join::CLUSTER, id).next().is_none() => Stage::Empty,
            None => Stage::Founding,
        };
        self.memory.lock().stages.insert(id.clone(), stage);
        Ok(Observed::Present(cluster))
    }

    async fn create(&self, ctx: &Context, cluster: Cluster) -> Result<Cluster> {
        self.memory.lock().stages.insert(ctx.key().to_owned(), Stage::Empty);
        Ok(Cluster { id: ctx.key().into(), ..cluster })
    }
}

/// Names go into etcd's member lists and an environment file, neither of which can quote them.
pub fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub fn check_name(name: Option<&str>) -> Result<(), Diagnostic> {
    let Some(name) = name.filter(|name| !is_plain(name)) else { return Ok(()) };
    Err(Diagnostic::error(format!("etcd cannot use the name {name:?}")).help("use letters, digits and `._-`"))
}

pub fn check_url(url: Option<&str>) -> Result<(), Diagnostic> {
    let valid = |url: &str| {
        let address = url.strip_prefix("https://").and_then(|address| address.rsplit_once(':'));
        address.is_some_and(|(host, port)| is_plain(&host.replace([':', '[', ']'], "-")) && port.parse::<u16>().is_ok())
    };
    let Some(url) = url.filter(|url| !valid(url)) else { return Ok(()) };
    Err(Diagnostic::error(format!("{url:?} is not an etcd URL")).help("write https://HOST:PORT"))
}
