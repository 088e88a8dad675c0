variable "fqdn" {
  description = "The machine's host name."
  type        = string
  nullable    = false
  change      = "rolling"
}

variable "ssh_authorized_keys" {
  description = "The public keys that may log in."
  type        = list(string)
  nullable    = false
  change      = "rolling"

  validation {
    condition     = alltrue([for key in var.ssh_authorized_keys : !strcontains(key, "PRIVATE KEY")])
    error_message = "ssh_authorized_keys holds a private key, and anyone can read Ignition. Give the .pub file."
  }
}

variable "delivered_keys" {
  description = "More public keys for the first boot. They are not in the output `digest`, so kprov/authorized_keys must deliver their changes."
  type        = list(string)
  default     = []
  nullable    = false
  change      = "in-place"

  validation {
    condition     = alltrue([for key in var.delivered_keys : !strcontains(key, "PRIVATE KEY")])
    error_message = "ssh_authorized_keys holds a private key, and anyone can read Ignition. Give the .pub file."
  }
}

variable "ssh_user" {
  description = "The user that the keys belong to. It may use sudo with no password."
  type        = string
  default     = "core"
  nullable    = false
  change      = "rolling"
}

variable "snippets" {
  description = "Butane configs to merge over the rest. Anyone who can read the Ignition config can read them."
  type        = list(string)
  default     = []
  nullable    = false
  change      = "rolling"
}

variable "kernel_args" {
  description = "Arguments to add to the kernel's command line."
  type        = list(string)
  default     = []
  nullable    = false
  change      = "rolling"
}

variable "network" {
  description = "A static `address` with its prefix length, for the interface with this `mac` or else this `interface` name or pattern. Null means DHCP."
  type = object({
    address   = string
    gateway   = optional(string)
    dns       = optional(list(string), [])
    search    = optional(list(string), [])
    mac       = optional(string)
    interface = optional(string, "en* eth*")
  })
  default = null
  change  = "rolling"

  validation {
    condition     = var.network == null ? true : can(cidrnetmask(var.network.address))
    error_message = "A static address needs its prefix length, as in \"10.0.0.5/24\"."
  }

  validation {
    condition = var.network == null ? true : alltrue([
      for ip in compact(concat([var.network.gateway], var.network.dns)) : can(cidrhost("${ip}/32", 0))
    ])
    error_message = "A network's gateway and dns are IP addresses."
  }

  validation {
    condition = var.network == null ? true : alltrue([
      for word in compact(concat([var.network.mac, var.network.interface], var.network.search)) :
      can(regex("^[-A-Za-z0-9_.:* ]+$", word))
    ])
    error_message = "A network's mac, interface and search domains hold only letters, digits and the characters -_.:*"
  }
}
