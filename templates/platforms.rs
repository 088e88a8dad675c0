//! The platforms, in the order that help and the reference list them.

pub struct Platform {
    /// That of its folder and of its example.
    pub name: &'static str,
    pub about: &'static str,
    /// What its example calls the cluster.
    pub cluster: &'static str,
    /// The files of its example, by name, that start a new project.
    pub example: &'static [(&'static str, &'static str)],
}

macro_rules! platform {
    ($name:literal, $about:literal, $cluster:literal, [$($file:literal),*]) => {{
        let example = &[$(($file, include_str!(concat!("../examples/", $name, "/", $file)))),*];
        Platform { name: $name, about: $about, cluster: $cluster, example }
    }};
}

pub static PLATFORMS: &[Platform] = &[
    platform!("local", "Containers on this machine", "lab", ["main.tf"]),
    platform!("hosts", "Linux machines that already answer SSH", "prod", ["main.tf"]),
    platform!("metal", "Machines that boot from the network", "rack", ["main.tf", "nodes.csv", ".gitignore"]),
    platform!("aws", "EC2 instances in a new VPC", "prod", ["main.tf"]),
    platform!("vsphere", "Virtual machines on vCenter or ESXi", "prod", ["main.tf"]),
];
