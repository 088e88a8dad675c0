variable "name" {
  description = "The cluster's name."
  change      = "fixed"
  type        = string
}

variable "kubernetes_version" {
  description = "The control plane's version."
  change      = "rolling"
  type        = string
}

variable "max_unavailable_workers" {
  description = "The max_unavailable of a pool that has neither that nor a max_surge."
  change      = "in-place"
  type        = number
}

variable "makes_machines" {
  description = "Whether the platform can make a node from a pool's settings alone."
  change      = "fixed"
  type        = bool
}

variable "machine" {
  description = "The platform's own inputs of a node, each with the value that it has when neither the node nor its pool gives one. Where that is an empty list, the node's items add to the pool's."
  change      = "rolling"
  type        = any
}

# Apart from `pools`, whose rules read the nodes.
variable "pool_names" {
  description = "The keys of `pools`."
  change      = "rolling"
  type        = list(string)
}

variable "nodes" {
  description = "The platform's input of that name."
  change      = "rolling"
  type        = any

  validation {
    condition     = alltrue([for node in var.nodes : node.pool == null ? true : contains(var.pool_names, node.pool)])
    error_message = "There is no pool named ${join(", ", [for pool, names in { for name, node in var.nodes : node.pool => name... if node.pool != null } : "\"${pool}\" (the pool of ${names[0]})" if !contains(var.pool_names, pool)])}. Add it to pools, or correct the node's pool."
    suggest       = { given = compact([for node in var.nodes : node.pool]), among = var.pool_names }
  }

  validation {
    condition     = !anytrue([for node in var.nodes : node.pool != null && can(node.labels["kprov.io/pool"])])
    error_message = "kprov sets the label kprov.io/pool to the pool's name. Take it out of the labels of ${join(", ", [for name, node in var.nodes : name if node.pool != null && can(node.labels["kprov.io/pool"])])}."
  }
}

