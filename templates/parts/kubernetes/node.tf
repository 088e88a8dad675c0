# The kubelet, on controllers and workers.

locals {
  has_workers      = anytrue(concat([for node in var.nodes : contains(node.roles, "worker")], [for pool in var.pools : pool.makes_workers]))
  volume_plugins   = "/var/lib/kubelet/volume-plugins"
  runtime_endpoint = "unix:///run/containerd/containerd.sock"
  kubelet_file     = local.kubeadm ? "/var/lib/kubelet/config.yaml" : "${local.etc}/kubelet.yaml"
  pod_directories  = join(" ", compact(["/var/lib/kubelet", local.kubeadm ? local.manifests : ""]))

  taints = {
    for name, node in local.kubelets : name => distinct(concat(
      local.has_workers && !contains(node.roles, "worker") ? ["node-role.kubernetes.io/control-plane:NoSchedule"] : [],
      coalesce(node.taints, []),
    ))
  }

  role_labels = { controller = "node-role.kubernetes.io/control-plane", worker = "node-role.kubernetes.io/worker", etcd = "node-role.kubernetes.io/etcd" }

  kubelet_config = yamlencode(local.kubelet_settings)
  kubelet_settings = merge({
    apiVersion = "kubelet.config.k8s.io/v1beta1"
    kind       = "KubeletConfiguration"
    authentication = {
      anonymous = { enabled = false }
      webhook   = { enabled = true }
      x509      = { clientCAFile = local.authority_files.kubernetes }
    }
    authorization            = { mode = "Webhook" }
    tlsCertFile              = local.cert.kubelet
    tlsPrivateKeyFile        = local.key.kubelet
    cgroupDriver             = "systemd"
    failSwapOn               = false
    containerRuntimeEndpoint = local.runtime_endpoint
    clusterDNS               = [local.cluster_dns]
    clusterDomain            = var.cluster_domain
    resolvConf               = "/run/kprov/resolv.conf"
    volumePluginDir          = local.volume_plugins
  }, local.kubeadm ? { staticPodPath = local.manifests } : {}, var.platform.kubelet_config, var.kubelet_config)

  taints_file = "${local.etc}/kubelet.conf.d/taints.conf"

  kubelet_flags = { config = local.kubelet_file, config-dir = dirname(local.taints_file), kubeconfig = "${local.etc}/kubelet.conf" }
  kubelet_inputs = [
    "${local.bin}/kubelet", "${local.bin}/prepare-node", local.kubelet_file, "${local.etc}/kubelet.conf",
    local.authority_files.kubernetes, local.cert.kubelet, local.key.kubelet,
  ]

  # A kubelet renews its pods' tokens when it starts, so a new signing key restarts it.
  token_signer = "# Tokens are signed by ${substr(sha256(tls_signer.service_account.signing_public_pem), 0, 16)}.\n"

  # Clients drop a connection to a lost controller after 10 seconds, in place of 45.
  prompt_failover = "Environment=HTTP2_READ_IDLE_TIMEOUT_SECONDS=5 HTTP2_PING_TIMEOUT_SECONDS=5"

  scripts = merge([
    for name, _ in local.kubelets : {
      for script in compact(["prepare-node", "reset-node", local.routed ? "pod-routes" : "", contains(keys(local.kubeadm_controllers), name) ? "static-pod" : ""]) :
      "${name}/${script}" => { node = name, script = script }
    }
  ]...)
  script_text = { for script in ["prepare-node", "reset-node", "pod-routes", "static-pod"] : script => file("${path.module}/scripts/${script}") }
}

resource "host_file" "script" {
  for_each = local.scripts

  host    = var.hosts[each.value.node]
  path    = "${local.bin}/${each.value.script}"
  content = local.script_text[each.value.script]
  mode    = "0755"
}

resource "host_file" "kubelet_config" {
  for_each = local.kubelets

  host    = var.hosts[each.key]
  path    = local.kubelet_file
  content = "${local.token_signer}${local.admins_comment}${local.pool_kubelet_files[local.pool_of[each.key]]}"
  mode    = "0600"

  show_content = true
}

# With this a node has its taints from the moment it registers. Later changes go through the API, so
# the kubelet needs this file but doesn't restart for it.
resource "host_file" "kubelet_taints" {
  for_each = local.kubelets

  host = var.hosts[each.key]
  path = local.taints_file
  mode = "0600"

  show_content = true

  content = yamlencode({
    apiVersion         = "kubelet.config.k8s.io/v1beta1"
    kind               = "KubeletConfiguration"
    registerWithTaints = [for taint in local.taints[each.key] : regex("^(?P<key>[^=:]+)=?(?P<value>[^:]*):(?P<effect>.+)$", taint)]
  })
}

