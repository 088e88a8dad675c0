//! One container under runc. It outlives kprov, and shares no descriptor or session with it.

use std::fs::{self, File};
use std::process::Command;

use kprov_contract::prelude::*;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{cgroup, system};

#[derive(Clone, Debug)]
pub struct Container {
    /// Unique on the host. Its cgroups have this name too.
    pub name: String,
    /// Its directory, which holds its configuration, its log and runc's records.
    pub dir: PathBuf,
}

#[derive(Deserialize)]
struct Status {
    status: String,
    pid: u32,
}

impl Container {
    /// What all the lab's containers have in common, for the caller to add to.
    pub fn spec(&self, root: &Path, arguments: &[&str], capabilities: &[String]) -> Json {
        json!({
            "ociVersion": "1.0.2",
            "root": { "path": root },
            "process": {
                "args": arguments,
                "cwd": "/",
                "env": [format!("PATH={}", system::PATH), "container=kprov"],
                "user": { "uid": 0, "gid": 0 },
                "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
            },
            "mounts": [
                mount("proc", "/proc", "nosuid,nodev,noexec"),
                mount("tmpfs", "/dev", "nosuid,mode=755,size=64m"),
                mount("devpts", "/dev/pts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
                mount("tmpfs", "/dev/shm", "nosuid,nodev,mode=1777"),
                mount("tmpfs", "/run", "nosuid,nodev,mode=755"),
            ],
            "linux": {
                // A relative path keeps it within the limits of whoever runs kprov.
                "cgroupsPath": self.name,
                "namespaces": [{ "type": "pid" }, { "type": "ipc" }, { "type": "mount" }],
                "readonlyPaths": ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs"],
            },
        })
    }

    /// Makes the container, ready to start, and returns its first process. `mounts` is a script that runs
    /// first, in the container's directory. What it mounts exists for the container alone, so none of it
    /// can be left behind on the host.
    pub fn create(&self, spec: &Json, mounts: &str) -> Result<u32> {
        system::write_json(&self.dir.join("config.json"), spec)?;
        // The container inherits runc's output, so it can't be a pipe.
        File::create(self.log_path())?;
        let log = File::options().append(true).open(self.log_path())?;
        // The lock makes `remove` wait for this, even if kprov is killed meanwhile.
        let status = system::command("flock")
            .args(["--close", ".", "unshare", "--mount", "sh", "-ec"])
            .arg(format!("{mounts}\nexec runc --root runc create \"$0\""))
            .arg(&self.name)
            .current_dir(&self.dir)
            .stdout(log.try_clone()?)
            .stderr(log)
            .status()?;
        match self.status()? {
            Some(created) if status.success() => Ok(created.pid),
            _ => bail!("runc could not make a container:\n{}", self.log()),
        }
    }

    pub fn start(&self) -> Result<()> {
        system::run(self.runc().args(["start", &self.name])).map(drop)
    }

    /// Its first process, if it is running.
    pub fn pid(&self) -> Result<Option<u32>> {
        Ok(self.status()?.filter(|status| status.status == "running").map(|status| status.pid))
    }

    /// Waits until `ready`. If the container ends first, the error shows its log.
    pub fn wait_until(&self, what: &str, mut ready: impl FnMut() -> bool) -> Result<()> {
        let limit = Duration::from_secs(180);
        let failure = |how: String| anyhow!("{what} {how}; {} ends:\n{}", self.log_path().display(), self.log());
        let in_time = system::poll(limit, || {
            let ready = ready();
            self.pid()?.map(|_| ready).ok_or_else(|| failure("stopped while starting".into()))
        })?;
        if in_time { Ok(()) } else { Err(failure(format!("did not answer in {}s", limit.as_secs()))) }
    }

    /// A command that runs `program` inside, as root.
    pub fn exec(&self, program: &str) -> Command {
        let mut command = self.runc();
        command.args(["exec", &self.name, program]);
        command
    }

    /// Kills all its processes, and leaves its files.
    pub fn remove(&self) -> Result<()> {
        let _settled = self.dir.exists().then(|| system::lock(&self.dir)).transpose()?;
        cgroup::remove(&self.name)?;
        system::remove_dir(&self.dir.join("runc"))
    }

    /// The last lines that it printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).lines().tail(15).join("\n")
    }

    pub fn log_path(&self) -> PathBuf {
        self.dir.join("console.log")
    }

    fn status(&self) -> Result<Option<Status>> {
        // runc doesn't sync this file, so a power cut can leave it empty.
        let record = self.dir.join("runc").join(&self.name).join("state.json");
        if !fs::metadata(record).is_ok_and(|file| file.len() > 0) {
            return Ok(None);
        }
        Ok(Some(serde_json::from_str(&system::run(self.runc().args(["state", &self.name]))?)?))
    }

    fn runc(&self) -> Command {
        let mut command = system::command("runc");
        command.arg("--root").arg(self.dir.join("runc"));
        command
    }
}

pub fn mount(kind: &str, on: &str, options: &str) -> Json {
    json!({ "type": kind, "source": kind, "destination": on, "options": options.split(',').collect::<Vec<_>>() })
}

pub fn bind(source: &Path, on: &str) -> Json {
    json!({ "type": "bind", "source": source, "destination": on, "options": ["bind"] })
}

/// Adds to one of a spec's lists.
pub fn extend(list: &mut Json, more: impl IntoIterator<Item = Json>) {
    if let Json::Array(items) = list {
        items.extend(more);
    }
}
