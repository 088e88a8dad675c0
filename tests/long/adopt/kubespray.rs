//! kubeadm, in the layout that Kubespray's roles give it. Kubespray itself does not run here.

use super::*;
use crate::support::kubeadm::{flags, kubelet_configuration, site};

/// A unit with its settings in the environment, and a CA and names of its own.
const ETCD_UNIT: &str = r#"
    mkdir -p /etc/ssl/etcd/ssl /var/lib/etcd; cd /etc/ssl/etcd/ssl
    openssl req -x509 -newkey rsa:2048 -nodes -keyout ca-key.pem -out ca.pem -days 36500 -subj /CN=etcd-ca
    for name in member-node1 node-node1; do
        openssl req -x509 -newkey rsa:2048 -nodes -keyout $name-key.pem -out $name.pem -subj /CN=etcd-$name \
            -CA ca.pem -CAkey ca-key.pem -addext basicConstraints=CA:FALSE \
            -addext subjectAltName=DNS:localhost,DNS:node1,DNS:etcd.kube-system.svc,IP:10.77.0.11,IP:127.0.0.1
    done
    for setting in NAME=etcd1 DATA_DIR=/var/lib/etcd PROXY=off QUOTA_BACKEND_BYTES=3000000000 \
        ADVERTISE_CLIENT_URLS=https://10.77.0.11:2379 LISTEN_CLIENT_URLS=https://10.77.0.11:2379,https://127.0.0.1:2379 \
        INITIAL_ADVERTISE_PEER_URLS=https://10.77.0.11:2380 LISTEN_PEER_URLS=https://10.77.0.11:2380 \
        INITIAL_CLUSTER=etcd1=https://10.77.0.11:2380 INITIAL_CLUSTER_STATE=new INITIAL_CLUSTER_TOKEN=k8s_etcd \
        ELECTION_TIMEOUT=5000 HEARTBEAT_INTERVAL=250; do
        echo ETCD_$setting
    done >/etc/etcd.env
    for side in '' PEER_; do
        printf "ETCD_$side%s\n" TRUSTED_CA_FILE=$PWD/ca.pem CERT_FILE=$PWD/member-node1.pem \
            KEY_FILE=$PWD/member-node1-key.pem CLIENT_CERT_AUTH=True
    done >>/etc/etcd.env
    printf '%s\n' '[Service]' Type=notify EnvironmentFile=/etc/etcd.env ExecStart=/usr/local/bin/etcd Restart=always \
        '[Install]' WantedBy=multi-user.target >/etc/systemd/system/etcd.service
    systemctl enable --now etcd"#;

/// The kubelet's unit is in /etc, and has its flags and its settings from files in /etc/kubernetes.
const KUBELET_UNIT: &str = r#"
    rm -r /usr/lib/systemd/system/kubelet.service*
    cd /etc/kubernetes
    { cat /var/lib/kubelet/config.yaml; echo "address: $address"; echo "kubeReserved: { memory: $reserved }"; } >kubelet-config.yaml
    echo "KUBELET_ARGS=--v=2 --max-pods=$pods --node-ip=$address --hostname-override=$name --config=$PWD/kubelet-config.yaml --kubeconfig=$PWD/kubelet.conf" >kubelet.env
    printf '%s\n' '[Service]' EnvironmentFile=/etc/kubernetes/kubelet.env 'ExecStart=/usr/bin/kubelet $KUBELET_ARGS' \
        Restart=always '[Install]' WantedBy=multi-user.target >/etc/systemd/system/kubelet.service
    systemctl daemon-reload; systemctl reenable kubelet; systemctl restart kubelet"#;

const ADMISSION: &str = "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\n\
    plugins:\n- name: EventRateLimit\n  path: limits/events.yaml\n";
const LIMITS: &str = "apiVersion: eventratelimit.admission.k8s.io/v1alpha1\nkind: Configuration\n\
    limits: [{ type: Server, qps: 500, burst: 1000 }]\n";

/// A worker reaches the API through a static pod on its own loopback.
fn add_local_proxy(lab: &Lab, worker: &str) {
    lab.put(worker, "/etc/nginx/upstream", "10.77.0.11");
    let relay = "exec nc -ll -p 6443 -e nc $(cat /etc/nginx/upstream) 6443";
    let container = json!({
        "name": "proxy", "image": BUSYBOX, "command": ["sh", "-c", relay],
        "volumeMounts": [{ "name": "config", "mountPath": "/etc/nginx" }],
    });
    let volumes = json!([{ "name": "config", "hostPath": { "path": "/etc/nginx" } }]);
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "nginx-proxy", "namespace": "kube-system" },
        "spec": { "hostNetwork": true, "containers": [container], "volumes": volumes },
    });
    lab.put(worker, "/etc/kubernetes/manifests/nginx-proxy.yml", &pod.to_string());
    lab.on(worker, "sed -i 's|server: .*|server: https://localhost:6443|' /etc/kubernetes/kubelet.conf").ok();
}

