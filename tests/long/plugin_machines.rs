//! `kprov/hosts` on machines that come and go with a real plugin's resources.

use kprov_lab::{Machine, MachineSpec};

use crate::day_two_writer::Writer;
use crate::support::*;

const NAMES: [&str; 3] = ["cp1", "cp2", "cp3"];

/// The `time` plugin's resource stands for a virtual machine: `triggers` replace it, and a duration changes in place.
const CLUSTER: &str = r#"
terraform { plugins = ["time"] }

variable "kubernetes_version" {}

resource "lab_network" "this" {
  name     = "own"
  domain   = "own.test"
  cidr     = "10.77.0.0/24"
  api_name = "own-api.own.test"
}

resource "time_sleep" "vm" {
  for_each = { cp1 = 11, cp2 = 12, cp3 = 13 }

  create_duration = "1ms"
  triggers        = { network = lab_network.this.id, name = each.key, address = "10.77.0.${each.value}" }

  provisioner "local-exec" {
    command = "curl -sf --noproxy '*' http://127.0.0.1:5000/make/${self.triggers.name}/${self.triggers.address}"
  }
  provisioner "local-exec" {
    when    = destroy
    command = "curl -sf --noproxy '*' http://127.0.0.1:5000/delete/${self.triggers.name}/${self.triggers.address}"
  }
}

module "cluster" {
  source             = "kprov/hosts"
  name               = "own"
  domain             = "own.test"
  kubernetes_version = var.kubernetes_version
  api_extra_names    = [lab_network.this.api_address]
  container_runtime  = "system"
  waive              = ["unverified-host-key"]

  nodes = { for name in ["cp1", "cp2", "cp3"] : name => { roles = ["etcd", "controller", "worker"] } }
  machines = {
    for name, vm in time_sleep.vm : name => { id = vm.id, address = vm.triggers.address, reboots_for = ["create_duration"] }
  }

  ssh = { user = "core", private_key = file("key"), sudo = true }
  dns = { server = lab_network.this.dns_server, port = lab_network.this.dns_port, tsig = lab_network.this.tsig, ttl = 5 }
  SETTINGS
}

locals {
  kubeconfig = replace(module.cluster.kubeconfig, "https://own-api.own.test:6443", lab_network.this.api_endpoint)
}

output "kubeconfig" {
  value     = local.kubeconfig
  sensitive = true
}
"#;

/// A plugin of protocol 6, whose settings are unknown until the cluster is there.
const OBJECTS: &str = r#"
locals { access = yamldecode(local.kubeconfig) }

provider "kubernetes" {
  host                   = local.access.clusters[0].cluster.server
  cluster_ca_certificate = base64decode(local.access.clusters[0].cluster.certificate-authority-data)
  client_certificate     = base64decode(local.access.users[0].user.client-certificate-data)
  client_key             = base64decode(local.access.users[0].user.client-key-data)
}

resource "kubernetes_secret_v1" "a" {
  metadata { name = "a" }
  data       = { word = "marked-secret-5f3a" }
  depends_on = [module.cluster]
}
"#;

/// Its schema comes from the cluster, so it can be planned only once that is there.
const MANIFEST: &str = r#"
resource "kubernetes_manifest" "b" {
  manifest   = { apiVersion = "v1", kind = "ConfigMap", metadata = { name = "b", namespace = "default" }, data = { n = "1" } }
  depends_on = [module.cluster]
}
"#;

/// Makes and deletes lab machines on request, and gives the requests that it has had.
fn serve_machines(lab: &Lab) -> Arc<Mutex<Vec<String>>> {
    let (data, ignition) = (lab.data_dir().to_owned(), admitting(&[lab.read("key.pub")]));
    let requests = Arc::<Mutex<Vec<String>>>::default();
    let log = requests.clone();
    accept_all(TcpListener::bind("127.0.0.1:5000").unwrap(), move |mut stream| {
        let head = read_head(BufReader::new(&stream));
        let [_, _, verb, node, address, ..] = head[0].split([' ', '/']).collect::<Vec<_>>()[..] else {
            panic!("{head:?}")
        };
        let (network, name) = (kprov_lab::Network::all(&data).unwrap().remove(0), format!("{node}.own.test"));
        log.lock().push(format!("{verb} {node}"));
        if verb == "make" {
            let spec = MachineSpec { name, address: address.parse().unwrap(), ignition: ignition.clone() };
            Machine::create(&network, &spec).unwrap();
        } else {
            network.machines().unwrap().iter().find(|machine| machine.name == name).unwrap().destroy().unwrap();
        }
        stream.write_all(reply(200, "").as_bytes())
    });
    requests
}

#[test]
#[ignore = "needs root, the lab image and the plugins; run tests/run --long"]
fn three_controllers_are_replaced_in_one_apply_and_no_write_is_lost() {
    let project = Project::new(&CLUSTER.replace("SETTINGS", CONTAINER_SETTINGS)).with("objects.tf", OBJECTS);
    let lab = Lab::cluster(project.with_mirror().env("TF_VAR_kubernetes_version", KUBERNETES));
    make_key(&lab, "key", "-t ed25519");
    let requests = serve_machines(&lab);
    lab.run(&["init"]).ok();
    lab.converge().never_says(SECRET);
    lab.assert_ready(&NAMES);
    lab.write("manifest.tf", MANIFEST);
    lab.converge();
    lab.edit("manifest.tf", r#"n = "1""#, r#"n = "2""#);
    lab.converge().says("1 changed");
    lab.kubectl(&["get", "configmap/b", "secret/a", "-o", "jsonpath={.items[*].data}"])
        .ok()
        .says(r#"{"n":"2"} {"word""#);

    let (members, writer) = (lab.members("cp1"), Writer::start(&lab));
    requests.lock().clear();
    lab.change("{ network =", "{ image = 2, network =").summary().says("drain");
    writer.during("replacing the machines", || drop(lab.apply()));
    let turns: BTreeSet<_> = requests.lock().chunks(2).map(|turn| turn.join(", ")).collect();
    assert_eq!(turns, NAMES.map(|name| format!("delete {name}, make {name}")).into());
    let new = lab.members("cp1");
    assert!(new.keys().eq(NAMES) && NAMES.iter().all(|name| new[*name] != members[*name]), "{members:?} {new:?}");
    lab.assert_ready(&NAMES);
    lab.assert_no_changes();

    lab.change("\"1ms\"", "\"2ms\"")
        .plan()
        .says("reboots the machine of cp2, to change `create_duration`")
        .says("drain");
    writer.during("resizing the machines", || drop(lab.converge()));
    assert_eq!(lab.members("cp1"), new);
    lab.kubectl(&["get", "nodes"]).ok().never_says("SchedulingDisabled");
    writer.assert_nothing_lost(&lab);
    drop(writer);

    lab.destroy();
    assert!(lab.machines().is_empty() && lab.state().is_empty());
}
