"""Forced cleanup: `deleteContext` turns that the system inserts once the prompt passes the threshold."""

from dataclasses import replace

from contextpilot.rollout.state import Prompter, State
from contextpilot.rollout.tree import Turn


def clean_up(prompter: Prompter, state: State, *, train: bool) -> tuple[State, list[Turn]]:
    """With `train`, an inserted turn has tokens like a sampled one, provided that they fit the window."""
    limits, turns = prompter.limits, list[Turn]()
    if len(state.prompt) <= limits.cleanup_tokens:
        return state, turns
    for msg_id in prompter.agent.cleanup_order(state.context, prompter.renderer.codec.count):
        step = prompter.agent.force_delete(state.context, msg_id)
        if not (cleaned := prompter.shortened(state, step.context)):
            continue  # The turn would take more room than the result frees.
        turn = Turn(tokens_before=len(state.prompt))
        if train:
            output = prompter.renderer.encode_turn(step.turn)
            if len(state.prompt) + len(output) <= limits.context_tokens:
                turn, cleaned = state.record(output), replace(cleaned, earlier=(*state.prompt, *output))
        results = tuple(result.content for result in step.results)
        update = {"inserted": True, "message": step.turn, "results": results, "tokens_after": len(cleaned.prompt)}
        turns.append(turn.model_copy(update=update))
        state = cleaned
        if len(state.prompt) <= limits.cleanup_tokens:
            break
    return state, turns
