import pytest

from contextpilot.agent.agent import Agent
from contextpilot.errors import UserError
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.fitting import check_questions_fit
from contextpilot.settings import AgentSettings, Limits
from contextpilot.warmstart.scratch import _pieces, _tokenizer
from tests.support.episodes import make_task
from tests.support.tokenizers import FEW_TOOLS


def test_a_gated_prompt_that_the_quickstarts_tokenizer_spells_out_is_refused(tmp_path):
    task = make_task(tmp_path)
    plain, gated = (Agent(AgentSettings(tools=FEW_TOOLS, gating=gating)) for gating in (False, True))
    messages = plain.messages(plain.start(task.question))
    draft = Renderer(_tokenizer(()), plain.tool_schemas)
    parts = draft.codec.decode(draft.render(messages)).replace("<|im_start|>", "<|im_end|>").split("<|im_end|>")
    renderer = Renderer(_tokenizer(set().union(*map(_pieces, parts))), plain.tool_schemas)
    size = len(renderer.render(plain.messages(plain.start(""))))
    limits = Limits(cleanup_tokens=size, stop_tokens=size + 10)

    check_questions_fit([task], plain, renderer, limits)
    with pytest.raises(UserError, match=r"contextpilot\.agent\.gating=false"):
        check_questions_fit([task], gated, renderer, limits)
