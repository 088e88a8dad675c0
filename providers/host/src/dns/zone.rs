//! `dns_zone`: the way to reach a zone.

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Need, Role, Schema};
use kprov_kit::attrs::{Attrs, exactly_one, whole_number};
use kprov_kit::dns::data;
use kprov_kit::facts;
use kprov_lang::{Diagnostic, Type, Value};

use super::server;

pub struct DnsZone;

#[async_trait]
impl Resource for DnsZone {
    fn schema(&self) -> Schema {
        Schema::new(
            "dns_zone",
            "An existing zone, and how to change it. Deleting this deletes its `dns_record`s and leaves the zone.",
            [
                Attr::required("name", Type::String, "The zone's name, such as `example.com`."),
                Attr::optional("server", Type::String, "Its primary server, which takes RFC 2136 updates over TCP."),
                Attr::optional("port", Type::Number, "The server's port.").default(53),
                Attr::optional(
                    "tsig",
                    Type::of("object({ name = string, algorithm = optional(string), secret = string })"),
                    "The key that signs requests and answers: its name, its algorithm (`hmac-sha256` by default, \
                     `hmac-sha384` or `hmac-sha512`) and its secret in base64.",
                )
                .sensitive(),
                Attr::optional(
                    "via",
                    Type::list(Type::String),
                    "Names of SSH hosts. The first that answers reaches the server.",
                ),
                Attr::optional("file", Type::String, "A local zone file to edit instead. It is made if it is missing.")
                    .force_new(),
                Attr::optional("machine_id", Type::String, "The machine or network that the zone vanishes with.")
                    .lives_in(""),
                Attr::computed("id", Type::String, "What records give as their `zone`."),
            ],
        )
        .role(Role::Connection)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        exactly_one(draft, &["server", "file"])?;
        whole_number(draft, "port", 1..=65_535)?;
        let name = draft.get("name").as_str().map(data::name).transpose();
        let name = name
            .map_err(|error| draft.invalid("name", format!("{} is not a zone's name: {error}", draft.get("name"))))?;
        if draft.prior.is_some_and(|prior| name != data::name(prior.text("name")).ok()) {
            draft.replace("name");
        }

        let tsig = draft.get("tsig");
        let keyed = !tsig.is_null() && tsig.is_wholly_known();
        if draft.get("file").as_str().is_some() && (keyed || !draft.get("via").items().is_empty()) {
            return Err(draft.invalid("file", "`tsig` and `via` are for a `server`, not a `file`"));
        }
        if keyed {
            server::signer(tsig).map_err(|error| draft.invalid("tsig", format!("{error:#}")))?;
        }
        for host in draft.planned().clone().texts("via") {
            draft.needs(Need::any(facts::host(host)).optional());
        }
        Ok(())
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        Ok(planned.with("id", format!("zone-{}", ctx.key())))
    }
}

/// Tells apart zones of the same name, as far as is known: " at 10.0.0.1:53".
pub fn place(zone: &Value) -> String {
    match (zone.attr("file").as_str(), zone.attr("server").as_str(), zone.attr("port").as_i64()) {
        (Some(file), ..) => format!(" in {file}"),
        (_, Some(server), Some(port)) => format!(" at {server}:{port}"),
        _ => String::new(),
    }
}
