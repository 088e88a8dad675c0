# A cluster on EC2: Flatcar instances across zones, which read their Ignition config from user data.

locals {
  tags      = merge({ Name = var.name }, var.tags)
  bastion   = var.access == "bastion"
  addresses = { for name, _ in local.nodes : name => aws_instance.node[name].private_ip }

  public_api = [for name, _ in local.balancers : aws_lb.api[name].dns_name if name == "public"]

  writes_api_records = true

  platform = {
    flatcar           = true
    container_runtime = "system"
    routes_pods       = true
    first_boot_text   = join("\n", concat(var.snippets, flatten([for node in local.nodes : node.snippets])))
    instance_role     = var.instance_profile != null
    node_ranges       = local.new_vpc ? [var.vpc_cidr] : []
    api_url           = one([for name in local.public_api : "https://${name}:6443"])
    api_names         = local.public_api
  }

  # The workers that a pool makes are spread by their numbers, which keeps them even at any count.
  group_of = {
    for name, node in module.topology.nodes : name => node.rollout.order < 2 ? node.rollout.group : "workers"
    if node.rollout.order < 2 || local.nodes[name].number == null
  }
  architectures = {
    for arch in distinct([for node in local.nodes : node.arch]) : arch => arch == "amd64" ? "x86_64" : arch if var.ami == null
  }
}

data "aws_ami" "flatcar" {
  for_each = merge(local.architectures, local.bastion && var.ami == null ? { amd64 = "x86_64" } : {})

  owners      = ["075585003325"]
  most_recent = true

  filter {
    name   = "name"
    values = ["Flatcar-stable-*"]
  }

  filter {
    name   = "architecture"
    values = [each.value]
  }
}

# A new release of Flatcar replaces no node. A change to var.ami or to a node's architecture does.
resource "terraform_data" "ami" {
  for_each = local.nodes

  input = coalesce(var.ami, each.value.arch)
}

# Each group of nodes is spread over the subnets, and a node never moves because of another.
resource "stable_index" "zones" {
  for_each = toset(["etcd", "controllers", "workers"])

  keys = [for name, group in local.group_of : name if group == each.key]
  size = 100000
}

resource "tls_private_key" "ssh" {
  algorithm = "ED25519"
}

module "os" {
  source   = "kprov/flatcar"
  for_each = local.nodes

  fqdn                = module.topology.nodes[each.key].fqdn
  ssh_authorized_keys = [tls_private_key.ssh.public_key_openssh]
  delivered_keys      = var.ssh_authorized_keys
  snippets            = concat(var.snippets, each.value.snippets)
  features            = ["local-dns"]
}

# The zone that a node was first given. It stays there when its roles change.
resource "terraform_data" "zone" {
  for_each = local.nodes

  input = (contains(keys(local.group_of), each.key) ? stable_index.zones[local.group_of[each.key]].indexes[each.key] : each.value.number - 1) % length(local.node_subnets)

  lifecycle {
    ignore_changes = all
  }
}

data "stored_values" "subnets" {
  for_each = { nodes = ["aws_instance.node", "subnet_id"], public = ["aws_subnet.public", "id"], private = ["aws_subnet.private", "id"] }

  resource  = each.value[0]
  attribute = each.value[1]
}

locals {
  subnet_zones = merge(
    [for kind in ["public", "private"] : { for zone, id in data.stored_values.subnets[kind].values : id => tonumber(zone) }]...
  )

  # A node that had a zone of its own stays there when a pool's count takes it over.
  present_zones = {
    for name, id in data.stored_values.subnets["nodes"].values :
    name => local.new_vpc ? lookup(local.subnet_zones, id, null) : try(index(var.vpc.subnet_ids, id), null)
  }

  zone_of = {
    for name, node in local.nodes :
    name => coalesce(node.zone, node.pool == null ? null : lookup(local.present_zones, name, null), terraform_data.zone[name].input)
  }
}

