//! The SSH host keys that an instance prints on its serial console as it boots.

use std::sync::LazyLock;

use base64::prelude::*;
use regex::Regex;

use crate::prelude::*;

/// What Flatcar and Fedora CoreOS show above the login prompt, and cloud-init's list. Other fingerprints may be users' keys.
static ANNOUNCEMENT: LazyLock<Regex> = LazyLock::new(|| {
    let list = "(?s:-----BEGIN SSH HOST KEY FINGERPRINTS-----.*?-----END SSH HOST KEY FINGERPRINTS-----)";
    Regex::new(&format!(r"SSH host key: \S+|{list}")).expect("it is valid")
});
static FINGERPRINT: LazyLock<Regex> = LazyLock::new(|| Regex::new("SHA256:[A-Za-z0-9+/]{43}").expect("it is valid"));

pub async fn host_keys(api: Api<'_>, id: &str) -> Result<Poll<String>> {
    let ask = async |latest| call!(api, api.ec2.get_console_output().instance_id(id).latest(latest));
    // Only Nitro instances give the latest output. Others post theirs some minutes after they boot.
    let output = async {
        match unless(ask(true).await, |fault| fault.code == "UnsupportedOperation")? {
            Some(latest) => Ok(latest),
            None => ask(false).await,
        }
    };
    let output = unless(output.await, |fault| fault.is_not_found());
    let output = output.context("cannot read the instance's console, which needs ec2:GetConsoleOutput")?;
    let encoded = output.and_then(|output| output.output).unwrap_or_default();
    let bytes = BASE64_STANDARD.decode(encoded.split_whitespace().collect::<String>()).context("EC2 sent no Base64")?;
    let keys = fingerprints(&String::from_utf8_lossy(&bytes));
    Ok(if keys.is_empty() { Poll::Pending(format!("the console of {id} shows none")) } else { Poll::Ready(keys) })
}

fn fingerprints(console: &str) -> String {
    let found = ANNOUNCEMENT.find_iter(console).flat_map(|text| FINGERPRINT.find_iter(text.as_str()));
    found.map(|print| format!("{}\n", print.as_str())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_host_keys_are_taken() {
        let [a, b, user] = ["A", "E", "U"].map(|letter| format!("SHA256:{}", letter.repeat(43)));
        let console = format!(
            "ci-info: | ssh-rsa | {user} |\r\nSSH host key: {a} (ED25519)\r\nSSH host key: SHA256:cut\r\n\
             <14>ec2: -----BEGIN SSH HOST KEY FINGERPRINTS-----\r\n<14>ec2: 256 {b} root@a (ECDSA)\r\n\
             <14>ec2: -----END SSH HOST KEY FINGERPRINTS-----\r\nAccepted publickey {user}"
        );
        assert_eq!(fingerprints(&console), format!("{a}\n{b}\n"));
    }
}
