//! A registry of providers and modules on loopback, which is also a network mirror. It serves a folder over HTTPS.

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};

use super::libraries::*;
use super::{Isolation, Project, accept_all, isolate, plugin_program, read_head, sh};

pub const HOST: &str = "127.0.0.1:8443";
pub const TOKEN: &str = "registry-token-71c9";

#[derive(derive_more::Deref)]
pub struct Registry {
    /// What is under `site/` is served.
    #[deref]
    files: Project,
    /// Each path that was asked for, and whether with the token.
    requests: Arc<Mutex<Vec<(String, bool)>>>,
    _network: Isolation,
}

fn serve(stream: &mut (impl Read + Write), site: &Path, requests: &Mutex<Vec<(String, bool)>>) -> Option<()> {
    let head = read_head(BufReader::new(&mut *stream));
    let path = head.first()?.split([' ', '?']).nth(1)?;
    let has_token = head.iter().any(|line| line.ends_with(&format!("Bearer {TOKEN}")));
    requests.lock().push((path.into(), has_token));
    let file = site.join(&path[1..]);
    let (status, body) = match (fs::read(&file), fs::read_to_string(file.with_extension("get"))) {
        _ if path.starts_with("/v1/") && !has_token => ("401 Unauthorized".into(), Vec::new()),
        _ if let Ok(to) = fs::read_to_string(file.with_extension("moved")) => {
            (format!("302 Found\r\nlocation: {to}"), Vec::new())
        }
        (_, Ok(source)) => (format!("204 No Content\r\nX-Terraform-Get: {source}"), Vec::new()),
        (Ok(body), _) => ("200 OK".into(), body),
        _ => ("404 Not Found".to_owned(), Vec::new()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\ncontent-type: application/json\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all(&[head.into_bytes(), body].concat()).ok()
}

impl Registry {
    /// It isolates the thread.
    pub fn start() -> Registry {
        let (network, files, requests) = (isolate(), Project::new(""), Arc::<Mutex<_>>::default());
        files.issue("ca", None, "");
        files.issue(
            "server",
            Some("ca"),
            "-addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE",
        );
        files.write(
            "site/.well-known/terraform.json",
            json!({ "providers.v1": "/v1/providers/", "modules.v1": "/v1/modules/" }).to_string(),
        );
        files.write("tofurc", format!("credentials \"{HOST}\" {{\n  token = \"{TOKEN}\"\n}}\n"));
        files.shell("mkdir -m 700 keys");
        let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
        tls.set_certificate_chain_file(files.path("server.crt")).unwrap();
        tls.set_private_key_file(files.path("server.key"), SslFiletype::PEM).unwrap();
        let (tls, site, log) = (tls.build(), files.path("site"), requests.clone());
        accept_all(TcpListener::bind(HOST).unwrap(), move |stream| {
            let mut stream = tls.accept(stream).ok()?;
            serve(&mut stream, &site, &log).and_then(|()| stream.shutdown().ok())
        });
        let registry = Registry { files, requests, _network: network };
        for maker in ["maker", "forger"] {
            registry.gpg(&format!("--quick-generate-key {maker} rsa2048 sign never"));
        }
        registry
    }

    pub fn gpg(&self, arguments: &str) -> String {
        self.shell(&format!("gpg --homedir keys --batch --yes --quiet --passphrase '' {arguments}"))
    }

    /// The requests since the last look.
    pub fn requests(&self) -> Vec<(String, bool)> {
        std::mem::take(&mut self.requests.lock())
    }

    /// A project that trusts it, and has its token.
    pub fn client(&self, main_tf: &str) -> Project {
        let path = |name| self.path(name).display().to_string();
        Project::new(main_tf).env("SSL_CERT_FILE", &path("ca.crt")).env("TF_CLI_CONFIG_FILE", &path("tofurc"))
    }

    /// Writes a zip archive of files, each with its name in the archive and its path here.
    pub fn zip(&self, archive: &str, files: &[(&str, &Path)]) {
        let script = "import json, sys, zipfile
with zipfile.ZipFile(sys.argv[1], 'w', zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
    for name, path in json.loads(sys.argv[2]):
        entry = zipfile.ZipInfo(name)
        entry.external_attr = 0o100755 << 16
        archive.writestr(entry, open(path, 'rb').read(), zipfile.ZIP_DEFLATED if len(name) < 20 else zipfile.ZIP_STORED)";
        self.write(archive, "");
        let status =
            Command::new("python3").args(["-c", script]).arg(self.path(archive)).arg(json!(files).to_string()).status();
        assert!(status.unwrap().success());
    }

    /// The archive of a version of `acme/null`.
    pub fn archive(version: &str) -> String {
        format!("site/files/terraform-provider-null_{version}_{}.zip", kprov_contract::plugin::platform())
    }

    /// Releases the real `null` provider as versions of `acme/null`. `extra` is one more file in each archive.
    pub fn release(&self, versions: &[&str], extra: &str) {
        let (platform, program) = (kprov_contract::plugin::platform(), plugin_program("null"));
        for version in versions {
            let (archive, sums) = (Registry::archive(version), format!("site/files/{version}_SHA256SUMS"));
            self.write("README", version);
            self.zip(
                &archive,
                &[(&format!("terraform-provider-null_v{version}"), &program), (extra, &self.path("README"))],
            );
            let (name, sum) =
                (archive.rsplit('/').next().unwrap(), kprov_kit::digest::of_file(&self.path(&archive)).unwrap());
            self.write(
                &sums,
                format!("{sum}  {name}\n{}  terraform-provider-null_{version}_plan9_arm.zip\n", "ab".repeat(32)),
            );
            self.gpg(&format!("--local-user maker --detach-sign {sums}"));
            let (system, processor) = platform.split_once('_').unwrap();
            let release = json!({
                "protocols": ["5.0"], "os": system, "arch": processor, "filename": name, "shasum": sum,
                "download_url": &archive[4..], "shasums_url": &sums[4..], "shasums_signature_url": format!("{}.sig", &sums[4..]),
                "signing_keys": { "gpg_public_keys": [{ "ascii_armor": self.gpg("--armor --export maker") }] },
            });
            self.write(
                &format!("site/v1/providers/acme/null/{version}/download/{system}/{processor}"),
                release.to_string(),
            );
        }
        let released =
            fs::read_dir(self.path("site/v1/providers/acme/null")).unwrap().map(|entry| entry.unwrap().file_name());
        let listed = released
            .filter(|name| name != "versions")
            .map(|name| json!({ "version": name.to_str(), "protocols": ["5.0"] }));
        self.write(
            "site/v1/providers/acme/null/versions",
            json!({ "versions": listed.collect::<Value>() }).to_string(),
        );
    }

    /// Publishes versions of the module `acme/NAME/any`, each with its source.
    pub fn publish(&self, name: &str, versions: &[(&str, &str)]) {
        let listed: Value = versions.iter().map(|(version, _)| json!({ "version": version })).collect();
        self.write(
            &format!("site/v1/modules/acme/{name}/any/versions"),
            json!({ "modules": [{ "versions": listed }] }).to_string(),
        );
        for (version, source) in versions {
            self.write(&format!("site/v1/modules/acme/{name}/any/{version}/download.get"), source);
        }
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        sh(&format!("gpgconf --homedir {} --kill all", self.path("keys").display()));
    }
}
