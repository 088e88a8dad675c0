# Kubeconfigs. Those on nodes name their keys by path, so they hold no secret and outlast renewals.
# The exceptions are those that kubeadm knows, which hold their keys as it expects.

locals {
  admin_url = var.platform.api_url == null ? local.api_url : var.platform.api_url

  kubeconfigs = {
    for key, leaf in local.certificates : key => leaf
    if contains(["admin", "controller-manager", "scheduler", "kubelet", "kube-proxy"], leaf.kind)
  }
  # An adopted cluster's static pods, such as kube-vip, may mount admin.conf and nothing else.
  inline_kubeconfigs = local.kubeadm ? ["admin", "controller-manager", "scheduler"] : local.adopted ? ["admin"] : []
}

resource "host_file" "kubeconfig" {
  for_each = local.kubeconfigs

  host = var.hosts[each.value.node]
  path = "${local.etc}/${each.value.kind}.conf"
  mode = "0600"

  content = templatefile("${path.module}/config/kubeconfig.yaml.tera", merge({
    cluster = var.name
    user    = each.value.kind
    # A controller uses its own API server, which during an upgrade is never older than itself.
    server = contains(var.nodes[each.value.node].roles, "controller") ? "https://127.0.0.1:${local.api_port}" : local.workers_api_url
    }, contains(local.inline_kubeconfigs, each.value.kind) ? {
    inline = true
    ca     = base64encode(local.bundles.kubernetes)
    cert   = base64encode(tls_locally_signed_cert.node[each.key].cert_pem)
    key    = base64encode(tls_private_key.node[local.key_names[each.key]].private_key_pem)
    } : {
    inline = false
    ca     = local.authority_files.kubernetes
    cert   = local.cert[each.value.kind]
    key    = local.key[each.value.kind]
  }))
}

resource "tls_private_key" "admin" {
  algorithm   = "ECDSA"
  ecdsa_curve = "P256"
}

resource "tls_cert_request" "admin" {
  private_key_pem = local.admin_key

  subject {
    common_name  = local.admin_users.output
    organization = local.admin_group
  }
}

resource "tls_locally_signed_cert" "admin" {
  cert_request_pem      = tls_cert_request.admin.cert_request_pem
  ca_cert_pem           = local.signers.kubernetes.cert_pem
  ca_private_key_pem    = local.signers.kubernetes.key_pem
  validity_period_hours = var.certificates.validity_hours
  early_renewal_hours   = var.certificates.renewal_hours
  allowed_uses          = ["digital_signature", "client_auth"]

  lifecycle {
    precondition {
      code          = "shared-ca"
      condition     = length(distinct([for name in keys(var.certificate_authorities) : local.signers[name].cert_pem])) == length(local.own_authorities)
      error_message = "Two of certificate_authorities are the same CA, so a worker's certificate would also open etcd or pass for the front proxy's. Give each its own, such as three intermediates, or leave some out."
    }
  }
}
