//! `kprov adopt`.

use kprov_cluster::adoption::{self, Access, Adoption, Key, Login, SECRETS};

use super::prelude::*;
use crate::starter;

#[derive(clap::Args)]
pub struct Arguments {
    /// One of its controllers, as [USER@]HOST[:PORT]. The other nodes get the same user and port
    controller: Login,
    /// The SSH private key for every node; by default, the agent's
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// A jump host in front of every node, as [USER@]HOST[:PORT]
    #[arg(long, value_name = "LOGIN")]
    bastion: Option<Login>,
    /// Another way to reach one node, as NAME=[USER@]HOST[:PORT], with its name or address in the cluster
    #[arg(long, value_name = "NAME=LOGIN", value_parser = other_login)]
    node: Vec<(String, Login)>,
    /// The cluster's name in kprov; by default, this directory's
    #[arg(long, value_parser = cluster_name)]
    name: Option<String>,
    #[command(flatten)]
    locking: Locking,
}

fn other_login(text: &str) -> Result<(String, Login)> {
    let (name, login) = text.split_once('=').context("write it as NAME=[USER@]HOST[:PORT]")?;
    Ok((name.to_owned(), login.parse()?))
}

fn cluster_name(text: &str) -> Result<String> {
    let name = starter::cluster_name(Path::new(text)).filter(|name| name == text);
    name.context("a cluster's name is up to 32 lower-case letters, digits and inner hyphens")
}

pub fn run(Arguments { controller, key, bastion, node, name, locking }: Arguments) -> Result<Exit> {
    let dir = session::dir()?;
    let occupied = |what: String| {
        Diagnostic::error(format!("this directory already has {what}"))
            .help("nothing was changed; adopt each cluster once, in an empty directory")
    };
    ensure!(!Path::new("main.tf").try_exists()?, occupied("a main.tf".into()));
    let key = key.as_deref().map(Key::read).transpose()?;
    let access = Access { controller, key, bastion, others: node.into_iter().collect() };
    let name = name.or_else(|| starter::cluster_name(&dir)).unwrap_or("adopted".into());

    let asker = Asker::new("adopt", View::Human)?;
    let mut store = locking.open(Condition::Whole, &asker)?;
    store.check_keys()?;
    ensure!(store.state().is_empty(), occupied(format!("a state, in {}", store.describe())));

    let engine = Engine::for_expressions(dir, kprov_cluster::registry(), RUNTIME.handle().clone())?;
    let adoption = RUNTIME.block_on(asker.stop.run_until_cancelled(adoption::adopt(engine, &access, &name)));
    let adoption = adoption.context("it was interrupted, and nothing was written")??;
    if let Some(path) = adoption.files.keys().find(|path| Path::new(path).exists()) {
        bail!(occupied(path.clone()));
    }

    // A configuration without its state would plan a new cluster on these hosts.
    let stored = write(&adoption).and_then(|()| store.commit(&store.state().records_towards(&adoption.state)));
    stored.inspect_err(|_| adoption.files.keys().for_each(|path| drop(fs::remove_file(path))))?;
    let (place, is_encrypted) = (store.describe(), store.is_encrypted());
    workdir::traces::note(&store);
    store.tidy_and_close()?;
    terminal::print(&render::adoption::text(&adoption, &place, is_encrypted));
    Ok(Exit::SUCCESS)
}

/// Fails unless the module accepts what was written.
fn write(adoption: &Adoption) -> Result<()> {
    let secrets = format!("{SECRETS}/");
    let (private, public): (Vec<_>, Vec<_>) = adoption.files.iter().partition(|(path, _)| path.starts_with(&secrets));
    starter::ignore(Path::new("."), &[&secrets])?;
    for (path, text) in private {
        Path::new(path).parent().map_or(Ok(()), fs::create_dir_all)?;
        atomic::write_private(&session::dir()?, Path::new(path), text.as_bytes())?;
    }
    new_files::create(&public.into_iter().map(|(path, text)| (path.into(), text.as_bytes().into())).collect())?;
    let refused = "kprov/hosts cannot describe this cluster, so nothing was written";
    session::quiet_engine()?.validate(&[]).map(drop).inspect_err(|_| terminal::complain(refused)).map_err(Into::into)
}
