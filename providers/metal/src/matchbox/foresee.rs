//! Asks the boot server about each planned installation, before any node is taken out of service for one.

use kprov_contract::prelude::*;
use kprov_kit::codes::BAD_IMAGE;
use kprov_kit::lost_state;
use kprov_ssh::Dialer;
use reqwest::StatusCode;

use super::install::FROM_DISK;
use super::owners::{Install, selector_of};
use super::profile::MatchboxProfile as Profile;
use super::session::Matchbox;

const KERNEL: &str = "flatcar_production_pxe.vmlinuz";
/// What the installer fetches from the kernel's directory.
const DISK_IMAGE: [&str; 2] = ["flatcar_production_image.bin.bz2", "flatcar_production_image.bin.bz2.sig"];
const PATIENCE: Duration = Duration::from_secs(3);

/// A change's index, and its planned installation.
type Step<'a> = (usize, Partial<'a, Install>);

pub async fn installations(session: &Matchbox, outlook: &Outlook<'_>) {
    let changes = outlook.changes_of::<Install>().filter(|(_, it)| it.puts() && it.action != Action::Update);
    let new: Vec<Step> = changes.filter_map(|(at, change)| Some((at, change.after()?))).collect();
    if !new.is_empty() && outlook.is_live().await {
        find_strangers(session, outlook, &new).await;
        check_images(outlook, &new).await;
    }
}

/// Machines that the boot server has as installed, under an install ID that state doesn't have.
async fn find_strangers(session: &Matchbox, outlook: &Outlook<'_>, new: &[Step<'_>]) {
    let groups = match async { session.store()?.groups().await }.await {
        Ok(groups) => groups,
        // Apply looks again, and fails if it still can't. It may be this plan that repairs the group.
        Err(error) => {
            let message = format!("cannot tell whether the boot server has these machines as installed: {error:#}");
            let help = "apply offers no machine the installer until it can read every group";
            return outlook.report(new[0].0, Diagnostic::warning(message).help(help));
        }
    };
    let stored = outlook.changes_of::<Install>().flat_map(|(_, it)| it.before().into_iter().chain(it.after()));
    let own: HashSet<_> = stored.filter_map(|install| install.text(Install::INSTALL_ID)).collect();
    let foreign =
        groups.iter().filter(|group| group.profile.strip_prefix(FROM_DISK).is_some_and(|id| !own.contains(id)));
    let (by_name, by_selector): (HashMap<_, _>, HashMap<_, _>) =
        foreign.map(|group| ((&*group.id, group), (&group.selector, group))).unzip();
    for (at, install) in new.iter().filter(|(at, _)| !outlook.is_resumed(*at)) {
        let named = install.text(Install::NAME).and_then(|name| by_name.get(name));
        let selector = selector_of(*install).ok();
        if let Some(group) = named.or(selector.as_ref().and_then(|selector| by_selector.get(&selector))) {
            let address = install.text(Install::ADDRESS).unwrap_or("this machine");
            let evidence = format!("the boot server has {address} as installed from another state");
            let afresh = format!("delete the boot server's group {:?}, and the machine will be erased", group.id);
            outlook.report(*at, lost_state::finding(&evidence, &afresh));
        }
    }
}

async fn check_images(outlook: &Outlook<'_>, new: &[Step<'_>]) {
    let profiles = outlook.changes_of::<Profile>();
    let profiles: HashMap<_, _> =
        profiles.filter_map(|(_, change)| Some((change.after()?.text(Profile::NAME)?, change))).collect();
    let mut asked = HashSet::new();
    for (at, install) in new {
        let Some(&profile) = install.text(Install::PROFILE).and_then(|name| profiles.get(name)) else { continue };
        let Some(kernel) = profile.after().and_then(|after| after.text(Profile::KERNEL)) else { continue };
        let server = install.text(Install::HTTP_ENDPOINT).map(|url| url.trim_end_matches('/'));
        let finding = match release_path(kernel) {
            // A first installation loses nothing by waiting for the server, which says why it waits.
            Some(_) if outlook.plan.changes[*at].action == Action::Create => None,
            _ if !asked.insert(kernel) => None,
            Some(path) if let Some(server) = server => check_cache(&format!("{server}/flatcar/{path}"), profile).await,
            Some(_) => None,
            None => check_files(kernel, profile).await,
        };
        finding.into_iter().for_each(|finding| outlook.report(*at, outlook.context(*at).at_input("os", finding)));
    }
}

/// `CHANNEL/BOARD/VERSION/FILE`, for a URL on Flatcar's release server.
fn release_path(url: &str) -> Option<String> {
    let (channel, path) = url.split_once("://")?.1.split_once(".release.flatcar-linux.net/")?;
    Some(format!("{channel}/{path}"))
}

/// `kprov serve` fetches a release once a profile names it, and says if it can't.
async fn check_cache(url: &str, profile: ChangeOf<'_, Profile>) -> Option<Diagnostic> {
    let (status, text) = ask(url).await?;
    if status == StatusCode::SERVICE_UNAVAILABLE && text.starts_with("cannot fetch") {
        let why = text.trim().replace(char::is_control, " ");
        let finding = BAD_IMAGE.finding(format!("the boot server {why}"));
        return Some(finding.help("correct `os`, or the server's way to it"));
    }
    let (before, after) = profile.before().zip(profile.after())?;
    let finding =
        BAD_IMAGE.finding("this plan reinstalls a node from a release that the boot server has not fetched yet");
    let help = "apply the new `os` by itself first, so that `kprov serve` finds out whether it exists";
    (!status.is_success() && before.value(Profile::KERNEL) != after.value(Profile::KERNEL)).then(|| finding.help(help))
}

/// Files among the server's assets or on a mirror. A server that can't be reached from here proves nothing.
async fn check_files(kernel: &str, profile: ChangeOf<'_, Profile>) -> Option<Diagnostic> {
    let booted = [kernel].into_iter().chain(profile.after()?.texts(Profile::INITRD)).map(String::from);
    let installed = kernel.strip_suffix(KERNEL).map(|folder| DISK_IMAGE.map(|file| format!("{folder}{file}")));
    let urls: Vec<_> = booted.chain(installed.into_iter().flatten()).collect();
    // iPXE expands variables, and takes options before a URL.
    for url in urls.iter().filter(|url| url.starts_with("http") && !url.contains("${")) {
        if ask(url).await?.0 == StatusCode::NOT_FOUND {
            let shown = kprov_kit::urls::without_credentials(url);
            let finding = BAD_IMAGE.finding(format!("there is no OS image at {shown}"));
            return Some(
                finding
                    .help("put the release's files there, or correct `os`, whose `mirror` or `cached` sets that URL"),
            );
        }
    }
    None
}

/// The status of a request for one byte, and the reason if the server is unable.
async fn ask(url: &str) -> Option<(StatusCode, String)> {
    let client = Dialer::direct().http(url).ok()?.timeout(PATIENCE).build().ok()?;
    let answer = client.get(url).header(reqwest::header::RANGE, "bytes=0-0").send().await.ok()?;
    let status = answer.status();
    Some((status, if status == StatusCode::SERVICE_UNAVAILABLE { answer.text().await.ok()? } else { String::new() }))
}
