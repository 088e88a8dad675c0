# Programs. They go under /opt, because /usr is read-only on Flatcar and Fedora CoreOS.

locals {
  deliver_runtime     = coalesce(var.container_runtime, var.platform.container_runtime) == "delivered"
  deliver_cni_plugins = coalesce(var.cni_plugins, var.platform.cni_plugins) == "delivered"
  own_runtime         = { for name, node in local.kubelets : name => node if local.deliver_runtime }
  own_cni_plugins     = { for name, node in local.kubelets : name => node if local.deliver_cni_plugins }

  archives = { containerd = "/opt/kprov/archives/containerd.tar.gz", cni-plugins = "/opt/kprov/archives/cni-plugins.tar.gz" }

  programs = {
    etcd                    = { on = local.etcd_nodes, version = local.versions.etcd }
    etcdctl                 = { on = local.etcd_nodes, version = local.versions.etcd }
    etcdutl                 = { on = local.etcd_nodes, version = local.versions.etcd }
    kube-apiserver          = { on = local.systemd_controllers, version = local.kubernetes_version }
    kube-controller-manager = { on = local.systemd_controllers, version = local.kubernetes_version }
    kube-scheduler          = { on = local.systemd_controllers, version = local.kubernetes_version }
    kubeadm                 = { on = local.kubeadm_controllers, version = local.kubernetes_version }
    kubectl                 = { on = local.kubeadm_controllers, version = local.kubernetes_version }
    kubelet                 = { on = local.kubelets, version = local.kubernetes_version }
    kube-proxy              = { on = local.proxied_nodes, version = local.kubernetes_version }
    containerd              = { on = local.own_runtime, version = local.versions.containerd }
    runc                    = { on = local.own_runtime, version = local.versions.runc }
    cni-plugins             = { on = local.own_cni_plugins, version = local.versions.cni-plugins }
  }

  deliveries = merge([
    for program, spec in local.programs :
    {
      for name, node in spec.on : "${name}/${program}" =>
      { node = name, program = program, release = "${program}/${node.arch}${contains(["kubelet", "kube-proxy"], program) ? local.version_suffixes[name] : ""}" }
    }
  ]...)
}

data "release_binary" "program" {
  for_each = toset([for delivery in local.deliveries : delivery.release])

  name      = split("/", each.key)[0]
  arch      = split("/", each.key)[1]
  version   = try(split("/", each.key)[2], local.programs[split("/", each.key)[0]].version)
  directory = var.binaries.directory
  mirror    = var.binaries.mirror

  defer_download = true

  lifecycle {
    precondition {
      code          = "pool-version"
      condition     = length(split("/", each.key)) == 2 || !try(fileexists("${var.binaries.directory}/${split("/", each.key)[0]}"), false)
      error_message = "Pools have several versions of Kubernetes, but binaries.directory has one file ${split("/", each.key)[0]} for all. Keep each version's as ${split("/", each.key)[0]}/VERSION/ARCH/${split("/", each.key)[0]} there."
    }
  }
}

resource "host_file" "program" {
  for_each = local.deliveries

  host          = var.hosts[each.value.node]
  path          = lookup(local.archives, each.value.program, "${local.bin}/${each.value.program}")
  source        = data.release_binary.program[each.value.release].path
  source_sha256 = data.release_binary.program[each.value.release].sha256
  mode          = contains(keys(local.archives), each.value.program) ? "0644" : "0755"
}
