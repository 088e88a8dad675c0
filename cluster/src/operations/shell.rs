//! A shell on a node.

use crate::prelude::*;

/// A cluster's nodes have this script, which sets up kubectl, crictl and etcdctl.
const NODE_TOOLS: &str = "/opt/kprov/bin/node-tools";

/// Runs `$1` in the user's shell with what a login shell would have read from /etc/profile.d, where that is in place.
const WITH_TOOLS: &str = r#"profile=/opt/kprov/tools/profile; test -r $profile || exec "$SHELL" -c "$1"; case $SHELL in */sh | */bash | */dash | */ksh | */zsh) exec "$SHELL" -c ". $profile; $1" ;; esac; . $profile; exec "$SHELL" -c "$1""#;

/// Connects as `state` says, and gives the command's exit status. As with `ssh`, the words of `command` are joined with
/// spaces and read by the remote shell.
pub fn shell(engine: &Engine, state: &State, node: &str, command: &[String]) -> Result<i32> {
    let ctx = Context::new(engine.world(state), format!("{}.shell", SshHost::TYPE_NAME).parse()?);
    ensure!(!ctx.objects::<SshHost>().is_empty(), Diagnostic::error("the state has no hosts").help(NO_CLUSTER_REMEDY));
    let host = kprov_ssh::find_host(&ctx, node)?;
    let has_tools = ctx.objects::<HostFile>().iter().map(Stored::view).any(|file| {
        file.text(HostFile::PATH) == Some(NODE_TOOLS) && file.text(OnHost::HOST) == host.id.known().map(String::as_str)
    });
    let command = match command.join(" ") {
        _ if command.is_empty() => None,
        text if has_tools => Some(format!("exec sh -c {} sh {}", quote(WITH_TOOLS), quote(&text))),
        text => Some(text),
    };
    engine.block_on(async { Pool::new().host_of(&host)?.attach(command).await })
}
