"""What it takes to serve an approved version as it was audited. None of it needs torch."""
