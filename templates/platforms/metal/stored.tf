# What the nodes were installed with, where an edit must be judged against it.

data "stored_values" "was" {
  for_each = toset(["id", "disk", "address", "normalized_mac"])

  resource  = "metal_machine.node"
  attribute = each.key
}

locals {
  was = { for attribute, stored in data.stored_values.was : attribute => stored.values }

  # A new node would be installed while the one that it follows is still in service.
  address_holders = { for name, address in local.was.address : address => name... }
  mac_holders     = { for name, mac in local.was.normalized_mac : mac => name... }

  address_rivals = { for name, node in local.nodes : name => lookup(local.address_holders, node.address, []) }
  mac_rivals     = { for name, mac in local.macs : name => lookup(local.mac_holders, mac, []) }
}

# Another name for the disk that a node is on, such as one in /dev/disk/by-id, reinstalls nothing.
data "matchbox_boot_disk" "node" {
  for_each = { for name, disk in local.was.disk : name => local.disks[name] if lookup(local.disks, name, disk) != disk }

  install_id = local.was.id[each.key]
  disk       = each.value
}
