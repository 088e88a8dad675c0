# What a pool may say on this platform, and what its nodes take from it.

variable "pools" {
  description = "Groups of nodes that share `roles`, `labels`, `taints`, `node_config`, `kubelet_config`, `max_unavailable` and a `kubernetes_version`, by name. `count` makes the nodes NAME-1 to NAME-N, and a named node joins with its `pool`. `max_surge` spare nodes are made before any is drained, and removed afterwards."
  change      = "rolling"
  type = map(object({
    #include pool.hcl
  }))
  default  = {}
  nullable = false
}

locals {
  makes_machines = true
  needs_names    = true
  machine        = {}
}
