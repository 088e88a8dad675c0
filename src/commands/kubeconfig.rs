//! `kprov kubeconfig`.

use jiff::SignedDuration;
use kprov_cluster::operations::{Holder, Kubeconfig};

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// The user's name; by default, your login
    #[arg(long, value_name = "NAME")]
    user: Option<String>,

    /// One of the user's groups, and may be repeated. kprov:admins makes an administrator, as does giving no user and no group
    #[arg(long, value_name = "GROUP")]
    group: Vec<String>,

    /// How long it works, such as 30m, 8h or 7d
    #[arg(long, value_name = "TIME", default_value = "8h", value_parser = Holder::parse_ttl, allow_hyphen_values = true)]
    ttl: SignedDuration,

    /// The cluster in this module, such as module.cluster, where the state has several
    #[arg(long, value_name = "ADDRESS")]
    module: Option<String>,
}

pub fn run(Arguments { user, group, ttl, module }: Arguments) -> Result<Exit> {
    let Kubeconfig { text, cluster, user, groups, expiry, warnings } =
        Kubeconfig::mint(&session::read_state()?, module.as_deref(), &Holder { user, groups: group, ttl })?;
    terminal::keep_output_from_git();
    terminal::print(&text);
    let groups = if groups.is_empty() { "no group".into() } else { groups.join(" and ") };
    terminal::complain(&one_line(&format!(
        "This kubeconfig for {cluster} is for {user}, in {groups}, until {expiry}."
    )));
    View::Human.diagnostics(&warnings);
    Ok(Exit::SUCCESS)
}
