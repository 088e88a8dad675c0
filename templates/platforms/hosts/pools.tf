# What a pool may say on this platform, and what its nodes take from it.

variable "pools" {
  description = "Groups of nodes that share `roles`, `labels`, `taints`, `node_config`, `kubelet_config`, `max_unavailable` and a `kubernetes_version`, by name. A node joins with its `pool`. This platform makes no machines, so a pool has no `count` or `max_surge`. Its `arch` and `ssh_user` are for nodes that have none."
  change      = "rolling"
  type = map(object({
    #include pool.hcl

    arch     = optional(string)
    ssh_user = optional(string)
  }))
  default  = {}
  nullable = false

  validation {
    condition     = alltrue([for pool in var.pools : contains(["amd64", "arm64"], try(coalesce(pool.arch), "amd64"))])
    error_message = "A pool's arch is \"amd64\" or \"arm64\"."
    suggest       = { given = [for pool in var.pools : try(coalesce(pool.arch), "amd64")], among = ["amd64", "arm64"] }
  }
}

locals {
  makes_machines = false
  needs_names    = false
  machine        = { arch = null, ssh_user = null }
}
