# control_plane = "kubeadm": the control plane as static pods that kubeadm writes.
#
# Each pod keeps its component's unit in control_plane.tf, and so its place in the order and in
# rollouts. The unit runs kubeadm's phase for the pod in place of the program itself.

locals {
  kubeadm             = var.control_plane == "kubeadm"
  kubeadm_controllers = { for name, node in local.controllers : name => node if local.kubeadm }
  systemd_controllers = { for name, node in local.controllers : name => node if !local.kubeadm }

  components  = { kube-apiserver = "apiServer", kube-controller-manager = "controllerManager", kube-scheduler = "scheduler" }
  static_pods = { for pair in setproduct(keys(local.kubeadm_controllers), keys(local.components)) : join("/", pair) => { node = pair[0], program = pair[1] } }
  manifests   = "${local.etc}/manifests"

  image_repository = coalesce(var.kubeadm.image_repository, var.platform.kubeadm.image_repository, "registry.k8s.io")
  pull_remedy      = var.kubeadm.image_repository == null ? "" : " || { echo 'kubeadm.image_repository names that registry: check it, and that it has these images' >&2; exit 1; }"
  image_directory  = try(coalesce(var.kubeadm.image_directory, var.kubeadm.image_repository == null ? var.platform.kubeadm.image_directory : null), null)
  image_archives = {
    for key, pod in local.static_pods :
    key => "${local.image_directory}/${pod.program}/${local.kubernetes_version}/${var.nodes[pod.node].arch}/${pod.program}.tar"
    if local.image_directory != null
  }
  delivered_images = [for program, _ in local.components : "/opt/kprov/archives/${program}.tar" if local.image_directory != null]

  # What a component's unit runs, and what must be there first.
  launchers = {
    for program, _ in local.components :
    program => local.kubeadm ? ["${local.bin}/kubeadm", "${local.bin}/static-pod", "${local.etc}/kubeadm/${program}.yaml"] : ["${local.bin}/${program}"]
  }
  static_pod_needs = {
    for name, node in local.controllers : name => local.kubeadm ? [
      "control plane images on ${node.fqdn}",
      "room for pods on ${node.fqdn}",
      "file ${local.bin}/kubelet on ${node.fqdn}",
      "file ${local.signer_key} on ${node.fqdn}",
    ] : []
  }
  static_pod_units = {
    for program, _ in local.components : program => templatefile("${path.module}/units/static-pod.service.tera", {
      program   = "${local.bin}/static-pod"
      component = trimprefix(program, "kube-")
      after     = [program == "kube-apiserver" ? "etcd.service" : "kube-apiserver.service"]
      arguments = flatten([for flag, values in local.pod_flags[program] : [for value in values : "--${flag}=${value}"]])
    })
  }
  pod_flags = {
    for program, _ in local.components : program => {
      for flag, values in merge(local.component_flags[program], local.extra_uses[program]) :
      flag => [for value in flatten([values]) : tostring(value) if value != null]
    }
  }

  # What the pods see of the host, beyond what kubeadm gives them.
  user_files = { name = "files", path = "${local.etc}/files", type = "DirectoryOrCreate" }
  volumes = {
    kube-apiserver = concat(
      [local.user_files, { name = "encryption", path = "${local.etc}/encryption.yaml", type = "File" }],
      [{ name = "audit-policy", path = local.audit_policy_file, type = "File" }],
      [for path in local.audit_log_dir : { name = "audit-log", path = path, type = "DirectoryOrCreate" }],
    )
    kube-controller-manager = [local.user_files]
    kube-scheduler          = concat([local.user_files], [for ca in ["kubernetes", "front-proxy"] : { name = "${ca}-ca", path = local.authority_files[ca], type = "File" }])
  }

  component_settings = {
    for program, section in local.components : program => {
      (section) = {
        # The kubelet expands $(NAME) in a command, and reads $$ as $. kubeadm sorts flags by name and then by value, yet
        # the first of several counts most: it is the issuer that signs. Kubernetes takes `_` for `-`, and that sorts later.
        extraArgs = flatten([
          for flag, values in local.pod_flags[program] : [
            for at, value in values :
            { name = at > 0 && sort(values)[0] != values[0] ? replace(flag, "-", "_") : flag, value = replace(value, "$", "$$") }
          ]
        ])
        extraVolumes = [
          for volume in local.volumes[program] :
          { name = volume.name, hostPath = volume.path, mountPath = volume.path, pathType = volume.type, readOnly = volume.name != "audit-log" }
        ]
      }
    }
  }

  external_etcd = { caFile = local.authority_files.etcd, certFile = local.cert.apiserver-etcd-client, keyFile = local.key.apiserver-etcd-client }

  cluster_configuration = {
    apiVersion           = "kubeadm.k8s.io/v1beta4"
    kind                 = "ClusterConfiguration"
    clusterName          = var.name
    kubernetesVersion    = "v${local.kubernetes_version}"
    controlPlaneEndpoint = "${var.api_name}:${var.platform.api_port}"
    imageRepository      = local.image_repository
    encryptionAlgorithm  = "ECDSA-P256"
    networking           = { dnsDomain = var.cluster_domain, podSubnet = local.pod_cidr, serviceSubnet = local.service_cidr }

    # kprov runs these itself.
    dns   = { disabled = true }
    proxy = { disabled = true }
  }

  init_configuration = {
    for name, _ in local.kubeadm_controllers : name => {
      apiVersion       = "kubeadm.k8s.io/v1beta4"
      kind             = "InitConfiguration"
      localAPIEndpoint = { advertiseAddress = var.addresses[name], bindPort = local.api_port }
      nodeRegistration = { name = local.node_names[name], criSocket = local.runtime_endpoint }
    }
  }

  kubeadm_pod_configs = {
    for key, pod in local.static_pods : key => join("---\n", [
      yamlencode(merge(local.init_configuration[pod.node], { patches = { directory = "/run/kprov/${pod.program}/patches" } })),
      yamlencode(merge(local.cluster_configuration, local.component_settings[pod.program], {
        for section in pod.program == "kube-apiserver" ? ["etcd"] : [] :
        section => { external = merge(local.external_etcd, { endpoints = split(",", local.etcd_servers[pod.node]) }) }
      })),
    ])
  }

  whole_configuration = yamlencode(merge(
    local.cluster_configuration,
    { etcd = { external = merge(local.external_etcd, { endpoints = values(local.etcd_urls) }) } },
    values(local.component_settings)...
  ))
}

