locals {
  policy = jsonencode({ Version = "2012-10-17", Statement = [{ Effect = "Allow", Action = "s3:GetObject", Resource = "*" }] })
}

resource "aws_iam_role" "retired" {
  name               = "retired"
  assume_role_policy = local.policy
}

resource "aws_iam_policy" "retired" {
  name   = "retired"
  policy = local.policy
}

resource "aws_iam_role_policy_attachment" "retired" {
  role       = aws_iam_role.retired.name
  policy_arn = aws_iam_policy.retired.arn
}

resource "aws_iam_role" "reader" {
  name               = "reader"
  assume_role_policy = local.policy

  inline_policy {
    name   = "read"
    policy = local.policy
  }
}

resource "aws_db_proxy_default_target_group" "orders" {
  db_proxy_name = aws_db_proxy.orders.name

  connection_pool_config {
    init_query = "VALUES (1,2)"
  }
}

resource "aws_sns_topic" "old_name" {
  name = "alerts"
}

resource "aws_sns_topic" "handed_over" {
  name = "billing"
}
