"""The embedded inference engine, which samples on a CPU with continuous batching and a prefix cache."""
