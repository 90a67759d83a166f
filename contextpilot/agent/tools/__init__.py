"""The built-in tools, in the order that a prompt lists them."""

from contextpilot.agent.tools import control, edits, notes, reading
from contextpilot.agent.tools.memory import memories

BUILT_IN = (
    control.plan,
    reading.analyze_text,
    control.check_budget,
    reading.build_index,
    reading.search_engine,
    reading.read_chunk,
    reading.read_multi_chunks,
    notes.note,
    notes.read_note,
    notes.update_note,
    memories.memorize,
    memories.load_memory,
    memories.update_memory,
    edits.delete_context,
    edits.truncate_context,
    edits.summarize_context,
    edits.compress_context,
    control.finish,
)
