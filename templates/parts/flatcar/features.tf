# What a platform may add for new machines. None of it is in the output `digest`, so it replaces nothing.

variable "features" {
  description = "Additions to Flatcar. `dhcp-by-mac` has the OS give DHCP its MAC, as the firmware and the installer do. `local-dns` sends names in .local to DNS. `guestinfo-host-key` tells vSphere the SSH host key."
  type        = set(string)
  default     = []
  nullable    = false
  change      = "in-place"

  validation {
    condition     = length(setsubtract(var.features, ["dhcp-by-mac", "local-dns", "guestinfo-host-key"])) == 0
    error_message = "The features are \"dhcp-by-mac\", \"local-dns\" and \"guestinfo-host-key\"."
    suggest       = { given = var.features, among = ["dhcp-by-mac", "local-dns", "guestinfo-host-key"] }
  }
}

locals {
  # Flatcar's own units for DHCP: on a disk, on VMware, and after a network boot.
  dhcp_units = ["zz-default", "yy-vmware", "yy-pxe"]

  drop_ins = {
    dhcp-by-mac = { units = local.dhcp_units, text = "[DHCPv4]\nClientIdentifier=mac\n" }

    # A link with a routing domain is asked for no other name, unless it is also a default route.
    local-dns = { units = concat(local.dhcp_units, ["10-kprov"]), text = "[Network]\nDomains=~local\nDNSDefaultRoute=yes\n" }
  }

  # They are read first, so a drop-in from a snippet overrides them.
  features = concat(local.network_features, contains(var.features, "guestinfo-host-key") ? [local.host_key_feature] : [])

  host_key_feature = jsonencode({
    variant = "flatcar"
    version = "1.0.0"
    systemd = { units = [{ name = "kprov-host-key.service", enabled = true, contents = file("${path.module}/kprov-host-key.service") }] }
  })

  network_features = [
    for name in setintersection(var.features, keys(local.drop_ins)) : jsonencode({
      variant = "flatcar"
      version = "1.0.0"
      storage = {
        files = [
          for unit in local.drop_ins[name].units : {
            path     = "/etc/systemd/network/${unit}.network.d/00-kprov-${name}.conf"
            mode     = 420
            contents = { inline = local.drop_ins[name].text }
          }
        ]
      }
    })
  ]
}
