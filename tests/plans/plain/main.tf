variable "versions" { default = { prod = "1.34", staging = "1.34" } }
variable "addons" { default = { coredns = "v1.12.4-eksbuild.1", kube-proxy = "v1.34.0-eksbuild.2" } }
variable "group" { default = { version = "1.34", release = "1.34.2-20251120", image = "ami-0aaaaaaaaaaaaaaaa" } }
variable "creator_is_admin" { default = false }
variable "fails" { default = false }

variable "password" {
  default   = "planted-old"
  sensitive = true
}

locals {
  role    = "arn:aws:iam::111122223333:role/eks"
  subnets = ["subnet-0a", "subnet-0b"]
}

resource "aws_eks_cluster" "main" {
  for_each = var.versions
  name     = each.key
  role_arn = local.role
  version  = each.value

  access_config {
    authentication_mode                         = "API"
    bootstrap_cluster_creator_admin_permissions = each.key == "prod" && var.creator_is_admin
  }

  vpc_config {
    subnet_ids = local.subnets
  }
}

resource "aws_eks_addon" "prod" {
  for_each                    = var.addons
  cluster_name                = aws_eks_cluster.main["prod"].name
  addon_name                  = each.key
  addon_version               = each.value
  configuration_values        = jsonencode({ token = var.password })
  resolve_conflicts_on_update = "OVERWRITE"
}

resource "aws_eks_node_group" "system" {
  cluster_name    = aws_eks_cluster.main["prod"].name
  node_group_name = "system"
  node_role_arn   = local.role
  subnet_ids      = local.subnets
  ami_type        = "AL2023_x86_64_STANDARD"
  version         = var.group.version
  release_version = var.group.release

  scaling_config {
    desired_size = 2
    min_size     = 2
    max_size     = 4
  }
}

resource "aws_launch_template" "custom" {
  name     = "custom"
  image_id = var.group.image
  # A secret that has lost its mark.
  user_data = base64encode(nonsensitive(var.password))
  tags      = { (nonsensitive(var.password)) = nonsensitive(var.password) }
}

resource "aws_eks_node_group" "custom" {
  count           = 1
  cluster_name    = aws_eks_cluster.main["prod"].name
  node_group_name = "custom"
  node_role_arn   = local.role
  subnet_ids      = local.subnets
  ami_type        = "CUSTOM"

  launch_template {
    id      = aws_launch_template.custom.id
    version = aws_launch_template.custom.latest_version
  }

  scaling_config {
    desired_size = 1
    min_size     = 1
    max_size     = 2
  }
}

resource "aws_db_proxy" "orders" {
  name           = "orders"
  engine_family  = "POSTGRESQL"
  role_arn       = local.role
  vpc_subnet_ids = local.subnets

  auth {
    secret_arn = "arn:aws:secretsmanager:eu-west-1:111122223333:secret:orders"
  }

  lifecycle {
    precondition {
      condition     = !var.fails
      error_message = "Planning fails here."
    }
  }
}

output "password" {
  value     = var.password
  sensitive = true
}
