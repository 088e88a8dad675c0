# What differs from pool to pool: the version of the kubelet and kube-proxy, and the kubelet's settings.

variable "pools" {
  description = "By name, each pool's own `kubernetes_version`, `kubelet_config` and `node_config`, and whether it `makes_workers`, even if it has none now."
  change      = "rolling"
  type = map(object({
    kubernetes_version = optional(string)
    kubelet_config     = optional(any, {})
    makes_workers      = optional(bool, false)

    node_config = optional(object({
      #include node_config.hcl
    }))
  }))
  default = {}

  validation {
    condition     = alltrue([for pool in var.pools : can(keys(pool.kubelet_config))])
    error_message = "The kubelet_config of the pool ${join(", ", [for name, pool in var.pools : name if !can(keys(pool.kubelet_config))])} must be an object, such as { maxPods = 200 }."
  }

  validation {
    condition     = alltrue([for pool in var.pools : length(setintersection(keys(pool.kubelet_config), local.cluster_wide_fields)) == 0])
    error_message = "${join(" ", flatten([for name, pool in var.pools : [for field in setintersection(keys(pool.kubelet_config), local.cluster_wide_fields) : "The pool ${name} cannot have its own ${field}."]]))} Put taints in its `taints`, and what every node must agree on in the cluster's kubelet_config."
  }

  validation {
    condition = alltrue(flatten([
      for pool in var.pools : [
        for field in ["evictionHard", "evictionSoft", "evictionSoftGracePeriod", "evictionMinimumReclaim"] :
        [for signal in try(keys(pool.kubelet_config[field]), []) : contains(local.eviction_signals, signal)]
      ]
    ]))
    error_message = "A pool's kubelet_config names an eviction signal that doesn't exist. Use ${join(", ", local.eviction_signals)}."
    suggest       = { given = flatten([for pool in var.pools : [for field, signals in pool.kubelet_config : try(keys(signals), []) if startswith(field, "eviction")]]), among = local.eviction_signals }
  }
}

variable "spares" {
  description = "By name, the `fqdn` and `address` of each spare node that a pool may have during a rollout."
  change      = "rolling"
  type        = map(object({ fqdn = string, address = optional(string) }))
  default     = {}
}

locals {
  cluster_wide_fields = concat(["registerWithTaints"], [for field in setsubtract(local.fixed_kubelet_fields, local.free_settings) : split(".", field)[0]])
  eviction_signals = concat(
    formatlist("%s.available", ["memory", "allocatableMemory", "pid", "nodefs", "imagefs", "containerfs"]),
    formatlist("%s.inodesFree", ["nodefs", "imagefs", "containerfs"]),
  )

  # Nodes that are in no pool are under "".
  pools   = merge({ for name, pool in var.pools : name => pool }, { "" = { kubernetes_version = null, kubelet_config = {} } })
  pool_of = { for name, node in var.nodes : name => node.pool == null ? "" : node.pool }

  pool_labels = { for name, _ in local.pools : name => { for label in name == "" ? [] : ["kprov.io/pool"] : label => name } }

  pool_versions = { for name, pool in local.pools : name => trimprefix(coalesce(pool.kubernetes_version, local.kubernetes_version), "v") }
  pool_minors   = { for name, version in local.pool_versions : name => tonumber(split(".", version)[1]) }
  node_versions = { for name, pool in local.pool_of : name => local.pool_versions[pool] }

  # What a download's key ends in. Those of the control plane's version have nothing there.
  version_suffixes = { for name, version in local.node_versions : name => version == local.kubernetes_version ? "" : "/${version}" }

  # Pools with no nodes count too, so that scaling one changes no other node.
  oldest_minor = min(values(local.pool_minors)...)

  pool_kubelet_settings = { for name, pool in local.pools : name => merge(local.kubelet_settings, pool.kubelet_config) }
  pool_kubelet_files    = { for name, settings in local.pool_kubelet_settings : name => yamlencode(settings) }
}
