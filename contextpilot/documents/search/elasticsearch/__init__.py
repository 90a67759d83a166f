"""Search on Elasticsearch 7.17, 8 or 9, or on OpenSearch: one index for each document and chunking."""

from contextpilot.documents.search.elasticsearch.service import SearchServer

__all__ = ["SearchServer"]
