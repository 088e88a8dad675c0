//! What Ignition demands of each kind of object, beyond the types of its fields.

use std::collections::HashSet;
use std::path::Path;

use reqwest::Url;
use serde_json::Value as Json;

use super::data_url;
use super::report::Report;

pub type Rule = fn(&Json, &mut Report);

const UNIT_TYPES: [&str; 11] =
    ["service", "socket", "device", "mount", "automount", "swap", "target", "path", "timer", "slice", "scope"];

/// The longest line that Ignition reads in a unit.
const UNIT_LINE_LIMIT: usize = 2047;

const CLEAN_PATH: &str = "must be an absolute path with no `.`, `..`, doubled or final slash";

/// A string field, where it is set and not empty.
fn text<'a>(json: &'a Json, field: &str) -> Option<&'a str> {
    json[field].as_str().filter(|text| !text.is_empty())
}

fn list<'a>(json: &'a Json, field: &str) -> &'a [Json] {
    json[field].as_array().map_or(&[], Vec::as_slice)
}

fn is_set(json: &Json, field: &str) -> bool {
    text(json, field).is_some() || json[field] == true || json[field].is_number() || !list(json, field).is_empty()
}

fn is_clean_path(path: &str) -> bool {
    path == "/"
        || path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(|part| !["", ".", ".."].contains(&part)))
}

fn is_http(url: &str) -> bool {
    scheme(url).is_some_and(|scheme| scheme == "http" || scheme == "https")
}

/// `None` for anything but a well-formed URL.
fn scheme(url: &str) -> Option<String> {
    let parsed = Url::parse(url).ok().filter(|_| !url.contains(char::is_control) && url.trim() == url)?;
    data_url::has_valid_escapes(url.split('?').next()?).then(|| parsed.scheme().to_owned())
}

fn path(json: &Json, field: &str, report: &mut Report) {
    report.require(text(json, field).is_none_or(is_clean_path), field, CLEAN_PATH);
}

fn required(json: &Json, field: &str, report: &mut Report) {
    report.require(is_set(json, field), field, "is required");
}

pub fn proxy(json: &Json, report: &mut Report) {
    for field in ["httpProxy", "httpsProxy"] {
        report.require(json[field].as_str().is_none_or(is_http), field, "must be an http or https URL");
    }
}

pub fn resource(json: &Json, report: &mut Report) {
    let source = text(json, "source");
    if let Some(url) = source.filter(|url| url.starts_with("data:")) {
        report.require(data_url::decode(url).is_some(), "source", "is a malformed data URL");
    } else if let Some(url) = source {
        let schemes = [("http", 0), ("https", 0), ("tftp", 0), ("s3", 0), ("gs", 2), ("arn", 4)];
        let scheme = scheme(url);
        let known = schemes.iter().any(|(name, since)| scheme.as_deref() == Some(name) && *since <= report.spec);
        report.require(known, "source", "must be an http, https, tftp, s3, gs or data URL");
    }
    report.require(text(json, "compression").is_none_or(|kind| kind == "gzip"), "compression", "must be gzip or empty");
    if !list(json, "httpHeaders").is_empty() {
        report.require(source.is_some_and(is_http), "httpHeaders", "needs an http or https source");
    }
    if let Some(hash) = json["verification"]["hash"].as_str() {
        let well_formed = [("sha512-", 64, 0), ("sha256-", 32, 1)].iter().any(|(prefix, bytes, since)| {
            let digest = hash.strip_prefix(prefix).and_then(|digits| hex::decode(digits).ok());
            *since <= report.spec && digest.is_some_and(|digest| digest.len() == *bytes)
        });
        report.require(well_formed, "verification.hash", "must be `sha512-` or `sha256-` and the digest in hex");
        report.require(source.is_some(), "verification.hash", "needs a source");
    }
}

pub fn reference(json: &Json, report: &mut Report) {
    required(json, "source", report);
    resource(json, report);
}

