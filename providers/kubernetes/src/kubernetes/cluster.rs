//! `kubernetes_cluster`

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Role, Schema};
use kprov_lang::{Diagnostic, Type, Value};

use super::CLUSTER;

pub struct Cluster;

#[async_trait]
impl Resource for Cluster {
    fn schema(&self) -> Schema {
        Schema::new(
            CLUSTER,
            "The way to a Kubernetes API. Requests go over SSH to any `kubernetes_api` of the cluster that is ready, \
             or to the endpoint if it has none.",
            [
                Attr::required("name", Type::String, "Its name in facts and messages."),
                Attr::required(
                    "endpoint",
                    Type::String,
                    "The API's URL. Every server's certificate must cover its host.",
                ),
                Attr::required("ca_cert_pem", Type::String, "The CAs that servers' certificates may come from."),
                Attr::optional("ca_key_pem", Type::String, "The key of one of them, to sign kprov's own certificate.")
                    .sensitive(),
                Attr::optional(
                    "client_cert_pem",
                    Type::String,
                    "An administrator's certificate, in place of the CA's key.",
                ),
                Attr::optional("client_key_pem", Type::String, "That certificate's key.").sensitive(),
                Attr::optional("via", Type::list(Type::String), "Names of hosts to reach the endpoint from."),
                Attr::optional("etcd_id", Type::String, "The `id` of the `etcd_cluster` that holds its data.")
                    .lives_in(""),
                Attr::optional(
                    "encryption_key_digest",
                    Type::String,
                    "A digest of the key that encrypts its Secrets. A plan that changes it and keeps the data fails.",
                ),
                Attr::computed("id", Type::String, "Names this cluster."),
            ],
        )
        .role(Role::Connection)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        if let Some(endpoint) = draft.get("endpoint").as_str()
            && !reqwest::Url::parse(endpoint).is_ok_and(|url| url.scheme() == "https")
        {
            return Err(draft.invalid("endpoint", format!("{endpoint:?} is not an https URL")));
        }
        let had_key = draft.prior.is_some_and(|prior| !prior.attr("encryption_key_digest").is_null());
        if had_key && draft.changes("encryption_key_digest") && !draft.changes("etcd_id") {
            let message = "this plan would replace the key that encrypts Secrets, and none could be read again";
            return Err(draft.invalid("encryption_key_digest", message).help("keep it: kprov cannot rotate this key"));
        }
        let keys = ["ca_key_pem", "client_cert_pem", "client_key_pem"].map(|attribute| draft.get(attribute));
        if keys.iter().all(|key| !key.is_unknown())
            && !matches!(keys.map(Value::is_null), [false, true, true] | [true, false, false])
        {
            return Err(
                draft.invalid("ca_key_pem", "set either `ca_key_pem`, or `client_cert_pem` and `client_key_pem`")
            );
        }
        kprov_kit::tls::client::check(draft)
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        Ok(planned.with("id", ctx.key()))
    }
}