variable "pools" {
  description = "The platform's input of that name."
  change      = "rolling"
  type        = any

  validation {
    code          = "invalid-name"
    condition     = alltrue([for name, _ in var.pools : can(regex("^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$", name))])
    error_message = "A pool's name is up to 40 lower-case letters, digits and inner hyphens. Rename ${join(", ", [for name, _ in var.pools : "\"${name}\"" if !can(regex("^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$", name))])}."
  }

  validation {
    condition     = alltrue([for pool in var.pools : pool != null])
    error_message = "The pool ${join(", ", [for name, pool in var.pools : name if pool == null])} is null. Write {} for a pool with no settings, or leave it out."
  }

  validation {
    condition     = var.makes_machines || alltrue([for pool in var.pools : pool.count == null && pool.max_surge == 0])
    error_message = "This platform makes no machines, so the pool ${join(", ", [for name, pool in var.pools : name if pool.count != null || pool.max_surge != 0])} can have no count or max_surge. List each machine in nodes, with pool = \"NAME\"."
  }

  validation {
    condition     = alltrue([for pool in var.pools : pool.count == null ? true : pool.count >= 0 && floor(pool.count) == pool.count])
    error_message = "The count of the pool ${join(", ", [for name, pool in var.pools : name if pool.count == null ? false : pool.count < 0 || floor(pool.count) != pool.count])} must be a whole number, 0 or more."
  }

  validation {
    condition     = sum(concat([0], [for pool in var.pools : coalesce(pool.count, 0)])) <= 5000
    error_message = "The pools have more than the 5,000 nodes that Kubernetes supports. Lower the count of ${join(", ", [for name, pool in var.pools : "${name} (${pool.count})" if coalesce(pool.count, 0) * length(var.pools) > 5000])}."
  }

  validation {
    condition     = alltrue([for pool in var.pools : contains(range(101), pool.max_surge)])
    error_message = "The max_surge of the pool ${join(", ", [for name, pool in var.pools : name if !contains(range(101), pool.max_surge)])} must be a whole number from 0 to 100."
  }

  validation {
    condition     = alltrue([for pool in var.pools : pool.max_unavailable == null ? true : floor(pool.max_unavailable) == pool.max_unavailable && pool.max_unavailable >= (pool.max_surge > 0 ? 0 : 1) && pool.max_unavailable <= 5000])
    error_message = "The max_unavailable of the pool ${join(", ", [for name, pool in var.pools : name if pool.max_unavailable == null ? false : floor(pool.max_unavailable) != pool.max_unavailable || pool.max_unavailable < (pool.max_surge > 0 ? 0 : 1) || pool.max_unavailable > 5000])} must be a whole number from 1 to 5,000. It may be 0 in a pool with a max_surge."
  }

  validation {
    condition     = alltrue([for pool in var.pools : length(pool.roles) > 0 && length(setsubtract(pool.roles, ["etcd", "controller", "worker"])) == 0])
    error_message = "The roles of the pool ${join(", ", [for name, pool in var.pools : name if length(pool.roles) == 0 || length(setsubtract(pool.roles, ["etcd", "controller", "worker"])) > 0])} must be one or more of \"etcd\", \"controller\" and \"worker\"."
    suggest       = { given = flatten([for pool in var.pools : tolist(pool.roles)]), among = ["etcd", "controller", "worker"] }
  }

  validation {
    condition     = alltrue(flatten([for pool in var.pools : [for taint in pool.taints : can(regex("^[A-Za-z0-9][-A-Za-z0-9_./]*(=[-A-Za-z0-9_.]*)?:(NoSchedule|PreferNoSchedule|NoExecute)$", taint))]]))
    error_message = "Write a pool's taint as \"key=value:Effect\" or \"key:Effect\", where the effect is NoSchedule, PreferNoSchedule or NoExecute."
    suggest       = { given = flatten([for pool in var.pools : [for taint in pool.taints : try(regex(":([^:]*)$", taint), [])]]), among = ["NoSchedule", "PreferNoSchedule", "NoExecute"] }
  }

  validation {
    condition     = alltrue([for pool in var.pools : !contains(keys(pool.labels), "kprov.io/pool")])
    error_message = "kprov sets the label kprov.io/pool to the pool's name. Take it out of the pool's labels."
  }

  # A node's name is taken apart, so that no count is spelt out before it has been judged.
  validation {
    code          = "duplicate-name"
    condition     = alltrue([for name, made in local.numbered : made.number > try(coalesce(var.pools[made.pool].count, 0), 0) || var.nodes[name].pool == made.pool])
    error_message = "${join(" ", [for name, made in local.numbered : "The pool ${made.pool} makes a node named ${name}, and nodes has one too." if made.number <= try(coalesce(var.pools[made.pool].count, 0), 0) && var.nodes[name].pool != made.pool])} To make them one node, take it out of nodes or give it that pool. Otherwise rename the pool."
  }

  validation {
    code          = "duplicate-name"
    condition     = alltrue([for name, pool in var.pools : pool.max_surge == 0 || (try(coalesce(var.pools["${name}-surge"].count, 0), 0) == 0 && !can(local.stems["${name}-surge"]))])
    error_message = "${join(" ", [for name, pool in var.pools : "The spare nodes of the pool ${name} are named ${name}-surge-1 and so on, which collides with ${can(local.stems["${name}-surge"]) ? "the node ${local.stems["${name}-surge"][0]}" : "the nodes of the pool ${name}-surge"}." if pool.max_surge > 0 && (try(coalesce(var.pools["${name}-surge"].count, 0), 0) > 0 || can(local.stems["${name}-surge"]))])} Rename one of them."
  }

  validation {
    condition     = alltrue([for pool in var.pools : pool.kubernetes_version == null ? true : can(regex("^v?1\\.[0-9]{1,3}\\.[0-9]{1,4}(-[0-9a-z.]+)?$", pool.kubernetes_version))])
    error_message = "The kubernetes_version of the pool ${join(", ", [for name, pool in var.pools : name if pool.kubernetes_version == null ? false : !can(regex("^v?1\\.[0-9]{1,3}\\.[0-9]{1,4}(-[0-9a-z.]+)?$", pool.kubernetes_version))])} must be a whole version, such as \"1.34.3\"."
  }

  validation {
    code = "pool-version"
    condition = !anytrue([
      for name, pool in { for name, pool in var.pools : name => pool if pool.kubernetes_version != null } :
      trimprefix(pool.kubernetes_version, "v") != local.control_plane && anytrue([for roles in concat([pool.roles], lookup(local.own_roles, name, [])) : contains(roles, "controller") || !contains(roles, "worker")])
    ])
    error_message = "The pool ${join(", ", [for name, pool in { for name, pool in var.pools : name => pool if pool.kubernetes_version != null } : name if trimprefix(pool.kubernetes_version, "v") != local.control_plane && anytrue([for roles in concat([pool.roles], lookup(local.own_roles, name, [])) : contains(roles, "controller") || !contains(roles, "worker")])])} has controllers, or nodes that only run etcd, so it cannot have another kubernetes_version than the cluster's. Leave it out, or put those nodes in a pool of their own."
  }

  validation {
    code = "pool-version"
    condition = !anytrue([
      for name, pool in { for name, pool in var.pools : name => pool if pool.kubernetes_version != null } :
      (tonumber(split(".", pool.kubernetes_version)[1]) == local.minor ? tonumber(regex("^[0-9]+", split(".", pool.kubernetes_version)[2])) > local.patch : tonumber(split(".", pool.kubernetes_version)[1]) > local.minor)
    ])
    error_message = "${join(" ", [for name, pool in { for name, pool in var.pools : name => pool if pool.kubernetes_version != null } : "The pool ${name} has Kubernetes ${pool.kubernetes_version}, which is newer than the control plane's ${local.control_plane}." if(tonumber(split(".", pool.kubernetes_version)[1]) == local.minor ? tonumber(regex("^[0-9]+", split(".", pool.kubernetes_version)[2])) > local.patch : tonumber(split(".", pool.kubernetes_version)[1]) > local.minor)])} Raise the cluster's kubernetes_version first. Pools that have their own stay as they are."
  }

  validation {
    code = "pool-version"
    condition = !anytrue([
      for name, pool in { for name, pool in var.pools : name => pool if pool.kubernetes_version != null } :
      tonumber(split(".", pool.kubernetes_version)[1]) < max(local.minor - 3, 30)
    ])
    error_message = "${join(" ", [for name, pool in { for name, pool in var.pools : name => pool if pool.kubernetes_version != null } : "The pool ${name} has Kubernetes ${pool.kubernetes_version}, which is too old for a control plane of ${local.control_plane}." if tonumber(split(".", pool.kubernetes_version)[1]) < max(local.minor - 3, 30)])} A kubelet may be three minor versions behind, and kprov starts at 1.30. First raise the pool's kubernetes_version to 1.${max(local.minor - 3, 30)} or later."
  }

  validation {
    code = "pool-roles"
    condition = !anytrue([
      for name, pool in var.pools :
      coalesce(pool.max_unavailable, 1) > 1 && anytrue([for roles in concat([pool.roles], lookup(local.own_roles, name, [])) : contains(roles, "etcd") || contains(roles, "controller")])
    ])
    error_message = "The pool ${join(", ", [for name, pool in var.pools : name if coalesce(pool.max_unavailable, 1) > 1 && anytrue([for roles in concat([pool.roles], lookup(local.own_roles, name, [])) : contains(roles, "etcd") || contains(roles, "controller")])])} has controllers or etcd members, which always go one at a time. Leave out its max_unavailable, or put those nodes in a pool of their own."
  }

  validation {
    code = "pool-roles"
    condition = !anytrue([
      for name, pool in var.pools :
      pool.max_surge > 0 && anytrue([for roles in concat([pool.roles], lookup(local.own_roles, name, [])) : contains(roles, "etcd") || contains(roles, "controller")])
    ])
    error_message = "The pool ${join(", ", [for name, pool in var.pools : name if pool.max_surge > 0 && anytrue([for roles in concat([pool.roles], lookup(local.own_roles, name, [])) : contains(roles, "etcd") || contains(roles, "controller")])])} has controllers or etcd members, and max_surge is only for workers. To replace such a node with no gap, add a node in one apply and remove the old one in the next."
  }

  validation {
    code = "pool-roles"
    condition = !anytrue([
      for name, pool in var.pools :
      length(pool.labels) + length(pool.taints) + try(length(pool.kubelet_config), 1) > 0 && anytrue([for roles in concat([pool.roles], lookup(local.own_roles, name, [])) : roles == toset(["etcd"])])
    ])
    error_message = "The pool ${join(", ", [for name, pool in var.pools : name if length(pool.labels) + length(pool.taints) + try(length(pool.kubelet_config), 1) > 0 && anytrue([for roles in concat([pool.roles], lookup(local.own_roles, name, [])) : roles == toset(["etcd"])])])} has nodes that only run etcd, which are not Kubernetes nodes and take no labels, taints or kubelet_config. Remove those, or add the role \"worker\"."
  }
}
