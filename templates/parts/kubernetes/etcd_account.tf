# etcd runs under an account of its own.

locals {
  # A path among the user's flags may be one that only root can use.
  etcd_has_account = !anytrue([for value in values(local.spelt_flags.etcd) : nonsensitive(can(regex("(^|,|(file|unixs?)://)/", value)))])

  # Keys on the disk stay root's. etcd sees a copy of its own in their place, and nothing else of the cluster's.
  etcd_account_settings = !local.etcd_has_account ? [] : [
    "User=etcd",
    "Group=etcd",
    "NoNewPrivileges=yes",
    "RuntimeDirectory=kprov-etcd",
    "RuntimeDirectoryMode=0700",
    "TemporaryFileSystem=${local.etc}:ro",
    "BindReadOnlyPaths=/run/kprov-etcd:${local.pki}/etcd",
    # The mounts above hide the originals even from this command.
    "ExecStartPre=+/bin/sh -c 'install -o etcd -g etcd -m 0400 -t /run/kprov-etcd ${join(" ", formatlist("/proc/1/root%s", local.etcd_credentials))}'",
    # A restore leaves files that are root's.
    "ExecStartPre=+/bin/sh -c 'mkdir -p ${local.etcd_data} && chown -Rh etcd:etcd ${local.etcd_data}/. && chmod 0700 ${local.etcd_data}'",
  ]

  # What only root could use would stop a member that runs well today.
  etcd_account_guard = <<-EOT
    refuse() {
      echo "etcd can't run as the user etcd: $1. Change that, or keep it as root with extra_flags = { etcd = { data-dir = \"${local.etcd_data}\" } }" >&2
      exit 1
    }
    for folder in "$(dirname "$(readlink -m ${local.etcd_data})")" /opt; do
      setpriv --reuid=etcd --regid=etcd --clear-groups test -x "$folder" || refuse "it may not enter $folder"
    done
    link=$(find ${local.etcd_data}/member -maxdepth 1 -type l 2>/dev/null | head -n 1)
    [ -z "$link" ] || refuse "$link is a link"
    variable=$(systemctl show --value -p Environment etcd.service | grep -Eo 'ETCD_[A-Z_]+=([^ ]*,)?/' | cut -d= -f1 | head -n 1)
    [ -z "$variable" ] || refuse "a drop-in of its unit gives it a path in $variable"
  EOT
}

resource "host_command" "etcd_account" {
  for_each = local.etcd_nodes

  host        = var.hosts[each.key]
  environment = { MARK = "etcd (made by kprov)" }
  check       = "getent passwd etcd; getent group etcd\n${local.etcd_has_account ? local.etcd_account_guard : ""}"
  needs       = ["programs of ${each.value.fqdn}"]
  provides    = ["etcd's account on ${each.value.fqdn}"]
  timeout     = var.timeout

  command = <<-EOT
    PATH=$PATH:/usr/sbin:/sbin
    getent group etcd || groupadd --system etcd
    getent passwd etcd || useradd --system --gid etcd --comment "$MARK" --no-create-home --home-dir /nonexistent --shell /sbin/nologin etcd
  EOT

  destroy_command = <<-EOT
    PATH=$PATH:/usr/sbin:/sbin
    [ "$(getent passwd etcd | cut -d: -f5)" = "$MARK" ] || exit 0
    userdel etcd
    if getent group etcd; then groupdel etcd; fi
  EOT
}
