//! A lab machine: systemd in a container, on an overlay of the node image, provisioned once by Ignition.

use std::fs;
use std::io::Read;
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use kprov_contract::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::container::{self, Container, bind, mount};
use super::system::{self, Link, ip};
use super::{Health, Image, Network, cgroup, devices, firmware, name, network, subnet};

/// The kernel's limit on a host name.
pub const LONGEST_NAME: usize = 64;
const OVERLAY: &str = "mount -t overlay overlay -o lowerdir=image/,upperdir=disk/upper,workdir=disk/work disk/root";

#[derive(Clone)]
pub struct MachineSpec {
    /// Its host name.
    pub name: String,
    pub address: Ipv4Addr,
    /// An Ignition config, of spec 3.0 to 3.3.
    pub ignition: String,
}

#[derive(Clone)]
pub struct Machine {
    pub id: String,
    pub name: String,
    pub address: Ipv4Addr,
    network: Network,
    container: Container,
}

/// The file `machine.json`.
#[derive(Serialize, Deserialize)]
struct Record {
    id: String,
    name: String,
    address: Ipv4Addr,
}

impl Network {
    pub fn machines(&self) -> Result<Vec<Machine>> {
        let mut machines = Vec::new();
        for dir in system::children(&self.dir.join("machines"))? {
            if let Some(Record { id, name, address }) = system::read_json(&dir.join("machine.json"))? {
                machines.push(Machine::new(self, &id, &name, address)?);
            }
        }
        machines.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(machines)
    }
}

impl Machine {
    /// Makes a machine and boots it. It returns once sshd answers, and leaves nothing if it fails.
    pub fn create(network: &Network, spec: &MachineSpec) -> Result<Machine> {
        Machine::create_as(network, &uuid::Uuid::new_v4().simple().to_string(), spec)
    }

    pub(super) fn create_as(network: &Network, id: &str, spec: &MachineSpec) -> Result<Machine> {
        subnet::check_address(network.cidr, spec.address)?;
        let machine = Machine::new(network, id, &spec.name, spec.address)?;
        machine.claim_address()?;
        if let Err(error) = machine.install(&spec.ignition).and_then(|()| machine.boot()) {
            machine.destroy().with_context(|| format!("cannot clean up after this: {error:#}"))?;
            return Err(error);
        }
        Ok(machine)
    }

    /// Describes a machine without touching it.
    pub(super) fn new(network: &Network, id: &str, name: &str, address: Ipv4Addr) -> Result<Machine> {
        let dir = network.dir.join("machines").join(id);
        network::check_id(id, &dir)?;
        let name = name::canonical(name)
            .filter(|name| name.len() <= LONGEST_NAME)
            .with_context(|| format!("{name:?} is not a host name"))?;
        let container = Container { name: network.container_prefix() + &id[..12], dir };
        Ok(Machine { id: id.into(), name, address, network: network.clone(), container })
    }

    /// Holds its disk and its console log.
    pub fn dir(&self) -> &Path {
        &self.container.dir
    }

    /// Its public SSH host key, once it has booted.
    pub fn host_key(&self) -> Option<String> {
        fs::read_to_string(self.path("host_key")).ok()
    }

    /// The host's number for its first process, if it is running.
    pub fn pid(&self) -> Result<Option<u32>> {
        self.container.pid()
    }

    /// A command that runs `program` on the machine as root, without SSH.
    pub fn exec(&self, program: &str) -> Command {
        self.container.exec(program)
    }

    pub fn health(&self) -> Result<Health> {
        if !self.has_disk()? {
            return Ok(Health::Gone);
        }
        let why = if self.host_key().is_none() {
            "its first boot did not finish"
        } else if self.pid()?.is_none() {
            "it is stopped"
        } else if !Link::find(&self.link())?.is_some_and(|link| link.is_up() && link.master.is_some()) {
            "it is not connected to its network"
        } else {
            return Ok(Health::Running);
        };
        Ok(Health::Broken(why.into()))
    }

