variable "name" {
  description = "The cluster's name."
  change      = "fixed"
  type        = string
}

variable "domain" {
  description = "The DNS domain that the nodes are in, or null if they have no names."
  change      = "fixed"
  type        = string
}

variable "api_name" {
  description = "The DNS name of the Kubernetes API. Null means NAME-api.DOMAIN."
  change      = "rolling"
  type        = string
  default     = null
}

variable "writes_api_records" {
  description = "Whether kprov points api_name at the controllers, so that no node may have that name."
  change      = "in-place"
  type        = bool
  default     = true
  nullable    = false
}

variable "max_unavailable_workers" {
  description = "How many workers a rollout may disrupt at once."
  change      = "in-place"
  type        = number
  default     = 1
}

variable "pools" {
  description = "The groups output of kprov/pools. The workers of each pool take their turns apart from the others."
  change      = "in-place"
  type        = map(object({ name = string, max_unavailable = number }))
  default     = {}
}

variable "nodes" {
  description = "The nodes, by name."
  change      = "rolling"
  type = map(object({
    #include node.hcl

    fqdn    = optional(string)
    address = optional(string)
    arch    = optional(string, "amd64")

    pool_node_config = optional(object({
      #include node_config.hcl
    }))
  }))

  validation {
    code          = "invalid-name"
    condition     = alltrue([for name, _ in var.nodes : can(regex("^[a-z0-9]([-a-z0-9]{0,50}[a-z0-9])?$", name))])
    error_message = "A node's name is up to 52 lower-case letters, digits and inner hyphens. Rename ${join(", ", [for name, _ in var.nodes : name if !can(regex("^[a-z0-9]([-a-z0-9]{0,50}[a-z0-9])?$", name))])}; give a full DNS name in the node's fqdn."
  }

  validation {
    condition     = alltrue([for node in var.nodes : can(join("", node.roles))])
    error_message = "The roles are missing or null, or hold a null, for ${join(", ", [for name, node in var.nodes : name if !can(join("", node.roles))])}. Give each node at least one of \"etcd\", \"controller\" and \"worker\", or a pool."
  }

  validation {
    code          = "unknown-role"
    condition     = alltrue([for node in var.nodes : length(setsubtract(node.roles, ["etcd", "controller", "worker"])) == 0])
    error_message = "Unknown role ${join(", ", distinct(flatten([for name, node in var.nodes : [for role in setsubtract(node.roles, ["etcd", "controller", "worker"]) : "\"${role}\" on ${name}"]])))}. The roles are \"etcd\", \"controller\" and \"worker\". With a waiver, any other is ignored."
    suggest       = { given = flatten([for node in var.nodes : tolist(node.roles)]), among = ["etcd", "controller", "worker"] }
  }

  validation {
    condition     = alltrue([for node in var.nodes : length(setintersection(node.roles, ["etcd", "controller", "worker"])) > 0])
    error_message = "No role is given for ${join(", ", [for name, node in var.nodes : name if length(setintersection(node.roles, ["etcd", "controller", "worker"])) == 0])}. Give each node at least one of \"etcd\", \"controller\" and \"worker\"."
    suggest       = { given = flatten([for node in var.nodes : tolist(node.roles)]), among = ["etcd", "controller", "worker"] }
  }

  validation {
    code          = "no-controller"
    condition     = anytrue([for node in var.nodes : contains(node.roles, "controller")])
    error_message = "The cluster has no controller. Add the role \"controller\" to one node, or to three for high availability."
    suggest       = { given = flatten([for node in var.nodes : tolist(node.roles)]), among = ["etcd", "controller", "worker"] }
  }

  validation {
    code          = "no-etcd"
    condition     = anytrue([for node in var.nodes : contains(node.roles, "etcd")])
    error_message = "The cluster has no etcd member. Add the role \"etcd\" to the controllers, or to nodes of its own."
    suggest       = { given = flatten([for node in var.nodes : tolist(node.roles)]), among = ["etcd", "controller", "worker"] }
  }

  validation {
    condition     = alltrue([for node in var.nodes : contains(["amd64", "arm64"], node.arch)])
    error_message = "A node's arch is \"amd64\" or \"arm64\". Correct ${join(", ", [for name, node in var.nodes : name if !contains(["amd64", "arm64"], node.arch)])}."
    suggest       = { given = [for node in var.nodes : node.arch], among = ["amd64", "arm64"] }
  }

  validation {
    code          = "invalid-name"
    condition     = alltrue([for node in var.nodes : node.fqdn == null ? true : can(regex("^(?i)([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\\.)*[a-z]([-a-z0-9]{0,61}[a-z0-9])?\\.?$", node.fqdn))])
    error_message = "A node's fqdn must be a DNS name, such as \"vm-01.example.com\". Use letters, digits, inner hyphens and dots."
  }

  validation {
    code          = "duplicate-name"
    condition     = length({ for name, node in var.nodes : lower(trimsuffix(coalesce(node.fqdn, "${name}${local.suffix}"), ".")) => name... }) == length(var.nodes)
    error_message = "Each node needs its own fqdn. These share one: ${join("; ", [for names in { for name, node in var.nodes : lower(trimsuffix(coalesce(node.fqdn, "${name}${local.suffix}"), ".")) => name... } : join(", ", names) if length(names) > 1])}."
  }

  validation {
    condition = !var.writes_api_records || alltrue([
      for name, node in var.nodes : [for other, it in var.nodes : other if contains(it.roles, "controller")] == [name]
      if lower(trimsuffix(coalesce(node.fqdn, "${name}${local.suffix}"), ".")) == lower(trimsuffix(coalesce(var.api_name, "${var.name}-api${local.suffix}"), "."))
    ])
    error_message = "The API's name, ${coalesce(var.api_name, "${var.name}-api${local.suffix}")}, is also a node's, which would then lead to other machines. Rename the node, or give api_name a name of its own."
  }

  validation {
    code          = "duplicate-address"
    condition     = length({ for name, node in var.nodes : coalesce(node.address, name) => name... }) == length(var.nodes)
    error_message = "Each node needs its own address. These share one: ${join("; ", [for names in { for name, node in var.nodes : coalesce(node.address, name) => name... } : join(", ", names) if length(names) > 1])}."
  }

  validation {
    code          = "bare-name"
    condition     = alltrue([for node in var.nodes : node.fqdn == null ? true : strcontains(trimsuffix(node.fqdn, "."), ".")])
    error_message = "A node's fqdn must be fully qualified, such as \"vm-01.example.com\": pods cannot resolve a bare name. Complete it, or leave it out to get NAME.DOMAIN."
  }

  validation {
    condition     = alltrue([for node in var.nodes : alltrue([for taint in coalesce(node.taints, []) : can(regex("^[A-Za-z0-9][-A-Za-z0-9_./]*(=[-A-Za-z0-9_.]*)?:(NoSchedule|PreferNoSchedule|NoExecute)$", taint))])])
    error_message = "Write a taint as \"key=value:Effect\" or \"key:Effect\", where the effect is NoSchedule, PreferNoSchedule or NoExecute."
    suggest       = { given = flatten([for node in var.nodes : [for taint in coalesce(node.taints, []) : try(regex(":([^:]*)$", taint), [])]]), among = ["NoSchedule", "PreferNoSchedule", "NoExecute"] }
  }

  validation {
    condition     = alltrue([for node in var.nodes : contains(node.roles, "controller") || contains(node.roles, "worker") || length(coalesce(node.labels, {})) + length(coalesce(node.taints, [])) == 0])
    error_message = "A node that only runs etcd is not a Kubernetes node, so it takes no labels or taints. Remove them, or add the role \"worker\"."
  }
}
