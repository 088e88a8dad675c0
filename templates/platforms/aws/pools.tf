# What a pool may say on this platform, and what its nodes take from it.

variable "pools" {
  description = "Groups of nodes that share `roles`, `labels`, `taints`, `node_config`, `kubelet_config`, `max_unavailable` and a `kubernetes_version`, by name. `count` makes the nodes NAME-1 to NAME-N, and a named node joins with its `pool`. `max_surge` spare nodes are made before any is drained, and removed afterwards. Its `instance_type`, `arch`, `zone`, `disk_size` and `spot` are for nodes that have none, and its `snippets` come before theirs."
  change      = "rolling"
  type = map(object({
    #include pool.hcl

    instance_type = optional(string)
    arch          = optional(string)
    zone          = optional(number)
    disk_size     = optional(number)
    spot          = optional(bool)
    snippets      = optional(list(string), [])
  }))
  default  = {}
  nullable = false

  validation {
    condition     = alltrue([for pool in var.pools : contains(["amd64", "arm64"], try(coalesce(pool.arch), "amd64"))])
    error_message = "A pool's arch is \"amd64\" or \"arm64\"."
    suggest       = { given = [for pool in var.pools : try(coalesce(pool.arch), "amd64")], among = ["amd64", "arm64"] }
  }

  validation {
    condition     = alltrue([for pool in var.pools : try(pool.spot != true || pool.roles == toset(["worker"]), true)])
    error_message = "Only a pool whose one role is \"worker\" may be spot: AWS can take several nodes away at once."
  }
}

locals {
  makes_machines = true
  needs_names    = true
  machine        = { instance_type = null, arch = "amd64", zone = null, disk_size = null, spot = false, fqdn = null, snippets = [] }
}