resource "terraform_data" "control_plane" {
  input = var.control_plane

  lifecycle {
    ignore_changes = [input]

    postcondition {
      condition     = self.input == var.control_plane
      error_message = "This cluster was made with control_plane = \"${self.input}\", and cannot be switched to \"${var.control_plane}\". Set it back, or make a new cluster."
    }

    precondition {
      condition     = !(local.kubeadm && startswith(local.kubernetes_version, "1.30."))
      error_message = "control_plane = \"kubeadm\" needs Kubernetes 1.31 or later. Raise kubernetes_version."
    }
  }
}

# A file for each pod, so that a change restarts only the pods that it concerns.
resource "host_file" "kubeadm_pod_config" {
  for_each = local.static_pods

  host = var.hosts[each.value.node]
  path = "${local.etc}/kubeadm/${each.value.program}.yaml"
  mode = "0600"

  content = local.kubeadm_pod_configs[each.key]
}

resource "host_file" "kubeadm_config" {
  for_each = local.kubeadm_controllers

  host    = var.hosts[each.key]
  path    = "${local.etc}/kubeadm.yaml"
  content = join("---\n", [yamlencode(local.init_configuration[each.key]), local.whole_configuration, local.kubelet_config])
  mode    = "0600"
}

resource "host_file" "image_archive" {
  for_each = local.image_archives

  host   = var.hosts[local.static_pods[each.key].node]
  path   = "/opt/kprov/archives/${basename(each.value)}"
  source = each.value
  mode   = "0644"

  lifecycle {
    precondition {
      condition     = fileexists(each.value)
      error_message = "There is no image archive at ${each.value}. ${var.kubeadm.image_directory == null ? "Run `sudo kprov prepare-lab -kubeadm -kubernetes ${local.kubernetes_version}`" : "Put it there, or leave out kubeadm.image_directory to pull the images"}."
    }
  }
}

