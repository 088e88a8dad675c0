//! `etcd_cluster`

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Disruption, Harm, Observed, Role, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Type, Value};

use super::session::{Session, Stage};
use super::survey::recorded_id;
use super::{CLUSTER, JOIN, objects_of};
use crate::codes::{ETCD_DATA_LOSS, NO_ETCD};

pub struct Cluster(pub Arc<Session>);

#[async_trait]
impl Resource for Cluster {
    fn schema(&self) -> Schema {
        let urls = || Type::map(Type::String);
        Schema::new(
            CLUSTER,
            "An etcd cluster and its data. Replacing it founds a new, empty cluster.",
            [
                Attr::required("name", Type::String, "Its name in facts and messages."),
                Attr::required("members", urls(), "The peer URL of each member, by name."),
                Attr::optional("discovery_srv", Type::String, "The domain whose SRV records list the founders."),
                Attr::optional("discovery_srv_name", Type::String, "The suffix of the SRV service's name."),
                Attr::required("ca_cert_pem", Type::String, "The CAs that members' certificates may come from."),
                Attr::required("ca_key_pem", Type::String, "The key of one of them, to sign kprov's own certificate.")
                    .sensitive(),
                Attr::computed("founders", urls(), "`members`, as it was when the first of them was set up."),
                Attr::computed("restored_from", Type::String, "The digest of the snapshot it was last restored from."),
                Attr::computed("id", Type::String, "Names this cluster for its whole life."),
            ],
        )
        .deriving(&["founders"], &["members"])
        .role(Role::Container)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        kprov_kit::tls::client::check(draft)?;
        let members = draft.get("members").clone();
        if !members.is_unknown() && members.entries().is_empty() {
            return Err(draft
                .invalid("members", "an etcd cluster needs at least one member")
                .code(NO_ETCD.name)
                .help("list one, or three"));
        }
        for (name, url) in members.entries() {
            validate_name(draft, "members", Some(name))?;
            validate_url(draft, "members", url.as_str())?;
        }
        for attribute in ["discovery_srv", "discovery_srv_name"] {
            validate_name(draft, attribute, draft.get(attribute).as_str())?;
        }
        if draft.prior.is_none() {
            draft.set("restored_from", Value::null());
        }
        if draft.prior.is_none_or(|prior| self.0.stage(prior.text("id")) == Stage::Empty) {
            draft.set("founders", members);
        }
        Ok(())
    }

    fn deletion_disrupts(&self, prior: &Value) -> Vec<Disruption> {
        let name = prior.text("name");
        let loss =
            Disruption::new(Harm::DataLoss, format!("deletes etcd {name}, and with it all that the cluster holds"));
        let remedy = "to remove the cluster for good, run `kprov backup` and then `kprov destroy`";
        let has_data = self.0.stage(prior.text("id")) == Stage::Founded;
        Vec::from_iter(has_data.then(|| loss.needing_consent(ETCD_DATA_LOSS, name, remedy)))
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        let id = prior.text("id");
        let stage = match recorded_id(ctx, id) {
            Some(_) => Stage::Founded,
            None if objects_of(ctx, JOIN, id).is_empty() => Stage::Empty,
            None => Stage::Founding,
        };
        self.0.memory().stages.insert(id.to_owned(), stage);
        Ok(Observed::Present(prior.clone()))
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        self.0.memory().stages.insert(ctx.key().to_owned(), Stage::Empty);
        Ok(planned.with("id", ctx.key()))
    }
}

/// Names go into etcd's member lists and an environment file, neither of which can quote them.
pub fn validate_name(draft: &Draft, attribute: &str, name: Option<&str>) -> Result<(), Diagnostic> {
    match name {
        Some(name) if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) => {
            Err(draft
                .invalid(attribute, format!("etcd cannot use the name {name:?}"))
                .help("use letters, digits and `._-`"))
        }
        _ => Ok(()),
    }
}

pub fn validate_url(draft: &Draft, attribute: &str, url: Option<&str>) -> Result<(), Diagnostic> {
    let plain =
        |host: &str| !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-:[]".contains(c));
    let valid = |url: &str| {
        let address = url.strip_prefix("https://").and_then(|address| address.rsplit_once(':'));
        address.is_some_and(|(host, port)| plain(host) && port.parse::<u16>().is_ok())
    };
    match url {
        Some(url) if !valid(url) => {
            Err(draft.invalid(attribute, format!("{url:?} is not an etcd URL")).help("write https://HOST:PORT"))
        }
        _ => Ok(()),
    }
}
