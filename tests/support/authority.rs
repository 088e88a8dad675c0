//! CAs as users make them.

use super::{Project, sh};

/// The key and certificate of a CA, as resources named `ca`. `hours` is an expression.
pub fn self_signed_ca(algorithm: &str, hours: &str, common_name: &str) -> String {
    format!(
        r#"
resource "tls_private_key" "ca" {{ algorithm = "{algorithm}" }}
resource "tls_self_signed_cert" "ca" {{
  private_key_pem       = tls_private_key.ca.private_key_pem
  is_ca_certificate     = true
  validity_period_hours = {hours}
  allowed_uses          = ["cert_signing"]
  subject {{ common_name = "{common_name}" }}
}}
"#
    )
}

impl Project {
    /// Runs a script in the project's directory, and gives what it prints.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        sh(&format!("cd '{}'\n{script}", self.dir().display())).ok().stdout
    }

    /// Writes `NAME.crt` and `NAME.key`: a CA, unless `options` for `openssl req` say otherwise.
    #[track_caller]
    pub fn issue(&self, name: &str, issuer: Option<&str>, options: &str) {
        let issuer = issuer.map(|issuer| format!("-CA {issuer}.crt -CAkey {issuer}.key")).unwrap_or_default();
        self.shell(&format!(
            "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 800 -subj /CN={name} \
             -keyout {name}.key -out {name}.crt {issuer} {options}"
        ));
    }
}
