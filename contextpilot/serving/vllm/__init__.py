"""Runs a vLLM server for the length of a command, on one node or several."""
