//! OpenPGP signatures, checked by GnuPG as `flatcar-install` checks them.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::process::{Output, Stdio};

use anyhow::{Context as _, Result, bail, ensure};
use tempfile::TempDir;
use tokio::process::Command;

/// A primary key's fingerprint, in upper-case hex.
#[derive(Clone)]
pub struct Fingerprint(String);

impl Fingerprint {
    pub fn parse(text: &str) -> Result<Fingerprint> {
        let digits = text.split_whitespace().collect::<String>().to_ascii_uppercase();
        let is_valid = digits.len() == 40 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        ensure!(is_valid, "-flatcar-fingerprint must be the 40 hex digits that `gpg --show-keys` prints for the key");
        Ok(Fingerprint(digits))
    }
}

/// One key and its subkeys, apart from any keyring of the user's.
pub struct Keyring {
    home: TempDir,
    trusted: Fingerprint,
}

impl Keyring {
    /// The key may come from anywhere, since only its fingerprint is trusted.
    pub async fn new(dir: &Path, key: &[u8], trusted: &Fingerprint) -> Result<Keyring> {
        let home = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(dir)?;
        let file = home.path().join("key");
        // A key that is not armoured is no text.
        let armoured = kprov_lang::decode(key);
        std::fs::write(&file, if armoured.damaged { key } else { armoured.text.as_bytes() })?;
        let keyring = Keyring { home, trusted: trusted.clone() };
        run(keyring.gpg().arg("--import").arg("--").arg(file)).await?;
        let listed = run(keyring.gpg().args(["--list-keys", &trusted.0])).await?.status.success();
        ensure!(listed, "the signing key is not the OpenPGP key {}; give that key in -flatcar-key", trusted.0);
        Ok(keyring)
    }

    pub async fn verify(&self, file: &Path, signature: &Path) -> Result<()> {
        let output = run(self.gpg().args(["--status-fd", "1", "--verify", "--"]).arg(signature).arg(file)).await?;
        let status = String::from_utf8_lossy(&output.stdout);
        let lines: Vec<Vec<_>> = status.lines().map(|line| line.split(' ').skip(1).collect()).collect();
        let says = |keyword| lines.iter().any(|words| words.first() == Some(&keyword));
        // A subkey that has since expired still counts: each signs for a year or two, and releases outlive that.
        let by_trusted = lines.iter().any(|words| matches!(words[..], ["VALIDSIG", .., key] if key == self.trusted.0));

        let name = file.file_name().unwrap_or_default().display();
        if says("REVKEYSIG") || says("KEYREVOKED") {
            bail!("{name} is signed by a revoked key; choose a newer os.version");
        } else if says("BADSIG") {
            bail!("{name} does not match its signature, so it is damaged or forged; check the mirror and any proxy");
        } else if says("NO_PUBKEY") || (says("VALIDSIG") && !by_trusted) {
            bail!("{name} is not signed by the trusted key; check the mirror, and that -flatcar-key is a recent copy");
        } else if !by_trusted || !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr).lines().collect::<Vec<_>>().join("; ");
            let why = format!("the signature of {name} cannot be checked; check the mirror, and this server's clock");
            return Err(anyhow::anyhow!(said).context(why));
        }
        Ok(())
    }

    fn gpg(&self) -> Command {
        let mut command = Command::new("gpg");
        command.args(["--batch", "--no-options", "--no-autostart", "--homedir"]).arg(self.home.path());
        command
    }
}

async fn run(gpg: &mut Command) -> Result<Output> {
    let output = gpg.stdin(Stdio::null()).kill_on_drop(true).output().await;
    output.context("gpg, which verifies the images, cannot be run; install GnuPG on the boot server")
}