pub fn storage(json: &Json, report: &mut Report) {
    let paths = |field| list(json, field).iter().filter_map(|node| text(node, "path")).map(Path::new);
    let links: HashSet<_> = paths("links").collect();
    let directories: HashSet<_> = paths("directories").collect();
    for field in ["files", "directories", "links"] {
        for (index, node) in list(json, field).iter().enumerate() {
            let mut parents = Path::new(text(node, "path").unwrap_or_default()).ancestors().skip(1);
            let place = format!("{field}[{index}]");
            report.require(!parents.any(|dir| links.contains(dir)), &place, "lies under a link that this config makes");
            let to_directory = text(node, "target").is_some_and(|target| directories.contains(Path::new(target)));
            report.require(!(node["hard"] == true && to_directory), &place, "is a hard link to a directory");
        }
    }
}

pub fn disk(json: &Json, report: &mut Report) {
    path(json, "device", report);
    let partitions = list(json, "partitions");
    let unnumbered = partitions.iter().any(|p| p["number"].as_i64().unwrap_or(0) == 0);
    let deletes = partitions.iter().any(|p| p["shouldExist"] == false);
    report.require(!(unnumbered && deletes), "partitions", "must all be numbered when one of them is deleted");

    let mut labels = HashSet::new();
    let distinct = partitions.iter().filter_map(|p| p["label"].as_str()).all(|label| labels.insert(label));
    report.require(distinct, "partitions", "must have different labels");

    let extent = |p: &Json| Some((p["startMiB"].as_i64().filter(|start| *start != 0)?, p["sizeMiB"].as_i64()?));
    let mut extents: Vec<_> = partitions.iter().filter_map(extent).collect();
    extents.sort_unstable();
    let apart = extents.windows(2).all(|pair| pair[0].0.saturating_add(pair[0].1.max(1)) <= pair[1].0);
    report.require(apart, "partitions", "overlap");
}

pub fn partition(json: &Json, report: &mut Report) {
    let numbered = json["number"].as_i64().is_some_and(|number| number != 0);
    report.require(numbered || json["label"].is_string(), "label", "is required when there is no number");
    let fits = text(json, "label").is_none_or(|label| label.len() <= 36 && !label.contains(':'));
    report.require(fits, "label", "must have at most 36 bytes and no colon");
    for field in ["guid", "typeGuid"] {
        let valid = text(json, field).is_none_or(|guid| guid.len() == 36 && uuid::Uuid::try_parse(guid).is_ok());
        report.require(valid, field, "must be a GUID");
    }
    if json["shouldExist"] == false {
        for field in ["label", "guid", "typeGuid", "startMiB", "sizeMiB"] {
            report.require(json[field].is_null(), field, "cannot be set on a partition that should not exist");
        }
    }
}

pub fn raid(json: &Json, report: &mut Report) {
    let level = text(json, "level").unwrap_or_default();
    match level.strip_prefix("raid").filter(|digits| digits.parse::<u8>().is_ok()).unwrap_or(level) {
        "linear" | "0" | "stripe" => {
            report.require(json["spares"].as_i64().unwrap_or(0) == 0, "spares", "needs a redundant RAID level");
        }
        "1" | "mirror" | "4" | "5" | "6" | "10" => {}
        _ => report.error("level", "must be linear, raid0, raid1, raid4, raid5, raid6 or raid10"),
    }
    required(json, "devices", report);
    report.require(list(json, "devices").iter().filter_map(Json::as_str).all(is_clean_path), "devices", CLEAN_PATH);
}

pub fn luks(json: &Json, report: &mut Report) {
    required(json, "device", report);
    path(json, "device", report);
    report.require(text(json, "name").is_none_or(|name| !name.contains('/')), "name", "cannot contain a slash");
    report.require(text(json, "label").is_none_or(|label| label.len() <= 47), "label", "must have at most 47 bytes");
}

