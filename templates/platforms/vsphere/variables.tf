variable "nodes" {
  description = "The nodes, by name. `address` is a static address if `network` is set, and else one that DHCP reserves for `mac`; without it, kprov asks the guest. `cpus`, `memory`, `disk_size` and `datastore` replace the cluster's, `host` pins the node to an ESXi host, and `snippets` add to the cluster's."
  type = map(object({
    #include node.hcl

    address   = optional(string)
    mac       = optional(string)
    cpus      = optional(number)
    memory    = optional(number)
    disk_size = optional(number)
    datastore = optional(string)
    host      = optional(string)
    snippets  = optional(list(string), [])
    fqdn      = optional(string)
  }))
  default  = {}
  nullable = false
  change   = "rolling"

  validation {
    condition     = alltrue([for node in var.nodes : node.address == null ? true : can(cidrnetmask("${node.address}/32"))])
    error_message = "A node's address must be an IPv4 address such as \"10.0.0.5\"."
  }

  validation {
    condition = var.network == null || alltrue([
      for name, node in var.nodes : node.address != null || try(can(regex("^${node.pool}-[1-9][0-9]*$", name)) && tonumber(regex("[0-9]+$", name)) <= var.pools[node.pool].count, false)
    ])
    error_message = "With network set, every node needs an address."
  }
}

variable "placement" {
  description = "Where the machines go, by name or path: the `datacenter`, a compute `cluster` or a `resource_pool`, the `datastore`, the `port_group` and an existing `folder`. What there is only one of may be left out, as on a standalone host. The `datacenter` is fixed once there are machines, another `port_group` reboots them in turn, and the rest moves them while they run."
  type = object({
    datacenter    = optional(string)
    cluster       = optional(string)
    resource_pool = optional(string)
    datastore     = optional(string)
    port_group    = optional(string)
    folder        = optional(string)
  })
  default  = {}
  nullable = false
  change   = "rolling"

  validation {
    condition     = var.placement.cluster == null || var.placement.resource_pool == null
    error_message = "Set placement.cluster or placement.resource_pool, not both."
  }
}

variable "image" {
  description = "Flatcar for VMware: a `template` to clone, which has never been booted, or the path of its `ova`. A standalone host needs the OVA. Another image replaces the nodes, one at a time; the same OVA at another path doesn't."
  type        = object({ template = optional(string), ova = optional(string) })
  nullable    = false
  change      = "rolling"

  validation {
    condition     = (var.image.template == null) != (var.image.ova == null)
    error_message = "Set exactly one of image.template and image.ova."
  }
}

variable "cpus" {
  description = "Each node's virtual processors. A change reboots the nodes, one at a time."
  type        = number
  default     = 2
  nullable    = false
  change      = "rolling"
}

variable "memory" {
  description = "Each node's memory in MiB. A change reboots the nodes, one at a time."
  type        = number
  default     = 4096
  nullable    = false
  change      = "rolling"
}

variable "disk_size" {
  description = "Each node's disk in GiB. It can only grow, and Flatcar uses the new space from its next boot."
  type        = number
  default     = 40
  nullable    = false
  change      = "in-place"
}

variable "network" {
  description = "Makes the nodes' addresses static, with this `prefix_length`, `gateway`, `dns` servers and `search` domains. Null leaves them to DHCP. A change replaces the nodes in turn."
  type        = object({ prefix_length = number, gateway = optional(string), dns = optional(list(string)), search = optional(list(string)) })
  default     = null
  change      = "rolling"
}

variable "snippets" {
  description = "Butane configs for every node. Anyone who can read a machine's settings can read them, so they must hold no secret. A change replaces the nodes in turn."
  type        = list(string)
  default     = []
  nullable    = false
  change      = "rolling"
}

variable "ssh_authorized_keys" {
  description = "Public keys that may log in as core, besides the key that kprov makes for itself. Changes are delivered over SSH."
  type        = list(string)
  default     = []
  nullable    = false
  change      = "in-place"
}
