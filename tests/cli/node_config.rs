//! `node_config` and nested `containerd_settings`, seen in plans.

use crate::cluster_inputs::{NODES, cluster};
use crate::support::*;

const PROXY: &str = r#"proxy = { https = "http://proxy.example.com:3128" }"#;

fn configured(settings: &str) -> Project {
    cluster(NODES, &format!("node_config = {{\n{settings}\n}}"))
}

/// The planned attributes of a block's instances, by key.
#[track_caller]
fn planned(project: &Project, block: &str) -> Value {
    project.run(&["plan", "-refresh=false", "-out=saved"]).ok();
    let plan = project.run(&["show", "-json", "-show-sensitive", "saved"]).ok().json();
    let changes = plan["resource_changes"].as_array().unwrap().iter();
    let own = changes.filter(|change| change["address"].as_str().unwrap().contains(&format!(".{block}[")));
    own.map(|change| (change["index"].as_str().unwrap().to_owned(), change["change"]["after"].clone())).collect()
}

#[test]
fn a_nodes_own_settings_add_to_the_clusters() {
    let nodes = r#"
        e1  = { roles = ["etcd"], address = "127.0.2.3", node_config = { sysctls = { "net.ipv4.ip_forward" = 0 } } }
        cp1 = { roles = ["controller"], address = "127.0.2.1" }
        w1  = { roles = ["worker"], address = "127.0.2.2", node_config = {
          sysctls = { "vm.swappiness" = 1 }, packages = ["nfs-common"], proxy = { no_proxy = ["git.example.com"] }
        } }"#;
    let shared = format!(
        r#"node_config = {{
          sysctls          = {{ "vm.swappiness" = 10, "vm.max_map_count" = 262144 }}
          packages         = ["open-iscsi"]
          registry_mirrors = {{ "docker.io" = ["https://mirror.example.com"] }}
          {PROXY}
        }}"#
    );
    let all = planned(&cluster(nodes, &shared), "host_settings.node");
    assert_eq!(all["w1"]["sysctls"], json!({ "vm.swappiness": "1", "vm.max_map_count": "262144" }));
    assert_eq!(all["cp1"]["sysctls"]["vm.swappiness"], "10");
    assert_eq!(all["w1"]["packages"], json!(["open-iscsi", "nfs-common"]));
    assert_eq!(all["w1"]["proxy"]["https"], "http://proxy.example.com:3128");
    assert_eq!(all["w1"]["proxy"]["no_proxy"], json!(["git.example.com"]));
    assert_eq!(all["w1"]["proxy"]["services"], json!(["containerd.service"]));
    assert_eq!((&all["e1"]["proxy"]["services"], &all["e1"]["registry_mirrors"]), (&json!([]), &json!({})));
}

