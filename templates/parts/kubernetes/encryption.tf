# The keys that encrypt Secrets in etcd. `kprov rotate encryption-key` moves from one to the next.

locals {
  inherits_keys         = try(local.adoption.has_keys, false)
  encryption_file       = "${local.etc}/encryption.yaml"
  encryption_key_digest = sha256(random_password.secrets.result)

  encryption_config = templatefile("${path.module}/config/${local.inherits_keys ? "adopted-" : ""}encryption.yaml.tera", {
    inherited = local.inherits_keys ? jsondecode(kubernetes_encryption_keys.this.keys.adopted) : null
    comment   = local.admins_comment
    names     = kubernetes_encryption_keys.this.loaded
    secrets   = merge(kubernetes_encryption_keys.this.keys, { kprov = base64encode(random_password.secrets.result) })
  })

  storage_flags = {
    for flag, own in { encryption-provider-config = local.encryption_file, etcd-prefix = "/registry", etcd-servers = "https://127.0.0.1:2379", etcd-servers-overrides = "" } :
    flag => lookup(local.spelt_flags.kube-apiserver, flag, own)
  }
  etcd_prefix = coalesce(local.storage_flags.etcd-prefix, "/registry")

  has_own_encryption = local.storage_flags.encryption-provider-config != local.encryption_file
  has_secrets_elsewhere = try(
    length(setintersection(split(",", local.storage_flags.etcd-servers), concat(["https://127.0.0.1:2379"], values(local.etcd_urls)))) == 0,
    false,
  ) || can(regex("(^|,)/secrets#", local.storage_flags.etcd-servers-overrides))
}

# The first key. It stays for good, since the oldest backups need it.
resource "random_password" "secrets" {
  length  = 32
  special = false
}

data "stored_values" "encryption" {
  for_each = {
    keys  = ["kubernetes_encryption_keys.this", "cluster", "(.*)"]
    files = ["host_file.controller", "content", "\nkind: EncryptionConfiguration\n(?s:.*)- name: (kprov-[0-9]{8}T[0-9]{6}Z)\n"]
  }

  resource  = each.value[0]
  attribute = each.value[1]
  pattern   = each.value[2]
}

resource "kubernetes_encryption_keys" "this" {
  cluster     = var.name
  file        = local.encryption_file
  etcd_prefix = local.etcd_prefix

  refusal = (
    local.has_own_encryption ? "extra_flags sets the API server's encryption-provider-config, so the keys are yours. Rotate them in that file, as docs/guides/certificates.md describes" :
    local.has_secrets_elsewhere ? "extra_flags keeps its Secrets in an etcd that kprov does not run, so kprov cannot see when none needs the old key" : null
  )

  lifecycle {
    # Made anew, it would take the servers back to the first key.
    precondition {
      code          = "state-missing"
      condition     = local.has_own_encryption || length(data.stored_values.encryption["keys"].values) > 0 || (length(nonsensitive(data.stored_values.encryption["files"].values)) == 0 && !local.inherits_keys)
      error_message = format(local.lost_record, "keys that encrypt Secrets")
    }
  }
}

resource "kubernetes_secrets_rewrite" "this" {
  cluster     = kubernetes_cluster.this.id
  old_keys    = kubernetes_encryption_keys.this.outgoing
  etcd_prefix = local.etcd_prefix
  timeout     = var.timeout

  # Admission webhooks see each write, so their pods must be back.
  depends_on = [kubernetes_health.this]
}
