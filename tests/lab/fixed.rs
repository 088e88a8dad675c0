//! Edits that no cluster survives are refused, even as the first edit to one that the released kprov made.

use crate::released::cluster;
use crate::support::*;

const MODULE: &str = "module.cluster.module.kubernetes";

/// Plans with an argument of the module set, in place of any that it has.
fn plan_with(lab: &Lab, setting: &str, flags: &[&str]) -> Run {
    lab.write("edit_override.tf", format!("module \"cluster\" {{\n{setting}\n}}"));
    lab.run(&[&["plan", "-refresh=false", "-full"], flags].concat())
}

/// The inputs of `kprov/local` that say they are fixed.
fn fixed_inputs() -> BTreeSet<String> {
    let files =
        ["platforms/local/main.tf", "shared/cluster_variables.tf"].map(|name| checkout().join("templates").join(name));
    let blocks = files.iter().flat_map(|path| kprov_lang::parse_file("a.tf", &fs::read(path).unwrap()).unwrap().blocks);
    let is_fixed =
        |argument: &kprov_lang::Attribute| &*argument.name == "change" && argument.expr.span().text() == "\"fixed\"";
    blocks.filter(|block| block.body.attributes.iter().any(is_fixed)).map(|block| block.labels[0].to_string()).collect()
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn each_fixed_input_is_refused_with_what_to_do_instead() {
    let (lab, mut untried) = (Lab::new(cluster("local")), fixed_inputs());
    for (input, value, remedy) in [
        ("name", "\"other\"", "use a `moved` block"),
        ("domain", "\"other.test\"", "a new `fqdn` one at a time"),
        ("network_cidr", "\"10.99.0.0/24\"", "destroy the lab"),
        ("pod_cidr", "\"10.200.0.0/16\"", "make a new cluster"),
        ("service_cidr", "\"10.100.0.0/16\"", "cluster DNS included"),
        ("node_prefix_length", "25", "its share of pod_cidr"),
        ("cluster_domain", "\"other.local\"", "resolve names under it"),
        ("pod_network", "\"flannel\"", "attached to the present network"),
        ("pod_network", "\"none\"", "attached to the present network"),
        ("qualified_node_names", "true", "rename every Node"),
        ("container_runtime", "\"delivered\"", "belong to the present runtime"),
    ] {
        let run = plan_with(&lab, &format!("{input} = {value}"), &[]).fails().never_says("cycle");
        run.says(&format!("{input} cannot change from")).says(remedy).says("edit_override.tf:2");
        untried.remove(input);
    }
    plan_with(&lab, "control_plane = \"kubeadm\"", &[]).fails().says("cannot be switched");

    lab.write("ca.tf", self_signed_ca("ECDSA", "87600", "own"));
    let own = "certificate_authorities = { etcd = { cert_pem = tls_self_signed_cert.ca.cert_pem, key_pem = tls_private_key.ca.private_key_pem } }";
    plan_with(&lab, own, &[]).fails().says("kprov rotate");
    assert_eq!(Vec::from_iter(untried), ["certificate_authorities", "control_plane"]);
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn flags_that_say_where_data_identity_and_keys_are_stay_as_they_are() {
    let lab = Lab::new(cluster("local"));
    let flag = |program: &str, flag: &str| format!("extra_flags = {{ {program} = {{ {flag} }} }}");
    let unencrypted = flag("kube-apiserver", "encryption-provider-config = null");
    for (setting, name) in [
        (flag("etcd", "data-dir = \"/var/lib/other\""), "extra_flags.etcd.data-dir"),
        (flag("etcd", "data-dir = null"), "extra_flags.etcd.data-dir"),
        (flag("etcd", "force-new-cluster = true"), "extra_flags.etcd.force-new-cluster"),
        (flag("kube-apiserver", "etcd_prefix = \"/other\""), "extra_flags.kube-apiserver.etcd-prefix"),
        (flag("kube-apiserver", "etcd-servers = \"https://a.test\""), "extra_flags.kube-apiserver.etcd-servers"),
        (unencrypted, "extra_flags.kube-apiserver.encryption-provider-config"),
        (flag("kubelet", "hostname-override = \"w1\""), "extra_flags.kubelet.hostname-override"),
        (flag("kubelet", "root-dir = \"/data\""), "extra_flags.kubelet.root-dir"),
        ("kubelet_config = { clusterDNS = [\"192.0.2.1\"] }".into(), "kubelet_config.clusterDNS"),
        ("kubelet_config = { authentication = {} }".into(), "kubelet_config.authentication.x509.clientCAFile"),
        ("kubelet_config = { cgroupDriver = \"cgroupfs\" }".into(), "kubelet_config.cgroupDriver"),
    ] {
        plan_with(&lab, &setting, &[]).fails().says(&format!("-waive=fixed-setting:old/{name},"));
    }
    plan_with(&lab, &flag("etcd", "data-dir = \"/var/lib/etcd\""), &[]).ok();
    let waiver = "-waive=fixed-setting:old/extra_flags.kubelet.root-dir";
    plan_with(&lab, &flag("kubelet", "root-dir = \"/data\""), &[waiver]).ok();
    plan_with(&lab, "pod_cidr = \"10.244.0.1/14\"\ndomain = \"OLD.test.\"", &[]).ok();

    // For a new cluster only the reserved ones are refused, and a file has to come from somewhere.
    lab.remove("kprov.state");
    plan_with(&lab, &flag("kubelet", "root-dir = \"/data\""), &[]).ok();
    plan_with(&lab, &flag("etcd", "data-dir = \"/data\""), &[]).fails().says("mount that at /var/lib/etcd");
    let flags = [("kubelet", "image-credential-provider-config"), ("kube-apiserver", "authentication-config")];
    for (program, name) in flags {
        let run = plan_with(&lab, &flag(program, &format!("{name} = \"/etc/absent.yaml\"")), &[]);
        run.fails().says("unmet-need").says("/etc/absent.yaml on cp1");
    }
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn an_unknown_or_secret_input_neither_hides_a_change_nor_fails_the_plan() {
    let lab = Lab::new(cluster("local"));
    lab.write("late.tf", "resource \"terraform_data\" \"late\" { input = \"10.100.0.0/16\" }");
    let late = "terraform_data.late.output";
    let unrelated =
        format!("kubelet_config = {{ podCIDR = {late} }}\nextra_flags = {{ kubelet = {{ resolv-conf = {late} }} }}");
    plan_with(&lab, &unrelated, &[]).ok();
    let run = plan_with(&lab, &format!("{unrelated}\ncluster_domain = \"other.local\""), &[]).fails();
    run.says("cluster_domain cannot change");
    plan_with(&lab, &format!("service_cidr = {late}"), &[]).fails().says("known only during apply");

    for flags in
        ["{ etcd = { log-level = sensitive(\"warning\") } }", "sensitive({ etcd = { log-level = \"warning\" } })"]
    {
        plan_with(&lab, &format!("extra_flags = {flags}"), &[]).ok().never_says("=warning");
    }
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn a_cluster_keeps_the_flag_that_says_where_its_data_is() {
    for (own, program, flag, value) in [
        ("--data-dir=/var/lib/etcd", "etcd", "data-dir", "/var/lib/other"),
        ("--etcd-servers=https://127.0.0.1:2379", "kube-apiserver", "etcd-servers", "https://127.0.0.1:12379"),
    ] {
        let lab = Lab::new(cluster("local"));
        lab.write("kprov.state", lab.read("kprov.state").replace(own, &format!("--{flag}={value}")));
        plan_with(&lab, &format!("extra_flags = {{ {program} = {{ {flag} = {value:?} }} }}"), &[]).ok();
        plan_with(&lab, "", &[]).fails().says(&format!("{flag} cannot change from {value:?}"));
    }
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn a_setting_that_would_be_ignored_or_cut_nodes_off_is_refused() {
    let lab = Lab::new(cluster("local"));
    for (setting, remedy) in [
        ("kubelet_config = { registerWithTaints = [] }", "each node's `taints`"),
        ("extra_flags = { kubelet = { node-labels = \"a=b\" } }", "each node's `labels`"),
        ("extra_flags = { kube-apiserver = { authorization-mode = \"Node\" } }", "both Node and RBAC"),
        ("extra_flags = { kube-apiserver = { authorization-mode = null } }", "both Node and RBAC"),
        ("extra_flags = { kube-controller-manager = { controllers = \"tokencleaner\" } }", "Start the list with"),
        ("extra_flags = { kube-apiserver = { bind-address = \"127.0.0.1\" } }", "listen on every address"),
        ("extra_flags = { kube-apiserver = { advertise-address = \"192.0.2.1\" } }", "its node's `address`"),
        ("kubelet_config = { evictionHard = { \"memory.availble\" = \"1Mi\" } }", "eviction signal"),
        ("api_name = \"w1.old.test\"", "w1.old.test, is also a node's"),
    ] {
        plan_with(&lab, setting, &[]).fails().says(remedy);
    }
    plan_with(&lab, "extra_flags = { kube-apiserver = { authorization-mode = \"RBAC,Node\" } }", &[]).ok();
}

/// A refresh drops the files that are gone from their hosts.
#[test]
#[ignore = "needs root; run tests/run"]
fn lost_files_are_not_taken_for_another_network_or_runtime() {
    let lab = Lab::new(cluster("hosts"));
    let [network, runtime] = ["cni_config", "containerd_config"].map(|name| format!("{MODULE}.host_file.{name}"));
    lab.run(&["state", "rm", &network, &runtime]).ok();
    plan_with(&lab, "", &[]).ok();
    plan_with(&lab, "pod_network = \"none\"", &[]).fails().says("cannot change from \"routed\"");
    plan_with(&lab, "container_runtime = \"system\"", &[]).fails().says("cannot change from \"delivered\"");
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn flannel_is_kept_though_its_add_on_has_left_state() {
    let lab = Lab::new(cluster("local"));
    for name in ["host_file.cni_config", "stable_index.pod_ranges"] {
        lab.run(&["state", "rm", &format!("{MODULE}.{name}")]).ok();
    }
    let need = "\"service kube-proxy.service on w1.old.test\"";
    let state = lab.read("kprov.state").replace(need, &format!("{need},\"flannel in old\""));
    lab.write("kprov.state", state.replace("--allocate-node-cidrs=false", "--allocate-node-cidrs=true"));
    plan_with(&lab, "pod_network = \"flannel\"", &[]).ok();
    plan_with(&lab, "", &[]).fails().says("cannot change from \"flannel\"");
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn running_nodes_keep_their_pod_ranges() {
    let (lab, ranges) = (Lab::new(cluster("local")), format!("{MODULE}.stable_index.pod_ranges"));
    // It comes first by name, and has the last range.
    let nodes = r#"nodes = { cp1 = { roles = ["etcd", "controller"] }, w1 = { roles = ["worker"] }, a = { roles = ["worker"] } }"#;
    plan_with(&lab, nodes, &[]).ok();
    plan_with(&lab, nodes, &[&format!("-replace={ranges}")]).fails().says("other pod ranges");
    lab.run(&["state", "rm", &ranges]).ok();
    plan_with(&lab, "", &[]).fails().says("lost the record of its nodes' pod ranges");
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn what_state_has_lost_is_not_made_anew() {
    let lab = Lab::new(cluster("local"));
    lab.run(&["state", "rm", &format!("{MODULE}.etcd_cluster.this")]).ok();
    plan_with(&lab, "", &[]).fails().says("lost the record of its etcd");
    drop(lab);
    for (name, error) in [
        ("ca", "lost the record of its key `etcd`"),
        ("service_account", "lost the record of its key `service-account`"),
    ] {
        let lab = Lab::new(cluster("local"));
        let [key, signer] = ["tls_private_key", "tls_signer"].map(|kind| format!("{MODULE}.{kind}.{name}"));
        lab.run(&["state", "rm", &key]).ok();
        plan_with(&lab, "", &[]).fails().says("kprov rotate");
        lab.run(&["state", "rm", &signer]).ok();
        plan_with(&lab, "", &[]).fails().says(error);
    }
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn a_destroy_with_a_target_leaves_the_cluster() {
    let lab = Lab::new(cluster("local"));
    let destroy = |target: &str| plan_with(&lab, "", &["-destroy", &format!("-target={target}")]);
    let worker = destroy("module.cluster.lab_machine.node[\"w1\"]").ok().says("drains and removes node w1");
    worker.never_says("cp1").never_says("etcd_cluster").never_says("kubernetes_manifests");
    destroy(&format!("{MODULE}.kubernetes_manifests.coredns")).ok().never_says("lab_machine");
    destroy("module.cluster.lab_machine.node[\"cp1\"]").fails().says("etcd-quorum");
    destroy(&format!("{MODULE}.tls_signer.ca")).fails().says("-waive=etcd-data-loss:old,");
    destroy("module.cluster").ok().says("etcd_cluster");
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_host_is_not_renamed_in_one_apply() {
    let lab = Lab::new(cluster("hosts"));
    lab.change("cp1", "c1");
    lab.run(&["plan", "-refresh=false", "-full"]).fails().says("The machine of c1 is still the node cp1");
}

#[test]
#[ignore = "needs root and the lab image; run tests/run"]
fn an_issuer_may_be_added_but_not_dropped() {
    let (lab, own) = (Lab::new(cluster("local")), "https://kubernetes.default.svc.cluster.local");
    let plan = |issuers: &[&str]| {
        let setting = format!("extra_flags = {{ kube-apiserver = {{ service-account-issuer = {issuers:?} }} }}");
        plan_with(&lab, &setting, &[])
    };
    plan(&["https://new.test", own]).ok().says("--service-account-issuer=https://new.test");
    plan(&["https://new.test"]).fails().says("list both, the new one first");

    let flag = format!("--service-account-issuer={own}");
    let both = format!("--service-account-issuer=https://new.test\\\" \\\"{flag}");
    lab.write("kprov.state", lab.read("kprov.state").replace(&flag, &both));
    plan(&["https://new.test", own]).ok();
    plan(&[own]).fails().says("cannot change from");
}
