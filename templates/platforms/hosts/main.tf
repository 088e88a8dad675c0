# A cluster on machines that run a systemd Linux and answer SSH, whether they exist already or other resources make them.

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

# Apart from var.nodes, which every node reads: no node may wait for another's machine.
variable "machines" {
  description = "The resources that nodes run on, by the node's name. `id` is the resource's own `id`: replacing that resource then drains the node, takes it out of etcd and builds it again, one node at a time, and any other change to it takes a turn. `reboots_for` names its arguments whose change reboots it, so that the node is drained first. `address`, `ssh_address` and `host_key` are for a node that has none of its own, and may come from the resource."
  change      = "rolling"
  type = map(object({
    id          = string
    reboots_for = optional(list(string))
    address     = optional(string)
    ssh_address = optional(string)
    host_key    = optional(string)
  }))
  default  = {}
  nullable = false

  validation {
    condition     = alltrue([for name in keys(var.machines) : contains(keys(var.nodes), name)])
    error_message = "Each key of machines must be the name of a node. To remove a node, remove it from both."
    suggest       = { given = keys(var.machines), among = keys(var.nodes) }
  }
}

locals {
  no_machine = { id = null, reboots_for = null, address = null, ssh_address = null, host_key = null }
  machines   = merge({ for name, _ in local.nodes : name => local.no_machine }, var.machines)

  addresses = { for name, node in local.nodes : name => node.address != null ? node.address : local.machines[name].address }
  platform = {
    static_addresses = alltrue([for name, node in local.nodes : node.address != null || !contains(keys(var.machines), name)])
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
  address     = coalesce(each.value.ssh_address, local.machines[each.key].ssh_address, local.addresses[each.key], module.topology.nodes[each.key].fqdn)
  port        = each.value.ssh_port != null ? each.value.ssh_port : var.ssh.port
  user        = each.value.ssh_user != null ? each.value.ssh_user : var.ssh.user
  host_key    = each.value.host_key != null ? each.value.host_key : local.machines[each.key].host_key
  private_key = var.ssh.private_key
  agent       = var.ssh.agent
  sudo        = var.ssh.sudo
  bastion     = var.ssh.bastion
  timeout     = var.timeout

  rollout = merge(module.topology.nodes[each.key].rollout, {
    machine     = local.machines[each.key].id
    reboots_for = local.machines[each.key].reboots_for
  })

  lifecycle {
    precondition {
      code          = "duplicate-address"
      condition     = contains(lookup(local.holders, local.doors[each.key], [each.key]), each.key)
      error_message = "The machine of ${each.key} is still the node ${join(", ", lookup(local.holders, local.doors[each.key], []))}. To rename a node, remove it in one apply and add it in the next."
    }
  }
}
