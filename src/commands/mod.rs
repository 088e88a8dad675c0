//! One module for each verb, or for a few that share their work.

mod adopt;
mod apply;
mod backup;
mod backups;
mod completions;
mod console;
mod defragment;
mod diagnose;
mod drift;
mod eject;
mod etcdctl;
mod fmt;
mod force_unlock;
mod graph;
mod init;
mod kubeconfig;
mod maintain;
mod man;
mod new;
mod output;
mod plan;
mod prelude;
mod prepare_lab;
mod providers;
mod recovery;
mod rotate;
mod serve;
mod show;
mod ssh;
mod state;
mod validate;
mod version;
mod workspace;

use clap::CommandFactory;
use kprov_contract::request::Chore;

use self::prelude::*;

#[derive(clap::Parser)]
#[command(name = "kprov", about, version, args_override_self = true)]
#[command(after_help = "Long flags take one dash or two: -auto-approve is --auto-approve.")]
pub struct Arguments {
    /// Work in this directory
    #[arg(long, global = true, value_name = "DIR")]
    pub chdir: Option<PathBuf>,

    /// Print no colours, as NO_COLOR also asks
    #[arg(long, global = true)]
    pub no_color: bool,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a first configuration for a platform
    New(new::Arguments),
    /// Write the configuration and state of a running kubeadm cluster, and change nothing on it
    Adopt(adopt::Arguments),
    /// Prepare this Debian machine for local clusters; needs root and the network
    PrepareLab(prepare_lab::Arguments),
    /// Show what apply would do
    Plan(plan::Arguments),
    /// Make the world match the configuration
    Apply(apply::Arguments),
    /// Delete everything that the state holds
    Destroy(apply::Arguments),
    /// Check the configuration, with no state and no network
    Validate(validate::Arguments),
    /// Print output values
    Output(output::Arguments),
    /// Print the state or a saved plan
    Show(show::Arguments),
    /// Evaluate expressions, typed or from standard input
    Console(Variables),
    /// Lay out configuration files in the standard way
    Fmt(fmt::Arguments),
    /// Draw the steps and the edges between them
    Graph(graph::Arguments),
    /// Explain why one resource waits for another
    Why(graph::Why),
    /// Report what has changed outside kprov; exit with 2 if anything has
    Drift(Run),
    /// Show nodes, versions, etcd, certificates and add-ons on one screen
    Status(diagnose::Status),
    /// Find what is broken in a cluster, and how to fix each cause; exit with 2 if anything is
    Doctor(diagnose::Doctor),
    /// Open a shell on a node, or run a command there
    Ssh(ssh::Arguments),
    /// Run etcdctl on a healthy etcd member, with its certificates
    Etcdctl(etcdctl::Arguments),
    /// Print a short-lived kubeconfig for any user and groups
    Kubeconfig(kubeconfig::Arguments),
    /// Network-boot machines from a matchbox data directory
    Serve(serve::Arguments),
    /// Reboot nodes in turns, each drained first and checked afterwards
    Reboot(maintain::Arguments),
    /// Install the operating system's updates in turns, and reboot the nodes that need it
    Patch(maintain::Arguments),
    /// Renew certificates, replace a CA or a key in stages, or shut out administrators' kubeconfigs
    Rotate(rotate::Arguments),
    /// Write etcd's data and the state to one encrypted archive
    Backup(backup::Arguments),
    /// List the backups that the cluster has taken on its schedule
    Backups(backups::Arguments),
    /// Found etcd again from a backup, and bring the cluster back
    Restore(backup::Restore),
    /// Give back the free space in etcd's databases, one member at a time
    Defragment(defragment::Arguments),
    /// Copy a built-in module out to edit it, and call the copy
    Eject(eject::Arguments),
    /// Bring one object that already exists into the state
    Import(apply::Import),
    /// Inspect, edit or re-encrypt the state
    #[command(subcommand)]
    State(state::Command),
    /// Release a lock whose holder has died
    ForceUnlock(force_unlock::Arguments),
    /// Fetch modules and plugins and check the backend, or move the state to another
    Init(init::Arguments),
    /// List the plugins that are needed, or lock or mirror them for other platforms
    Providers(providers::Arguments),
    /// Keep several states for one configuration
    #[command(subcommand)]
    Workspace(workspace::Command),
    /// Print a script that completes verbs and flags in a shell
    Completions(completions::Arguments),
    /// Print the man page
    Man,
    /// Print the version
    Version(version::Arguments),
}

impl Command {
    pub fn run(self) -> Result<Exit> {
        match self {
            Command::New(arguments) => new::run(&arguments),
            Command::Adopt(arguments) => adopt::run(arguments),
            Command::PrepareLab(arguments) => prepare_lab::run(arguments),
            Command::Plan(arguments) => plan::run(&arguments),
            Command::Apply(arguments) => apply::run(arguments),
            Command::Destroy(arguments) => apply::destroy(arguments),
            Command::Validate(arguments) => validate::run(&arguments),
            Command::Output(arguments) => output::run(&arguments),
            Command::Show(arguments) => show::run(&arguments),
            Command::Console(arguments) => console::run(&arguments),
            Command::Fmt(arguments) => fmt::run(&arguments),
            Command::Graph(arguments) => graph::run(&arguments),
            Command::Why(arguments) => graph::why(&arguments),
            Command::Drift(arguments) => drift::run(&arguments),
            Command::Status(arguments) => diagnose::status(&arguments),
            Command::Doctor(arguments) => diagnose::doctor(&arguments),
            Command::Ssh(arguments) => ssh::run(&arguments),
            Command::Etcdctl(arguments) => etcdctl::run(&arguments),
            Command::Kubeconfig(arguments) => kubeconfig::run(arguments),
            Command::Serve(arguments) => serve::run(arguments),
            Command::Reboot(arguments) => maintain::run(Chore::Reboot, arguments),
            Command::Patch(arguments) => maintain::run(Chore::Patch, arguments),
            Command::Rotate(arguments) => rotate::run(&arguments),
            Command::Backup(arguments) => backup::run(&arguments),
            Command::Backups(arguments) => backups::run(&arguments),
            Command::Restore(arguments) => backup::restore(&arguments),
            Command::Defragment(arguments) => defragment::run(&arguments),
            Command::State(command) => state::run(&command),
            Command::ForceUnlock(arguments) => force_unlock::run(&arguments),
            Command::Eject(arguments) => eject::run(&arguments),
            Command::Import(arguments) => apply::import(&arguments),
            Command::Init(arguments) => init::run(&arguments),
            Command::Providers(arguments) => providers::run(&arguments),
            Command::Workspace(command) => workspace::run(&command),
            Command::Completions(arguments) => completions::run(&arguments, Arguments::command()),
            Command::Man => man::run(&Arguments::command()),
            Command::Version(arguments) => version::run(&arguments),
        }
    }

    /// How its errors are reported.
    pub fn view(&self) -> View {
        match self {
            Command::Plan(arguments) => arguments.planning.run.view(),
            Command::Apply(arguments) | Command::Destroy(arguments) => arguments.planning.run.view(),
            Command::Drift(run) => run.view(),
            Command::Reboot(arguments) | Command::Patch(arguments) => arguments.run.view(),
            Command::Rotate(arguments) => arguments.run.view(),
            Command::Restore(arguments) => arguments.run.view(),
            Command::Defragment(arguments) => arguments.run.view(),
            Command::Import(arguments) => arguments.run.view(),
            _ => View::Human,
        }
    }
}
