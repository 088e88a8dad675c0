# containerd's settings: the whole configuration of a delivered one, and the few lines that change the OS's own.

locals {
  # Users name settings as version 2 of the configuration does. Later versions spread them over three plugins.
  containerd_keys = {
    server = ["disable_tcp_service", "enable_tls_streaming", "stream_idle_timeout", "stream_server_address", "stream_server_port"]
    images = [
      "concurrent_layer_fetch_buffer", "image_pull_progress_timeout", "image_pull_with_sync_fs", "max_concurrent_downloads",
      "stats_collect_period", "use_local_image_pull",
    ]
    runtime = [
      "device_ownership_from_security_context", "disable_apparmor", "disable_hugetlb_controller", "disable_proc_mount",
      "drain_exec_sync_io_timeout", "enable_cdi", "enable_criu", "enable_experimental_restore_via_create", "enable_selinux",
      "enable_unprivileged_icmp", "enable_unprivileged_ports", "ignore_image_defined_volumes", "max_container_log_line_size",
      "netns_mounts_under_state_dir", "restrict_oom_score_adj", "selinux_category_range", "stats_retention_period",
      "tolerate_missing_hugetlb_controller", "unset_seccomp_profile",
    ]
  }

  # Keys that only some releases have, by the first and the last of them.
  containerd_key_series = {
    disable_cgroup                         = [0, 107]
    systemd_cgroup                         = [0, 107]
    concurrent_layer_fetch_buffer          = [201, 9999]
    use_local_image_pull                   = [201, 9999]
    stats_retention_period                 = [203, 9999]
    enable_criu                            = [202, 9999]
    enable_experimental_restore_via_create = [202, 203]
  }

  # The OS's containerd is asked on its host.
  unknown_containerd_settings = [
    for key in keys(var.containerd_settings) : key
    if !try(
      !local.deliver_runtime || (local.containerd_key_series[key][0] <= local.series.containerd && local.series.containerd <= local.containerd_key_series[key][1]),
      contains(concat(["sandbox_image"], values(local.containerd_keys)...), key),
    )
  ]

  # Every release reads version 2, and warns unless that is its own.
  containerd_config_version = local.unversioned.containerd || local.series.containerd < 200 ? 2 : local.series.containerd < 203 ? 3 : 4

  containerd_lines = {
    for key, value in merge({ sandbox_image = local.images.pause }, var.containerd_settings) : key => "${key} = ${jsonencode(value)}"
  }
  containerd_plugin_of = merge([for plugin, names in local.containerd_keys : { for key in names : key => plugin }]...)
  containerd_lines_of = {
    for plugin in keys(local.containerd_keys) : plugin => [
      for key, line in local.containerd_lines : line if key != "sandbox_image" && lookup(local.containerd_plugin_of, key, "runtime") == plugin
    ]
  }

  cri_plugin     = "\"io.containerd.grpc.v1.cri\""
  images_plugin  = local.containerd_config_version == 2 ? local.cri_plugin : "\"io.containerd.cri.v1.images\""
  runtime_plugin = local.containerd_config_version == 2 ? local.cri_plugin : "\"io.containerd.cri.v1.runtime\""
  cni_setting    = local.containerd_config_version == 2 || local.series.containerd < 201 ? "bin_dir = \"${local.cni_directory}\"" : "bin_dirs = [\"${local.cni_directory}\"]"

  containerd_config = templatefile("${path.module}/config/containerd.toml.tera", {
    version = local.containerd_config_version
    sections = [for section in concat(
      local.containerd_config_version == 2 ? [{ name = local.cri_plugin, settings = values(local.containerd_lines) }] : [
        { name = local.cri_plugin, settings = local.containerd_lines_of.server },
        { name = local.images_plugin, settings = local.containerd_lines_of.images },
        { name = "${local.images_plugin}.pinned_images", settings = ["sandbox${trimprefix(local.containerd_lines.sandbox_image, "sandbox_image")}"] },
        { name = local.runtime_plugin, settings = local.containerd_lines_of.runtime },
      ],
      [
        { name = "${local.images_plugin}.registry", settings = ["config_path = \"/etc/containerd/certs.d\""] },
        { name = "${local.runtime_plugin}.cni", settings = [local.cni_setting] },
        { name = "${local.runtime_plugin}.containerd.runtimes.runc", settings = ["runtime_type = \"io.containerd.runc.v2\""] },
        { name = "${local.runtime_plugin}.containerd.runtimes.runc.options", settings = ["SystemdCgroup = true"] },
      ],
    ) : section if length(section.settings) > 0]
  })

  # The OS's containerd keeps its own pause image unless the user names one.
  system_containerd_lines = [
    for key, line in local.containerd_lines : line
    if contains(keys(var.containerd_settings), key) || contains(keys(var.images), "pause")
  ]
  adjust_system_runtime = !local.deliver_runtime && (length(var.containerd_settings) > 0 || contains(keys(var.images), "pause"))
  adjusted_runtime      = { for name, node in local.kubelets : name => node if local.adjust_system_runtime }
  system_containerd     = "${local.bin}/system-containerd"
}

