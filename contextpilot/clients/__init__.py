"""What every client of a service shares: keys, retries, counts of usage, and the OpenAI-compatible endpoint."""
