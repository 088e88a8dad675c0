# Scheduled backups of etcd.

locals {
  takes_backups = nonsensitive(var.etcd_backups != null)

  backup_programs = !local.takes_backups ? [] : concat(["bash"], nonsensitive(var.etcd_backups.s3 == null) ? [] : ["curl"])
}

module "backups" {
  source = "kprov/etcd_backups"
  count  = local.takes_backups ? 1 : 0

  etcd_backups  = var.etcd_backups
  cluster       = { id = etcd_cluster.this.id, name = var.name }
  hosts         = var.hosts
  instance_role = var.platform.instance_role
  needs         = [local.etcd_writes]
  timeout       = var.timeout

  nodes = {
    for name, node in local.etcd_nodes :
    name => { fqdn = node.fqdn, arch = node.arch, needs = ["programs of ${node.fqdn}", "file ${local.bin}/etcdctl on ${node.fqdn}"] }
  }

  paths = {
    data    = local.etcd_data
    etcdctl = "${local.bin}/etcdctl"
    ca      = local.authority_files.etcd
    cert    = local.cert.etcd-server
    key     = local.key.etcd-server
  }

  age = { version = lookup(var.platform.versions, "age", "1.2.1"), directory = var.binaries.directory, mirror = var.binaries.mirror }
}
