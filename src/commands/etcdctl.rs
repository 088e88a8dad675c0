//! `kprov etcdctl`.

use kprov_cluster::operations::Etcdctl;

use super::prelude::*;
use crate::arguments::Stray;

#[derive(clap::Args)]
pub struct Arguments {
    /// Run it on this member, healthy or not
    #[arg(long, value_name = "NODE")]
    node: Option<String>,

    /// The cluster's name, where the state has several
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,

    #[command(flatten)]
    stray: Stray,

    /// The arguments of etcdctl, such as `member list`. A file that they name is on the member
    #[arg(last = true, required_unless_present = "words", value_name = "ARGS")]
    arguments: Vec<String>,
}

pub fn run(Arguments { node, cluster, stray, arguments }: &Arguments) -> Result<Exit> {
    stray.refuse("kprov etcdctl")?;
    let (engine, state) = (session::quiet_engine()?, session::read_state()?);
    let etcdctl = engine.block_on(Etcdctl::choose(&engine, &state, cluster.as_deref(), node.as_deref()))?;
    if let Some(why) = &etcdctl.last_resort {
        terminal::complain(&format!(
            "warning: no member of etcd is healthy, so most commands will fail\n{}",
            printable(why)
        ));
    }
    terminal::complain(&format!("Running etcdctl on {}.", one_line(&etcdctl.member)));
    engine.block_on(etcdctl.run(arguments)).map(Exit::of_command)
}
