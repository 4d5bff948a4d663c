"""What every method shares: status, the loop driver, input checks and linear algebra."""
