//! The network settings of `kprov/flatcar`, read by systemd-networkd and systemd-resolved.

use crate::support::*;

/// As on Flatcar, an interface that no other unit claims gets DHCP, with systemd's own client ID.
const DEFAULT_UNIT: &str = "[Match]\nName=eth*\n\n[Network]\nDHCP=yes\n\n[DHCP]\nUseDomains=true\n";

fn decode(url: &str) -> Vec<u8> {
    let (kind, data) = url.split_once(',').unwrap();
    if kind.ends_with(";base64") {
        return BASE64_STANDARD.decode(data).unwrap();
    }
    let mut parts = data.split('%');
    let first = parts.next().unwrap().bytes();
    let unescape = |part: &str| [&[u8::from_str_radix(&part[..2], 16).unwrap()], &part.as_bytes()[2..]].concat();
    first.chain(parts.flat_map(unescape)).collect()
}

fn try_network(arguments: &str) -> String {
    let project = Project::new(&format!(
        r#"
module "os" {{
  source              = "kprov/flatcar"
  fqdn                = "w1.k8s.local"
  ssh_authorized_keys = []
  {arguments}
}}

output "ignition" {{ value = module.os.ignition }}
"#
    ));
    project.apply();
    project.write("units/zz-default.network", DEFAULT_UNIT);
    let config: Value = serde_json::from_str(&project.output("ignition")).unwrap();
    for file in config["storage"]["files"].as_array().unwrap() {
        let Some(name) = file["path"].as_str().unwrap().strip_prefix("/etc/systemd/network/") else { continue };
        project.write(&format!("units/{name}"), decode(file["contents"]["source"].as_str().unwrap()));
    }
    let (script, units) = (checkout().join("tests/metal/try-network"), project.path("units"));
    sh(&format!("{script:?} {units:?} cp1.k8s.local registry.example.com")).ok().stdout
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_node_gets_its_reservation_and_resolves_local_names_as_well_as_others() {
    let features = r#"features = ["dhcp-by-mac", "local-dns"]"#;
    let fixed = r#"network = { address = "10.9.0.50/24", dns = ["10.9.0.1"], search = ["example.com"] }"#;
    for (arguments, address, local) in [
        (String::new(), "10.9.0.100", ""),
        (features.into(), "10.9.0.21", "10.9.0.7"),
        (format!("{features}\n{fixed}"), "10.9.0.50", "10.9.0.7"),
    ] {
        let expected =
            format!("{address}/24\ncp1.k8s.local: {local}\nregistry.example.com: 10.9.0.7\nnameserver 10.9.0.1\n");
        assert_eq!(try_network(&arguments), expected, "{arguments}");
    }
}