fn cluster() -> Lab {
    let lab = site();
    for (host, number) in [("node1", 11), ("node2", 12)] {
        lab.boot_for_kubeadm(host, number, host == "node1");
        lab.on(host, "mkdir -p /etc/kubernetes/ssl; ln -s /etc/kubernetes/ssl /etc/kubernetes/pki").ok();
    }
    lab.install("node1", "etcd", ETCD, "/usr/local/bin/etcd");
    lab.on("node1", ETCD_UNIT).ok();
    lab.put("node1", "/etc/kubernetes/admission/controls.yaml", ADMISSION);
    lab.put("node1", "/etc/kubernetes/admission/limits/events.yaml", LIMITS);
    let [ca, cert, key] = ["ca", "node-node1", "node-node1-key"].map(|name| format!("/etc/ssl/etcd/ssl/{name}.pem"));
    let arguments = flags(&[
        ("bind-address", "::"),
        ("enable-admission-plugins", "NodeRestriction,EventRateLimit"),
        ("admission-control-config-file", "/etc/kubernetes/controls.yaml"),
    ]);
    let volumes = json!([
        { "name": "a", "hostPath": "/etc/kubernetes/admission/controls.yaml", "mountPath": "/etc/kubernetes/controls.yaml" },
        { "name": "b", "hostPath": "/etc/kubernetes/admission/limits", "mountPath": "/etc/kubernetes/limits" },
    ]);
    let settings = json!({
        "certificatesDir": "/etc/kubernetes/ssl", "controlPlaneEndpoint": "10.77.0.11:6443", "clusterName": "cluster.local",
        "networking": { "podSubnet": "10.244.0.0/16", "serviceSubnet": "10.233.0.0/18" },
        "etcd": { "external": { "endpoints": ["https://10.77.0.11:2379"], "caFile": ca, "certFile": cert, "keyFile": key } },
        "apiServer": { "certSANs": ["localhost", "127.0.0.1"], "extraArgs": arguments, "extraVolumes": volumes },
    });
    let mut kubelet = kubelet_configuration();
    kubelet["clusterDNS"] = json!(["10.233.0.3"]);
    let dns = lab.kubeadm_init("node1", settings, kubelet);
    lab.kubeadm_join("node2", "10.77.0.11:6443", false);
    add_local_proxy(&lab, "node2");
    for (name, address, own) in
        [("node1", "10.77.0.11", "reserved=512Mi pods=50"), ("node2", "10.77.0.12", "reserved=256Mi pods=250")]
    {
        lab.on(name, &format!("name={name} address={address} {own}\n{KUBELET_UNIT}")).ok();
    }
    lab.finish_kubeadm(&dns.replace("  name: kube-dns", "  name: coredns").replace("10.233.0.10", "10.233.0.3"));
    start_workloads(&lab);
    lab
}

#[test]
#[ignore = "needs root and the lab image; run tests/run --long"]
fn kubesprays_layout_is_taken_over_and_a_backup_from_before_restores() {
    let lab = &cluster();
    let view = workloads_view(lab);
    adopt(lab, &["-name", "old"]).ok().says("nginx-proxy");

    lab.assert_healthy();
    back_up(lab);
    let members = member_ids(lab);
    lab.converge();
    assert_eq!((workloads_view(lab), member_ids(lab)), (view, members));
    lab.assert_healthy();
    lab.on("node1", "ps -wwo args= -C etcd").ok().says("/opt/kprov/bin/etcd").says("--quota-backend-bytes=3000000000");
    lab.on("node2", "cd /etc/kubernetes; cat kubelet.conf kubelet.yaml")
        .ok()
        .says("//127.0.0.1:6443")
        .says("256Mi")
        .says("\"maxPods\": 250");

    lab.boot_host("node3", 13);
    let node = "node3 = { roles = [\"worker\"], address = \"10.77.0.13\", pool = \"workers\" }";
    lab.change("  nodes = {\n", &format!("  nodes = {{\n{node}\n")).converge();
    lab.assert_service_reachable("node3", "node2");

    lab.run(&["rotate", "encryption-key", "-auto-approve", "-all-stages"]).ok();
    lab.write("identity", IDENTITY);
    lab.run(&["restore", "-force", "-auto-approve", "-identity", "identity", BACKUP]).ok();
    assert_early_secrets_work(lab);
    assert!(stored_secret(lab, "node1").starts_with("k8s:enc:secretbox:v1:kprov-"));
    lab.assert_no_changes();
}
