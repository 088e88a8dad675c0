//! A copy of Flatcar's release server on loopback, whose images GnuPG signs with a key made for the test.

use super::libraries::*;
use super::servers::{accept_all, read_head};
use super::{BootServer, Project, eventually, sh};

pub const RELEASE: &str = "stable/amd64-usr/4230.2.3";
pub const KERNEL: &str = "flatcar_production_pxe.vmlinuz";
pub const INITRD: &str = "flatcar_production_pxe_image.cpio.gz";
pub const DISK: &str = "flatcar_production_image.bin.bz2";

pub struct FlatcarMirror {
    dir: TempDir,
    pub url: String,
    /// Of the primary key. As with Flatcar's, a subkey signs.
    pub fingerprint: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl FlatcarMirror {
    pub fn start() -> FlatcarMirror {
        let (dir, listener) =
            (TempDir::with_prefix("kprov-mirror-").unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut mirror = FlatcarMirror { dir, url, fingerprint: String::new(), requests: Arc::default() };
        let keys = "mkdir -m 700 gnupg
            $gpg --faked-system-time 20200101T000000 --quick-gen-key builder ed25519 cert never
            key=$($gpg --with-colons --list-keys builder | awk -F: '/^fpr/ { print $10; exit }')
            $gpg --faked-system-time 20200102T000000 --quick-add-key $key ed25519 sign never
            $gpg --armor --export >key.asc
            echo $key";
        mirror.fingerprint = mirror.run(keys).trim().to_owned();

        let (root, requests) = (mirror.dir.path().to_owned(), mirror.requests.clone());
        accept_all(listener, move |stream| answer(stream, &root, &requests));
        mirror
    }

    /// Runs a script in the folder that is served, with GnuPG as `$gpg`.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let dir = self.dir.path().display();
        let gpg = "gpg --batch --yes --quiet --pinentry-mode loopback --passphrase=";
        sh(&format!("cd '{dir}'; export GNUPGHOME='{dir}/gnupg'; gpg='{gpg}'\n{script}")).ok().stdout
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Publishes `CHANNEL/BOARD/VERSION` as the current release. An image that is not there yet holds its own path.
    pub fn publish(&self, release: &str) {
        let (board, version) = release.rsplit_once('/').unwrap();
        self.run(&format!(
            "mkdir -p {release}; ln -sfn {version} {board}/current
            printf 'FLATCAR_BUILD=1\\nFLATCAR_VERSION={version}\\nFLATCAR_VERSION_ID={version}\\n' >{release}/version.txt
            for image in {KERNEL} {INITRD} {DISK}; do
                [ -e {release}/$image ] || printf {release}/$image >{release}/$image
                $gpg --local-user builder --detach-sign {release}/$image
            done"
        ));
    }

    /// Starts `kprov serve` with this mirror and its key.
    pub fn boot_server(&self, project: &Project, flags: &[&str]) -> BootServer {
        let (mirror, key) = (format!("{}/{{channel}}", self.url), format!("{}/key.asc", self.url));
        let own = ["-flatcar-mirror", &mirror, "-flatcar-key", &key, "-flatcar-fingerprint", &self.fingerprint];
        BootServer::start(project, &[&own, flags].concat())
    }

    /// The paths asked for so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }
}

impl Drop for FlatcarMirror {
    fn drop(&mut self) {
        sh(&format!("gpgconf --homedir '{}' --kill gpg-agent", self.path("gnupg").display()));
    }
}

/// Stops halfway through a file for as long as `FILE.stall` exists, and hangs up there if `FILE.cut` does.
fn answer(mut stream: TcpStream, root: &Path, requests: &Mutex<Vec<String>>) -> std::io::Result<()> {
    let head = read_head(BufReader::new(&stream));
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)?.strip_prefix('/')) else { return Ok(()) };
    requests.lock().push(path.to_owned());
    let (status, body) = fs::read(root.join(path)).map_or((404, Vec::new()), |body| (200, body));
    write!(stream, "HTTP/1.1 {status} \r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())?;
    let (first, rest) = body.split_at(body.len() / 2);
    stream.write_all(first)?;
    eventually("the download may go on", || !root.join(format!("{path}.stall")).exists());
    if root.join(format!("{path}.cut")).exists() { Ok(()) } else { stream.write_all(rest) }
}
