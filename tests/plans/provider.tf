provider "aws" {
  skip_metadata_api_check = true
  max_retries             = 1
}
