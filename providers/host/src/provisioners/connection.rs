//! The `connection` block.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use kprov_contract::{Attr, Context, Poll, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::duration;
use kprov_lang::{Type, Value};
use kprov_ssh as ssh;
use kprov_ssh::{Host, KnownHosts, Pool};

/// As in Terraform, `timeout` is for connecting. A command takes as long as it takes.
pub const UNLIMITED: Duration = Duration::MAX;

pub fn schema() -> Schema {
    let text = |name, doc| Attr::optional(name, Type::String, doc);
    Schema::new(
        "connection",
        "How `file` and `remote-exec` reach a machine.",
        [
            text("type", "The protocol.").one_of(&["ssh"]),
            text("target_platform", "The kind of machine.").one_of(&["unix"]),
            Attr::required("host", Type::String, "Its name or address."),
            Attr::optional("port", Type::Number, "Its SSH port.").default(22),
            text("user", "Whom to log in as.").default("root"),
            text("password", "The user's password.").sensitive(),
            text("private_key", "The text of the user's private key.").sensitive(),
            Attr::optional("agent", Type::Bool, "Whether to use the SSH agent. By default, if one is running."),
            text(
                "host_key",
                "The machine's public key. By default that of an `ssh_host` at that address, or the one in `known_hosts`. With none of those, any key is accepted.",
            ),
            text("timeout", "How long to keep trying to log in.").default("5m"),
            text("script_path", "Where scripts are put to be run. `%RAND%` becomes a random number.")
                .default("/tmp/kprov_%RAND%.sh"),
            text("bastion_host", "A machine to connect through."),
            Attr::optional("bastion_port", Type::Number, "Its SSH port. By default, `port`."),
            text("bastion_user", "By default, `user`."),
            text("bastion_password", "By default, `password`.").sensitive(),
            text("bastion_private_key", "By default, `private_key`.").sensitive(),
            text("bastion_host_key", "The bastion's public key."),
        ],
    )
}

/// Logs in, trying until the timeout. The connection is new, so that it sees what earlier
/// provisioners did, such as adding the user to a group.
pub async fn open(ctx: &Context, connection: &Value) -> Result<Host> {
    let timeout = duration::of(connection, "timeout").context("invalid `timeout`")?;
    // Modules pass "" for what they leave unset.
    let given = |name: &str| Some(connection.attr(name).clone()).filter(|v| !v.is_null() && v.as_str() != Some(""));
    let login = |prefix: &str| -> Result<Value> {
        let own = ["user", "password", "private_key", "host_key"].map(|name| (name, given(&format!("{prefix}{name}"))));
        let port = given(&format!("{prefix}port")).or_else(|| given("port"));
        let pairs = own.into_iter().chain([("port", port), ("name", given(&format!("{prefix}host")))]);
        let server = Value::object(pairs.filter_map(|(name, value)| Some((name, value?))));
        Ok(if server.attr("host_key").is_null() { server.with("host_key", known_keys(ctx, &server)?) } else { server })
    };
    given("host").context("the connection's `host` is empty")?;
    for name in ["private_key", "bastion_private_key"].into_iter().filter(|name| given(name).is_some()) {
        ssh::check_private_key(connection.text(name)).with_context(|| format!("invalid `{name}`"))?;
    }
    let agent = connection.attr("agent").as_bool().unwrap_or_else(|| std::env::var_os("SSH_AUTH_SOCK").is_some());
    let bastion = given("bastion_host").map(|_| login("bastion_")).transpose()?.into();
    let host = login("")?.with_all([("agent", agent.into()), ("sudo", false.into()), ("bastion", bastion)]);
    let is_pinned = !host.attr("host_key").is_null();
    let host = Pool::default().host_of_untyped(&host.with("timeout", connection.attr("timeout").clone()))?;

    let start = Instant::now();
    let contact = || async {
        let host = host.clone().patient_for(ctx, timeout.saturating_sub(start.elapsed()));
        Ok(host.contact().await.map_or_else(|error| Poll::Pending(error.root_cause().to_string()), Poll::Ready))
    };
    let (key, _) = ctx.wait_for(&format!("SSH on {}", host.name()), timeout, contact).await?;
    if !is_pinned {
        ctx.progress(format!("trusting the host key {}, since `host_key` is not set", key.fingerprint()));
    }
    Ok(host.patient(ctx))
}

/// The keys that the state or the user's `ssh` has for a server.
fn known_keys(ctx: &Context, server: &Value) -> Result<Option<String>> {
    let (address, port) = (server.text("name"), server.attr("port").as_i64().unwrap_or(22));
    let hosts = ctx.objects_untyped("ssh_host");
    let is_same = |host: &&Value| {
        host.attr("address").as_str().unwrap_or(host.text("name")) == address && host.int("port") == port
    };
    if let Some(host) = hosts.iter().map(|host| &host.attributes).find(is_same) {
        return Ok(host.attr("host_key").as_str().map(String::from));
    }
    let known = KnownHosts::load()?;
    let listed = known.keys_of(&[address], port.try_into().context("the SSH port must be from 1 to 65535")?);
    Ok(listed.first().map(|first| {
        ctx.progress(format!("expecting the host key in {}:{}", first.file.display(), first.line));
        listed.iter().map(|known| format!("{}\n", known.key)).collect()
    }))
}

/// A path on the machine as one word of `sh`. Only a leading `~` is special.
pub fn remote_path(written: &str) -> String {
    match written.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("\"$HOME\"{}", ssh::quote(rest)),
        _ if written.starts_with('/') => ssh::quote(written),
        _ => ssh::quote(&format!("./{written}")),
    }
}
