"""`contextpilot score`: merges, regrades and sums up stored trials."""
