//! A real S3 server for a lab's machines, with a certificate from a private CA.

use super::libraries::*;
use super::{Lab, Process, Run, eventually, sh};

/// The gateway of a lab in `10.77.0.0/24`.
pub const ENDPOINT: &str = "https://10.77.0.1:9000";
pub const ACCESS_KEY: &str = "writer-of-backups";
/// Longer than a block of SHA-256, which signing treats apart, and with what a shell or sed would take for its own.
pub const SECRET_KEY: &str = "s3cr3t/+&=0123456789012345678901234567890123456789012345678901234567890";

pub struct Minio {
    dir: PathBuf,
    _process: Process,
}

impl Minio {
    /// It has the bucket `backups`, in the region `eu-north-1`. Its CA is the project's `s3-ca.crt`.
    pub fn start(lab: &Lab) -> Minio {
        lab.issue("s3-ca", None, "");
        let names = "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:10.77.0.1,IP:127.0.0.1";
        lab.issue("s3", Some("s3-ca"), names);
        lab.shell("mkdir -p minio/certs; mv s3.crt minio/certs/public.crt; mv s3.key minio/certs/private.key");
        let mut server = Command::new("minio");
        server.args(["server", "--address", ":9000", "--certs-dir", "certs", "data"]).current_dir(lab.path("minio"));
        server.envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", SECRET_KEY)]);
        server.envs([("MINIO_BROWSER", "off"), ("MINIO_UPDATE", "off"), ("MINIO_SITE_REGION", "eu-north-1")]);
        server.env("HOME", lab.path("minio")).stdout(Stdio::null()).stderr(Stdio::null());
        let minio = Minio { dir: lab.dir().into(), _process: Process(server.spawn().unwrap()) };
        eventually("MinIO has the bucket", || minio.call("s3", "backups", "-X PUT").code == Some(0));
        minio
    }

    /// The `s3` of `etcd_backups`, with more arguments.
    pub fn setting(more: &str) -> String {
        format!(r#"s3 = {{ bucket = "backups", endpoint = "{ENDPOINT}", ca_cert_pem = file("s3-ca.crt"), {more} }}"#)
    }

    pub fn keys() -> String {
        format!(r#"access_key = "{ACCESS_KEY}", secret_key = "{SECRET_KEY}""#)
    }

    /// Runs curl in the project's directory.
    pub fn call(&self, service: &str, target: &str, options: &str) -> Run {
        let payload = if service == "s3" { "-H x-amz-content-sha256:UNSIGNED-PAYLOAD" } else { "" };
        sh(&format!(
            "cd '{}'; curl -sS --fail-with-body --noproxy '*' --cacert s3-ca.crt -u '{ACCESS_KEY}:{SECRET_KEY}' \
             --aws-sigv4 aws:amz:eu-north-1:{service} {payload} {options} 'https://127.0.0.1:9000/{target}'",
            self.dir.display()
        ))
    }

    /// The bucket's keys, in order.
    #[track_caller]
    pub fn objects(&self) -> Vec<String> {
        let listing = self.call("s3", "backups", "").ok().stdout;
        listing.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap().replace("&amp;", "&")).collect()
    }
}
