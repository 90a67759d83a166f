"""Tasks: their files, converters and generators."""
