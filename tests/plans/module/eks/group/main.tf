variable "name" {}
variable "cluster_name" {}
variable "kubernetes_version" {}

resource "aws_eks_node_group" "this" {
  count           = 1
  cluster_name    = var.cluster_name
  node_group_name = var.name
  node_role_arn   = "arn:aws:iam::111122223333:role/node"
  subnet_ids      = ["subnet-0a"]
  version         = var.kubernetes_version

  scaling_config {
    desired_size = 1
    min_size     = 1
    max_size     = 2
  }
}
