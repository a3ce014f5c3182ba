provider "aws" {
  skip_metadata_api_check = true
  max_retries             = 1
}

variable "cluster_version" { type = string }
variable "addons" { type = map(string) }

variable "password" {
  type      = string
  sensitive = true
}

locals {
  subnets = [for zone in range(3) : "subnet-0000000000000000${zone}"]
}

resource "aws_eks_cluster" "main" {
  name     = "demo"
  role_arn = "arn:aws:iam::111122223333:role/cluster"
  version  = var.cluster_version

  access_config {
    authentication_mode                         = "API"
    bootstrap_cluster_creator_admin_permissions = true
  }

  vpc_config {
    subnet_ids = local.subnets
  }
}

resource "aws_eks_addon" "this" {
  for_each                    = var.addons
  cluster_name                = aws_eks_cluster.main.name
  addon_name                  = each.key
  addon_version               = each.value
  resolve_conflicts_on_update = "PRESERVE"
}

resource "aws_eks_node_group" "system" {
  cluster_name    = aws_eks_cluster.main.name
  node_group_name = "system"
  node_role_arn   = "arn:aws:iam::111122223333:role/nodes"
  subnet_ids      = local.subnets
  version         = "1.34"

  scaling_config {
    min_size     = 1
    max_size     = 1
    desired_size = 1
  }

  taint {
    key    = "CriticalAddonsOnly"
    value  = "true"
    effect = "NO_SCHEDULE"
  }
}

resource "terraform_data" "secret" {
  input = var.password
}

import {
  to = aws_eks_cluster.main
  id = "demo"
}

import {
  to = aws_eks_addon.this["coredns"]
  id = "demo:coredns"
}

import {
  to = aws_eks_node_group.system
  id = "demo:system"
}
