variable "cluster_version" { default = "1.34" }

module "eks" {
  source             = "./eks"
  name               = "prod"
  kubernetes_version = var.cluster_version

  addons = {
    coredns    = { addon_version = "v1.12.4-eksbuild.1" }
    kube-proxy = {}
  }

  eks_managed_node_groups = {
    pinned = { kubernetes_version = "1.34" }
    loose  = {}
  }
}
