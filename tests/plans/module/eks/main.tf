# Stands in for terraform-aws-modules/eks: the same addresses, and the same things hang on the version.
variable "name" {}
variable "kubernetes_version" {}
variable "addons" { type = map(object({ addon_version = optional(string) })) }
variable "eks_managed_node_groups" { type = map(object({ kubernetes_version = optional(string) })) }

resource "aws_eks_cluster" "this" {
  count    = 1
  name     = var.name
  role_arn = "arn:aws:iam::111122223333:role/eks"
  version  = var.kubernetes_version

  vpc_config {
    subnet_ids = ["subnet-0a", "subnet-0b"]
  }
}

locals {
  issuer = aws_eks_cluster.this[0].identity[0].oidc[0].issuer
}

data "tls_certificate" "this" {
  url = aws_eks_cluster.this[0].identity[0].oidc[0].issuer
}

resource "aws_iam_openid_connect_provider" "oidc_provider" {
  count           = 1
  url             = local.issuer
  client_id_list  = ["sts.amazonaws.com"]
  thumbprint_list = [data.tls_certificate.this.certificates[0].sha1_fingerprint]
}

data "aws_eks_addon_version" "this" {
  for_each           = var.addons
  addon_name         = each.key
  kubernetes_version = aws_eks_cluster.this[0].version
}

resource "aws_eks_addon" "this" {
  for_each      = var.addons
  cluster_name  = var.name
  addon_name    = each.key
  addon_version = coalesce(each.value.addon_version, data.aws_eks_addon_version.this[each.key].version)
}

resource "time_sleep" "this" {
  count           = 1
  create_duration = "30s"
  triggers        = { name = var.name, kubernetes_version = aws_eks_cluster.this[0].version }
}

module "eks_managed_node_group" {
  source             = "./group"
  for_each           = var.eks_managed_node_groups
  name               = each.key
  cluster_name       = time_sleep.this[0].triggers["name"]
  kubernetes_version = coalesce(each.value.kubernetes_version, time_sleep.this[0].triggers["kubernetes_version"])
}
