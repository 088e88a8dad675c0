# What kprov mends on a host as it comes: missing programs, and a firewall that is in the way.

locals {
  proxy_mode      = coalesce(lookup(local.extra_flags.kube-proxy, "proxy-mode", null), "iptables")
  node_ports      = replace(coalesce(lookup(local.extra_flags.kube-apiserver, "service-node-port-range", null), "30000-32767"), " ", "")
  node_port_range = try(format("%d-%d", split("+", local.node_ports)[0], sum([for part in regex("^([0-9]+)\\+([0-9]+)$", local.node_ports) : tonumber(part)])), local.node_ports)

  base_programs = ["awk", "find", "getent", "grep", "ip", "sed", "timeout"]
  kubelet_programs = compact([
    "findmnt", "flock", "gzip", "iptables", "iptables-restore", "iptables-save", "logger", "modprobe", "mount", "nsenter", "tar", "umount", "unshare", "xargs",
    local.kubeadm ? "ss" : "",
    local.proxy_mode == "nftables" ? "nft" : "",
    local.proxy_mode == "ipvs" ? "ipset" : "",
    # Later kube-proxies speak netlink themselves.
    local.oldest_minor < 32 ? "conntrack" : "",
  ])
  host_programs = { for name, _ in var.nodes : name => sort(concat(local.base_programs, can(local.kubelets[name]) ? local.kubelet_programs : [], can(local.etcd_nodes[name]) ? local.backup_programs : [])) }

  kubelet_ports = compact([
    "10250/tcp", var.kube_proxy ? "10256/tcp" : "", "${local.node_port_range}/tcp", "${local.node_port_range}/udp",
    local.pod_network == "flannel" ? "8472/udp" : "",
  ])
  open_ports = { etcd = ["2379/tcp", "2380/tcp"], controller = concat(["${local.api_port}/tcp"], local.kubelet_ports), worker = local.kubelet_ports }

  preparation_text = { for script in ["install-programs", "firewall", "node-tools"] : script => file("${path.module}/scripts/${script}") }
}

resource "host_file" "preparation" {
  for_each = { for pair in setproduct(keys(var.nodes), keys(local.preparation_text)) : join("/", pair) => { node = pair[0], script = pair[1] } }

  host    = var.hosts[each.value.node]
  path    = "${local.bin}/${each.value.script}"
  content = local.preparation_text[each.value.script]
  mode    = "0755"
}

resource "host_command" "packages" {
  for_each = var.nodes

  host        = var.hosts[each.key]
  environment = { PROGRAMS = join(" ", local.host_programs[each.key]) }
  command     = "${local.bin}/install-programs apply $PROGRAMS"
  check       = "${local.bin}/install-programs check $PROGRAMS"
  needs       = ["file ${local.bin}/install-programs on ${each.value.fqdn}", "settings of ${each.value.fqdn}"]
  provides    = ["programs of ${each.value.fqdn}"]
  timeout     = var.timeout
}

resource "host_command" "firewall" {
  for_each = var.nodes

  host            = var.hosts[each.key]
  command         = "${local.bin}/firewall apply"
  check           = "${local.bin}/firewall check"
  destroy_command = "${local.bin}/firewall remove"
  needs           = ["file ${local.bin}/firewall on ${each.value.fqdn}", "programs of ${each.value.fqdn}"]
  provides        = ["firewall of ${each.value.fqdn}", local.pod_paths]
  timeout         = var.timeout

  environment = {
    ADDRESS = var.addresses[each.key] == null ? "" : var.addresses[each.key]
    PORTS   = join(" ", distinct(flatten([for role in each.value.roles : local.open_ports[role]])))
    TRUSTED = can(local.kubelets[each.key]) ? "${local.pod_cidr} ${local.service_cidr}" : ""
  }
}
