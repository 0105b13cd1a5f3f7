"""What koda understands of shell syntax."""
