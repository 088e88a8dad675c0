# The SSH keys of running Flatcar machines. Ignition runs only once, so changes to them go over SSH.

variable "hosts" {
  description = "The ID of each machine's ssh_host, by name."
  type        = map(string)
  nullable    = false
  change      = "in-place"
}

variable "own_key" {
  description = "The public key that kprov logs in with, which is never revoked. In each machine's Ignition config, the keys that follow it count as earlier `keys`."
  type        = string
  nullable    = false
  change      = "in-place"
}

variable "keys" {
  description = "The other public keys that may log in as core. One that leaves the list is revoked."
  type        = list(string)
  nullable    = false
  change      = "in-place"
}

variable "merges_configs" {
  description = "Whether each machine's Ignition config merges others, by name. Keys that those may have added stay."
  type        = map(bool)
  default     = {}
  nullable    = false
  change      = "in-place"
}

locals {
  script = "/opt/kprov/bin/authorized-keys"
  text   = file("${path.module}/authorized-keys")
  keys   = join("\n", [for key in var.keys : trimspace(key)])
}

resource "host_file" "script" {
  for_each = var.hosts

  host    = each.value
  path    = local.script
  content = local.text
  mode    = "0755"
}

resource "host_command" "keys" {
  for_each = var.hosts

  host    = each.value
  files   = [local.script]
  command = "${local.script} apply"
  check   = "${local.script} check"

  # The check doesn't see a change to a key's options.
  triggers = { keys = sha256(local.keys) }

  environment = {
    LOGIN   = "core"
    OWN     = trimspace(var.own_key)
    KEYS    = local.keys
    FOREIGN = lookup(var.merges_configs, each.key, false) ? "yes" : ""
  }
}
