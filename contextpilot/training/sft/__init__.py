"""`contextpilot sft`: the warm start, on verl's SFT trainer."""