#[test]
fn a_pools_settings_come_between_the_clusters_and_a_nodes() {
    let own = r#"["worker"], pool = "web", node_config = { sysctls = { "vm.c" = 3 } }"#;
    let settings = r#"
        node_config = { sysctls = { "vm.a" = 1, "vm.b" = 1, "vm.c" = 1 } }
        pools       = { web = { node_config = { sysctls = { "vm.b" = 2, "vm.c" = 2 } } } }"#;
    let project = cluster(&NODES.replace(r#"["worker"]"#, own), settings);
    let all = planned(&project, "host_settings.node");
    assert_eq!(all["w1"]["sysctls"], json!({ "vm.a": "1", "vm.b": "2", "vm.c": "3" }));
    assert_eq!(all["cp1"]["sysctls"]["vm.c"], "1");
    project.change(r#""vm.b" = 2"#, r#""kernel.panic" = 2"#);
    project.plan_fails().says(r#"pools.web.node_config.sysctls["kernel.panic"] must be 10"#).says("pools       = {");
}

#[test]
fn the_proxys_exceptions_cover_the_cluster_and_stay_when_it_grows() {
    let exceptions = |nodes: &str| {
        planned(&cluster(nodes, &format!("node_config = {{ {PROXY} }}")), "host_settings.node")["w1"]["proxy_exceptions"]
            .clone()
    };
    let before = exceptions(NODES);
    let wanted = "localhost 127.0.0.0/8 169.254.169.254 .svc .cluster.local 10.244.0.0/14 10.96.0.0/16 \
                  c-api.example.test .example.test 127.0.2.0/24 w1";
    wanted.split(' ').for_each(|entry| assert!(before.as_array().unwrap().contains(&json!(entry)), "{before}"));
    assert_eq!(exceptions(&format!("{NODES}\nw2 = {{ roles = [\"worker\"], address = \"127.0.2.9\" }}")), before);
}

#[test]
fn an_api_server_gets_the_proxy_only_for_an_issuer_beyond_it() {
    let proxy_of_cp1 = |more: &str| {
        let settings = format!(
            r#"oidc        = {{ issuer_url = "https://id.example.com", client_id = "k" }}
            node_config = {{ proxy = {{ https = "http://proxy.example.com:3128"{more} }} }}"#
        );
        planned(&cluster(NODES, &settings), "host_settings.node")["cp1"]["proxy"].clone()
    };
    let proxy = proxy_of_cp1("");
    assert_eq!(proxy["services"], json!(["containerd.service", "kube-apiserver.service"]));
    assert_eq!(proxy["no_proxy"], json!([".example.test", "127.0.2.0/24"]));
    assert_eq!(proxy_of_cp1(r#", no_proxy = ["example.com"]"#)["services"], json!(["containerd.service"]));
}

#[test]
fn no_plan_shows_a_secret() {
    let settings = r#"{
        files = {
          "/etc/private" = { content = "sesame-of-mode", mode = "0600", restarts = ["chrony"] }
          "/etc/marked"  = { content = sensitive("sesame-of-mark") }
        }
        registry_credentials = { "docker.io" = { username = "me", password = "sesame-of-hub" } }
        proxy                = { https = "http://me:sesame-of-proxy@proxy.example.com:3128" }
      }"#;
    for value in [settings.to_owned(), format!("sensitive({settings})")] {
        let project = cluster(NODES, &format!("node_config = {value}"));
        project.run(&["plan", "-out=saved"]).ok().says("restarts chrony.service on cp1, w1").never_says("sesame");
        for form in ["-full", "-json", "-markdown"] {
            project.run(&["show", form, "saved"]).ok().says("chrony").never_says("sesame");
        }
    }
}

#[test]
fn settings_may_come_from_the_same_apply() {
    let project = configured(
        r#"trusted_cas          = [tls_self_signed_cert.ca.cert_pem]
        files                = { "/etc/token" = { content = random_password.it.result } }
        registry_credentials = { "ghcr.io" = { username = "me", password = random_password.it.result } }
        proxy                = { https = "http://me:${random_password.it.result}@proxy.example.com" }"#,
    );
    let password = r#"resource "random_password" "it" { length = 20 }"#;
    project.write("made.tf", self_signed_ca("ED25519", "1", "corp") + password);
    project.plan().says("/etc/token");
}

#[test]
fn bad_settings_are_refused_where_they_are_written() {
    let file = |path: &str| format!(r#"files = {{ {path:?} = {{ content = "x" }} }}"#);
    let motd = |more: &str| format!(r#"files = {{ "/etc/motd" = {{ {more} }} }}"#);
    let project = configured("").with("junk.crt", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    project.issue("ca", None, "");
    project.issue("leaf", Some("ca"), "-addext basicConstraints=CA:FALSE");
    let blank = project.read("main.tf");
    for (settings, problem) in [
        (&*file("/etc/kubernetes/kubelet.yaml"), "is in /etc/kubernetes"),
        (&file("/opt/kprov/bin/new"), "is in /opt/kprov"),
        (&file("/etc/systemd/system/kubelet.service"), "put a drop-in"),
        (&file("/etc//kubernetes/kubelet.yaml"), "not a plain absolute path"),
        (&file("/etc/x/../kubernetes/kubelet.yaml"), "not a plain absolute path"),
        (&file("/etc/systemd"), "is a folder"),
        (&file("/var/run/x"), "survives a reboot"),
        (&file("/tmp/x"), "a reboot may empty"),
        (&file("/root/.ssh/authorized_keys"), "kprov logs in with a key from it"),
        (&file("/proc/sys/vm/swappiness"), "use `sysctls`"),
        (r#"files = { "/etc/a" = { content = "" }, "/etc/a/b" = { content = "" } }"#, "is inside /etc/a"),
        (r#"files = { "/etc/systemd/system/kubelet.service.d/a.conf" = { content = "ExecStart=" } }"#, "the command"),
        (&motd(""), "exactly one of"),
        (&motd(r#"content_base64 = "sesame?", mode = "0600""#), "is not Base64"),
        (&motd(r#"content = "", mode = "rw""#), "not an octal mode"),
        (&motd(r#"content = file("ca.key"), mode = "0644""#), "lets everyone read it"),
        (&motd(r#"content = "", restarts = ["reboot.target"]"#), "not a unit that can be restarted"),
        (r#"files = { "/etc/motd" = null }"#, "files holds a null"),
        (r#"sysctls = { "net.ipv4.ip_forward" = 0 }"#, "must be 1"),
        (r#"sysctls = { "net/ipv4/ip_forward" = 0 }"#, "write it with dots"),
        (r#"sysctls = { "net.netfilter.nf_conntrack_max" = 9 }"#, "conntrack-max-per-core"),
        (r#"sysctls = { "vm.swappiness" = "1\nkernel.panic = 0" }"#, "not a value"),
        (r#"kernel_modules = ["a b"]"#, "not a module's name"),
        (r#"packages = ["--purge"]"#, "not a package's name"),
        (r#"packages = ["sudo-"]"#, "not a package's name"),
        (r#"packages = ["kubelet"]"#, "would clash"),
        (r#"trusted_cas = ["ca.crt"]"#, "not PEM text"),
        (r#"trusted_cas = [file("junk.crt")]"#, "is damaged"),
        (r#"trusted_cas = ["${file("ca.crt")}${file("ca.key")}"]"#, "trusted_cas[0] holds a private key"),
        (r#"trusted_cas = [file("ca.crt"), file("leaf.crt")]"#, "trusted_cas[1] holds a certificate that is not a CA"),
        (r#"registry_mirrors = { "https://docker.io" = ["https://m.example.com"] }"#, "not a registry's host"),
        (r#"registry_mirrors = { "docker.io" = ["m.example.com"] }"#, "not an http or https URL"),
        (r#"registry_mirrors = { "docker.io" = [] }"#, "is empty"),
        (r#"registry_mirrors = { "docker.io" = ["https://me:sesame@m.example.com"] }"#, "registry_credentials"),
        (r#"registry_credentials = { "ghcr.io" = { username = "me", password = "sesame\n" } }"#, "trimspace"),
        (r#"proxy = { https = "me:sesame@proxy.example.com:3128" }"#, "not the URL of a proxy"),
        (r#"proxy = { https = "http://me:sesame/x@proxy.example.com" }"#, "urlencode"),
        (r#"proxy = { https = "http://me:sesame'@proxy.example.com" }"#, "urlencode"),
        (r#"proxy = { https = "http://proxy.example.com", no_proxy = ["a,b"] }"#, "no host, domain or range"),
        ("proxy = {}", "has no URL"),
    ] {
        project.write("main.tf", blank.replace("node_config = {\n", &format!("node_config = {{\n{settings}")));
        let refusal = project.plan_fails().says("bad-node-config").says(problem).says("node_config = {");
        refusal.never_says("sesame").never_says("PRIVATE KEY");
    }

    let own = NODES.replace(r#"["worker"]"#, &format!(r#"["worker"], node_config = {{ {} }}"#, file("/opt/kprov/x")));
    let refusal = cluster(&own, "node_config = {}").plan_fails().says(r#"nodes.w1.node_config.files["/opt/kprov/x"]"#);
    assert_eq!(refusal.says("nodes = {").text().matches("error[").count(), 1);

    let keys = format!("node_config = {{ {} }}", file("/home/ops/.ssh/authorized_keys"));
    cluster(NODES, &keys).plan();
    let as_ops = NODES.replace(r#"["worker"]"#, r#"["worker"], ssh_user = "ops""#);
    cluster(&as_ops, &keys).plan_fails().says("kprov logs in with a key from it");
    let roots = format!(r#"ssh_user = "ops", node_config = {{ {} }}"#, file("/root/.ssh/authorized_keys"));
    cluster(&as_ops.replace(r#"ssh_user = "ops""#, &roots), "").plan();

    let unknown = NODES.replace(r#"["worker"]"#, r#"["worker"], ssh_user = terraform_data.user.id"#);
    let project = cluster(&unknown, &format!("node_config = {{ {} }}", file("/etc/kubernetes/x")));
    project.write("user.tf", r#"resource "terraform_data" "user" {}"#);
    project.plan_fails().says("is in /etc/kubernetes");
}

#[test]
fn flatcar_takes_no_package_and_no_file_in_usr() {
    for (settings, problem) in [
        (r#"packages = ["open-iscsi"]"#, "the nodes run Flatcar"),
        (r#"files = { "/usr/local/bin/x" = { content = "" } }"#, "read-only on Flatcar"),
    ] {
        let project = Project::copy_of("examples/metal").env("TF_VAR_tsig_secret", "c2VjcmV0");
        project.change("\"kprov/metal\"", &format!("\"kprov/metal\"\nnode_config = {{ {settings} }}"));
        project.plan_fails().says(problem).says("node_config = {");
    }
}

fn delivering(containerd: &str, settings: &str) -> Project {
    let project = cluster(NODES, &format!("versions = {{ containerd = {containerd:?} }}\n{settings}"));
    project.change(r#"container_runtime  = "system""#, "");
    project.with("bin/containerd", "containerd").with("bin/runc", "runc")
}

#[test]
fn nested_containerd_settings_go_where_each_release_wants_them() {
    let settings = r#"
        containerd_settings = { containerd = {
          discard_unpacked_layers = true
          runtimes = { "gpu.1" = { runtime_type = "io.containerd.runc.v2", options = { BinaryName = "/opt/gpu" } } }
        } }
        node_config = { registry_credentials = { "docker.io" = { username = "me", password = "a\"b" } } }"#;
    let (cri, images, runtime) = ("grpc.v1.cri\"", "cri.v1.images\"", "cri.v1.runtime\"");
    for (version, layers, images, runtime) in
        [("1.7.28", &*format!("{cri}.containerd"), cri, cri), ("2.2.10", images, images, runtime)]
    {
        let file = planned(&delivering(version, settings), "host_file.containerd_config")["w1"].clone();
        let text = file["content"].as_str().unwrap();
        for table in [
            format!("{layers}]\ndiscard_unpacked_layers = true\n"),
            format!(
                "{runtime}.containerd.runtimes.\"gpu.1\".options]\nBinaryName = \"/opt/gpu\"\nSystemdCgroup = true\n"
            ),
            format!(
                "{images}.registry.configs.\"registry-1.docker.io\".auth]\nusername = \"me\"\npassword = \"a\\\"b\"\n"
            ),
        ] {
            assert!(text.contains(&table), "{version} lacks {table} in:\n{text}");
        }
        assert_eq!(file["mode"], "0600");
    }
}

#[test]
fn containerd_settings_that_would_be_ignored_or_stop_pods_are_refused() {
    for (settings, problem) in [
        (r#"containerd = { snapshoter = "native" }"#, "did you mean `containerd.snapshotter`"),
        ("containerd = { no_pivot = true }", "would ignore containerd.no_pivot"),
        ("containerd = { runtimes = { runc = { options = { SystemdCgroup = false } } } }", "must be true"),
        (r#"containerd = { default_runtime_name = "kata" }"#, "needs containerd.runtimes.kata.runtime_type"),
        (r#"cni = { conf_dir = "/etc/other" }"#, "must stay /etc/cni/net.d"),
        (r#"registry = { mirrors = { "docker.io" = { endpoint = ["https://m.example.com"] } } }"#, "registry_mirrors"),
        ("cni = { max_conf_num = [{ a = 1 }] }", "must be a string"),
    ] {
        let project = delivering("2.2.10", &format!("containerd_settings = {{ {settings} }}"));
        project.plan_fails().says(problem).says("containerd_settings = {");
    }
}
