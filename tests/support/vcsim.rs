//! The vSphere simulator, and govc to look at it independently. Isolate the test first: the port is fixed.

use super::libraries::*;
use super::{Lab, Process, Project, Run, eventually, sh};

pub const ADDRESS: &str = "127.0.0.1:8989";
pub const PASSWORD: &str = "p&ss<wörd>";

pub struct Vcsim {
    server: Process,
    dir: TempDir,
}

fn program(name: &str) -> Command {
    let path = super::lab::cache_dir().join("vcsim").join(name);
    assert!(path.is_file(), "{} is missing; run tests/run", path.display());
    Command::new(path)
}

impl Vcsim {
    pub fn vcenter() -> Vcsim {
        let vcsim = Vcsim::start(&["-host", "2", "-standalone-host", "0", "-vm", "0"]);
        let ova = vcsim.path("os.ova");
        vcsim.govc(&["import.ova", "-name", "flatcar", "-pool", "DC0_C0/Resources", ova.to_str().unwrap()]).ok();
        vcsim.govc(&["vm.markastemplate", "flatcar"]).ok();
        vcsim
    }

    pub fn esxi() -> Vcsim {
        Vcsim::start(&["-esx", "-vm", "0"])
    }

    fn start(flags: &[&str]) -> Vcsim {
        let dir = TempDir::with_prefix("kprov-vcsim-").unwrap();
        fs::write(dir.path().join("os.ovf"), include_str!("vcsim.ovf")).unwrap();
        sh(&format!(
            "cd {}
            new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
            $new -subj /CN=ca -keyout ca.key -out ca.crt
            $new -subj /CN=vcsim -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
            head -c 3000000 /dev/zero >os.vmdk
            tar -cf os.ova os.ovf os.vmdk",
            dir.path().display()
        ))
        .ok();
        let mut command = program("vcsim");
        command.args(["-l", ADDRESS, "-username", "admin", "-password", PASSWORD]);
        command.args(["-tlscert", "tls.crt", "-tlskey", "tls.key"]);
        command.args(flags).current_dir(&dir).env("TMPDIR", dir.path()).stdin(Stdio::null()).stdout(Stdio::null());
        let server = command.stderr(fs::File::create(dir.path().join("log")).unwrap()).spawn().unwrap();
        let mut vcsim = Vcsim { server: Process(server), dir };
        eventually("vcsim listens", || {
            assert!(vcsim.server.0.try_wait().unwrap().is_none(), "vcsim has stopped");
            TcpStream::connect(ADDRESS).is_ok()
        });
        vcsim
    }

    /// One of `ca.crt`, `tls.crt`, `tls.key`, `os.ova` and `log`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A project that reaches it through the `VSPHERE_*` variables, and has the OVA as `os.ova`.
    pub fn project(&self, main_tf: &str) -> Project {
        self.connect(Project::new(main_tf))
    }

    pub fn connect(&self, project: Project) -> Project {
        fs::copy(self.path("os.ova"), project.path("os.ova")).unwrap();
        project
            .env("VSPHERE_SERVER", ADDRESS)
            .env("VSPHERE_USER", "admin")
            .env("VSPHERE_PASSWORD", PASSWORD)
            .env("VSPHERE_CA_FILE", self.path("ca.crt").to_str().unwrap())
            .env("NO_PROXY", "*")
    }

    pub fn provider_block(&self) -> String {
        let login = format!("vsphere_server = {ADDRESS:?}\nuser = \"admin\"\npassword = {PASSWORD:?}");
        format!("provider \"vsphere\" {{\n{login}\nca_file = {:?}\n}}", self.path("ca.crt"))
    }

    /// Stands in for VMware's tools on a lab machine, until it has set one guestinfo variable.
    #[track_caller]
    pub fn relay_guestinfo(&self, lab: &Lab, guest: &str, name: &str) {
        let tools = r#"printf '#!/bin/sh\n[ "$1" = --cmd ] && echo "$2" >/run/rpc\n' >/run/tools; install /run/tools /usr/bin/vmtoolsd"#;
        lab.on(guest, tools).ok();
        eventually("the guest calls its tools", || lab.on(guest, "test -s /run/rpc").code == Some(0));
        let call = lab.on(guest, "cat /run/rpc").stdout;
        let setting = call.trim().strip_prefix("info-set ").unwrap().replacen(' ', "=", 1);
        self.govc(&["vm.change", "-vm", name, "-e", &setting]).ok();
    }

    pub fn govc(&self, arguments: &[&str]) -> Run {
        let mut command = program("govc");
        command.env_clear().env("GOVC_URL", ADDRESS).env("GOVC_USERNAME", "admin").env("GOVC_PASSWORD", PASSWORD);
        command.env("GOVC_INSECURE", "true").env("GOVC_PERSIST_SESSION", "false");
        command.args(arguments).stdin(Stdio::null()).output().unwrap().into()
    }

    /// Every property of each machine that has this name, as the API spells it, or matches this pattern.
    #[track_caller]
    pub fn machines(&self, name: &str) -> Vec<Value> {
        self.govc(&["vm.info", "-json", name]).ok().json()["VirtualMachines"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn machine(&self, name: &str) -> Value {
        let mut machines = self.machines(name);
        assert_eq!(machines.len(), 1, "expected one machine called {name}");
        machines.remove(0)
    }

    /// Does what the guest's tools would.
    #[track_caller]
    pub fn report_address(&self, name: &str, address: &str) {
        self.govc(&["vm.change", "-vm", name, "-e", &format!("SET.guest.ipAddress={address}")]).ok();
    }
}

impl Drop for Vcsim {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("==== vcsim ====\n{:.3000}", fs::read_to_string(self.path("log")).unwrap_or_default());
        }
    }
}

/// An advanced setting of a machine. The simulator appends, so the last one counts.
pub fn setting<'a>(machine: &'a Value, key: &str) -> &'a str {
    let found = machine["Config"]["ExtraConfig"].as_array().unwrap().iter().rfind(|option| option["Key"] == key);
    found.and_then(|option| option["Value"].as_str()).unwrap_or_default()
}

/// This field of each device that has it.
pub fn device_fields(machine: &Value, field: &str) -> Vec<Value> {
    let devices = machine["Config"]["Hardware"]["Device"].as_array().unwrap();
    devices.iter().filter_map(|device| device.get(field).cloned()).collect()
}