resource "gate_dns" "api_name" {
  for_each = local.api_name_users

  host     = var.hosts[each.key]
  name     = var.api_name
  type     = "A"
  provides = ["the API's name resolving on ${each.value.fqdn}"]
  timeout  = var.timeout
}

# Pods outlive the kubelet. When the node leaves a host that remains, this removes them, and undoes what the
# node's services set up, so they watch it.
resource "host_command" "pods" {
  for_each = local.kubelets

  host             = var.hosts[each.key]
  command          = "mkdir -p ${local.pod_directories}"
  check            = "test -d ${replace(local.pod_directories, " ", " -a -d ")}"
  destroy_command  = "${local.bin}/reset-node"
  destroy_disrupts = "every pod"
  provides         = ["room for pods on ${each.value.fqdn}"]
  timeout          = var.timeout
  needs = [
    "programs of ${each.value.fqdn}",
    "service containerd.service on ${each.value.fqdn}",
    "file ${local.bin}/reset-node on ${each.value.fqdn}",
  ]
}

resource "host_service" "kubelet" {
  for_each = local.kubelets

  host       = var.hosts[each.key]
  name       = "kubelet.service"
  private    = true
  files      = local.kubelet_inputs
  flag_files = local.flag_files.kubelet
  watches    = ["room for pods on ${each.value.fqdn}"]
  needs = compact([
    # Static pods need the kubelet first. In an upgrade it still follows its API server, as its drain does.
    contains(keys(local.kubeadm_controllers), each.key) ? local.etcd_quorum : local.kubernetes_api,
    "drain of ${local.node_names[each.key]}",
    "firewall of ${each.value.fqdn}",
    "file ${local.taints_file} on ${each.value.fqdn}",
    can(local.api_name_users[each.key]) ? "the API's name resolving on ${each.value.fqdn}" : "",
    try(local.handed_over["${each.key}/kubelet"][0], ""),
    local.routed ? "service pod-routes.service on ${each.value.fqdn}" : "",
    local.routed ? "file ${local.cni_config} on ${each.value.fqdn}" : "",
  ])
  timeout = var.timeout

  unit = templatefile("${path.module}/units/daemon.service.tera", {
    description = "Kubernetes node agent"
    after       = ["containerd.service"]
    settings    = [local.prompt_failover, "ExecStartPre=${local.bin}/prepare-node"]
    program     = "${local.bin}/kubelet"
    arguments   = local.arguments.kubelet[each.key]
  })

  lifecycle {
    precondition {
      condition     = var.qualified_node_names ? true : var.addresses[each.key] != null
      error_message = "The node ${each.key} has no address, so API servers can reach its kubelet only by its FQDN. Give it an address, or set qualified_node_names = true."
    }
  }
}

resource "kubernetes_node" "node" {
  for_each = local.kubelets

  cluster        = kubernetes_cluster.this.id
  host           = var.hosts[each.key]
  name           = local.node_names[each.key]
  service        = "kubelet.service"
  version        = local.node_versions[each.key]
  labels         = merge({ for role in each.value.roles : local.role_labels[role] => "" }, each.value.labels, local.pool_labels[local.pool_of[each.key]])
  taints         = local.taints[each.key]
  components     = contains(each.value.roles, "controller") ? local.health_ports : null
  units          = local.node_units[each.key]
  proxy_metrics  = local.proxy_metrics
  leases         = contains(each.value.roles, "controller") ? local.leases : null
  wait_for_ready = local.has_network
  provides       = [local.ready_nodes]
  timeout        = var.timeout

  needs = compact(concat(local.network_addons, [
    var.kube_proxy ? "service kube-proxy.service on ${each.value.fqdn}" : "",
    contains(each.value.roles, "controller") ? "service kube-controller-manager.service on ${each.value.fqdn}" : "",
    contains(each.value.roles, "controller") ? "service kube-scheduler.service on ${each.value.fqdn}" : "",
    contains(keys(local.kubeadm_controllers), each.key) ? "kubeadm's ConfigMaps from ${each.value.fqdn}" : "",
    local.pod_network == "flannel" ? "flannel in ${var.name}" : "",
  ]))
}
