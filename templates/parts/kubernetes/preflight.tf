# What a host must have before anything is put on it. Its files and services wait for this.

locals {
  requirements = {
    etcd       = { memory_mib = 900, cpus = 1, ports = [2379, 2380, 2381] }
    controller = { memory_mib = 1700, cpus = 2, ports = [local.api_port, 10250, 10257, 10259] }
    worker     = { memory_mib = 900, cpus = 1, ports = [10250] }
  }

  # A flag outranks the kubelet's file. From 1.35 the kubelet refuses cgroup v1 unless it is told not to.
  kubelets_allow_swap = {
    for pool, settings in local.pool_kubelet_settings :
    pool => try(tobool(coalesce(lookup(local.extra_flags.kubelet, "fail-swap-on", null), try(tostring(settings.failSwapOn), null))) == false, false)
  }
  needs_cgroup_v2 = {
    for pool, settings in local.pool_kubelet_settings :
    pool => try(tobool(coalesce(lookup(local.extra_flags.kubelet, "fail-cgroupv1", null), try(tostring(settings.failCgroupV1), null))), local.pool_minors[pool] >= 35)
  }

  kernel_features = distinct(concat(
    ["conntrack", "iptables", "nat", "overlay", "veth"],
    local.pod_network == "none" ? [] : ["bridge", "br_netfilter"],
    local.pod_network == "flannel" ? ["vxlan"] : [],
    contains(["ipvs", "nftables"], local.proxy_mode) ? [local.proxy_mode] : [],
  ))
  first_cni_file = { routed = local.cni_config, flannel = "/etc/cni/net.d/10-flannel.conflist", none = null }[local.pod_network]

  kubelet_units = compact(["kubelet.service", var.kube_proxy ? "kube-proxy.service" : "", local.deliver_runtime ? "containerd.service" : ""])
  own_units = {
    etcd       = ["etcd.service"]
    controller = concat(local.kubelet_units, ["kube-apiserver.service", "kube-controller-manager.service", "kube-scheduler.service"])
    worker     = local.kubelet_units
  }

  # A host that came with an adopted cluster has that cluster's ports, units and files.
  inherited = { for name, _ in var.nodes : name => can(local.adopted_nodes[name]) ? host_takeover.node[name].inherited : false }

  upgraded_versions = merge(local.versions, { kubernetes = local.kubernetes_version })

  # A pool is checked by itself, when its own version changes.
  upgrade_checks = merge(
    { for role, _ in local.own_units : role => { role = role, pool = "" } },
    { for pool in distinct(values(local.workers_pools)) : "pool ${pool}" => { role = "worker", pool = pool } if pool != "" },
  )
  workers_pools = { for name, node in var.nodes : name => local.pool_of[name] if contains(node.roles, "worker") }
  pool_workers  = { for name, pool in local.workers_pools : pool => var.nodes[name].fqdn... }
}

# No node moves to new versions until all of them can.
resource "host_upgrade_check" "role" {
  for_each = local.upgrade_checks

  hosts           = each.value.role == "worker" ? lookup(local.pool_workers, each.value.pool, []) : [for node in var.nodes : node.fqdn if contains(node.roles, each.key)]
  triggers        = merge(local.upgraded_versions, { kubernetes = local.pool_versions[each.value.pool] })
  units           = local.own_units[each.value.role]
  programs        = concat(local.base_programs, each.key == "etcd" ? [] : local.kubelet_programs)
  cgroup_v2       = each.key != "etcd" && local.needs_cgroup_v2[each.value.pool]
  kernel_features = each.key == "etcd" ? null : local.kernel_features
  cni_config      = each.key == "etcd" ? null : local.first_cni_file
  waive           = var.platform.waive

  cni_config_is_late = local.pod_network == "flannel"
}

resource "host_preflight" "node" {
  for_each = var.nodes

  host       = var.hosts[each.key]
  arch       = each.value.arch
  memory_mib = max([for role in each.value.roles : local.requirements[role].memory_mib]...)
  cpus       = max([for role in each.value.roles : local.requirements[role].cpus]...)
  disk_mib   = 2048
  free_ports = local.inherited[each.key] ? [] : distinct(flatten([for role in each.value.roles : local.requirements[role].ports]))
  allow_swap = local.kubelets_allow_swap[local.pool_of[each.key]] || alltrue([for role in each.value.roles : role == "etcd"])
  waive      = var.platform.waive

  triggers        = merge(local.upgraded_versions, { kubernetes = local.node_versions[each.key] })
  units           = local.inherited[each.key] ? [] : distinct(flatten([for role in each.value.roles : local.own_units[role]]))
  programs        = local.host_programs[each.key]
  cgroup_v2       = can(local.kubelets[each.key]) && local.needs_cgroup_v2[local.pool_of[each.key]]
  kernel_features = can(local.kubelets[each.key]) ? local.kernel_features : null
  cni_config      = can(local.kubelets[each.key]) ? local.first_cni_file : null
  package_manager = nonsensitive(length(flatten(local.node_layers[each.key][*].packages)) > 0) ? true : null
  depends_on      = [host_upgrade_check.role]

  cni_config_is_late = local.pod_network == "flannel"

  absent_paths = local.inherited[each.key] ? [] : [local.etcd_data, local.authority_files.kubernetes, "${local.etc}/kubelet.conf", "${local.etc}/manifests"]

  # Where kprov writes the records, gates wait for these names.
  resolves = !var.platform.external_dns ? null : compact([
    (contains(each.value.roles, "etcd") && can(local.named_nodes[each.key])) || var.qualified_node_names ? each.value.fqdn : "",
    can(local.api_name_users[each.key]) ? var.api_name : "",
  ])

  lifecycle {
    precondition {
      code          = "range-overlap"
      condition     = !anytrue([for range in [var.pod_cidr, var.service_cidr] : try(cidrcontains(range, var.addresses[each.key]), false)])
      error_message = "The address of ${each.key} is inside pod_cidr ${var.pod_cidr} or service_cidr ${var.service_cidr}. Move that range."
    }
  }
}
