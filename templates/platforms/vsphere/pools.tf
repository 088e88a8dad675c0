# What a pool may say on this platform, and what its nodes take from it.

variable "pools" {
  description = "Groups of nodes that share `roles`, `labels`, `taints`, `node_config`, `kubelet_config`, `max_unavailable` and a `kubernetes_version`, by name. `count` makes the nodes NAME-1 to NAME-N, and a named node joins with its `pool`. `max_surge` spare nodes are made before any is drained, and removed afterwards. Its `cpus`, `memory`, `disk_size`, `datastore` and `host` are for nodes that have none, and its `snippets` come before theirs. With `network`, NAME-1 has the first of `addresses`, and so on, and spares take them from the end."
  change      = "rolling"
  type = map(object({
    #include pool.hcl

    cpus      = optional(number)
    memory    = optional(number)
    disk_size = optional(number)
    datastore = optional(string)
    host      = optional(string)
    snippets  = optional(list(string), [])
    addresses = optional(list(string), [])
  }))
  default  = {}
  nullable = false

  validation {
    condition     = alltrue(flatten([for pool in var.pools : [for address in try(pool.addresses, []) : can(cidrnetmask("${address}/32"))]]))
    error_message = "A pool's addresses must be IPv4 addresses such as \"10.0.0.5\"."
  }

  validation {
    code          = "duplicate-address"
    condition     = length(toset(flatten([for pool in var.pools : try(pool.addresses, [])]))) == length(flatten([for pool in var.pools : try(pool.addresses, [])]))
    error_message = "The pools list ${join(", ", [for address, uses in { for address in flatten([for pool in var.pools : try(pool.addresses, [])]) : address => 1... } : address if length(uses) > 1])} more than once. Give each address to one pool, once."
  }

  validation {
    condition     = var.network != null || alltrue([for pool in var.pools : try(length(pool.addresses), 0) == 0])
    error_message = "A pool's addresses are static, so they need the cluster's network. Set that, or leave the addresses to DHCP."
  }

  validation {
    condition     = var.network == null || alltrue([for pool in var.pools : try(length(pool.addresses) >= coalesce(pool.count, 0) + pool.max_surge, true)])
    error_message = "With network set, a pool needs an address for each node and spare. ${join(" ", [for name, pool in var.pools : "The pool ${name} needs ${coalesce(pool.count, 0) + pool.max_surge} addresses, and has ${length(pool.addresses)}." if try(length(pool.addresses) < coalesce(pool.count, 0) + pool.max_surge, false)])}"
  }
}

locals {
  makes_machines = true
  needs_names    = true
  machine = {
    address = null, mac = null, fqdn = null, cpus = null, memory = null, disk_size = null, datastore = null, host = null, snippets = []
  }
}
