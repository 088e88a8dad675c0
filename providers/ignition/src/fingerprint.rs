//! Whether a machine in service booted with the config that is wanted now, however either was written out.

use kprov_kit::digest;
use serde_json::Value as Json;

use super::data_url;

/// The drop-ins of `features` in `kprov/flatcar`, which its digest leaves out.
const FEATURES: [&str; 2] = [".network.d/00-kprov-dhcp-by-mac.conf", ".network.d/00-kprov-local-dns.conf"];

/// A SHA-256 that ignores the spec's version, the order of files and how their contents are encoded.
/// States hold these, so it can never change.
pub fn fingerprint(config: &Json) -> String {
    let mut config = config.clone();
    if let Some(header) = config.get_mut("ignition").and_then(Json::as_object_mut) {
        header.remove("version");
    }
    if let Some(Json::Array(files)) = config.pointer_mut("/storage/files") {
        files.sort_by_cached_key(|file| file["path"].to_string());
    }
    decode_contents(&mut config);
    config.sort_all_objects();
    digest::of_bytes(config.to_string().as_bytes())
}

fn decode_contents(node: &mut Json) {
    match node {
        Json::Array(items) => items.iter_mut().for_each(decode_contents),
        Json::Object(fields) => {
            fields.retain(|name, value| name != "compression" || *value != "");
            if let Some(bytes) = fields.get("source").and_then(Json::as_str).and_then(data_url::decode) {
                fields.insert("source".into(), digest::of_bytes(&bytes).into());
            }
            fields.values_mut().for_each(decode_contents);
        }
        _ => {}
    }
}

/// Whether a machine that has `config`, and perhaps a `recorded` digest, answers to the digest `wanted`.
///
/// Earlier releases recorded none, so the config itself is compared too. The cluster modules put the user's SSH keys
/// after kprov's own, and leave them out of the digest.
pub fn answers_to(wanted: &str, recorded: Option<&str>, config: &[u8]) -> bool {
    if recorded.map_or_else(|| digest::of_bytes(config) == wanted, |recorded| recorded == wanted) {
        return true;
    }
    let Ok(mut config) = serde_json::from_slice::<Json>(config) else { return false };
    if let Some(Json::Array(files)) = config.pointer_mut("/storage/files") {
        files.retain(|file| !file["path"].as_str().is_some_and(|path| FEATURES.iter().any(|end| path.ends_with(end))));
    }
    // Such a digest covers the keys, so it must change with them.
    if recorded == Some(&fingerprint(&config)) {
        return false;
    }
    while fingerprint(&config) != wanted {
        if !drop_last_key(&mut config) {
            return false;
        }
    }
    true
}

fn drop_last_key(config: &mut Json) -> bool {
    let users = config.pointer_mut("/passwd/users").and_then(Json::as_array_mut);
    let core = users.into_iter().flatten().find(|user| user["name"] == "core");
    let keys = core.and_then(|core| core.get_mut("sshAuthorizedKeys")?.as_array_mut());
    keys.filter(|keys| keys.len() > 1).and_then(Vec::pop).is_some()
}
