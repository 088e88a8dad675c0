//! Debian 13 on its own kernel, under QEMU.

use crate::support::*;

pub const ADDRESS: &str = "10.77.0.21";
pub const MAC: &str = "52:54:00:77:00:21";

/// What the guest is made from, and what runs it.
pub struct Parts {
    /// What `tests/stock/prepare` made.
    pub dir: PathBuf,
    qemu: PathBuf,
    kvm: bool,
}

impl Parts {
    /// Call this before the test is isolated, since the first time it downloads.
    pub fn prepare() -> Parts {
        let made_by = |script: &str| {
            let run = Run::from(Command::new(checkout().join(script)).output().unwrap());
            PathBuf::from(run.ok().stdout.trim())
        };
        let qemu = made_by("tests/metal/prepare-guest").join("root");
        let mut parts = Parts { dir: made_by("tests/stock/prepare"), qemu, kvm: true };
        parts.kvm = parts.reaches_user_space();
        eprintln!("the guest runs under {}", if parts.kvm { "KVM" } else { "emulation" });
        parts
    }

    /// Some machines have a `/dev/kvm` that cannot run an ordinary kernel, so only a boot can tell.
    fn reaches_user_space(&self) -> bool {
        let console = tempfile::NamedTempFile::new().unwrap();
        let mut qemu = self.qemu("rdinit=/usr/bin/sh panic=-1 -- -c \"echo sum=$((40+2))\"", console.path());
        let mut qemu = Process(qemu.arg("-no-reboot").stderr(Stdio::null()).spawn().unwrap());
        let start = Instant::now();
        while qemu.0.try_wait().unwrap().is_none() && start.elapsed() < Duration::from_secs(30) {
            std::thread::sleep(Duration::from_millis(200));
        }
        read_console(console.path()).contains("sum=42")
    }

    fn qemu(&self, kernel_arguments: &str, console: &Path) -> Command {
        let accelerator = if self.kvm { "-accel kvm -cpu host" } else { "-accel tcg,thread=multi" };
        let libraries = ["usr/lib", "lib"].map(|dir| self.qemu.join(dir).join("x86_64-linux-gnu"));
        let mut qemu = Command::new(self.qemu.join("usr/bin/qemu-system-x86_64"));
        qemu.current_dir(self.qemu.join("usr/share")).stdin(Stdio::null());
        qemu.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap());
        qemu.env("QEMU_MODULE_DIR", self.qemu.join("usr/lib/x86_64-linux-gnu/qemu"));
        qemu.args("-L qemu -L seabios -smp 2 -m 2048 -nodefaults -display none".split(' '));
        qemu.args(accelerator.split(' ')).arg("-serial").arg(format!("file:{}", console.display()));
        qemu.arg("-kernel").arg(self.dir.join("kernel")).arg("-initrd").arg(self.dir.join("initrd"));
        qemu.arg("-append").arg(format!("console=ttyS0 {kernel_arguments}"));
        qemu
    }
}

pub struct Guest {
    _qemu: Process,
    key: PathBuf,
    console: PathBuf,
}

impl Guest {
    /// Powers it on, plugged into `bridge`. What it writes to its disks goes when it does.
    pub fn start(parts: &Parts, project: &Project, bridge: &str) -> Guest {
        sh(&format!("ip tuntap add guest mode tap; ip link set guest master {bridge} up")).ok();
        let console = project.path("console");
        let mut qemu = parts.qemu("root=LABEL=root ro quiet", &console);
        qemu.args(["-netdev", "tap,id=net,ifname=guest,script=no,downscript=no"]);
        qemu.args(["-device", &format!("virtio-net-pci,netdev=net,mac={MAC},addr=3,romfile=")]);
        qemu.args(["-device", "virtio-rng-pci", "-snapshot"]);
        for disk in ["root.img", "swap.img"] {
            let file = parts.dir.join(disk).display().to_string().replace(',', ",,");
            qemu.args(["-drive", &format!("file={file},format=raw,if=virtio")]);
        }
        Guest { _qemu: Process(qemu.spawn().unwrap()), key: parts.dir.join("key"), console }
    }

    /// Runs a script as root, behind kprov's back.
    pub fn run(&self, script: &str) -> Run {
        let options = "BatchMode=yes IdentityAgent=none StrictHostKeyChecking=no UserKnownHostsFile=/dev/null \
            LogLevel=ERROR ConnectTimeout=120 ServerAliveInterval=60";
        let mut ssh = Command::new("ssh");
        ssh.args(["-n", "-F", "/dev/null", "-l", "debian", "-i"]).arg(&self.key);
        ssh.args(options.split(' ').flat_map(|option| ["-o", option]));
        ssh.arg(ADDRESS).arg(format!("sudo sh -ec '{}'", script.replace('\'', r"'\''")));
        ssh.output().unwrap().into()
    }

    /// Waits for a boot other than `previous`, and returns its ID.
    pub fn wait_for_boot(&self, previous: &str) -> String {
        let mut id = String::new();
        patiently("the guest has booted", || {
            id = self.run("cat /proc/sys/kernel/random/boot_id").stdout.trim().to_owned();
            !id.is_empty() && id != previous
        });
        id
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = self.run("systemctl --failed --no-legend; journalctl --quiet --lines 80 | cut -c -400");
            eprintln!("==== the guest ====\n{}\n{}", read_console(&self.console), journal.text());
        }
    }
}

fn read_console(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

/// `eventually` for an emulated machine, which takes minutes over anything and must not be polled hard.
#[track_caller]
pub fn patiently(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(1200), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_secs(5));
    }
    eprintln!("{what}, after {}s", start.elapsed().as_secs());
}