resource "aws_instance" "node" {
  for_each = local.nodes

  ami                         = var.ami != null ? var.ami : data.aws_ami.flatcar[each.value.arch].id
  ami_architecture            = each.value.arch == "amd64" ? "x86_64" : each.value.arch
  instance_type               = coalesce(each.value.instance_type, var.instance_type)
  subnet_id                   = local.node_subnets[local.zone_of[each.key]]
  associate_public_ip_address = var.access == "public"
  vpc_security_group_ids      = [for group in local.node_groups[each.key] : aws_security_group.this[group].id]
  iam_instance_profile        = var.instance_profile
  source_dest_check           = coalesce(var.pod_network, "routed") != "routed" || !contains(local.node_groups[each.key], "kubelet")
  user_data                   = module.os[each.key].ignition
  user_data_replace_on_change = true
  ignition_digest             = module.os[each.key].digest
  tags                        = merge(local.tags, { Name = "${var.name}-${each.key}" })
  rollout                     = module.topology.nodes[each.key].rollout
  provides                    = ["boot of ${module.topology.nodes[each.key].fqdn}"]

  root_block_device {
    volume_size = coalesce(each.value.disk_size, var.disk_size)
    volume_type = "gp3"
    encrypted   = true
  }

  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  dynamic "instance_market_options" {
    for_each = each.value.spot ? [1] : []
    content {
      market_type = "spot"
    }
  }

  lifecycle {
    ignore_changes       = [ami]
    replace_triggered_by = [terraform_data.ami[each.key]]

    precondition {
      condition     = contains(range(length(local.node_subnets)), local.zone_of[each.key])
      error_message = "${each.key} is in zone ${local.zone_of[each.key]}, but the subnets are numbered from 0 to ${length(local.node_subnets) - 1}. Give it one of those as its zone."
    }
  }
}

module "bastion_os" {
  source = "kprov/flatcar"
  count  = local.bastion ? 1 : 0

  fqdn                = "${var.name}-bastion.${module.topology.domain}"
  ssh_authorized_keys = [tls_private_key.ssh.public_key_openssh]
  delivered_keys      = var.ssh_authorized_keys
}

resource "aws_instance" "bastion" {
  count = local.bastion ? 1 : 0

  ami                         = var.ami != null ? var.ami : data.aws_ami.flatcar["amd64"].id
  instance_type               = var.ami != null ? var.instance_type : "t3.micro"
  subnet_id                   = local.public_subnets[0]
  associate_public_ip_address = true
  vpc_security_group_ids      = [aws_security_group.this["bastion"].id]
  user_data                   = module.bastion_os[0].ignition
  user_data_replace_on_change = true
  ignition_digest             = module.bastion_os[0].digest
  tags                        = merge(local.tags, { Name = "${var.name}-bastion" })

  metadata_options {
    http_tokens = "required"
  }

  # A resize would take away the address that the nodes' own turns are reached through.
  lifecycle {
    ignore_changes = [ami, instance_type]
  }
}

# Pins the bastion's host key for as long as that instance lives.
resource "ssh_host" "bastion" {
  count = local.bastion ? 1 : 0

  name        = "${var.name}-bastion.${module.topology.domain}"
  address     = aws_instance.bastion[0].public_ip
  machine_id  = aws_instance.bastion[0].id
  user        = "core"
  private_key = tls_private_key.ssh.private_key_openssh
  timeout     = var.timeout
}

resource "ssh_host" "node" {
  for_each = local.nodes

  name        = module.topology.nodes[each.key].fqdn
  address     = var.access == "public" ? aws_instance.node[each.key].public_ip : aws_instance.node[each.key].private_ip
  machine_id  = aws_instance.node[each.key].id
  user        = "core"
  private_key = tls_private_key.ssh.private_key_openssh
  timeout     = var.timeout

  bastion = !local.bastion ? null : {
    address     = ssh_host.bastion[0].address
    user        = "core"
    private_key = tls_private_key.ssh.private_key_openssh
    host_key    = ssh_host.bastion[0].host_key
  }

  # Nothing on a node works without its rules, and they must outlast it.
  depends_on = [aws_vpc_security_group_ingress_rule.this, aws_vpc_security_group_egress_rule.this]
}

module "keys" {
  source = "kprov/authorized_keys"

  hosts          = merge({ for name, _ in local.nodes : name => ssh_host.node[name].id }, { for host in ssh_host.bastion : "(bastion)" => host.id })
  own_key        = tls_private_key.ssh.public_key_openssh
  keys           = var.ssh_authorized_keys
  merges_configs = { for name, _ in local.nodes : name => module.os[name].merges_configs }
}

output "vpc_id" {
  description = "The VPC."
  value       = local.vpc_id
}

output "security_group_ids" {
  description = "The security groups, by job, for your own rules: node, etcd, controller and kubelet among them."
  value       = { for name, group in aws_security_group.this : name => group.id }
}
