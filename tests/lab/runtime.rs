//! The container runtime of a cluster, on one machine that runs nothing else of the cluster.

use crate::support::*;

const TARGET: &str = "-target=module.cluster.host_service.containerd";
const RESTART: &str = "restarts containerd.service on one.lab.test";

/// The host is in no rollout, or a restart would bring in the node's gates and all that they need.
fn apply(lab: &Lab, settings: &str) -> Run {
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let main_tf = format!(
        r#"module "cluster" {{
          source             = "kprov/kubernetes"
          name               = "c"
          domain             = "lab.test"
          api_name           = "c-api.lab.test"
          etcd_name          = "c-etcd.lab.test"
          kubernetes_version = "1.34.3"
          hosts              = {{ one = local.one }}
          addresses          = {{ one = "10.77.0.2" }}
          nodes = {{
            one = {{ fqdn = "one.lab.test", roles = ["etcd", "controller"], arch = "{arch}", labels = {{}}, taints = [], rollout = null }}
          }}
          {settings}
        }}"#
    );
    lab.write("main.tf", main_tf);
    lab.try_apply(&[TARGET])
}

/// What the containerd that runs now logged of its CRI settings when it started.
fn running_with(lab: &Lab) -> Run {
    let script = r#"journalctl --sync; id=$(systemctl show -p InvocationID --value containerd)
        journalctl -o cat _SYSTEMD_INVOCATION_ID="$id" | grep 'Start cri plugin with config'"#;
    lab.on("one", script).ok()
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn the_systems_containerd_takes_the_clusters_settings_and_gives_them_back() {
    let lab = one_host("");
    let system = |more: &str| {
        let own = "container_runtime = \"system\"\ncni_plugins = \"system\"\nversions = { etcd = \"3.5.16\" }";
        apply(&lab, &format!("{own}\n{more}"))
    };
    system("").ok();
    running_with(&lab).says("SandboxImage:localhost/pause:lab ");

    let settings =
        "images = { pause = \"r.lab.test/pause:1\" }\ncontainerd_settings = { max_concurrent_downloads = 6 }";
    system(settings).ok().says(RESTART);
    let adjusted = || {
        let log = running_with(&lab).says("SandboxImage:r.lab.test/pause:1 ").says("MaxConcurrentDownloads:6 ");
        log.says("RestrictOOMScoreAdj:true").says("SystemdCgroup:true")
    };
    adjusted();
    let modes = "grep Umask /proc/$(systemctl show --value -p MainPID containerd)/status; stat -c %a /run/kprov/*.toml";
    assert_eq!(lab.on("one", modes).ok().stdout, "Umask:\t0022\n600\n");
    system(settings).ok().says("No changes.");

    // What this containerd lacks or can't read changes nothing, at its next start either.
    system("containerd_settings = { use_local_image_pull = true }").fails().says("no setting use_local_image_pull");
    system("containerd_settings = { max_concurrent_downloads = \"six\" }").fails().says("six");
    lab.on("one", "rm /run/kprov/containerd.toml; systemctl restart containerd").ok();
    adjusted();

    system("").ok().says(RESTART);
    running_with(&lab).says("SandboxImage:localhost/pause:lab ").says("MaxConcurrentDownloads:3 ");
    lab.on("one", "systemctl cat containerd").ok().never_says("system-containerd");

    system(settings).ok();
    lab.destroy();
    lab.on("one", "systemctl cat containerd; find /etc/kubernetes /opt -type f").ok().never_says("system-containerd");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn the_containerd_that_a_new_node_already_runs_gets_the_proxy() {
    let lab = one_host("");
    lab.on("one", "systemctl start containerd").ok();
    let own = "container_runtime = \"system\"\ncni_plugins = \"system\"\nversions = { etcd = \"3.5.16\" }";
    apply(&lab, &format!("{own}\nnode_config = {{ proxy = {{ https = \"http://proxy.lab.test:3128\" }} }}")).ok();
    let environment = "cat /proc/$(systemctl show --value -p MainPID containerd)/environ";
    lab.on("one", environment).ok().says("HTTPS_PROXY=http://proxy.lab.test:3128");
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn the_systems_containerd_takes_nested_settings_and_restarts_only_for_what_it_reads_once() {
    let lab = one_host("");
    lab.issue("ca", None, "");
    let system = |nested: &str, node_config: &str| {
        let own = "container_runtime = \"system\"\ncni_plugins = \"system\"\nversions = { etcd = \"3.5.16\" }";
        apply(&lab, &format!("{own}\ncontainerd_settings = {{ {nested} }}\nnode_config = {{ {node_config} }}"))
    };
    let nested = r#"cni = { max_conf_num = 2 }, containerd = {
        discard_unpacked_layers = true
        runtimes = { gpu = { runtime_type = "io.containerd.runc.v2", options = { BinaryName = "/opt/gpu" } } }
    }"#;
    let mirror = |host: &str| format!(r#"registry_mirrors = {{ "docker.io" = ["https://{host}"] }}"#);
    system(nested, &mirror("a.lab.test")).ok();
    let adjusted = || {
        let tables = ["NetworkPluginMaxConfNum:2", "DiscardUnpackedLayers:true", "ConfigPath:/etc/containerd/certs.d"];
        running_with(&lab).says_all(tables).says("BinaryName:/opt/gpu SystemdCgroup:true").says("DisableApparmor:true")
    };
    adjusted();
    system(nested, &mirror("b.lab.test")).ok().never_says(RESTART);
    let trusting = format!("{}, trusted_cas = [file(\"ca.crt\")]", mirror("b.lab.test"));
    system(nested, &trusting).ok().says(RESTART);
    system(nested, &trusting).ok().says("No changes.");
    system(nested, &mirror("b.lab.test")).ok().says(RESTART);

    system("cni = { use_internal_loopback = true }", "").fails().says("cni.use_internal_loopback");
    system(r#"containerd = { default_runtime_name = "kata" }"#, "").fails().says("runtime_type for the runtime kata");
    lab.on("one", "systemctl restart containerd").ok();
    adjusted();
}

#[test]
#[ignore = "needs root and the node image; run tests/run"]
fn new_programs_replace_running_ones_and_restart_containerd() {
    let lab = one_host("");
    // Each release is the image's own programs, and a file that says which it is.
    let pack = format!(
        r#"cd '{dir}'; image='{image}'; arch=$(dpkg --print-architecture)
        for n in 1 2; do
            mkdir -p bin/containerd/1.6.$n/$arch bin/cni-plugins/1.1.$n/$arch work/bin
            echo $n | tee work/release >work/bin/release
            tar -cf - -C "$image/usr" bin/containerd bin/containerd-shim-runc-v2 bin/ctr -C "$PWD/work" bin/release |
                gzip -1 >bin/containerd/1.6.$n/$arch/containerd
            tar -czf bin/cni-plugins/1.1.$n/$arch/cni-plugins -C "$image/usr/lib/cni" ./loopback -C "$PWD/work" ./release
        done
        cp "$image/usr/sbin/runc" bin/runc"#,
        dir = lab.dir().display(),
        image = cache_dir().join("lab/image").display(),
    );
    sh(&pack).ok();
    lab.on("one", "rm -r /usr/lib/systemd/system/containerd.service.d").ok();
    let deliver = |containerd: u8, cni: u8| {
        let versions = format!(r#"etcd = "3.5.16", containerd = "1.6.{containerd}", cni-plugins = "1.1.{cni}""#);
        let run = apply(&lab, &format!("binaries = {{ directory = \"bin\" }}\nversions = {{ {versions} }}")).ok();
        let found = r#"cat /opt/kprov/containerd/bin/release /opt/cni/bin/release
            readlink "/proc/$(systemctl show -p MainPID --value containerd)/exe""#;
        let expected = format!("{containerd}\n{cni}\n/opt/kprov/containerd/bin/containerd\n");
        assert_eq!(lab.on("one", found).ok().stdout, expected);
        run
    };
    deliver(1, 1);
    running_with(&lab).says("SandboxImage:registry.k8s.io/pause:").says("NetworkPluginBinDir:/opt/cni/bin ");
    deliver(2, 1).says(RESTART);
    deliver(2, 2).says(RESTART);
    lab.on("one", "ls -A /opt/kprov/containerd /opt/cni/bin").ok().never_says("unpacking");
}
