# @package contextpilot
# For a pretrained model of about 100 million parameters on a CPU, such as SmolLM2-135M-Instruct.
agent:
  tools: [buildIndex, searchEngine, readChunk, finish]
  system_prompt_file: ${contextpilot.shipped:short_system_prompt.txt}
limits:
  turns: 6
  turn_tokens: 48
  context_tokens: 2048
  cleanup_tokens: 1024
  stop_tokens: 1280
  segment_tokens: 1024
documents:
  chunk_tokens: 96
  search_hits: 2
  highlights: 0
synth:
  kinds: [lookup]
  train_tasks: 16
  val_tasks: 8
grader: exact
