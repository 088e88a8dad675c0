# One of each AWS resource.

variable "size" { default = "t3.micro" }
variable "port" { default = 22 }
variable "owner" { default = "a & <b>" }

provider "aws" {
  assume_role {
    role_arn = "arn:aws:iam::123456789012:role/kprov"
  }
  default_tags {
    tags = { owner = var.owner }
  }
}

data "aws_availability_zones" "all" {}

# moto dates its images as it loads them, so the most recent can be of any kind.
data "aws_ami" "os" {
  most_recent = true
  owners      = ["amazon"]

  filter {
    name   = "architecture"
    values = ["x86_64"]
  }
  filter {
    name   = "root-device-type"
    values = ["ebs"]
  }
}

resource "aws_vpc" "it" {
  cidr_block           = "10.0.0.0/16"
  enable_dns_hostnames = true
}

resource "aws_subnet" "it" {
  vpc_id            = aws_vpc.it.id
  cidr_block        = "10.0.1.0/24"
  availability_zone = data.aws_availability_zones.all.names[1]
}

resource "aws_internet_gateway" "it" {
  vpc_id = aws_vpc.it.id
}

resource "aws_eip" "it" {}

resource "aws_nat_gateway" "it" {
  subnet_id     = aws_subnet.it.id
  allocation_id = aws_eip.it.id
}

resource "aws_route_table" "inline" {
  vpc_id = aws_vpc.it.id
  route {
    cidr_block = "10.${var.port}.0.0/16"
    gateway_id = aws_internet_gateway.it.id
  }
}

resource "aws_route_table" "it" {
  vpc_id = aws_vpc.it.id
}

resource "aws_route" "it" {
  route_table_id         = aws_route_table.it.id
  destination_cidr_block = "0.0.0.0/0"
  nat_gateway_id         = aws_nat_gateway.it.id
}

resource "aws_route_table_association" "it" {
  subnet_id      = aws_subnet.it.id
  route_table_id = aws_route_table.it.id
}

resource "aws_security_group" "inline" {
  name   = "inline"
  vpc_id = aws_vpc.it.id
  ingress {
    protocol    = "6"
    from_port   = var.port
    to_port     = var.port
    cidr_blocks = ["10.1.0.0/16", "10.2.0.0/16"]
    self        = true
  }
}

resource "aws_security_group" "it" {
  vpc_id = aws_vpc.it.id
}

resource "aws_security_group_rule" "it" {
  security_group_id = aws_security_group.it.id
  type              = "ingress"
  protocol          = "udp"
  from_port         = 53
  to_port           = 53
  cidr_blocks       = ["10.1.0.0/16", "10.2.0.0/16"]
}

resource "aws_vpc_security_group_ingress_rule" "it" {
  security_group_id            = aws_security_group.it.id
  ip_protocol                  = "tcp"
  from_port                    = var.port
  to_port                      = var.port
  referenced_security_group_id = aws_security_group.inline.id
}

resource "aws_vpc_security_group_egress_rule" "it" {
  security_group_id = aws_security_group.it.id
  ip_protocol       = "-1"
  cidr_ipv4         = "10.0.0.0/8"
}

resource "tls_private_key" "ssh" {
  algorithm = "ED25519"
}

resource "aws_key_pair" "it" {
  key_name   = "admin"
  public_key = tls_private_key.ssh.public_key_openssh
}

resource "aws_instance" "it" {
  ami                    = data.aws_ami.os.id
  instance_type          = var.size
  subnet_id              = aws_subnet.it.id
  vpc_security_group_ids = [aws_security_group.it.id]
  key_name               = aws_key_pair.it.key_name
  source_dest_check      = false
  user_data              = "hello"

  root_block_device {
    volume_size = var.port
  }
  metadata_options {
    http_tokens = "required"
  }
  instance_market_options {}
}

resource "aws_instance" "resized" {
  ami           = data.aws_ami.os.id
  instance_type = var.size
  subnet_id     = aws_subnet.it.id
}

resource "aws_lb" "it" {
  name               = "api"
  load_balancer_type = "network"
  internal           = true
  subnets            = [aws_subnet.it.id]
}

resource "aws_lb_target_group" "it" {
  vpc_id               = aws_vpc.it.id
  port                 = 6443
  protocol             = "TCP"
  deregistration_delay = var.port
}

resource "aws_lb_target_group_attachment" "it" {
  target_group_arn = aws_lb_target_group.it.arn
  target_id        = aws_instance.resized.id
}

resource "aws_lb_listener" "it" {
  load_balancer_arn = aws_lb.it.arn
  port              = var.port
  protocol          = "TCP"
  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.it.arn
  }
}

resource "aws_route53_zone" "it" {
  name = "Example.test."
}

data "aws_route53_zone" "it" {
  zone_id = aws_route53_zone.it.zone_id
}

resource "aws_route53_record" "it" {
  zone_id = data.aws_route53_zone.it.zone_id
  name    = "api.example.test"
  type    = "A"
  alias {
    name                   = aws_lb.it.dns_name
    zone_id                = aws_lb.it.zone_id
    evaluate_target_health = false
  }
}

resource "aws_route53_record" "typed" {
  for_each = { AAAA = "2001:DB8::0:1", CNAME = "Api.example.test", SRV = "0 0 ${var.port} api.example.test", TXT = "a b" }

  zone_id = aws_route53_zone.it.zone_id
  name    = "*.${lower(each.key)}"
  type    = each.key
  ttl     = 60
  records = [each.value]
}

resource "aws_route53_value" "it" {
  count = 2

  zone_id = aws_route53_zone.it.zone_id
  name    = "shared.example.test"
  type    = "A"
  value   = "10.0.${count.index}.${var.port}"
  prune   = count.index == 0
}
