"""From messages to token ids and back, and the back ends that sample."""
