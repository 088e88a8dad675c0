//! Gives a test a network namespace with no route out, and labs in it that are always torn down.

use std::env;
use std::marker::PhantomData;
use std::num::NonZeroU8;
use std::os::fd::AsRawFd;

use kprov_lab::{Image, Machine, MachineSpec, Network, NetworkSpec};

use super::libraries::*;
use super::{Project, Run};

pub const KUBERNETES: &str = "1.34.3";
pub const PREVIOUS_KUBERNETES: &str = "1.33.4";
pub const ETCD: &str = "3.5.16";

pub fn cache_dir() -> PathBuf {
    kprov_kit::cache_dir().unwrap()
}

/// The arguments that a cluster module needs when its machines are the lab's containers.
pub const CONTAINER_SETTINGS: &str = r#"
  # With no route out, these are the ones that scripts/prepare-lab has.
  cni_plugins = "system"
  versions    = { etcd = "3.5.16" }
  images      = { coredns = "localhost/coredns:lab" }
  # The size of the connection table is a setting of the whole machine.
  extra_flags = { kube-proxy = { conntrack-max-per-core = 0 } }
  # The disk is the whole machine's, and an image that was collected could not be pulled again.
  kubelet_config = { imageGCHighThresholdPercent = 100, evictionHard = { "memory.available" = "100Mi" } }
"#;

/// A program that `scripts/prepare-lab` has cached.
pub fn cached_binary(name: &str, version: &str) -> PathBuf {
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let path = cache_dir().join(format!("bin/{name}/{version}/{arch}/{name}"));
    assert!(path.is_file(), "{} is missing; run tests/run", path.display());
    path
}

/// Runs a script beside kprov: on this machine, in the test's network namespace.
pub fn sh(script: &str) -> Run {
    Command::new("sh").args(["-ec", script]).stdin(Stdio::null()).output().unwrap().into()
}

/// While it lives, this thread is in a network namespace that has only loopback, and so are the
/// threads, runtimes, sockets and processes that the thread makes.
pub struct Isolation {
    outside: File,
    stays_on_its_thread: PhantomData<*const ()>,
}

pub fn isolate() -> Isolation {
    let outside = File::open("/proc/thread-self/ns/net").unwrap();
    // SAFETY: the call takes no pointers, and changes only this thread.
    let entered = unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0;
    assert!(entered, "cannot make a network namespace ({}); run tests/run as root", std::io::Error::last_os_error());
    sh("ip link set lo up").ok();
    Isolation { outside, stays_on_its_thread: PhantomData }
}

impl Drop for Isolation {
    fn drop(&mut self) {
        // SAFETY: the descriptor is open, and the call changes only this thread.
        unsafe { libc::setns(self.outside.as_raw_fd(), libc::CLONE_NEWNET) };
    }
}

/// A project whose runs are isolated. Make it before any server that kprov must reach.
#[derive(derive_more::Deref)]
pub struct Lab {
    #[deref]
    project: Project,
    data: PathBuf,
    _in_use: File,
    _isolation: Isolation,
    _turn: Option<File>,
}

impl Lab {
    /// For a test of a few bare machines, which may run beside others.
    pub fn new(project: Project) -> Lab {
        Lab::with_turn(project, None)
    }

    /// For a test that runs etcd or Kubernetes. It waits until the machine has room for another.
    pub fn cluster(project: Project) -> Lab {
        Lab::with_turn(project, Some(take_turn()))
    }

    fn with_turn(project: Project, turn: Option<File>) -> Lab {
        let isolation = isolate();
        let (data, in_use) = claim_directory();
        let project =
            project.env("KPROV_LAB_DIR", data.to_str().unwrap()).env("KPROV_CACHE_DIR", cache_dir().to_str().unwrap());
        Lab { project, data, _in_use: in_use, _isolation: isolation, _turn: turn }
    }

    /// Where its networks keep their data.
    pub fn data_dir(&self) -> &Path {
        &self.data
    }

    /// Starts a network that kprov doesn't manage.
    pub fn add_network(&self, domain: &str, cidr: &str) -> Network {
        let spec = NetworkSpec { cidr: Some(cidr.parse().unwrap()), ..NetworkSpec::new("test", domain) };
        Network::create(&self.data, &spec).unwrap()
    }

    /// Boots a machine that kprov doesn't manage, on the only network.
    pub fn add_machine(&self, name: &str, address: &str, ignition: &str) -> Machine {
        let spec = MachineSpec { name: name.into(), address: address.parse().unwrap(), ignition: ignition.into() };
        Machine::create(&self.network(), &spec).unwrap()
    }

    /// The only network, whoever made it.
    #[track_caller]
    pub fn network(&self) -> Network {
        let mut networks = Network::all(&self.data).unwrap();
        assert_eq!(networks.len(), 1, "expected one lab network");
        networks.remove(0)
    }

    pub fn machines(&self) -> Vec<Machine> {
        Network::all(&self.data).unwrap().iter().flat_map(|network| network.machines().unwrap()).collect()
    }

