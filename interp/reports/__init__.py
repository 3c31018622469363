"""Self-contained HTML reports, and attention views."""
