//! Fetches modules from git, from registries and from archives.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use itertools::Itertools as _;
use kprov_contract::ModuleLibrary;
use kprov_kit::atomic::found;
use kprov_kit::digest;
use kprov_lang::Diagnostic;
use kprov_planner::{ModuleSource, Receipt};
use reqwest::Url;

use crate::archive::{self, Format};
use crate::web::{Address, Web, absent};
use crate::{Settings, git, registry, staging};

/// How often a registry or a page may point on to another source.
const MOST_HOPS: usize = 4;
const OTHER_ARCHIVES: [&str; 6] = [".bz2", ".tbz2", ".xz", ".txz", ".zst", ".tzst"];

/// Fetches what the working directory lacks, or with `upgrade` everything. A fetched module may call for others.
pub fn fetch_modules(built_in: ModuleLibrary, upgrade: bool, tell: fn(&str)) -> Result<()> {
    let (dir, mut done) = (std::env::current_dir()?, BTreeSet::new());
    loop {
        let mut sources = kprov_planner::module_sources(&dir, built_in);
        let is_here = |source: &ModuleSource| match source {
            ModuleSource::Git(_) => source.checkout().is_dir(),
            _ => source.checkout().join(Receipt::FILE).is_file(),
        };
        sources.retain(|source, _| (upgrade || !is_here(source)) && done.insert(source.checkout()));
        if sources.is_empty() {
            return Ok(());
        }
        for (source, call) in sources {
            tell(&format!("Fetching {source}"));
            kprov_state::workdir::create()?;
            let version = staging::replace(&source.checkout(), |new| fetch_whole(&source, new)).map_err(|error| {
                let error = Diagnostic::error(format!("cannot fetch {source}: {error:#}"));
                // The line would show the credentials.
                if call.text().contains(['@', '?']) { error } else { error.at(&call) }
            })?;
            version.into_iter().for_each(|version| tell(&format!("  version {version}")));
        }
    }
}

fn fetch_whole(source: &ModuleSource, to: &Path) -> Result<Option<String>> {
    if let ModuleSource::Git(repository) = source {
        return git::clone(repository, to).map(|()| None);
    }
    let receipt = fetch(&Web::new(&Settings::load()?)?, source, to, MOST_HOPS)?;
    // What was fetched may have a link of that name.
    found(std::fs::remove_file(to.join(Receipt::FILE)))?;
    std::fs::write(to.join(Receipt::FILE), serde_json::to_vec(&receipt)?)?;
    Ok(receipt.version)
}

fn fetch(web: &Web, source: &ModuleSource, to: &Path, hops: usize) -> Result<Receipt> {
    let follow = |location: &str| {
        let parsed = ModuleSource::parse(location, Default::default())?
            .filter(|(next, _)| !matches!(next, ModuleSource::Registry(_)));
        let (next, inside) = parsed.context("it points to a source that is neither git nor an archive")?;
        let receipt = fetch(web, &next, to, hops.checked_sub(1).context("it points on to other sources too often")?);
        anyhow::Ok(Receipt {
            dir: receipt.with_context(|| format!("it is at {next}"))?.dir.join(inside),
            version: None,
        })
    };
    match source {
        ModuleSource::Git(repository) => git::clone(repository, to).map(|()| Receipt::default()),
        ModuleSource::Registry(module) => {
            let (version, location) = registry::module(web, module)?;
            Ok(Receipt { version: Some(version), ..follow(&location)? })
        }
        ModuleSource::Http { url, unwraps } => {
            let Download { mut url, format, checksum } = Download::parse(url)?;
            let Some(format) = format else {
                url.query_pairs_mut().append_pair("terraform-get", "1");
                let address = Address::public(url);
                let location = registry::location(&web.page(&address)?.ok_or_else(|| absent(&address))?, None);
                return follow(&location.context("if it is an archive, add `?archive=zip` or `?archive=tar.gz`")?);
            };
            let file = to.with_extension("archive");
            web.download(&Address::public(url), &file)?;
            let actual = digest::of_file(&file)?;
            ensure!(
                checksum.is_none_or(|wanted| wanted == actual),
                "its SHA-256 is {actual}, and not the one in `checksum`, so it is damaged or was tampered with"
            );
            archive::unpack(&file, format, to)?;
            Ok(Receipt { dir: if *unwraps { only_folder(to)? } else { PathBuf::new() }, version: None })
        }
    }
}

fn only_folder(root: &Path) -> Result<PathBuf> {
    let folders = std::fs::read_dir(root)?.flatten().filter(|entry| entry.path().is_dir());
    Ok(folders
        .exactly_one()
        .ok()
        .context("`//*` needs an archive with exactly one folder at its top")?
        .file_name()
        .into())
}

struct Download {
    /// Without the parameters that are meant for kprov.
    url: Url,
    format: Option<Format>,
    checksum: Option<String>,
}

impl Download {
    fn parse(text: &str) -> Result<Download> {
        let mut url = Url::parse(text).ok().context("it is not a valid URL")?;
        let own = |name: &str| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned());
        let checksum = own("checksum")
            .map(|sum| digest::parse(sum.trim_start_matches("sha256:")).context("`checksum` must be sha256:HEX"));
        let by_name = || url.path().match_indices('.').find_map(|(at, _)| Format::named(&url.path()[at + 1..]));
        let format = match own("archive") {
            Some(name) => Some(Format::named(&name).context("`archive` must be zip, tar or tar.gz")?),
            None if OTHER_ARCHIVES.iter().any(|end| url.path().ends_with(end)) => {
                bail!("kprov unpacks only zip, tar and tar.gz")
            }
            None => by_name(),
        };
        ensure!(
            format.is_some() || checksum.is_none(),
            "`checksum` is only for an archive; add `archive=zip` or `archive=tar.gz`"
        );
        // A signed URL must stay as it is spelt.
        let is_theirs =
            |pair: &&str| !pair.is_empty() && !pair.starts_with("archive=") && !pair.starts_with("checksum=");
        let query = url.query().unwrap_or_default().split('&').filter(is_theirs).join("&");
        url.set_query(Some(&*query).filter(|query| !query.is_empty()));
        Ok(Download { url, format, checksum: checksum.transpose()? })
    }
}
