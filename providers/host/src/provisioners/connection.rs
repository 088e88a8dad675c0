//! The `connection` block, and what else the provisioners that use it share.

use kprov_contract::prelude::*;
use kprov_ssh::{Bastion, Host, KnownHosts, Pool, SshHost, check_private_key, quote};

/// As in Terraform, `timeout` is for connecting. A command takes as long as it takes.
pub const UNLIMITED: Duration = Duration::MAX;

/// How `file` and `remote-exec` reach a machine.
#[derive(Schema)]
#[schema(settings = "connection")]
pub struct Connection {
    /// The protocol.
    #[schema(rename = "type", one_of = &["ssh"])]
    protocol: Option<String>,
    /// The kind of machine.
    #[schema(one_of = &["unix"])]
    target_platform: Option<String>,
    /// Its name or address.
    host: String,
    /// Its SSH port.
    #[schema(default = 22)]
    port: i64,
    /// Whom to log in as.
    #[schema(default = "root")]
    user: String,
    /// The user's password.
    #[schema(sensitive)]
    password: Option<String>,
    /// The text of the user's private key.
    #[schema(sensitive)]
    private_key: Option<Str>,
    /// Whether to use the SSH agent. By default, if one is running.
    agent: Option<bool>,
    /// The machine's public key. By default that of an `ssh_host` at that address, or the one in `known_hosts`. With
    /// none of those, any key is accepted.
    host_key: Option<String>,
    /// How long to keep trying to log in.
    #[schema(default = "5m")]
    timeout: String,
    /// Where scripts are put to be run. `%RAND%` becomes a random number.
    #[schema(default = "/tmp/kprov_%RAND%.sh")]
    script_path: String,
    /// A machine to connect through.
    bastion_host: Option<String>,
    /// Its SSH port. By default, `port`.
    bastion_port: Option<i64>,
    /// By default, `user`.
    bastion_user: Option<String>,
    /// By default, `password`.
    #[schema(sensitive)]
    bastion_password: Option<String>,
    /// By default, `private_key`.
    #[schema(sensitive)]
    bastion_private_key: Option<Str>,
    /// The bastion's public key.
    bastion_host_key: Option<String>,
}

/// Logs in, trying until the timeout. The connection is new, so that it sees what earlier
/// provisioners did, such as adding the user to a group.
pub async fn open(ctx: &Context, connection: &Value) -> Result<Host> {
    let is_empty = |name| connection.attr(name).as_str() == Some("");
    let timeout = Connection::TIMEOUT.read(connection).map_err(|it| anyhow!("invalid `timeout`: {}", it.message))?;
    ensure!(!is_empty(Connection::HOST.name), "the connection's `host` is empty");
    // Modules pass "" for what they leave unset.
    let given = Connection::read(&Value::object(connection.entries().iter().filter(|it| !is_empty(&it.0)).cloned()))?;
    let private_keys = [&given.private_key, &given.bastion_private_key];
    for (field, key) in [Connection::PRIVATE_KEY, Connection::BASTION_PRIVATE_KEY].into_iter().zip(private_keys) {
        key.as_deref().map(check_private_key).transpose().with_context(|| format!("invalid `{field}`"))?;
    }
    let port_of = |number| u16::try_from(number).ok().context("the SSH port must be from 1 to 65535");
    let mut host = SshHost { port: port_of(given.port)?, user: given.user, timeout, ..SshHost::named(&given.host) };
    if let Some(address) = given.bastion_host {
        let port = port_of(given.bastion_port.unwrap_or(given.port))?;
        let host_key = keys(ctx, given.bastion_host_key, &address, port)?;
        let (port, user, private_key) = (Some(port.to_string()), given.bastion_user, given.bastion_private_key);
        host.bastion = Some(Bastion { address, port, user, private_key, host_key });
    }
    host.agent = Some(given.agent.unwrap_or_else(|| std::env::var_os("SSH_AUTH_SOCK").is_some()));
    (host.sudo, host.private_key) = (Some(false), given.private_key);
    host.host_key.put(keys(ctx, given.host_key, &given.host, host.port)?);
    let is_pinned = host.host_key.known().is_some();
    let host = Pool::default().host_with_passwords(&host, given.password, given.bastion_password)?;
    let (key, _) = host.await_contact(ctx, true).await?;
    if !is_pinned {
        ctx.progress(format!("trusting the host key {}, since `host_key` is not set", key.fingerprint()));
    }
    Ok(host.patient(ctx))
}

/// The keys that are given for a server, or else those that the state or the user's `ssh` has.
fn keys(ctx: &Context, given: Option<String>, address: &str, port: u16) -> Result<Option<String>> {
    if given.is_some() {
        return Ok(given);
    }
    let is_same = |host: &Partial<SshHost>| {
        host.text(SshHost::ADDRESS).or(host.text(SshHost::NAME)) == Some(address)
            && host.known(SshHost::PORT) == Some(port)
    };
    if let Some(host) = ctx.objects::<SshHost>().iter().map(Stored::view).find(is_same) {
        return Ok(host.known(SshHost::HOST_KEY));
    }
    let known = KnownHosts::load()?;
    let listed = known.keys_of(&[address], port);
    Ok(listed.first().map(|first| {
        ctx.progress(format!("expecting the host key in {}:{}", first.file.display(), first.line));
        listed.iter().map(|known| format!("{}\n", known.key)).collect()
    }))
}

/// A path on the machine as one word of `sh`. Only a leading `~` is special.
pub fn remote_path(written: &str) -> String {
    match written.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("\"$HOME\"{}", quote(rest)),
        _ if written.starts_with('/') => quote(written),
        _ => quote(&format!("./{written}")),
    }
}

/// An argument that is unknown may yet be null.
pub fn exactly_one(config: &Value, names: &[&str]) -> Result<()> {
    let given: Vec<_> = names.iter().map(|name| config.attr(name)).filter(|value| !value.is_null()).collect();
    let certain = given.iter().filter(|value| !value.is_unknown()).count();
    ensure!(!given.is_empty() && certain <= 1, "set exactly one of `{}`", names.join("`, `"));
    Ok(())
}
