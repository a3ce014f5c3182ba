# One minor at a time.
cluster_version = "1.34"
addons          = { coredns = "v1.12.3-eksbuild.1" } # pinned
password        = "correct-horse-battery"
