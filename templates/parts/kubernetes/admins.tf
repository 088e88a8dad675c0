# Who the administrators are. `kprov rotate admin` gives them new names, and takes every right from the old ones.

locals {
  admin_group = kubernetes_admins.this.group

  # In the kubeconfig output, and in each controller's admin.conf.
  first_admin_users = { output = "kprov-admin", node = "kubernetes-admin" }
  admin_users       = { for place, user in local.first_admin_users : place => "${user}${kubernetes_admins.this.suffix}" }

  # Certificates are public, so a leaked key must not get one for the new names. Each rotation has keys of its own.
  key_names = { for key, leaf in local.certificates : key => leaf.kind == "admin" ? "${key}${kubernetes_admins.this.suffix}" : key }
  admin_key = kubernetes_admins.this.suffix == "" ? tls_private_key.admin.private_key_pem : tls_private_key.later_admin[kubernetes_admins.this.suffix].private_key_pem

  # A watch or a shell is authorised only when it starts, and a kubelet remembers a yes for five minutes. So this line is
  # in a file of each, and a new one restarts it.
  admins_comment = kubernetes_admins.this.restarted_for == "" ? "" : "# Administrators are in kprov:admins${kubernetes_admins.this.restarted_for}.\n"
}

data "stored_values" "admins" {
  for_each = {
    record  = ["kubernetes_admins.this", "group"]
    binding = ["kubernetes_manifests.rbac", "yaml"]
    request = ["tls_cert_request.admin", "subject"]
  }

  resource  = each.value[0]
  attribute = each.value[1]
  pattern   = "(kprov:admins:[0-9a-f]+)"
}

resource "kubernetes_admins" "this" {
  cluster = var.name

  lifecycle {
    # Made anew, it would let in whoever was shut out.
    precondition {
      code          = "state-missing"
      condition     = length(data.stored_values.admins["record"].values) > 0 || alltrue([for found in data.stored_values.admins : length(nonsensitive(found.values)) == 0])
      error_message = format(local.lost_record, "administrators' group")
    }
  }
}

resource "tls_private_key" "later_admin" {
  for_each = toset(compact([kubernetes_admins.this.suffix]))

  algorithm   = "ECDSA"
  ecdsa_curve = "P256"
}

resource "kubernetes_revocation" "admins" {
  count = min(1, length(kubernetes_admins.this.retired))

  cluster       = kubernetes_cluster.this.id
  groups        = formatlist("kprov:admins%s", kubernetes_admins.this.retired)
  users         = flatten([for user in local.first_admin_users : formatlist("%s%s", user, kubernetes_admins.this.retired)])
  restarted_for = kubernetes_admins.this.restarted_for
  needs         = [local.administrators]
  timeout       = var.timeout
}
