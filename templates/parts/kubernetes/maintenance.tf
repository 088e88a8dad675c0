# Each node's turn in `kprov reboot` and `kprov patch`, and the record that lets those carry on after a kill.

locals {
  maintenance_steps = {
    for name, node in var.nodes : name => {
      for when in ["before", "after"] : when => [
        for step in var.maintenance[when] :
        { name = step.name, command = step.command, local = step.local, timeout = coalesce(step.timeout, var.timeout) }
        if length(setintersection(coalesce(step.roles, node.roles), node.roles)) > 0
      ]
    }
  }

  maintenance_environment = {
    for name, node in var.nodes : name => {
      KPROV_CLUSTER         = var.name
      KPROV_NODE            = name
      KPROV_FQDN            = node.fqdn
      KPROV_KUBERNETES_NODE = lookup(local.node_names, name, "")
    }
  }
}

resource "host_round" "start" {}

resource "host_update" "node" {
  for_each = var.nodes

  host            = var.hosts[each.key]
  steps           = local.maintenance_steps[each.key].before
  environment     = local.maintenance_environment[each.key]
  timeout         = var.timeout
  install_timeout = var.maintenance.install_timeout

  depends_on = [host_round.start]
}

resource "host_reboot" "node" {
  for_each = var.nodes

  host        = var.hosts[each.key]
  steps       = local.maintenance_steps[each.key].after
  environment = local.maintenance_environment[each.key]
  timeout     = coalesce(var.maintenance.boot_timeout, var.timeout)

  depends_on = [host_round.start]
}

resource "host_round" "end" {
  end = true

  depends_on = [host_reboot.node, etcd_member.node, kubernetes_health.this]
}
