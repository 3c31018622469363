"""The checkpoint store: runs and studies on disk."""
