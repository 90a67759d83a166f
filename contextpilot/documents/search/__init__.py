"""Search over a document's chunks, in memory or on a server."""
