# What a pool may say on this platform, and what its nodes take from it.

variable "pools" {
  description = "Groups of nodes that share `roles`, `labels`, `taints`, `node_config`, `kubelet_config`, `max_unavailable` and a `kubernetes_version`, by name. A node joins with its `pool`. This platform makes no machines, so a pool has no `count` or `max_surge`. Its `arch`, `disk` and `network` are for nodes that have none, and its `kernel_args` and `snippets` come before theirs."
  change      = "rolling"
  type = map(object({
    #include pool.hcl

    arch        = optional(string)
    disk        = optional(string)
    kernel_args = optional(list(string), [])
    snippets    = optional(list(string), [])
    network     = optional(object({ prefix_length = number, gateway = optional(string), dns = optional(list(string)), search = optional(list(string)) }))
  }))
  default  = {}
  nullable = false

  validation {
    condition     = alltrue([for pool in var.pools : contains(["amd64", "arm64"], try(coalesce(pool.arch), "amd64"))])
    error_message = "A pool's arch is \"amd64\" or \"arm64\"."
    suggest       = { given = [for pool in var.pools : try(coalesce(pool.arch), "amd64")], among = ["amd64", "arm64"] }
  }

  validation {
    condition     = alltrue([for pool in var.pools : startswith(try(coalesce(pool.disk), "/dev/"), "/dev/")])
    error_message = "A pool's disk must be a device, such as /dev/sda."
  }
}

locals {
  makes_machines = false
  needs_names    = true
  machine        = { arch = null, disk = null, network = null, kernel_args = [], snippets = [] }
}
