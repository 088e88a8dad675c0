# A cluster on machines that run a systemd Linux and answer SSH, whether they exist already or other resources make them.

variable "nodes" {
  description = "The nodes, by name. `address` is the IPv4 address that other nodes use, and `ssh_address` where kprov connects if that differs. `host_key` pins the SSH host key; without it kprov takes the one in `known_hosts`, or else the plan shows the one that it sees. `node_name` is its name in Kubernetes, if that is not its key."
  change      = "rolling"
  type = map(object({
    #include node.hcl

    address     = optional(string)
    fqdn        = optional(string)
    arch        = optional(string)
    node_name   = optional(string)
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

  validation {
    condition     = var.domain != null || alltrue([for node in var.nodes : node.address != null])
    error_message = "With no domain, nodes find each other by address. Give one to ${join(", ", [for name, node in var.nodes : name if node.address == null])}, or set domain."
  }

  validation {
    condition     = var.domain != null || var.api_name != null
    error_message = "With no domain, the API has no name of kprov's making. Set api_name to the address of your load balancer, or of the only controller."
  }

  validation {
    condition     = var.domain != null || (var.etcd_discovery == "static" && !var.qualified_node_names)
    error_message = "etcd_discovery = \"srv\" and qualified_node_names need DNS names. Leave them out, or set domain."
  }
}

variable "api_port" {
  description = "The port at api_name, where a load balancer passes another one on to the controllers' 6443."
  change      = "rolling"
  type        = number
  default     = 6443
  nullable    = false

  validation {
    condition     = can(regex("^[1-9][0-9]*$", tostring(var.api_port))) && var.api_port <= 65535
    error_message = "Set api_port to a whole number from 1 to 65535."
  }

  validation {
    condition     = var.api_port == 6443 || !local.writes_api_records
    error_message = "kprov points api_name at the controllers, which listen on 6443. Leave api_port out, or set api_load_balancer = true."
  }
}

variable "api_proxy_port" {
  description = "A port on each worker's 127.0.0.1 where a proxy of your own leads to the API servers, as Kubespray sets one up. Workers then use that in place of api_name."
  change      = "rolling"
  type        = number
  default     = null

  validation {
    condition     = var.api_proxy_port == null ? true : can(regex("^[1-9][0-9]*$", tostring(var.api_proxy_port))) && var.api_proxy_port <= 65535
    error_message = "Set api_proxy_port to a whole number from 1 to 65535."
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
    api_port         = var.api_port
    api_proxy_port   = var.api_proxy_port
    node_names       = { for name, node in var.nodes : name => node.node_name if node.node_name != null }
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
