//! A new `kprov/hosts` cluster on machines that have no DNS names, with one controller's address for the API.

use crate::support::*;

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn a_cluster_with_no_names_comes_up_grows_and_keeps_the_controller_that_has_the_apis_address() {
    let lab = Lab::cluster(Project::new(&format!(
        r#"
        module "cluster" {{
          source             = "kprov/hosts"
          name               = "bare"
          kubernetes_version = "{KUBERNETES}"
          api_name           = "10.77.0.11"
          container_runtime  = "system"
          ssh                = {{ user = "core", private_key = file("key") }}
          nodes = {{
            cp1 = {{ roles = ["etcd", "controller"], address = "10.77.0.11" }}
            w1  = {{ roles = ["worker"], address = "10.77.0.12", node_name = "w1.elsewhere.example" }}
          }}
          {CONTAINER_SETTINGS}
        }}
        {}"#,
        cluster::KUBECONFIG
    )));
    lab.add_network("lab.test", "10.77.0.0/24");
    make_key(&lab, "key", "-t ed25519");
    for (name, number) in [("cp1", 11), ("w1", 12), ("cp2", 13)] {
        boot(&lab, name, number);
    }
    lab.converge();
    lab.assert_service_reachable("cp1", "w1.elsewhere.example");

    lab.change("nodes = {", "nodes = {\ncp2 = { roles = [\"etcd\", \"controller\"], address = \"10.77.0.13\" }")
        .converge();
    lab.assert_healthy();
    assert!(lab.etcdctl("cp1", "member list").contains("https://10.77.0.13:2380"));

    let written = lab.read("main.tf");
    for (from, to, refusal) in [
        ("cp1 =", "# cp1 =", "is the API's address"),
        ("api_name ", "domain = \"lab.test\"\napi_name ", "domain cannot change from unset"),
        ("w1.elsewhere", "w1.nearby", "nodes.w1.node_name cannot change"),
        (", node_name = \"w1.elsewhere.example\"", "", "nodes.w1.node_name cannot change"),
    ] {
        lab.change(from, to).plan_fails().says(refusal);
        lab.write("main.tf", &written);
    }
}
