"""Drawing tidy tables. Only `views` is light enough to import eagerly."""
