//! `kprov/aws` against moto, with a lab machine booted from each instance's user data.

use crate::support::*;

#[test]
#[ignore = "needs root, moto and the lab; run tests/run --long"]
fn the_module_reaches_a_ready_cluster() {
    let lab = Lab::cluster(Project::new("").on_moto());
    let (network, moto) = (lab.add_network("aws.test", "10.79.0.0/20"), Moto::start());
    let ami = moto.any_image();
    let text = format!(
        r#"module "cluster" {{
              source             = "kprov/aws"
              name               = "cloud"
              domain             = "aws.test"
              kubernetes_version = "1.34.3"
              ami                = "{ami}"
              vpc_cidr           = "10.79.0.0/20"
              access             = "private"
              admin_cidrs        = ["10.79.0.1/32"]
              api                = "dns"
              etcd_discovery     = "srv"
              nodes              = {{ cp1 = {{ roles = ["etcd", "controller"] }}, w1 = {{ roles = ["worker"], zone = 1 }} }}
              {CONTAINER_SETTINGS}
            }}
            output "kubeconfig" {{
              value     = replace(module.cluster.kubeconfig, "cloud-api.aws.test", module.cluster.nodes.cp1.address)
              sensitive = true
            }}"#
    );
    lab.write("main.tf", text);

    let (run, mut booted, mut mirrored) = (lab.spawn(&APPLY), BTreeSet::new(), BTreeSet::new());
    // Two addresses, the API's name and the SRV record.
    eventually("the instances and their records exist", || {
        let printed = run.printed();
        assert!(!printed.contains("Error: ") && !printed.contains(" failed: "), "{printed}");
        for id in moto.live_instances().into_iter().filter(|id| booted.insert(id.clone())) {
            let instance = moto.ec2(&format!("DescribeInstances&InstanceId.1={id}"));
            let data =
                each(&moto.ec2(&format!("DescribeInstanceAttribute&InstanceId={id}&Attribute=userData")), "value")
                    .remove(0);
            let ignition = String::from_utf8(BASE64_STANDARD.decode(data).unwrap()).unwrap();
            let name = if instance.contains("cloud-cp1") { "cp1.aws.test" } else { "w1.aws.test" };
            let machine = lab.add_machine(name, &each(&instance, "privateIpAddress")[0], &ignition);
            moto.print_host_key(&id, &machine.host_key().unwrap());
        }
        for record in moto.records().into_iter().filter(|record| mirrored.insert(record.clone())) {
            network.update_dns(&format!("add {}", record.replacen(' ', " 5 ", 1))).unwrap();
        }
        booted.len() == 2 && mirrored.len() == 4
    });
    route_as_the_vpc_would(&lab, &moto);
    run.wait().ok();
    lab.assert_ready(&["cp1", "w1"]);
    lab.assert_no_changes();
    lab.destroy();
    assert_nothing_left(&moto, &lab);
}

/// moto only stores routes. Each machine is given those that lead to the other.
fn route_as_the_vpc_would(lab: &Lab, moto: &Moto) {
    for id in moto.live_instances() {
        let instance = moto.ec2(&format!("DescribeInstances&InstanceId.1={id}"));
        let (interface, mut range) = (each(&instance, "networkInterfaceId").remove(0), None);
        eventually("the VPC has a route to the node's pods", || {
            let tables = moto.ec2("DescribeRouteTables");
            let route = tables.split("<item>").find(|route| route.contains(&interface));
            range = route.and_then(|route| each(route, "destinationCidrBlock").pop());
            range.is_some()
        });
        let other = if instance.contains("cloud-cp1") { "w1" } else { "cp1" };
        lab.on(other, &format!("ip route add {} via {}", range.unwrap(), each(&instance, "privateIpAddress")[0])).ok();
    }
}