pub fn clevis(json: &Json, report: &mut Report) {
    let custom = &json["custom"];
    if ["pin", "config", "needsNetwork"].iter().any(|field| is_set(custom, field)) {
        let pin = text(custom, "pin").unwrap_or_default();
        report.require(["tpm2", "tang", "sss"].contains(&pin), "custom.pin", "must be tpm2, tang or sss");
        report.require(is_set(custom, "config"), "custom.config", "is required");
        let alone = !is_set(json, "tang") && !is_set(json, "tpm2") && json["threshold"].as_i64().unwrap_or(0) == 0;
        report.require(alone, "custom", "excludes tang, tpm2 and threshold");
    }
}

pub fn tang(json: &Json, report: &mut Report) {
    report.require(text(json, "url").is_none_or(is_http), "url", "must be an http or https URL");
    required(json, "thumbprint", report);
}

pub fn filesystem(json: &Json, report: &mut Report) {
    path(json, "device", report);
    path(json, "path", report);
    let label_limit = match text(json, "format") {
        Some("ext4") => 16,
        Some("btrfs") => 256,
        Some("xfs") => 12,
        Some("swap") => 15,
        Some("vfat") => 11,
        Some("none") if report.spec >= 3 => usize::MAX,
        Some(_) => return report.error("format", "must be ext4, btrfs, xfs, vfat, swap or none"),
        None => {
            let others = ["path", "label", "uuid", "wipeFilesystem", "options", "mountOptions"];
            return report.require(!others.iter().any(|field| is_set(json, field)), "format", "is required");
        }
    };
    if text(json, "label").is_some_and(|label| label.len() > label_limit) {
        report.error("label", &format!("must have at most {label_limit} bytes in this format"));
    }
}

pub fn owner(json: &Json, report: &mut Report) {
    report.require(json["id"].is_null() || !is_set(json, "name"), "id", "and name cannot both be set");
}

pub fn node(json: &Json, report: &mut Report) {
    path(json, "path", report);
    match json["mode"].as_i64() {
        None | Some(0..=0o777) => {}
        Some(0o1000..=0o7777) if report.spec >= 6 => {}
        Some(0o1000..=0o7777) => {
            report.warn("mode", "has setuid, setgid or sticky bits, which may be dropped; write 0644, not 644");
        }
        Some(_) => report.error("mode", "must be between 0 and 07777"),
    }
}

pub fn file(json: &Json, report: &mut Report) {
    node(json, report);
    report.require(json["overwrite"] != true || json["contents"]["source"].is_string(), "overwrite", "needs contents");
}

pub fn link(json: &Json, report: &mut Report) {
    node(json, report);
    required(json, "target", report);
}

pub fn unit(json: &Json, report: &mut Report) {
    let typed = |name: &str| name.rsplit_once('.').is_some_and(|(_, kind)| UNIT_TYPES.contains(&kind));
    report.require(text(json, "name").is_none_or(typed), "name", "must end in a unit type, such as .service");
    unit_syntax(json, report);
    let installable = |contents: &str| contents.lines().any(|line| line.trim() == "[Install]");
    if json["enabled"] == true && !text(json, "contents").is_none_or(installable) {
        report.warn("enabled", "does nothing, since the unit has no [Install] section");
    }
}

pub fn dropin(json: &Json, report: &mut Report) {
    report.require(text(json, "name").is_none_or(|name| name.ends_with(".conf")), "name", "must end in .conf");
    unit_syntax(json, report);
}

fn unit_syntax(json: &Json, report: &mut Report) {
    let (mut in_section, mut continued) = (false, false);
    for (index, whole) in text(json, "contents").unwrap_or_default().lines().enumerate() {
        let line = whole.trim();
        let problem = if whole.len() > UNIT_LINE_LIMIT {
            Some("is too long")
        } else if continued || line.is_empty() || line.starts_with(['#', ';']) {
            None
        } else if line.starts_with('[') {
            in_section = true;
            (line.find(']') != Some(line.len() - 1)).then_some("is a malformed section heading")
        } else {
            (in_section && !line.contains('=')).then_some("is neither a section nor a setting")
        };
        if let Some(problem) = problem {
            return report.error("contents", &format!("line {} {problem}", index + 1));
        }
        continued = whole.ends_with('\\');
    }
}
