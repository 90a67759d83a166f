"""Train agents that manage their own context. The public API is what `contextpilot.agent` exports; see README.md."""
