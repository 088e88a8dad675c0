//! `kubernetes_cluster`

use kprov_contract::prelude::*;
use kprov_kit::tls::client;

use super::client::KEYS_RULE;
use super::provider::Kubernetes;
use super::resources::Cluster;

impl Resource<Cluster> for Kubernetes {
    fn plan(&self, draft: &mut Draft<Cluster>) -> Result<(), Diagnostic> {
        if let Some(endpoint) = draft.text(Cluster::ENDPOINT)
            && !reqwest::Url::parse(endpoint).is_ok_and(|url| url.scheme() == "https")
        {
            return Err(draft.invalid(Cluster::ENDPOINT, format!("{endpoint:?} is not an https URL")));
        }
        let digest = Cluster::ENCRYPTION_KEY_DIGEST;
        let had_key = draft.prior().is_some_and(|prior| prior.text(digest).is_some());
        if had_key && draft.changes(digest) && !draft.changes(Cluster::ETCD_ID) {
            let message = "this plan would replace the key that encrypts Secrets, and none could be read again";
            return Err(draft
                .invalid(digest, message)
                .help("keep it; to change the key, run `kprov rotate encryption-key`"));
        }
        let keys = [Cluster::CA_KEY_PEM, Cluster::CLIENT_CERT_PEM, Cluster::CLIENT_KEY_PEM].map(|key| draft.value(key));
        if keys.iter().all(|key| !key.is_unknown())
            && !matches!(keys.map(Value::is_null), [false, true, true] | [true, false, false])
        {
            return Err(draft.invalid(Cluster::CA_KEY_PEM, KEYS_RULE));
        }
        client::check_roots(draft, Cluster::CA_CERT_PEM)?;
        client::check_authority(draft, Cluster::CA_CERT_PEM, Cluster::CA_KEY_PEM)?;
        client::check_identity(draft, Cluster::CLIENT_CERT_PEM, Cluster::CLIENT_KEY_PEM)
    }

    async fn create(&self, ctx: &Context, cluster: Cluster) -> Result<Cluster> {
        Ok(Cluster { id: ctx.key().into(), ..cluster })
    }
}
