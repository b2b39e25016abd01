"""What the commands print. A command imports its view late, since a view imports what it shows."""
