# The two stages of one machine's Flatcar install: a live system that writes the disk, and the
# Ignition config that it puts there. The caller decides when the machine gets the installer.

locals {
  server = trimsuffix(var.http_endpoint, "/")
  labels = "mac=${var.machine.normalized_mac}"
  initrd = "flatcar_production_pxe_image.cpio.gz"

  images = (
    var.os.cached ? "${local.server}/assets/${var.arch == "amd64" ? "flatcar" : "flatcar-${var.arch}"}" :
    "${trimsuffix(coalesce(var.os.mirror, "https://${var.os.channel}.release.flatcar-linux.net"), "/")}/${var.arch}-usr"
  )

  installer_files = {
    "/opt/kprov-install"        = { mode = 493, text = file("${path.module}/install") }
    "/etc/kprov-install-status" = { mode = 420, text = "${var.machine.id} starting\n" }
  }

  installer_unit = templatefile("${path.module}/kprov-install.service.tera", {
    arguments = concat(
      [var.machine.id, var.machine.disk, local.server, local.labels, local.images, var.os.version],
      try(var.machine.only_if_empty, false) ? ["only-if-empty"] : [],
    )
  })
}

resource "matchbox_profile" "installed" {
  name         = "${var.name}.installed"
  raw_ignition = var.machine.identified_ignition
}

resource "matchbox_group" "installed" {
  name     = "${var.name}.installed"
  profile  = matchbox_profile.installed.name
  selector = { mac = var.machine.normalized_mac, os = "installed" }
}

data "ct_config" "installer" {
  strict = true
  content = jsonencode({
    variant  = "flatcar"
    version  = "1.0.0"
    ignition = { config = { merge = [{ inline = var.installer_ignition }] } }
    systemd  = { units = [{ name = "kprov-install.service", enabled = true, contents = local.installer_unit }] }
    storage = {
      files = [for path, file in local.installer_files : { path = path, mode = file.mode, contents = { inline = file.text } }]
    }
  })
}

resource "matchbox_profile" "installer" {
  name         = "${var.name}.installer"
  kernel       = "${local.images}/${var.os.version}/flatcar_production_pxe.vmlinuz"
  initrd       = ["${local.images}/${var.os.version}/${local.initrd}"]
  raw_ignition = data.ct_config.installer.rendered

  args = concat(
    ["initrd=${local.initrd}", "flatcar.first_boot=1", "ignition.config.url=${local.server}/ignition?${local.labels}"],
    var.kernel_args,
  )

  # An installer that ran earlier would be given its own config to install.
  depends_on = [matchbox_group.installed]
}

output "installer_profile" {
  description = "The name of the profile that erases the disk and installs the OS."
  value       = matchbox_profile.installer.name
}
