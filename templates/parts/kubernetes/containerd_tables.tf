# The settings of containerd that are in tables below its CRI plugin's own.

locals {
  # Each step opens one more level of objects. A runtime's options are the deepest.
  containerd_level_1 = [for key, value in var.containerd_settings : { path = [key], value = value }]
  containerd_level_2 = flatten([for it in local.containerd_level_1 : try([for key in keys(it.value) : { path = concat(it.path, [key]), value = it.value[key] }], [it])])
  containerd_level_3 = flatten([for it in local.containerd_level_2 : try([for key in keys(it.value) : { path = concat(it.path, [key]), value = it.value[key] }], [it])])
  containerd_level_4 = flatten([for it in local.containerd_level_3 : try([for key in keys(it.value) : { path = concat(it.path, [key]), value = it.value[key] }], [it])])
  containerd_leaves  = flatten([for it in local.containerd_level_4 : try([for key in keys(it.value) : { path = concat(it.path, [key]), value = it.value[key] }], [it])])

  containerd_given = { for it in local.containerd_leaves : join(".", it.path) => it }
  containerd_plain = { for name, it in local.containerd_given : name => it.value if length(it.path) == 1 }

  # NAME stands for any key.
  containerd_table_keys = concat(
    formatlist("containerd.%s", concat(local.containerd_image_keys, ["default_runtime_name", "ignore_blockio_not_enabled_errors", "ignore_rdt_not_enabled_errors"])),
    formatlist("containerd.runtimes.NAME.%s", [
      "base_runtime_spec", "cni_conf_dir", "cni_max_conf_num", "container_annotations", "options.NAME", "pod_annotations",
      "privileged_without_host_devices", "privileged_without_host_devices_all_devices_allowed", "runtime_path", "runtime_type", "snapshotter",
    ]),
    formatlist("cni.%s", ["bin_dir", "bin_dirs", "conf_dir", "conf_template", "ip_pref", "max_conf_num", "setup_serially"]),
    formatlist("x509_key_pair_streaming.tls_%s_file", ["cert", "key"]),
    ["image_decryption.key_model", "registry.config_path", "registry.headers.NAME"],
  )
  containerd_image_keys = ["disable_snapshot_annotations", "discard_unpacked_layers", "snapshotter"]
  containerd_key_kinds = {
    for name, it in local.containerd_given : name => join(".", [
      for at, key in it.path :
      (at == 2 && try(contains(["runtimes", "headers"], it.path[1]), false)) || (at == 4 && try(it.path[3] == "options", false)) ? "NAME" : key
    ])
  }

  containerd_runtimes = distinct([for it in local.containerd_leaves : it.path[2] if length(it.path) > 3 && try(it.path[1] == "runtimes", false)])

  # The kubelet gives every runtime a cgroup in systemd's form, which runc reads only if it is told to.
  containerd_nested = merge(
    {
      for runtime in local.containerd_runtimes :
      "containerd.runtimes.${runtime}.options.SystemdCgroup" => { path = ["containerd", "runtimes", runtime, "options", "SystemdCgroup"], value = true }
      if try(local.containerd_given["containerd.runtimes.${runtime}.runtime_type"].value == "io.containerd.runc.v2", false)
    },
    { for name, it in local.containerd_given : name => it if length(it.path) > 1 },
  )

  # Each has its table in version 2 of the configuration, and in later ones.
  containerd_table_lines = [
    for it in [
      for it in local.containerd_nested :
      merge(it, { parts = [for key in it.path : can(regex("^[-A-Za-z0-9_]+$", key)) ? key : jsonencode(key)], last = length(it.path) - 1 })
      ] : {
      line = "${it.parts[it.last]} = ${jsonencode(it.value)}"
      old  = join(".", concat([local.cri_plugin], slice(it.parts, 0, it.last)))
      new = it.path[0] == "containerd" && contains(local.containerd_image_keys, it.path[1]) ? local.later_images_plugin : join(".", concat(
        [lookup({ registry = local.later_images_plugin, image_decryption = local.later_images_plugin, x509_key_pair_streaming = local.cri_plugin }, it.path[0], local.later_runtime_plugin)],
        slice(it.parts, 0, it.last),
      ))
    }
  ]

  registry_directory = "/etc/containerd/certs.d"
  uses_registries = {
    for name, _ in local.kubelets : name => nonsensitive(length(local.registry_mirrors[name]) + length(local.registry_credentials[name]) > 0)
  }
  registry_directory_line = {
    line = "config_path = \"${local.registry_directory}\""
    old  = "${local.cri_plugin}.registry"
    new  = "${local.later_images_plugin}.registry"
  }

  # Only with these can containerd ask a registry for a token.
  registry_logins = {
    for name, logins in local.registry_credentials : name => [
      for host, login in logins : {
        table = "registry.configs.${jsonencode(host == "docker.io" ? "registry-1.docker.io" : host)}.auth"
        lines = try(["username = ${jsonencode(login.username)}", "password = ${jsonencode(login.password)}"], [])
      }
    ]
  }

  refused_containerd_settings = compact(concat(
    [
      for name, it in local.containerd_given :
      can(regex("^registry\\.(mirrors|configs|auths)\\.", name)) ? "Put ${it.path[0]}.${it.path[1]} in node_config, as registry_mirrors and registry_credentials." :
      it.value == null || !can([for one in try(concat(it.value, []), [it.value]) : "-${one}"]) ? "${name} must be a string, a number, a boolean or a list of those." :
      !alltrue([for key in it.path : can(regex("^[A-Za-z0-9_][-A-Za-z0-9_./:]*$", key))]) ? "${jsonencode(name)} is not the name of a setting." :
      endswith(name, ".options.SystemdCgroup") && jsonencode(it.value) != "true" ? "${name} must be true, since the kubelet uses systemd's cgroups." :
      name == "cni.conf_dir" && local.pod_network != "none" && jsonencode(it.value) != "\"/etc/cni/net.d\"" ? "${name} must stay /etc/cni/net.d, where the pod network's file is." :
      startswith(name, "cni.bin_dir") && !contains(flatten([it.value]), local.cni_directory) ? "${name} must have ${local.cni_directory}, where the CNI plugins are." :
      name == "registry.config_path" && anytrue(values(local.uses_registries)) && jsonencode(it.value) != jsonencode(local.registry_directory) ? "${name} must stay ${local.registry_directory}, where node_config's registries are." :
      ""
    ],

    # The OS's configuration may have more runtimes, so that is asked on its host.
    [
      for runtime in setsubtract(concat(local.containerd_runtimes, try([tostring(local.containerd_given["containerd.default_runtime_name"].value)], [])), ["runc"]) :
      "The runtime ${runtime} needs containerd.runtimes.${runtime}.runtime_type."
      if local.deliver_runtime && !can(local.containerd_given["containerd.runtimes.${runtime}.runtime_type"])
    ],
  ))
}
