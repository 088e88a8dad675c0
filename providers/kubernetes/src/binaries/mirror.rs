//! Where downloads come from, and how a message names that.

use kprov_contract::prelude::*;
use kprov_kit::urls::without_credentials;
use kprov_lang::SENSITIVE;
use reqwest::Url;

pub struct Mirror {
    /// What takes the place of `https://`.
    base: String,
    /// The same, as messages show it.
    shown: String,
    is_set: bool,
    is_secret: bool,
    /// The user's name for the argument that sets it.
    input: &'static str,
}

impl Mirror {
    pub fn new(ctx: &Context, url: Option<&Marked<String>>) -> Result<Mirror> {
        let is_clusters = ctx.address().module.0.iter().any(|(name, _)| &**name == "kubernetes");
        let input = if is_clusters && &*ctx.address().name == "program" { "binaries." } else { "" };
        let Some(url) = url else {
            return Ok(Mirror {
                base: "https://".into(),
                shown: "https://".into(),
                is_set: false,
                is_secret: false,
                input,
            });
        };
        let Some(parsed) = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme())) else {
            bail!("`{input}mirror` must be an http:// or https:// URL; a local folder goes in `{input}directory`");
        };
        let shown = if url.sensitive { SENSITIVE.to_owned() } else { without_credentials(parsed.as_str()) };
        let [base, shown] = [&url.value, &shown].map(|url| format!("{}/", url.trim_end_matches('/')));
        Ok(Mirror { base, shown, is_set: true, is_secret: url.sensitive, input })
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.base)
    }

    pub fn show(&self, path: &str) -> String {
        format!("{}{path}", self.shown)
    }

    /// Why a request for `path` failed, and where it had been sent on to.
    pub fn failure(&self, path: &str, error: anyhow::Error) -> anyhow::Error {
        let asked = Url::parse(&self.url(path)).ok().map(|url| without_credentials(url.as_str()));
        let (last, error) = match error.downcast::<reqwest::Error>() {
            Ok(error) => (error.url().map(|url| without_credentials(url.as_str())), anyhow!(error.without_url())),
            Err(error) if error.is::<Interrupted>() => return error,
            Err(error) => (None, error),
        };
        let last = last.filter(|last| Some(last) != asked.as_ref() && !self.is_secret);
        let detour = last.map(|last| format!(", which leads to {last}")).unwrap_or_default();
        error.context(format!("cannot download {}{detour}", self.show(path)))
    }

    pub fn remedy(&self) -> String {
        let input = self.input;
        match self.is_set {
            true => format!("`{input}mirror` sets that URL: check it, and that the mirror has this version"),
            false => format!("check the version and any HTTPS_PROXY, or set `{input}mirror` or `{input}directory`"),
        }
    }
}
