variable "name" {
  description = "What the names of this machine's profiles and groups start with. It must be unique on the boot server."
  type        = string
  change      = "in-place"
}

variable "machine" {
  description = "The metal_machine to install, or its id, normalized_mac, disk and identified_ignition, and perhaps only_if_empty."
  type        = any
  change      = "in-place"
}

variable "installer_ignition" {
  description = "An Ignition config that gives the installer a login and a network."
  type        = string
  change      = "in-place"
}

variable "http_endpoint" {
  description = "The boot server's URL, as machines reach it."
  type        = string
  change      = "in-place"
}

variable "os" {
  description = "The Flatcar release's `channel` and `version`, and whether its images are `cached` among the boot server's assets or on a `mirror`."
  type = object({
    channel = optional(string, "stable")
    version = optional(string, "current")
    cached  = optional(bool, false)
    mirror  = optional(string)
  })
  default  = {}
  nullable = false
  change   = "in-place"

  validation {
    condition     = contains(["stable", "beta", "alpha", "lts"], var.os.channel)
    error_message = "os.channel is \"stable\", \"beta\", \"alpha\" or \"lts\"."
    suggest       = { given = var.os.channel, among = ["stable", "beta", "alpha", "lts"] }
  }

  validation {
    condition     = can(regex("^(current(-[0-9]+)?|[0-9]+\\.[0-9]+\\.[0-9]+)$", var.os.version))
    error_message = "os.version is \"current\" or a Flatcar release such as \"4230.2.3\"."
  }

  validation {
    condition     = !var.os.cached || (var.os.mirror == null && !startswith(var.os.version, "current"))
    error_message = "Cached images need the exact os.version that is in the assets, and no os.mirror."
  }
}

variable "arch" {
  description = "The machine's architecture: amd64 or arm64."
  type        = string
  default     = "amd64"
  change      = "in-place"
}

variable "kernel_args" {
  description = "More arguments for the installer's kernel."
  type        = list(string)
  default     = []
  change      = "in-place"
}
