# The key that encrypts Secrets in etcd.

locals {
  encryption_file       = "${local.etc}/encryption.yaml"
  encryption_config     = templatefile("${path.module}/config/encryption.yaml.tera", { secret = base64encode(random_password.secrets.result) })
  encryption_key_digest = sha256(random_password.secrets.result)
}

resource "random_password" "secrets" {
  length  = 32
  special = false
}
