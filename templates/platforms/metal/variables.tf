variable "nodes" {
  description = "The nodes, by name. `mac` is the one that network-boots, and `address` the IPv4 address that the node gets from DHCP or `network`. `disk` and `network` replace the cluster's; `kernel_args` and `snippets` add to them. A new `mac` or `address`, or another disk, reinstalls the node."
  type = map(object({
    #include node.hcl

    mac         = string
    address     = string
    disk        = optional(string)
    kernel_args = optional(list(string), [])
    snippets    = optional(list(string), [])
    network     = optional(object({ prefix_length = number, gateway = optional(string), dns = optional(list(string)), search = optional(list(string)) }))
    fqdn        = optional(string)
    arch        = optional(string)
  }))
  nullable = false
  change   = "rolling"

  validation {
    condition     = alltrue([for node in var.nodes : can(cidrnetmask("${node.address}/32"))])
    error_message = "The address of ${join(", ", [for name, node in var.nodes : name if !can(cidrnetmask("${node.address}/32"))])} is not an IPv4 address such as \"10.0.0.5\"."
  }

  validation {
    condition     = alltrue([for node in var.nodes : can(regex("^(?i)\\s*([0-9a-f]{2}[-:.]?){5}[0-9a-f]{2}\\s*$", node.mac))])
    error_message = "The mac of ${join(", ", [for name, node in var.nodes : name if !can(regex("^(?i)\\s*([0-9a-f]{2}[-:.]?){5}[0-9a-f]{2}\\s*$", node.mac))])} is not a MAC address such as \"52:54:00:a1:9c:ae\"."
  }

  validation {
    code          = "duplicate-mac"
    condition     = length(distinct([for node in var.nodes : replace(lower(node.mac), "/[^0-9a-f]/", "")])) == length(var.nodes)
    error_message = "Each node needs its own mac. These share one: ${join("; ", [for names in values({ for name, node in var.nodes : replace(lower(node.mac), "/[^0-9a-f]/", "") => name... }) : join(", ", names) if length(names) > 1])}."
  }

  validation {
    condition     = alltrue([for node in var.nodes : startswith(coalesce(node.disk, "/dev/"), "/dev/")])
    error_message = "The disk of ${join(", ", [for name, node in var.nodes : name if !startswith(coalesce(node.disk, "/dev/"), "/dev/")])} must be a device, such as /dev/sda."
  }
}

variable "http_endpoint" {
  description = "The URL of matchbox or `kprov serve`, as the machines reach it."
  type        = string
  nullable    = false
  change      = "in-place"

  validation {
    condition     = can(regex("^https?://[-A-Za-z0-9.]+(:[0-9]+)?(/[-A-Za-z0-9._/]*)?$", var.http_endpoint))
    error_message = "http_endpoint is a URL such as \"http://10.0.0.2:8080\"."
  }
}

variable "os" {
  description = "The Flatcar `channel` (stable) and `version` (current) to install, which `kprov serve` fetches for the machines. With `cached`, they use files that you put in the boot server's assets; with `mirror`, a copy of the release server. A change applies to later installs."
  type        = object({ channel = optional(string), version = optional(string), cached = optional(bool), mirror = optional(string) })
  default     = {}
  nullable    = false
  change      = "in-place"
}

variable "disk" {
  description = "The disk to erase and install on, for nodes that name none. Another disk reinstalls them in turn. Null means /dev/sda, and only if it is empty or holds an earlier kprov install."
  type        = string
  default     = null
  change      = "rolling"
}

variable "network" {
  description = "Makes the nodes' addresses static, with this `prefix_length`, `gateway`, `dns` servers and `search` domains. Null leaves them to DHCP reservations. A change reaches a node when it is next installed."
  type        = object({ prefix_length = number, gateway = optional(string), dns = optional(list(string)), search = optional(list(string)) })
  default     = null
  change      = "in-place"
}

variable "kernel_args" {
  description = "Kernel arguments for every node and its installer, such as \"console=ttyS0\". A change reaches a node when it is next installed."
  type        = list(string)
  default     = []
  nullable    = false
  change      = "in-place"
}

variable "snippets" {
  description = "Butane configs for every node. The boot server shows them to anyone, so they must hold no secret. A change reaches a node when it is next installed."
  type        = list(string)
  default     = []
  nullable    = false
  change      = "in-place"
}

variable "ssh_authorized_keys" {
  description = "Public keys that may log in as core, besides the key that kprov makes for itself. Changes are delivered over SSH."
  type        = list(string)
  default     = []
  nullable    = false
  change      = "in-place"
}

variable "install_timeout" {
  description = "How long to wait for each machine to be network-booted and installed."
  type        = string
  default     = "30m"
  nullable    = false
  change      = "in-place"
}
