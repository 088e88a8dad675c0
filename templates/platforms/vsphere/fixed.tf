# What cannot change one node at a time.

data "stored_values" "datacenter" {
  resource  = "terraform_data.datacenter"
  attribute = "input"
}

resource "terraform_data" "datacenter" {
  input = { id = local.datacenter, name = data.vsphere_datacenter.this.name }
}

data "stored_values" "addresses" {
  resource  = "ssh_host.node"
  attribute = "address"
}

data "stored_values" "macs" {
  resource  = "vsphere_virtual_machine.node"
  attribute = "network_interface"
  pattern   = "\"mac_address\":\"([^\"]+)\""
}

locals {
  old_datacenters = [for text in values(data.stored_values.datacenter.values) : jsondecode(text)]

  # A new machine starts while the one that it follows is still running.
  address_holders = { for name, address in data.stored_values.addresses.values : address => name... }
  mac_holders     = { for name, mac in data.stored_values.macs.values : replace(lower(mac), "/[^0-9a-f]/", "") => name... }

  address_rivals = { for name, node in local.nodes : name => node.address == null ? [] : lookup(local.address_holders, node.address, []) }
  mac_rivals     = { for name, node in local.nodes : name => node.mac == null ? [] : lookup(local.mac_holders, replace(lower(node.mac), "/[^0-9a-f]/", ""), []) }
}

data "fixed_settings" "placement" {
  count = length(data.stored_values.macs.values) > 0 ? 1 : 0

  cluster = var.name
  settings = [{
    name    = "placement.datacenter"
    value   = data.vsphere_datacenter.this.name
    was     = [for old in local.old_datacenters : old.name if old.id != local.datacenter]
    instead = "machines cannot move between datacenters: set it back, or make a new cluster there and move the workloads to it"
  }]
}
