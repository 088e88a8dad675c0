# kubectl, crictl and etcdctl for a person on a node. No service reads any of this, so it restarts nothing, and a
# cluster does without a program that cannot be had.

locals {
  # kubeadm needs kubectl, so there it is among the programs, as etcdctl is.
  tools = {
    kubectl = { on = local.systemd_controllers, version = local.kubernetes_version }
    crictl  = { on = local.kubelets, version = lookup(var.platform.versions, "crictl", "1.${local.kubernetes_minor}.0") }
  }

  pool_crictl = {
    for version in distinct(values(local.pool_versions)) : version => lookup(var.platform.versions, "crictl", "1.${split(".", version)[1]}.0")
  }

  tool_deliveries = merge([
    for tool, spec in local.tools :
    { for name, node in spec.on : "${name}/${tool}" => { node = name, tool = tool, release = "${tool}/${node.arch}${local.version_suffixes[name]}" } }
  ]...)
}

data "release_tool" "tool" {
  for_each = toset([for delivery in local.tool_deliveries : delivery.release])

  name      = split("/", each.key)[0]
  arch      = split("/", each.key)[1]
  version   = try(local.pool_crictl[split("/", each.key)[2]], local.tools[split("/", each.key)[0]].version)
  directory = var.binaries.directory
  mirror    = var.binaries.mirror

  defer_download = true
}

# The file is empty until there is a program. Whether there is one may be unknown in a plan, so it can't decide `for_each`.
resource "host_file" "tool" {
  for_each = local.tool_deliveries

  host          = var.hosts[each.value.node]
  path          = "${local.bin}/${each.value.tool}"
  source        = data.release_tool.tool[each.value.release].path
  source_sha256 = data.release_tool.tool[each.value.release].sha256
  mode          = "0755"

  if_unavailable = "to add it later, supply it through `binaries` and apply"
}

resource "host_command" "tools" {
  for_each = var.nodes

  host            = var.hosts[each.key]
  files           = ["${local.bin}/node-tools"]
  command         = "${local.bin}/node-tools apply"
  check           = "${local.bin}/node-tools check"
  destroy_command = "${local.bin}/node-tools remove"
  timeout         = var.timeout
}
