# Scheduled backups of the etcd beside this file. A test adds `local.backups`.

data "release_binary" "etcdctl" {
  name    = "etcdctl"
  version = "3.5.16"
}

resource "host_file" "etcdctl" {
  for_each      = local.members
  host          = ssh_host.this[each.key].id
  path          = "/opt/bin/etcdctl"
  source        = data.release_binary.etcdctl.path
  source_sha256 = data.release_binary.etcdctl.sha256
  mode          = "0755"
}

module "backups" {
  source = "kprov/etcd_backups"
  count  = local.backups == null ? 0 : 1

  etcd_backups = local.backups
  cluster      = { id = etcd_cluster.this.id, name = "test" }
  hosts        = { for name, _ in local.members : name => ssh_host.this[name].id }
  age          = { version = "1.1.1" }

  nodes = {
    for name, _ in local.members :
    name => { fqdn = "${name}.etcd.test", arch = "amd64", needs = ["file /opt/bin/etcdctl on ${name}.etcd.test"] }
  }
  paths = {
    data    = "/var/lib/etcd"
    etcdctl = "/opt/bin/etcdctl"
    ca      = "/etc/etcd/ca.crt"
    cert    = "/etc/etcd/etcd.crt"
    key     = "/etc/etcd/etcd.key"
  }
}