    /// Boots it unless it is running, and waits for sshd. Ignition runs only until one boot has succeeded.
    pub fn boot(&self) -> Result<()> {
        ensure!(self.has_disk()?, "the disk of {} is gone; apply again to replace the machine", self.name);
        let first = self.host_key().is_none();
        let is_off = first || self.pid()?.is_none() || Link::find(&self.link())?.is_none();
        if is_off {
            self.power_on(first)?;
        } else {
            self.plug_in()?;
        }
        self.container.wait_until(&format!("the machine {}", self.name), || self.sshd_answers())?;
        if is_off || !self.can_reboot() {
            system::write_json(&self.path("config.json"), &self.spec(false)?)?;
            let (mac, bridge) = (subnet::mac(self.address).to_string(), self.network.bridge());
            firmware::install(&self.container, [OVERLAY, &self.link(), &mac, &bridge])?;
        }
        if first {
            let key = system::run(self.exec("ssh-keygen").args(["-y", "-f", "/etc/ssh/ssh_host_ed25519_key"]))?;
            system::write(&self.path("host_key"), &key.split_whitespace().take(2).collect::<Vec<_>>().join(" "))?;
        }
        Ok(())
    }

    /// Whether it would come back from `systemctl reboot`. [`Machine::boot`] sees to that.
    pub fn can_reboot(&self) -> bool {
        firmware::is_present(&self.container)
    }

    /// Cuts its power. The disk stays.
    pub fn stop(&self) -> Result<()> {
        self.container.remove()?;
        Link::delete(&self.link())
    }

