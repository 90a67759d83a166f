# @package contextpilot
# For a small pretrained model that learns to answer real questions, as in sh/reader.sh.
agent:
  tools: [buildIndex, searchEngine, readChunk, note, deleteContext, finish]
  system_prompt_file: ${contextpilot.shipped:reader_system_prompt.txt}
  style: brief
  memory_layout: last
template:
  arguments:
    tool_names_only: true # The warm start teaches the calls, and their schemas would be half of each prompt.
limits:
  turns: 20
  turn_tokens: 112
  context_tokens: 3072
  cleanup_tokens: 2400
  stop_tokens: 2560
  segment_tokens: 2048
documents:
  chunk_tokens: 112
  chunk_slack: 0.5 # A cut inside a sentence can part an answer from the words that find it.
  search_hits: 3
  highlights: 0
grader: exact
