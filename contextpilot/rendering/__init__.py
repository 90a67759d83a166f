"""Messages to token ids and back: chat templates, tool calls and the codec."""
