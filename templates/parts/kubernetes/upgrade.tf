# What a new version sets off before anything restarts.

locals {
  etcd_snapshot = "etcd of ${var.name} saved before an upgrade"
}

resource "etcd_snapshot" "upgrade" {
  cluster  = etcd_cluster.this.id
  triggers = { etcd = local.versions.etcd, kubernetes = local.kubernetes_version }
  provides = [local.etcd_snapshot]
  timeout  = var.timeout

  # Drains follow the snapshot, so none begins for an upgrade that a host cannot take.
  depends_on = [host_upgrade_check.role]

  # These are about the whole cluster's versions, so they are here and not on each node.
  lifecycle {
    precondition {
      code          = "unknown-setting"
      condition     = length(local.unusable_etcd_flags) == 0
      error_message = "etcd ${local.versions.etcd} would not start with ${join(", ", [for flag in keys(lookup(var.extra_flags, "etcd", {})) : flag if contains(local.unusable_etcd_flags, flag)])}. Change extra_flags as etcd's upgrade guide says."
    }

    precondition {
      code          = "refused-setting"
      condition     = length(local.wrongly_repeated_flags) == 0
      error_message = "Only the last value would count for ${join(", ", local.wrongly_repeated_flags)}. Give one value in extra_flags, not a list."
    }

    precondition {
      code          = "refused-setting"
      condition     = length(var.containerd_settings) == 0 || length(local.refused_containerd_settings) == 0
      error_message = "containerd_settings cannot be used as it is. ${join(" ", distinct(local.refused_containerd_settings))}"
    }

    precondition {
      code          = "unknown-setting"
      condition     = length(local.unknown_containerd_settings) == 0
      error_message = "containerd would ignore ${join(", ", [for name in local.unknown_containerd_settings : name if can(var.containerd_settings)])}. The keys of containerd_settings are the settings of its CRI plugin, such as max_concurrent_downloads or containerd.snapshotter."
      suggest       = { given = local.unknown_containerd_settings, among = setsubtract(concat(keys(local.containerd_key_series), local.containerd_table_keys, values(local.containerd_keys)...), local.unknown_containerd_settings) }
    }
  }
}

resource "kubernetes_drain" "node" {
  for_each = local.kubelets

  cluster  = kubernetes_cluster.this.id
  host     = var.hosts[each.key]
  name     = local.node_names[each.key]
  triggers = { kubelet = local.node_versions[each.key] }
  timeout  = var.timeout

  # No pod has to leave for an upgrade that one of the node's programs refuses.
  needs = concat([local.etcd_snapshot], [
    for program, nodes in local.runs_on : "trial of ${program}.service on ${each.value.fqdn}" if can(nodes[each.key])
  ])
}
