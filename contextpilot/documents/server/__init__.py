"""Search on Elasticsearch 7.17, 8 or 9, or on OpenSearch: one index for each document and chunking."""

from contextpilot.documents.server.service import SearchServer

__all__ = ["SearchServer"]
