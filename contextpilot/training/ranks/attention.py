"""Imported by each training rank: makes `attn_implementation=contextpilot_rows` known to transformers."""

from contextpilot.packing.attention import NAME

__all__ = ["NAME"]
