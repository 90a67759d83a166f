"""Extracts the text of a document file: plain text, Markdown, HTML or PDF."""