    /// The machine with this host name, or first label of one.
    #[track_caller]
    pub fn machine(&self, name: &str) -> Machine {
        let named = |machine: &Machine| machine.name == name || machine.name.split('.').next() == Some(name);
        let Some(machine) = self.machines().into_iter().find(named) else { panic!("no machine is named {name}") };
        machine
    }

    /// Runs a script on a machine as root, behind kprov's back.
    #[track_caller]
    pub fn on(&self, machine: &str, script: &str) -> Run {
        self.machine(machine).exec("sh").args(["-ec", script]).output().unwrap().into()
    }

    /// Runs kubectl in the project's directory, with its file `admin.conf`, or else its output `kubeconfig`.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> Run {
        self.write(
            "kubeconfig",
            fs::read_to_string(self.path("admin.conf")).unwrap_or_else(|_| self.output("kubeconfig")),
        );
        let mut command = Command::new(cached_binary("kubectl", KUBERNETES));
        command.env("KUBECONFIG", self.path("kubeconfig")).env("KUBECACHEDIR", self.path(".kube"));
        command.args(arguments).current_dir(self.dir()).stdin(Stdio::null()).output().unwrap().into()
    }

    /// Asserts that nothing is left of a network: no file, link, rule, mount or cgroup, and so no process.
    #[track_caller]
    pub fn assert_no_trace_of(&self, network: &Network) {
        assert!(!network.dir.exists(), "{} is still there", network.dir.display());
        // A cgroup can be removed only when all its processes have ended.
        let everything = "ip link; nft list ruleset; iptables -S; cat /proc/mounts
            find /sys/fs/cgroup -type d -name 'kprov-*' -prune 2>&- || true";
        let listed = sh(everything).ok().stdout;
        let traces: Vec<_> = listed.lines().filter(|line| line.contains(&network.id[..7])).collect();
        assert!(traces.is_empty(), "the lab left: {traces:#?}");
    }

    fn print_journals(&self) {
        let script = "systemctl --failed --no-legend; journalctl --quiet --lines 25
            for unit in $(systemctl list-units --all --plain --no-legend 'etcd*' 'kube*' 'containerd*' | cut -d' ' -f1); do
                echo \"-- $unit\"; journalctl --quiet --lines 15 --output cat --unit \"$unit\"
            done";
        let networks = Network::all(&self.data).unwrap_or_default();
        for machine in networks.iter().flat_map(|network| network.machines().unwrap_or_default()) {
            let output = machine.exec("timeout").args(["20", "sh", "-c", script]).output();
            eprintln!("==== {} ====", machine.name);
            for line in output.map_or_else(|error| error.to_string(), |output| Run::from(output).text()).lines() {
                eprintln!("{line:.400}");
            }
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return tear_down(&self.data).unwrap();
        }
        self.print_journals();
        if let Err(error) = tear_down(&self.data) {
            eprintln!("cannot tear down {}: {error:#}", self.data.display());
        }
    }
}

/// Locks one of `KPROV_TEST_CLUSTERS` files, so that no more clusters than that run at once.
fn take_turn() -> File {
    let turns = env::var("KPROV_TEST_CLUSTERS").map_or(Ok(NonZeroU8::MIN), |number| number.parse());
    let turns = turns.expect("set KPROV_TEST_CLUSTERS to a number from 1 to 255");
    fs::create_dir_all(cache_dir()).unwrap();
    let open = |turn| File::create(cache_dir().join(format!("cluster-test-{turn}.lock"))).unwrap();
    loop {
        if let Some(free) = (0..turns.get()).map(open).find(|file| file.try_lock().is_ok()) {
            return free;
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// By default under the cache, since a machine's disk can't be on every kind of file system that /tmp may be.
fn tests_dir() -> PathBuf {
    Image::find().unwrap_or_else(|problem| panic!("{problem}; tests/run does so"));
    let dir = env::var_os("KPROV_TEST_DISKS").map_or_else(cache_dir, PathBuf::from).join("test-labs");
    fs::create_dir_all(&dir).unwrap();
    dir.canonicalize().unwrap()
}

/// A new directory, locked while it is in use. One that isn't locked was left by a test that was killed.
fn claim_directory() -> (PathBuf, File) {
    let parent = File::open(tests_dir()).unwrap();
    parent.lock().unwrap();
    for old in fs::read_dir(tests_dir()).unwrap().map(|entry| entry.unwrap().path()) {
        if File::open(&old).is_ok_and(|dir| dir.try_lock().is_ok()) && old.exists() {
            tear_down(&old.join("lab")).unwrap();
        }
    }
    let dir = tempfile::tempdir_in(tests_dir()).unwrap().keep();
    let in_use = File::open(&dir).unwrap();
    in_use.lock().unwrap();
    (dir.join("lab"), in_use)
}

fn tear_down(data: &Path) -> anyhow::Result<()> {
    Network::all(data)?.iter().try_for_each(Network::destroy)?;
    Ok(data.parent().map_or(Ok(()), fs::remove_dir_all)?)
}
