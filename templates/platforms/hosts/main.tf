# A cluster on machines that already run a systemd Linux and answer SSH.

variable "nodes" {
  description = "The nodes, by name. `address` is the IPv4 address that other nodes use, and `ssh_address` where kprov connects if that differs. `host_key` pins the SSH host key; without it kprov takes the one in `known_hosts`, or else the plan shows the one that it sees."
  change      = "rolling"
  type = map(object({
    #include node.hcl

    address     = optional(string)
    fqdn        = optional(string)
    arch        = optional(string)
    host_key    = optional(string)
    ssh_address = optional(string)
    ssh_port    = optional(number)
    ssh_user    = optional(string)
  }))
  nullable = false

  validation {
    condition     = alltrue([for node in var.nodes : node.address == null ? true : can(cidrnetmask("${node.address}/32"))])
    error_message = "A node's address must be an IPv4 address. Put a DNS name in its fqdn or ssh_address."
  }

  validation {
    code = "duplicate-address"
    condition = length(var.nodes) == length(toset([
      for name, node in var.nodes : "${lower(coalesce(node.ssh_address, node.address, name))} ${coalesce(node.ssh_port, var.ssh.port, 22)}"
    ]))
    error_message = "Two nodes have the same address, or the same ssh_address and ssh_port, so they would be one machine. Give each its own."
  }
}

locals {
  addresses = { for name, node in local.nodes : name => node.address }
  platform = {
    static_addresses = true
    external_dns     = var.dns == null
    ssh_users        = { for name, node in local.nodes : name => nonsensitive(coalesce(node.ssh_user, var.ssh.user, "root")) }
  }
}

data "stored_values" "ssh" {
  for_each = toset(["address", "port"])

  resource  = "ssh_host.node"
  attribute = each.key
}

# A node is added before another is removed, so the two must not be one machine.
locals {
  doors = {
    for name, node in local.nodes :
    name => "${coalesce(node.ssh_address, node.address, module.topology.nodes[name].fqdn)} ${coalesce(node.ssh_port, nonsensitive(var.ssh.port), 22)}"
  }
  holders = {
    for name, address in nonsensitive(data.stored_values.ssh["address"].values) :
    "${address} ${lookup(nonsensitive(data.stored_values.ssh["port"].values), name, 22)}" => name...
  }
}

resource "ssh_host" "node" {
  for_each = local.nodes

  name        = module.topology.nodes[each.key].fqdn
  address     = coalesce(each.value.ssh_address, each.value.address, module.topology.nodes[each.key].fqdn)
  port        = each.value.ssh_port != null ? each.value.ssh_port : var.ssh.port
  user        = each.value.ssh_user != null ? each.value.ssh_user : var.ssh.user
  host_key    = each.value.host_key
  private_key = var.ssh.private_key
  agent       = var.ssh.agent
  sudo        = var.ssh.sudo
  bastion     = var.ssh.bastion
  timeout     = var.timeout
  rollout     = module.topology.nodes[each.key].rollout

  lifecycle {
    precondition {
      code          = "duplicate-address"
      condition     = contains(lookup(local.holders, local.doors[each.key], [each.key]), each.key)
      error_message = "The machine of ${each.key} is still the node ${join(", ", lookup(local.holders, local.doors[each.key], []))}. To rename a node, remove it in one apply and add it in the next."
    }
  }
}