resource "host_file" "containerd_config" {
  for_each = local.own_runtime

  host    = var.hosts[each.key]
  path    = local.containerd_file
  content = local.containerd_config
  mode    = "0644"
}

resource "host_file" "system_containerd" {
  for_each = local.adjusted_runtime

  host    = var.hosts[each.key]
  path    = local.system_containerd
  content = file("${path.module}/scripts/system-containerd")
  mode    = "0755"
}

locals {
  containerd_drop_in       = "/etc/systemd/system/containerd.service.d/zz-kprov.conf"
  containerd_settings_file = "${local.etc}/containerd.settings"

  # Settings are put in place only once containerd has accepted them, so a bad one cannot wait for the next reboot.
  adjust_containerd = <<-EOT
    mkdir -p ${local.etc} ${dirname(local.containerd_drop_in)}
    trap 'rm -f ${local.containerd_settings_file}.new' EXIT
    printf '%s\n' "$SETTINGS" >${local.containerd_settings_file}.new
    ${local.system_containerd} check ${local.containerd_settings_file}.new
    mv ${local.containerd_settings_file}.new ${local.containerd_settings_file}
    printf '%s\n' "$DROP_IN" >${local.containerd_drop_in}
    systemctl daemon-reload
  EOT

  restore_containerd = <<-EOT
    test -e ${local.containerd_drop_in} || exit 0
    rm -f ${local.containerd_settings_file} /run/kprov/containerd.toml ${local.containerd_drop_in}
    rmdir ${dirname(local.containerd_drop_in)} 2>/dev/null || true
    systemctl daemon-reload
  EOT
}

# Every node has this, so that the last setting is taken away before containerd's restart, and not after it.
resource "host_command" "containerd_settings" {
  for_each = local.kubelets

  host     = var.hosts[each.key]
  files    = local.adjust_system_runtime ? [local.system_containerd] : []
  provides = ["containerd's settings on ${each.value.fqdn}"]
  timeout  = var.timeout

  environment = !local.adjust_system_runtime ? {} : {
    SETTINGS = join("\n", local.system_containerd_lines)
    DROP_IN  = "[Service]\nExecStart=\nExecStart=${local.system_containerd} start ${local.containerd_settings_file}"
  }

  check = !local.adjust_system_runtime ? "test ! -e ${local.containerd_drop_in}" : <<-EOT
    test "$(cat ${local.containerd_settings_file})" = "$SETTINGS"
    test "$(cat ${local.containerd_drop_in})" = "$DROP_IN"
  EOT

  command         = local.adjust_system_runtime ? local.adjust_containerd : local.restore_containerd
  destroy_command = "${local.restore_containerd}systemctl try-restart containerd.service || true\n"
}
