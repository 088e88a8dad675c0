# The certificate authorities, the service-account key, and each node's own keys.

locals {
  authority_files = {
    kubernetes  = "${local.pki}/ca.crt"
    etcd        = "${local.pki}/etcd/ca.crt"
    front-proxy = "${local.pki}/front-proxy-ca.crt"
  }

  own_authorities = nonsensitive(keys(var.certificate_authorities))

  signers = { for name, ca in tls_signer.ca : name => { cert_pem = ca.signing_public_pem, key_pem = ca.signing_private_key_pem } }
  bundles = { for name, ca in tls_signer.ca : name => join("", [for pem in ca.trusted_pems : "${trimspace(pem)}\n"]) }

  # Only the bundles say who may connect: with a root in one, all that any CA under it signs could. A client that verifies
  # the API with OpenSSL needs the root all the same.
  api_trust = "${local.bundles.kubernetes}${join("", tls_signer.ca["kubernetes"].issuer_pems)}"

  trust_digest = substr(sha256(local.bundles.kubernetes), 0, 16)

  api_names = concat(
    ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.${var.cluster_domain}"],
    [var.api_name, "127.0.0.1", cidrhost(var.service_cidr, 1)],
    var.platform.api_names,
    var.api_extra_names,
    local.former_api_names,
  )
  etcd_names = concat(["127.0.0.1"], local.etcd_srv ? [var.etcd_name] : [], try(local.adoption.etcd_names, []))

  # The names in each kind of server certificate, beside its node's own FQDN and address.
  served_names = { apiserver = local.api_names, etcd-server = local.etcd_names, etcd-peer = local.etcd_names, kubelet = [] }
  ip_pattern   = "^[0-9.]+$|:"

  certificate_kinds = {
    etcd-server              = { on = local.etcd_nodes, ca = "etcd", user = "etcd-server" }
    etcd-peer                = { on = local.etcd_nodes, ca = "etcd", user = "etcd-peer" }
    apiserver                = { on = local.controllers, ca = "kubernetes", user = "kube-apiserver" }
    apiserver-etcd-client    = { on = local.controllers, ca = "etcd", user = "kube-apiserver-etcd-client" }
    apiserver-kubelet-client = { on = local.controllers, ca = "kubernetes", user = "kube-apiserver-kubelet-client" }
    front-proxy-client       = { on = local.controllers, ca = "front-proxy", user = "front-proxy-client" }
    controller-manager       = { on = local.controllers, ca = "kubernetes", user = "system:kube-controller-manager" }
    scheduler                = { on = local.controllers, ca = "kubernetes", user = "system:kube-scheduler" }
    kubelet                  = { on = local.kubelets, ca = "kubernetes", user = null }
    kube-proxy               = { on = local.proxied_nodes, ca = "kubernetes", user = "system:kube-proxy" }
    admin                    = { on = local.controllers, ca = "kubernetes", user = null }
  }

  cert = { for kind, _ in local.certificate_kinds : kind => "${local.pki}/${replace(kind, "/^etcd-/", "etcd/")}.crt" }
  key  = { for kind, path in local.cert : kind => "${trimsuffix(path, ".crt")}.key" }

  certificates = merge([
    for kind, spec in local.certificate_kinds : {
      for name, _ in spec.on : "${name}/${kind}" => {
        node         = name
        kind         = kind
        ca           = spec.ca
        common_name  = kind == "kubelet" ? "system:node:${local.node_names[name]}" : spec.user
        organization = kind == "kubelet" ? "system:nodes" : null
        server       = contains(["apiserver", "etcd-server", "etcd-peer", "kubelet"], kind)
        client       = kind != "apiserver"
      }
    }
  ]...)

  certificate_names = {
    for key, leaf in local.certificates :
    key => leaf.server ? distinct(compact(concat([var.nodes[leaf.node].fqdn, var.addresses[leaf.node], lookup(var.platform.node_names, leaf.node, "")], local.served_names[leaf.kind]))) : []
  }

  trust_files = merge([
    for authority, nodes in { kubernetes = local.kubelets, etcd = merge(local.etcd_nodes, local.controllers), front-proxy = local.controllers } :
    { for name, _ in nodes : "${name}/${authority}" => { node = name, authority = authority } }
  ]...)
}

data "stored_values" "signers" {
  for_each = toset(["ca", "service_account"])

  resource  = "tls_signer.${each.key}"
  attribute = "name"
}

