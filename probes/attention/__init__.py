"""What heads attend to, and what they pass on."""
