"""The `Policy` type, and its clients for chat and token servers."""