locals {
  # A signer that state has lost would be made anew, and could then take a new key with no rotation.
  stored_signers = flatten([for found in data.stored_values.signers : values(found.values)])
}

resource "tls_private_key" "ca" {
  for_each = setsubtract(keys(local.authority_files), local.own_authorities)

  algorithm   = "ECDSA"
  ecdsa_curve = "P256"

  lifecycle {
    # An adopted key is of any kind until it is rotated.
    ignore_changes = [algorithm, ecdsa_curve, rsa_bits]
  }
}

resource "tls_self_signed_cert" "ca" {
  for_each = setsubtract(keys(local.authority_files), local.own_authorities)

  private_key_pem       = tls_private_key.ca[each.key].private_key_pem
  is_ca_certificate     = true
  set_subject_key_id    = true
  validity_period_hours = var.certificates.ca_validity_hours
  allowed_uses          = ["cert_signing", "crl_signing", "digital_signature"]

  subject {
    common_name = "${var.name} ${each.key} CA"
  }

  lifecycle {
    # They take effect when the CA is next rotated.
    ignore_changes = [subject, validity_period_hours]
  }
}

# Everything else reads a CA through this, which lets it change only by `kprov rotate`.
resource "tls_signer" "ca" {
  for_each = local.authority_files

  name            = each.key
  public_pem      = contains(local.own_authorities, each.key) ? nonsensitive(var.certificate_authorities[each.key].cert_pem) : tls_self_signed_cert.ca[each.key].cert_pem
  private_key_pem = contains(local.own_authorities, each.key) ? var.certificate_authorities[each.key].key_pem : tls_private_key.ca[each.key].private_key_pem

  lifecycle {
    precondition {
      code          = "state-missing"
      condition     = !local.has_api || contains(local.stored_signers, each.key)
      error_message = format(local.lost_record, "key `${each.key}`")
    }
  }
}

resource "tls_private_key" "service_account" {
  algorithm   = "ECDSA"
  ecdsa_curve = "P256"

  lifecycle {
    ignore_changes = [algorithm, ecdsa_curve, rsa_bits]
  }
}

resource "tls_signer" "service_account" {
  name            = "service-account"
  public_pem      = tls_private_key.service_account.public_key_pem
  private_key_pem = tls_private_key.service_account.private_key_pem

  lifecycle {
    precondition {
      code          = "state-missing"
      condition     = !local.has_api || contains(local.stored_signers, "service-account")
      error_message = format(local.lost_record, "key `service-account`")
    }
  }
}

resource "tls_private_key" "node" {
  for_each = toset(values(local.key_names))

  algorithm   = "ECDSA"
  ecdsa_curve = "P256"
}

resource "tls_cert_request" "node" {
  for_each = local.certificates

  private_key_pem = tls_private_key.node[local.key_names[each.key]].private_key_pem
  dns_names       = [for name in local.certificate_names[each.key] : name if length(regexall(local.ip_pattern, name)) == 0]
  ip_addresses    = [for name in local.certificate_names[each.key] : name if length(regexall(local.ip_pattern, name)) > 0]

  subject {
    common_name  = each.value.kind == "admin" ? local.admin_users.node : each.value.common_name
    organization = each.value.kind == "admin" ? local.admin_group : each.value.organization
  }
}

resource "tls_locally_signed_cert" "node" {
  for_each = local.certificates

  cert_request_pem      = tls_cert_request.node[each.key].cert_request_pem
  ca_cert_pem           = local.signers[each.value.ca].cert_pem
  ca_private_key_pem    = local.signers[each.value.ca].key_pem
  validity_period_hours = var.certificates.validity_hours
  early_renewal_hours   = var.certificates.renewal_hours
  allowed_uses          = compact(["digital_signature", each.value.server ? "server_auth" : "", each.value.client ? "client_auth" : ""])
}

resource "host_file" "certificate" {
  for_each = local.certificates

  host    = var.hosts[each.value.node]
  path    = local.cert[each.value.kind]
  content = tls_locally_signed_cert.node[each.key].cert_pem
  mode    = "0644"
}

resource "host_file" "private_key" {
  for_each = local.certificates

  host    = var.hosts[each.value.node]
  path    = local.key[each.value.kind]
  content = tls_private_key.node[local.key_names[each.key]].private_key_pem
  mode    = "0600"
}

resource "host_file" "trust" {
  for_each = local.trust_files

  host    = var.hosts[each.value.node]
  path    = local.authority_files[each.value.authority]
  content = local.bundles[each.value.authority]
  mode    = "0644"
}
