//! The arguments of `provider "vsphere"`, and the variables that stand in for them.

use kprov_contract::prelude::*;

use crate::client::Login;
use crate::trust::Trust;

/// A vCenter or a standalone ESXi host. Its certificate is verified against the system's CAs by default.
#[derive(Schema)]
#[schema(settings = "vsphere")]
pub struct Settings {
    /// Its name or address, with a port if that isn't 443. Or set `VSPHERE_SERVER`.
    vsphere_server: Option<String>,
    /// Who to log in as. Or set `VSPHERE_USER`.
    user: Option<String>,
    /// That user's password. Or set `VSPHERE_PASSWORD`.
    #[schema(sensitive)]
    password: Option<String>,
    /// A PEM file of the CAs to trust. Or set `VSPHERE_CA_FILE`.
    ca_file: Option<String>,
    /// The SHA-256 or SHA-1 of the one certificate to trust. Or set `VSPHERE_THUMBPRINT`.
    thumbprint: Option<String>,
    /// Trust any certificate. Or set `VSPHERE_ALLOW_UNVERIFIED_SSL`.
    allow_unverified_ssl: Option<bool>,
    /// Minutes to wait for each call, 5 by default. Or set `VSPHERE_API_TIMEOUT`.
    api_timeout: Option<kprov_lang::Number>,
}

fn or_variable(argument: Option<impl ToString>, name: &str) -> Option<String> {
    argument.map(|it| it.to_string()).or_else(|| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

impl Settings {
    pub fn login(self, dir: &std::path::Path) -> Result<Login> {
        let unverified = or_variable(self.allow_unverified_ssl, "VSPHERE_ALLOW_UNVERIFIED_SSL");
        let unverified = match unverified.map(|text| text.to_lowercase()).as_deref() {
            None | Some("false" | "f" | "0") => false,
            Some("true" | "t" | "1") => true,
            Some(other) => bail!("VSPHERE_ALLOW_UNVERIFIED_SSL must be true or false, not {other:?}"),
        };
        let ca_file = or_variable(self.ca_file, "VSPHERE_CA_FILE");
        let trust = match (ca_file, or_variable(self.thumbprint, "VSPHERE_THUMBPRINT"), unverified) {
            (None, None, false) => Trust::System,
            (Some(file), None, false) => Trust::CaFile(dir.join(file)),
            (None, Some(thumbprint), false) => Trust::thumbprint(&thumbprint)?,
            (None, None, true) => Trust::Anything,
            _ => bail!(
                "set only one of `ca_file`, `thumbprint` and `allow_unverified_ssl`, counting VSPHERE_* variables"
            ),
        };
        let minutes = or_variable(self.api_timeout, "VSPHERE_API_TIMEOUT").map_or(Some(5), |it| it.parse::<u16>().ok());
        let minutes = minutes.filter(|it| *it > 0).context("`api_timeout` must be a whole number of minutes")?;
        let required = |given, field: Field<Settings, String>, name| {
            or_variable(given, name).with_context(|| format!("set `{field}` in `provider \"vsphere\"`, or set {name}"))
        };
        Ok(Login {
            server: required(self.vsphere_server, Self::VSPHERE_SERVER, "VSPHERE_SERVER")?,
            user: required(self.user, Self::USER, "VSPHERE_USER")?,
            password: required(self.password, Self::PASSWORD, "VSPHERE_PASSWORD")?,
            trust,
            timeout: Duration::from_mins(minutes.into()),
        })
    }
}
