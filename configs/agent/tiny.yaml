# @package contextpilot
# For the quickstart's model, whose tokenizer has one token for each word and each run of JSON syntax.
agent:
  tools: [buildIndex, searchEngine, readChunk, note, deleteContext, finish]
limits:
  turns: 20
  turn_tokens: 32
  context_tokens: 1024
  cleanup_tokens: 400
  stop_tokens: 480
  segment_tokens: 512
documents:
  chunk_tokens: 24
  search_hits: 3
  highlights: 0
synth:
  train_tasks: 768
  val_tasks: 128
grader: exact
