variable "nodes" {
  description = "The nodes, by name. `zone` is a position in the list of subnets; by default each kind of node is spread over them. Only workers may be `spot`. `arch` is amd64 unless the node or its `pool` says otherwise."
  type = map(object({
    #include node.hcl

    instance_type = optional(string)
    arch          = optional(string)
    zone          = optional(number)
    disk_size     = optional(number)
    spot          = optional(bool)
    fqdn          = optional(string)
    snippets      = optional(list(string), [])
  }))
  default  = {}
  nullable = false
  change   = "rolling"

  validation {
    condition = alltrue([
      for node in var.nodes :
      !coalesce(node.spot, try(var.pools[node.pool].spot, null), false) || try(coalesce(node.roles, try(var.pools[node.pool].roles, null)) == toset(["worker"]), true)
    ])
    error_message = "Only a node whose one role is \"worker\" may be spot: AWS can take several away at once."
  }
}

variable "instance_type" {
  description = "The instance type of nodes that name none. A change stops and starts them in turn."
  type        = string
  default     = "t3.medium"
  nullable    = false
  change      = "rolling"
}

variable "disk_size" {
  description = "The root volume of nodes that name none, in GiB. It grows in place, and a smaller one replaces them in turn."
  type        = number
  default     = 40
  nullable    = false
  change      = "rolling"
}

variable "ami" {
  description = "A Flatcar image; changing it replaces the nodes in turn. Null means the newest stable one when each node is made."
  type        = string
  default     = null
  change      = "rolling"
}

variable "instance_profile" {
  description = "The name of an existing instance profile for the nodes. kprov needs none."
  type        = string
  default     = null
  change      = "in-place"
}

variable "vpc_cidr" {
  description = "The range of a new VPC, /20 or larger."
  type        = string
  default     = "10.0.0.0/16"
  nullable    = false
  change      = "fixed"

  validation {
    condition     = can(cidrnetmask(var.vpc_cidr)) && can(regex("/(1[6-9]|20)$", var.vpc_cidr))
    error_message = "vpc_cidr must be an IPv4 range from /16 to /20, such as \"10.0.0.0/16\"."
  }
}

variable "zones" {
  description = "The availability zones of a new VPC, at most eight. Null means the region's first three. More can be added at the end."
  type        = list(string)
  default     = null
  change      = "fixed"

  validation {
    condition     = var.zones == null ? true : length(var.zones) >= 1 && length(var.zones) <= 8
    error_message = "Give one to eight zones."
  }
}

variable "vpc" {
  description = "An existing VPC in place of a new one: its `id`, the nodes' `subnet_ids` (one to a zone), the `route_table_ids` of those for a routed pod network, and `public_subnet_ids` for a bastion or a public API. Once there are nodes, the `id` is fixed, tables can only be added, and another subnet replaces its nodes in turn."
  type = object({
    id                = string
    subnet_ids        = list(string)
    route_table_ids   = optional(list(string), [])
    public_subnet_ids = optional(list(string), [])
  })
  default = null
  change  = "fixed"

  validation {
    condition     = var.vpc == null ? true : length(var.vpc.subnet_ids) > 0
    error_message = "Give vpc.subnet_ids at least one subnet."
  }

  validation {
    condition     = var.vpc == null ? true : length(var.vpc.route_table_ids) > 0 || coalesce(var.pod_network, "routed") != "routed"
    error_message = "A routed pod network adds a route for each node to the subnets' tables. Give vpc.route_table_ids, or set pod_network = \"flannel\"."
  }

  validation {
    condition     = var.vpc == null ? true : length(var.vpc.public_subnet_ids) > 0 || (var.access != "bastion" && length(var.api_cidrs) == 0)
    error_message = "A bastion and a public API need vpc.public_subnet_ids."
  }
}

variable "access" {
  description = "How kprov reaches the nodes: at \"public\" addresses, through a \"bastion\" that it makes, or at their \"private\" addresses, from inside the network. The last two can be exchanged later."
  type        = string
  default     = "public"
  nullable    = false
  change      = "fixed"

  validation {
    condition     = contains(["public", "bastion", "private"], var.access)
    error_message = "Set access to \"public\", \"bastion\" or \"private\"."
    suggest       = { given = var.access, among = ["public", "bastion", "private"] }
  }
}

variable "admin_cidrs" {
  description = "The ranges that kprov runs from. Only they may use SSH."
  type        = list(string)
  nullable    = false
  change      = "in-place"

  validation {
    condition     = length(var.admin_cidrs) > 0 && alltrue([for range in var.admin_cidrs : can(cidrnetmask(range))])
    error_message = "Give at least one IPv4 range, such as [\"203.0.113.7/32\"]."
  }
}

variable "api" {
  description = "What api_name is: an internal \"nlb\", or round-robin \"dns\" over the controllers."
  type        = string
  default     = "nlb"
  nullable    = false
  change      = "fixed"

  validation {
    condition     = contains(["nlb", "dns"], var.api)
    error_message = "Set api to \"nlb\" or \"dns\"."
    suggest       = { given = var.api, among = ["nlb", "dns"] }
  }
}

variable "api_cidrs" {
  description = "Ranges that may reach the API from the internet, through a load balancer that the kubeconfig then names. With none, the API is private."
  type        = list(string)
  default     = []
  nullable    = false
  change      = "rolling"
}

variable "route53" {
  description = "An existing hosted zone for the domain, as { zone_id = … }. Null makes a private one."
  type        = object({ zone_id = string })
  default     = null
  change      = "fixed"
}

variable "ssh_authorized_keys" {
  description = "Public keys that may log in as core, besides kprov's own. Changes are delivered over SSH."
  type        = list(string)
  default     = []
  nullable    = false
  change      = "in-place"
}

variable "snippets" {
  description = "Butane configs for every node. They are user data, so they must hold no secret. A change replaces the nodes in turn."
  type        = list(string)
  default     = []
  nullable    = false
  change      = "rolling"
}

variable "tags" {
  description = "Tags for everything that the module makes."
  type        = map(string)
  default     = {}
  nullable    = false
  change      = "in-place"
}
