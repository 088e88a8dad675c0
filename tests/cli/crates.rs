//! The imports between crates that keep a rebuild small.

use crate::support::*;

#[test]
fn no_family_of_providers_depends_on_another_or_on_the_engine_or_templates() {
    let shared = ["contract", "ignition", "kit", "lang", "ssh", "state"];
    let folders = fs::read_dir(checkout().join("providers")).unwrap();
    let manifests = folders.filter_map(|folder| fs::read_to_string(folder.unwrap().path().join("Cargo.toml")).ok());
    let manifests: Vec<_> = manifests.collect();
    assert!(manifests.len() >= 10);
    for manifest in manifests {
        for used in manifest.lines().filter_map(|line| line.strip_prefix("kprov-")?.split(['.', ' ']).next()) {
            assert!(shared.contains(&used), "kprov-{used} in {manifest}");
        }
    }
}
