//! The registry protocols, for providers and for modules.

use anyhow::{Context as _, Result, ensure};
use kprov_contract::plugin::{DEFAULT_HOST, Source};
use kprov_contract::versions::{self, Version};
use kprov_planner::RegistryModule;
use serde::Deserialize;

use crate::offer::{Offer, Place};
use crate::signature;
use crate::web::{Address, Web, absent};

#[derive(Deserialize)]
struct Versions {
    versions: Option<Vec<Listed>>,
}

#[derive(Deserialize)]
struct Listed {
    version: String,
}

#[derive(Deserialize)]
struct Release {
    protocols: Option<Vec<String>>,
    filename: String,
    download_url: String,
    shasums_url: String,
    shasums_signature_url: Option<String>,
    shasum: String,
    signing_keys: Option<Keys>,
}

#[derive(Deserialize)]
struct Keys {
    gpg_public_keys: Option<Vec<Key>>,
}

#[derive(Deserialize)]
struct Key {
    ascii_armor: String,
}

#[derive(Deserialize)]
struct Modules {
    modules: Vec<Versions>,
}

#[derive(Deserialize)]
struct Located {
    location: String,
}

fn provider(web: &Web, source: &Source, rest: &str) -> Result<Address> {
    web.discover(&source.host, "providers.v1")?.join(&format!("{}/{}/{rest}", source.namespace, source.name))
}

pub fn provider_versions(web: &Web, source: &Source) -> Result<Vec<Version>> {
    let listed = web.json::<Versions>(&provider(web, source, "versions")?)?.and_then(|(all, _)| all.versions);
    Ok(listed.iter().flatten().filter_map(|listed| versions::parse(&listed.version)).collect())
}

pub fn offer(web: &Web, source: &Source, version: &Version, platform: &str) -> Result<Option<Offer>> {
    let address = provider(web, source, &format!("{version}/download/{}", platform.replace('_', "/")))?;
    let Some((release, base)) = web.json::<Release>(&address)? else { return Ok(None) };
    let protocols = release.protocols.unwrap_or_default();
    let is_spoken = protocols.is_empty() || protocols.iter().any(|it| matches!(it.split('.').next(), Some("5" | "6")));
    ensure!(
        is_spoken,
        "it speaks version {} of the plugin protocol, and kprov speaks 5 and 6",
        protocols.join(" and ")
    );
    let link = |link: &str| base.join(link).map(|address| Address::public(address.url));
    let get = |url: &str| {
        link(url).and_then(|address| web.page(&address)?.map(|page| page.body).ok_or_else(|| absent(&address)))
    };

    let sums = get(&release.shasums_url)?;
    let keys = release.signing_keys.and_then(|keys| keys.gpg_public_keys).unwrap_or_default();
    // OpenTofu's registry lacks the keys of many providers, and answers for their checksums itself.
    let may_be_unsigned = source.host == DEFAULT_HOST
        && std::env::var_os("OPENTOFU_ENFORCE_GPG_VALIDATION").is_none_or(|it| it != "true");
    let warrant = if keys.is_empty() && may_be_unsigned {
        "not signed: the registry has no key for it".into()
    } else {
        ensure!(!keys.is_empty(), "the registry has no key that it could be signed with");
        let signature = get(&release.shasums_signature_url.context("it is not signed")?)?;
        format!("signed by the key {}", signature::verify(&sums, &signature, keys.iter().map(|key| &*key.ascii_armor))?)
    };
    let sums = String::from_utf8_lossy(&sums).to_string();
    let sums: Vec<_> = sums
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(sum, file)| (sum.to_lowercase(), file.trim().trim_start_matches('*')))
        .collect();
    let own = (release.shasum.to_lowercase(), &*release.filename);
    ensure!(
        sums.contains(&own),
        "the registry's checksum for {} is not the one in the release's own list",
        release.filename
    );
    let signed = sums
        .iter()
        .filter(|(sum, _)| kprov_kit::digest::parse(sum).is_ok())
        .map(|(sum, _)| format!("zh:{sum}"))
        .collect();
    Ok(Some(Offer {
        place: Place::Download(link(&release.download_url)?),
        hashes: vec![format!("zh:{}", own.0)],
        signed,
        warrant,
    }))
}

/// The newest version that is allowed, and the source that the registry gives for it.
pub fn module(web: &Web, module: &RegistryModule) -> Result<(String, String)> {
    let base = web.discover(&module.host, "modules.v1")?.join(&format!("{}/", module.path))?;
    let (all, _) =
        web.json::<Modules>(&base.join("versions")?)?.context("the registry has no such module; check the source")?;
    let listed = all.modules.into_iter().take(1).flat_map(|module| module.versions).flatten();
    let listed: Vec<_> =
        listed.filter_map(|listed| Some((versions::parse(&listed.version)?, listed.version))).collect();
    let newest = listed.iter().max().map_or("it has none".into(), |(version, _)| format!("its newest is {version}"));
    let chosen = listed.iter().filter(|(version, _)| module.constraints.allows(version)).max();
    let (_, version) =
        chosen.with_context(|| format!("the registry has no version that `version` allows; {newest}"))?;

    let address = base.join(&format!("{version}/download"))?;
    let page = web.page(&address)?.ok_or_else(|| absent(&address))?;
    let in_body = serde_json::from_slice::<Located>(&page.body).ok().map(|located| located.location);
    Ok((version.clone(), location(&page, in_body)?))
}

/// The source that a page stands for.
pub fn location(page: &crate::web::Page, in_body: Option<String>) -> Result<String> {
    let in_header = || Some(page.headers.get("x-terraform-get")?.to_str().ok()?.to_owned());
    let source =
        in_body.or_else(in_header).with_context(|| format!("{} doesn't say where the module is", page.address))?;
    let is_relative = ["/", "./", "../"].iter().any(|start| source.starts_with(start));
    Ok(if is_relative { page.address.join(&source)?.url.into() } else { source })
}
