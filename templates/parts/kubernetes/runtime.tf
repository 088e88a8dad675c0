# The container runtime and the CNI plugins: the OS's own, or delivered.

locals {
  cni_directory        = "/opt/cni/bin"
  containerd_directory = "/opt/kprov/containerd"
  containerd_file      = "${local.etc}/containerd.toml"

  # Each program is renamed into place, so a pod that starts meanwhile finds the old one or the new one, and whole.
  unpack = <<-EOT
    staged=$INTO/.unpacking
    rm -rf "$staged"
    mkdir -p "$staged" "$INTO/$FOLDER"
    trap 'rm -rf "$staged"' EXIT
    tar -xzf "$ARCHIVE" --no-same-owner -C "$staged"
    sync "$staged/$FOLDER"/*
    mv -f "$staged/$FOLDER"/* "$INTO/$FOLDER"
  EOT

  containerd_unit = templatefile("${path.module}/units/containerd.service.tera", {
    bin       = local.bin
    directory = local.containerd_directory
    config    = local.containerd_file
  })
}

resource "host_command" "cni_plugins" {
  for_each = local.own_cni_plugins

  host        = var.hosts[each.key]
  files       = [local.archives.cni-plugins]
  environment = { ARCHIVE = local.archives.cni-plugins, INTO = local.cni_directory, FOLDER = "." }
  command     = local.unpack
  needs       = ["programs of ${each.value.fqdn}"]
  provides    = ["CNI plugins on ${each.value.fqdn}"]
  timeout     = var.timeout
}

resource "host_command" "containerd" {
  for_each = local.own_runtime

  host            = var.hosts[each.key]
  files           = [local.archives.containerd]
  environment     = { ARCHIVE = local.archives.containerd, INTO = local.containerd_directory, FOLDER = "bin" }
  command         = local.unpack
  timeout         = var.timeout
  destroy_command = "rm -rf ${local.containerd_directory}"
  needs           = ["programs of ${each.value.fqdn}"]
  provides        = ["file ${local.containerd_directory}/bin/containerd on ${each.value.fqdn}"]
}

# It restarts for new CNI plugins too, which gives each node a turn of its own.
resource "host_service" "containerd" {
  for_each = local.kubelets

  host  = var.hosts[each.key]
  name  = "containerd.service"
  unit  = local.deliver_runtime ? local.containerd_unit : null
  files = local.deliver_runtime ? [local.containerd_file, "${local.bin}/runc"] : can(local.adjusted_runtime[each.key]) ? [local.system_containerd] : []
  watches = compact([
    local.deliver_runtime ? "file ${local.containerd_directory}/bin/containerd on ${each.value.fqdn}" : "",
    local.deliver_cni_plugins ? "CNI plugins on ${each.value.fqdn}" : "",
    can(local.adjusted_runtime[each.key]) ? "containerd's settings on ${each.value.fqdn}" : "",
  ])
  needs   = ["containerd's settings on ${each.value.fqdn}"]
  timeout = var.timeout
}
