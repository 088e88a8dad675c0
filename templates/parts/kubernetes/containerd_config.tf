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
      "cdi_spec_dirs", "ignore_deprecation_warnings",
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

    "cni.bin_dirs"                             = [201, 9999]
    "cni.use_internal_loopback"                = [200, 9999]
    "containerd.no_pivot"                      = [0, 107]
    "containerd.runtimes.NAME.cgroup_writable" = [201, 9999]
    "containerd.runtimes.NAME.io_type"         = [200, 9999]
    "containerd.runtimes.NAME.sandbox_mode"    = [107, 107]
    "containerd.runtimes.NAME.sandboxer"       = [200, 9999]
  }

  # The OS's containerd is asked on its host.
  unknown_containerd_settings = [
    for name, key in local.containerd_key_kinds : name
    if !can(regex("^registry\\.(mirrors|configs|auths)\\.", name)) && !try(
      !local.deliver_runtime || (local.containerd_key_series[key][0] <= local.series.containerd && local.series.containerd <= local.containerd_key_series[key][1]),
      contains(concat(["sandbox_image"], local.containerd_table_keys, values(local.containerd_keys)...), key),
    )
  ]

  # Every release reads version 2, and warns unless that is its own.
  containerd_config_version = local.unversioned.containerd || local.series.containerd < 200 ? 2 : local.series.containerd < 203 ? 3 : 4

  containerd_lines = {
    for key, value in merge({ sandbox_image = local.images.pause }, local.containerd_plain) : key => "${key} = ${jsonencode(value)}"
  }
  containerd_plugin_of = merge([for plugin, names in local.containerd_keys : { for key in names : key => plugin }]...)
  containerd_lines_of = {
    for plugin in keys(local.containerd_keys) : plugin => [
      for key, line in local.containerd_lines : line if key != "sandbox_image" && lookup(local.containerd_plugin_of, key, "runtime") == plugin
    ]
  }

  cri_plugin           = "\"io.containerd.grpc.v1.cri\""
  later_images_plugin  = "\"io.containerd.cri.v1.images\""
  later_runtime_plugin = "\"io.containerd.cri.v1.runtime\""

  images_plugin  = local.containerd_config_version == 2 ? local.cri_plugin : local.later_images_plugin
  runtime_plugin = local.containerd_config_version == 2 ? local.cri_plugin : local.later_runtime_plugin
  cni_setting    = local.containerd_config_version == 2 || local.series.containerd < 201 ? "bin_dir = \"${local.cni_directory}\"" : "bin_dirs = [\"${local.cni_directory}\"]"

  # containerd refuses a file that has both bin_dir and bin_dirs.
  names_cni_directory = can(local.containerd_given["cni.bin_dir"]) || can(local.containerd_given["cni.bin_dirs"])

  containerd_sections = concat(
    local.containerd_config_version == 2 ? [{ name = local.cri_plugin, settings = values(local.containerd_lines) }] : [
      { name = local.cri_plugin, settings = local.containerd_lines_of.server },
      { name = local.images_plugin, settings = local.containerd_lines_of.images },
      { name = "${local.images_plugin}.pinned_images", settings = ["sandbox${trimprefix(local.containerd_lines.sandbox_image, "sandbox_image")}"] },
      { name = local.runtime_plugin, settings = local.containerd_lines_of.runtime },
    ],
    [
      { name = "${local.images_plugin}.registry", settings = can(local.containerd_given["registry.config_path"]) ? [] : [local.registry_directory_line.line] },
      { name = "${local.runtime_plugin}.cni", settings = local.names_cni_directory ? [] : [local.cni_setting] },
      {
        name     = "${local.runtime_plugin}.containerd.runtimes.runc"
        settings = can(local.containerd_nested["containerd.runtimes.runc.runtime_type"]) ? [] : ["runtime_type = \"io.containerd.runc.v2\""]
      },
      {
        name     = "${local.runtime_plugin}.containerd.runtimes.runc.options"
        settings = can(local.containerd_nested["containerd.runtimes.runc.options.SystemdCgroup"]) ? [] : ["SystemdCgroup = true"]
      },
    ],
    [for it in local.containerd_table_lines : { name = local.containerd_config_version == 2 ? it.old : it.new, settings = [it.line] }],
  )
  containerd_tables = { for section in local.containerd_sections : section.name => section.settings... }

  containerd_config = templatefile("${path.module}/config/containerd.toml.tera", {
    version = local.containerd_config_version
    sections = [
      for name in distinct(local.containerd_sections[*].name) : { name = name, settings = flatten(local.containerd_tables[name]) }
      if length(flatten(local.containerd_tables[name])) > 0
    ]
  })
  containerd_configs = {
    for name, _ in local.own_runtime : name => join("", concat([local.containerd_config], [
      for login in local.registry_logins[name] : "\n[plugins.${local.images_plugin}.${login.table}]\n${join("\n", login.lines)}\n"
    ]))
  }

  # The OS's containerd keeps its own pause image unless the user names one.
  system_containerd_lines = concat(
    [for key, line in local.containerd_lines : line if can(local.containerd_plain[key]) || contains(keys(var.images), "pause")],
    [for it in local.containerd_table_lines : join("\t", [it.old, it.new, it.line])],
  )
  system_containerd_settings = {
    for name, _ in local.adjusted_runtime : name => join("\n", concat(
      local.system_containerd_lines,
      [
        for it in [local.registry_directory_line] : join("\t", [it.old, it.new, it.line])
        if local.uses_registries[name] && !can(local.containerd_given["registry.config_path"])
      ],
      flatten([
        for login in local.registry_logins[name] :
        [for line in login.lines : "${local.cri_plugin}.${login.table}\t${local.later_images_plugin}.${login.table}\t${line}"]
      ]),
    ))
  }
  adjusted_runtime = {
    for name, node in local.kubelets : name => node
    if !local.deliver_runtime && (nonsensitive(length(local.system_containerd_lines) > 0) || local.uses_registries[name])
  }
  system_containerd = "${local.bin}/system-containerd"
}

resource "host_file" "containerd_config" {
  for_each = local.own_runtime

  host    = var.hosts[each.key]
  path    = local.containerd_file
  content = local.containerd_configs[each.key]
  mode    = nonsensitive(length(local.registry_logins[each.key]) > 0) ? "0600" : "0644"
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
    (umask 077 && printf '%s\n' "$SETTINGS" >${local.containerd_settings_file}.new)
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
  files    = can(local.adjusted_runtime[each.key]) ? [local.system_containerd] : []
  needs    = ["settings of ${each.value.fqdn}"]
  provides = ["containerd's settings on ${each.value.fqdn}"]
  timeout  = var.timeout

  environment = !can(local.adjusted_runtime[each.key]) ? {} : {
    SETTINGS = local.system_containerd_settings[each.key]
    DROP_IN  = "[Service]\nExecStart=\nExecStart=${local.system_containerd} start ${local.containerd_settings_file}"
  }

  check = !can(local.adjusted_runtime[each.key]) ? "test ! -e ${local.containerd_drop_in}" : <<-EOT
    test "$(cat ${local.containerd_settings_file})" = "$SETTINGS"
    test "$(cat ${local.containerd_drop_in})" = "$DROP_IN"
  EOT

  command         = can(local.adjusted_runtime[each.key]) ? local.adjust_containerd : local.restore_containerd
  destroy_command = "${local.restore_containerd}systemctl try-restart containerd.service || true\n"
}
