# Which version of each program a cluster gets. docs/concepts/clusters.md shows this table, and a test compares the two.

locals {
  kubernetes_version = trimprefix(var.kubernetes_version, "v")
  kubernetes_minor   = tonumber(split(".", local.kubernetes_version)[1])

  # A row holds from its minor version of Kubernetes until the next row's. Minor versions of etcd, and the images, are
  # kubeadm's, and runc is the one that containerd is tested with. No entry may fall below one that kprov has released.
  releases = [
    { from = 30, etcd = "3.5.36", containerd = "2.2.10", runc = "1.3.6", cni-plugins = "1.9.1", coredns = "1.12.1", pause = "3.10.1" },
    { from = 34, etcd = "3.6.17", containerd = "2.2.10", runc = "1.3.6", cni-plugins = "1.9.1", coredns = "1.12.1", pause = "3.10.1" },
    { from = 35, etcd = "3.6.17", containerd = "2.2.10", runc = "1.3.6", cni-plugins = "1.9.1", coredns = "1.13.1", pause = "3.10.1" },
    { from = 36, etcd = "3.6.17", containerd = "2.3.7", runc = "1.4.3", cni-plugins = "1.9.1", coredns = "1.14.2", pause = "3.10.2" },
    { from = 37, etcd = "3.7.4", containerd = "2.3.7", runc = "1.4.3", cni-plugins = "1.9.1", coredns = "1.14.6", pause = "3.10.2" },
  ]
  release = reverse([for row in local.releases : row if row.from <= local.kubernetes_minor])[0]

  # Every node has the same runtime, so it waits for the oldest pool. Raising the control plane then restarts nothing in a
  # pool that has a version of its own.
  runtime_release = reverse([for row in local.releases : row if row.from <= local.oldest_minor])[0]

  # This is in containerd's configuration. A pool that is added with an older version does not take it back.
  default_pause = reverse([
    for row in local.releases : row.pause
    if row.from <= local.oldest_minor || (row.from <= local.kubernetes_minor && contains(values(nonsensitive(data.stored_values.pause.values)), row.pause))
  ])[0]

  default_versions = {
    for name in ["etcd", "containerd", "runc", "cni-plugins"] :
    name => lookup(var.platform.versions, name, (name == "etcd" ? local.release : local.runtime_release)[name])
  }

  # The newest patch of minor versions that no row has, for clusters that pass through them.
  waypoints = { containerd = ["2.0.14", "2.1.9"] }

  # A file with no version in its path stays what it is, whatever the default becomes.
  unversioned = {
    for name, _ in local.default_versions :
    name => !contains(keys(var.versions), name) && try(fileexists("${var.binaries.directory}/${name}"), false)
  }

  # The user's flags that etcd lacks, by the minor version that dropped them.
  etcd_flags = [for flag in nonsensitive(keys(local.given_flags.etcd)) : flag if nonsensitive(local.given_flags.etcd[flag] != null)]
  dropped_etcd_flags = {
    6 = [for flag in local.etcd_flags : flag if can(regex("^(enable-v2|experimental-enable-v2v3|proxy|proxy-.*)$", flag))]
    7 = [for flag in local.etcd_flags : flag if can(regex("^(experimental-.*|discovery|discovery-proxy)$", flag))]
  }
  lacked_etcd_flags = {
    for version in distinct(concat(local.releases[*].etcd, [local.default_versions.etcd])) :
    version => distinct(flatten([for minor, flags in local.dropped_etcd_flags : flags if tonumber(minor) <= tonumber(split(".", version)[1])]))
  }
  default_etcd_lacks = local.lacked_etcd_flags[local.default_versions.etcd]

  targets = merge(local.default_versions, length(local.default_etcd_lacks) == 0 ? {} : {
    etcd = reverse([for row in local.releases : row.etcd if length(local.lacked_etcd_flags[row.etcd]) == 0])[0]
  })

  versions = {
    for name, step in data.release_step.default :
    name => trimprefix(lookup(var.versions, name, local.unversioned[name] ? coalesce(step.current, step.version) : step.version), "v")
  }

  # As a number that can be compared: 3.5.36 is 305.
  series = {
    for name, version in local.versions : name => 100 * tonumber(split(".", version)[0]) + tonumber(split(".", version)[1])
  }
  behind = {
    for name, default in local.default_versions : name => (
      !contains(keys(var.versions), name) &&
      local.series[name] < 100 * tonumber(split(".", default)[0]) + tonumber(split(".", default)[1])
    )
  }
  unusable_etcd_flags = distinct(flatten([for minor, flags in local.dropped_etcd_flags : flags if 300 + tonumber(minor) <= local.series.etcd]))
}

data "stored_values" "pause" {
  resource  = "host_file.containerd_config"
  attribute = "content"
  pattern   = "registry\\.k8s\\.io/pause:([0-9.]+)"
}

data "release_step" "default" {
  for_each = local.targets

  name    = each.key
  target  = each.value
  through = concat(lookup(local.waypoints, each.key, []), [for row in local.releases : row[each.key]])
}

check "up_to_date" {
  assert {
    code      = "version-behind"
    condition = !local.behind.etcd
    error_message = "This plan has etcd ${local.versions.etcd}, and the default is ${local.default_versions.etcd}. ${
      local.unversioned.etcd ? "It stays because its file in binaries.directory has no version in its path. Set versions.etcd to that file's version." :
      length(local.default_etcd_lacks) > 0 ? "That lacks ${join(", ", local.default_etcd_lacks)}. To move on, change extra_flags as etcd's upgrade guide says." :
      "It takes one safe step at a time, and only while it is healthy, so another apply follows this one."
    }"
  }

  assert {
    code          = "version-behind"
    condition     = !local.deliver_runtime || local.unversioned.containerd || !local.behind.containerd
    error_message = "This plan has containerd ${local.versions.containerd}, and the default is ${local.default_versions.containerd}. It rises one minor version at a time, so another apply follows this one."
  }
}

locals {
  idle_inputs = concat(
    [for name in keys(var.versions) : "versions.${name}" if !(name == "etcd" || (name == "cni-plugins" ? local.deliver_cni_plugins : local.deliver_runtime))],
    [for name in keys(var.images) : "images.${name}" if startswith(name, "flannel") ? local.pod_network != "flannel" : name == "coredns" && local.adopted],
    [for name, value in var.kubeadm : "kubeadm.${name}" if value != null && !local.kubeadm],
  )
}

check "in_use" {
  assert {
    code          = "idle-input"
    condition     = length(local.idle_inputs) == 0
    error_message = "Nothing comes of ${join(", ", local.idle_inputs)}, since kprov does not deliver that to this cluster. Remove it, or see container_runtime, cni_plugins, pod_network and control_plane."
  }
}