    pub fn destroy(&self) -> Result<()> {
        self.stop()?;
        // Without this mark, a disk that is half deleted could pass for a stopped machine's.
        system::remove_dir(&self.path("installed"))?;
        system::remove_dir(self.dir())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    fn link(&self) -> String {
        self.network.link_prefix() + &self.id[..7]
    }

    pub(super) fn has_disk(&self) -> Result<bool> {
        Ok(self.path("installed").try_exists()?
            && (self.host_key().is_none() || self.path("disk/upper").try_exists()?))
    }

    /// Records the machine, unless another has its address. Clears away machines that lost their disks.
    fn claim_address(&self) -> Result<()> {
        let _claiming = system::lock(&self.network.dir)?;
        let mut known = vec![self.network.dns().name, self.network.proxy().name];
        for other in self.network.machines()? {
            if other.address != self.address {
                known.push(other.container.name);
            } else if other.id == self.id || !other.has_disk()? {
                other.destroy()?;
            } else {
                bail!("{} is already the address of the machine {}", self.address, other.name);
            }
        }
        // One whose whole directory was deleted may still be running, and answering for its address.
        let prefix = self.network.container_prefix();
        for group in cgroup::find(&prefix) {
            let name = group.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if !known.contains(&name) {
                cgroup::remove(&name)?;
                Link::delete(&format!("{}{:.7}", self.network.link_prefix(), &name[prefix.len()..]))?;
                known.push(name);
            }
        }
        system::make_dir(self.dir())?;
        let record = Record { id: self.id.clone(), name: self.name.clone(), address: self.address };
        system::write_json(&self.path("machine.json"), &record)
    }

    fn install(&self, ignition: &str) -> Result<()> {
        system::write(&self.path("ignition.json"), ignition)?;
        symlink(Image::find()?.root, self.path("image"))?;
        system::make_dir(&self.path("installed"))
    }

    fn power_on(&self, first: bool) -> Result<()> {
        let image = fs::read_link(self.path("image"))?;
        ensure!(
            image.is_dir(),
            "{} was made from the image {}, which is gone; run `sudo kprov prepare-lab`, or replace the machine",
            self.name,
            image.display()
        );
        self.stop()?;
        if first {
            system::remove_dir(&self.path("disk"))?;
        }
        for part in ["upper", "work", "root", "containerd", "kubelet"] {
            system::make_dir(&self.path("disk").join(part))?;
        }
        // This becomes the mode of the machine's `/`.
        fs::set_permissions(self.path("disk/upper"), fs::Permissions::from_mode(0o755))?;
        firmware::reset(&self.container)?;
        let pid = self.container.create(&self.spec(first)?, OVERLAY)?;
        let mac = subnet::mac(self.address);
        ip(&format!("link add {} type veth peer name eth0 address {mac} netns {pid}", self.link()))?;
        self.plug_in()?;
        self.container.start()
    }

    fn plug_in(&self) -> Result<()> {
        ip(&format!("link set {} master {} up", self.link(), self.network.bridge())).map(drop)
    }

    fn spec(&self, first: bool) -> Result<Json> {
        const IGNITION: &str = "/run/kprov/ignition.json";
        let address = format!("{}/{}", self.address, self.network.cidr.prefix_len());
        let gateway = self.network.gateway().to_string();
        let init = ["/usr/lib/kprov/init", &address, &gateway, &self.network.domain, if first { IGNITION } else { "" }];
        let mut spec = self.container.spec(&self.path("disk/root"), &init, &capabilities()?);
        spec["hostname"] = json!(self.name);
        spec["linux"]["resources"] = json!({ "devices": devices::rules() });
        spec["linux"]["maskedPaths"] = devices::hidden_paths();
        container::extend(&mut spec["linux"]["namespaces"], ["uts", "network", "cgroup"].map(|n| json!({ "type": n })));
        let mounts = [
            mount("sysfs", "/sys", "nosuid,nodev,noexec,ro"),
            mount("cgroup", "/sys/fs/cgroup", "nosuid,nodev,noexec,rw"),
            // containerd makes overlays of its own, and an overlay can't hold one.
            bind(&self.path("disk/containerd"), "/var/lib/containerd"),
            bind(&self.path("disk/kubelet"), "/var/lib/kubelet"),
        ];
        let ignition = first.then(|| bind(&self.path("ignition.json"), IGNITION));
        container::extend(&mut spec["mounts"], mounts.into_iter().chain(ignition));
        Ok(spec)
    }

    fn sshd_answers(&self) -> bool {
        let greeting = || -> std::io::Result<[u8; 4]> {
            let mut stream = TcpStream::connect_timeout(&(self.address, 22).into(), Duration::from_millis(300))?;
            stream.set_read_timeout(Some(Duration::from_secs(10)))?;
            let mut greeting = [0; 4];
            stream.read_exact(&mut greeting).map(|()| greeting)
        };
        greeting().is_ok_and(|greeting| &greeting == b"SSH-")
    }
}

/// kprov's own capabilities, less those over the host's clock, kernel, power and logs.
fn capabilities() -> Result<Vec<String>> {
    // In the kernel's order. A dash withholds one.
    const ALL: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE \
        NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER -SYS_MODULE -SYS_RAWIO SYS_CHROOT \
        SYS_PTRACE SYS_PACCT SYS_ADMIN -SYS_BOOT SYS_NICE SYS_RESOURCE -SYS_TIME SYS_TTY_CONFIG MKNOD LEASE \
        AUDIT_WRITE -AUDIT_CONTROL SETFCAP -MAC_OVERRIDE -MAC_ADMIN -SYSLOG -WAKE_ALARM BLOCK_SUSPEND -AUDIT_READ \
        PERFMON BPF CHECKPOINT_RESTORE";
    let status = fs::read_to_string("/proc/self/status")?;
    let held = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapBnd:")?.trim(), 16).ok());
    let held = held.context("/proc/self/status lists no capabilities")?;
    let granted = ALL.split(' ').enumerate().filter(|(bit, name)| held >> bit & 1 == 1 && !name.starts_with('-'));
    Ok(granted.map(|(_, name)| format!("CAP_{name}")).collect())
}