# Images arrive while etcd starts, and in an upgrade before any pod is stopped.
resource "host_command" "control_plane_images" {
  for_each = local.kubeadm_controllers

  host     = var.hosts[each.key]
  files    = local.delivered_images
  provides = ["control plane images on ${each.value.fqdn}"]
  timeout  = var.timeout
  needs = [
    "service containerd.service on ${each.value.fqdn}",
    "file ${local.bin}/kubeadm on ${each.value.fqdn}",
    "file ${local.etc}/kubeadm.yaml on ${each.value.fqdn}",
  ]

  environment = { IMAGES = join(" ", [for program, _ in local.components : "${local.image_repository}/${program}:v${local.kubernetes_version}"]) }

  command = local.image_directory == null ? "${local.bin}/kubeadm config images pull --config ${local.etc}/kubeadm.yaml${local.pull_remedy}" : <<-EOT
    PATH=${local.containerd_directory}/bin:$PATH
    for archive in ${join(" ", local.delivered_images)}; do ctr -n k8s.io images import "$archive"; done
  EOT

  check = <<-EOT
    PATH=${local.containerd_directory}/bin:$PATH
    present=$(ctr -n k8s.io images list -q)
    for image in $IMAGES; do
      echo "$present" | grep -qxF "$image" || { echo "there is no image named $image"; exit 1; }
    done
  EOT
}

# The pod's unit watches this, so a manifest that was edited or deleted is written again in its node's turn.
resource "host_command" "static_pod" {
  for_each = local.static_pods

  host        = var.hosts[each.value.node]
  environment = { RECORD = "/run/kprov/${each.value.program}/manifest.sha256" }
  check       = "test ! -e \"$RECORD\" || sha256sum -c \"$RECORD\""
  command     = "rm \"$RECORD\""
  provides    = ["manifest of ${each.value.program} on ${var.nodes[each.value.node].fqdn}"]
  timeout     = var.timeout
}

# Every controller uploads the same ConfigMaps, so that none is special.
#
# A new kubelet may restart the API server's pod. So this comes after the pods that the kubelet starts,
# and tries until the node's own server answers, which also keeps the node's turn open until then.
resource "host_command" "kubeadm_upload" {
  for_each = local.kubeadm_controllers

  host     = var.hosts[each.key]
  files    = ["${local.etc}/kubeadm.yaml"]
  provides = ["kubeadm's ConfigMaps from ${each.value.fqdn}"]
  timeout  = var.timeout
  needs = [
    local.kubernetes_api,
    local.administrators,
    "service kube-controller-manager.service on ${each.value.fqdn}",
    "service kube-scheduler.service on ${each.value.fqdn}",
    "file ${local.bin}/kubectl on ${each.value.fqdn}",
    "file ${local.etc}/admin.conf on ${each.value.fqdn}",
  ]

  command = <<-EOT
    for _ in $(seq 60); do
      ${local.bin}/kubeadm init phase upload-config all --config ${local.etc}/kubeadm.yaml &&
        ${local.read_config_maps} >${local.etc}/kubeadm/uploaded && exit
      sleep 2
    done
    exit 1
  EOT

  check           = "uploaded=$(cat ${local.etc}/kubeadm/uploaded); found=$(${local.read_config_maps}); test \"$found\" = \"$uploaded\""
  destroy_command = "rm -f ${local.etc}/kubeadm/uploaded"
}

locals {
  read_config_maps = "${local.bin}/kubectl --kubeconfig ${local.etc}/admin.conf --cache-dir /run/kprov/kubectl --request-timeout 10s -n kube-system get configmap kubeadm-config kubelet-config -o 'jsonpath={.items[*].data}'"
}
