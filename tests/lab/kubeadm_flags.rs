//! What the real kubeadm makes of a flag that repeats.

use crate::support::*;

#[test]
#[ignore = "needs root and kubeadm; run tests/run"]
fn the_first_issuer_stays_first_though_kubeadm_sorts_flags() {
    let _network = isolate();
    let settings = r#"control_plane = "kubeadm"
        binaries          = { directory = "bin" }
        container_runtime = "system"
        cni_plugins       = "system"
        nodes             = { cp1 = { roles = ["etcd", "controller"], address = "192.0.2.1" } }
        extra_flags       = { kube-apiserver = { service-account-issuer = ["https://z.test", "https://a.test"] } }"#;
    let project = Project::new(&cluster_call("hosts", "c", "example.test", settings));
    let programs = "etcd etcdctl etcdutl kubeadm kubectl kubelet kube-proxy";
    programs.split(' ').for_each(|program| project.write(&format!("bin/{program}"), program));
    project.run(&["plan", "-out=saved"]).ok();
    let plan = project.run(&["show", "-json", "-show-sensitive", "saved"]).ok().json();
    let mut objects = plan["resource_changes"].as_array().unwrap().iter().map(|it| &it["change"]["after"]);
    let config = objects.find(|it| it["path"] == "/etc/kubernetes/kubeadm/kube-apiserver.yaml").unwrap();
    project
        .write("config.yaml", config["content"].as_str().unwrap().replace("/run/kprov/kube-apiserver/patches", "bin"));

    let mut kubeadm = Command::new(cached_binary("kubeadm", KUBERNETES));
    kubeadm.args("init phase control-plane apiserver --dry-run --config config.yaml".split(' '));
    Run::from(kubeadm.env("KUBEADM_INIT_DRYRUN_DIR", project.path("out")).current_dir(project.dir()).output().unwrap())
        .ok();
    let pod = project.read("out/kube-apiserver.yaml").replace('_', "-");
    let issuers: Vec<_> =
        pod.lines().filter_map(|line| line.trim().strip_prefix("- --service-account-issuer=")).collect();
    assert_eq!(issuers, ["https://z.test", "https://a.test"]);
}
