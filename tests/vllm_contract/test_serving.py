"""Our command lines and requests in vLLM's own parser and models, and its replies in our reader."""

import math

import pytest
from pydantic_core import to_json
from vllm import CompletionOutput, RequestOutput
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli import serve
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.openai.completion.serving import OpenAIServingCompletion
from vllm.entrypoints.openai.engine.protocol import RequestResponseMetadata
from vllm.logprobs import Logprob
from vllm.platforms import current_platform
from vllm.utils.argparse_utils import FlexibleArgumentParser

from contextpilot.clients.replies import Choices
from contextpilot.messages import Message, ToolCall
from contextpilot.policy.chat import ChatPolicy
from contextpilot.policy.entropy import TOP_LOGPROBS, turn_entropy
from contextpilot.policy.policy import Request
from contextpilot.policy.tokens import TokensChoice, TokensPolicy
from contextpilot.serving.deployment import deployment_of
from contextpilot.serving.vllm.command import NodeLayout, vllm_command
from contextpilot.settings import Settings
from tests.support.serving import OPENING
from tests.support.tokenizers import agent_with

HEAD, VOCABULARY = "192.0.2.1", 100
SETTINGS = Settings()
TOKENS = TokensPolicy([], SETTINGS.policy, SETTINGS.sampling, VOCABULARY)
REQUEST = Request((1, 2, 3), OPENING, max_tokens=7, stop_token_ids=(9,), seed=2**31 - 1, session="one")


@pytest.fixture(scope="module")
def parser():
    with pytest.MonkeyPatch.context() as patch:
        # The parser needs some device to compute its defaults.
        patch.setattr(current_platform, "device_type", "cpu")
        parser = FlexibleArgumentParser()
        serve.ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))
        yield parser


@pytest.mark.parametrize("preset", ["qwen3-8b", "qwen3-14b"])
@pytest.mark.parametrize(
    ("nodes", "replicas", "rank"), [(1, 1, 0), (1, 2, 0), (2, 2, 0), (2, 2, 1), (2, 4, 0), (2, 4, 1), (3, 6, 2)]
)
def test_each_ranks_command_line_is_accepted_and_takes_its_role(parser, monkeypatch, preset, nodes, replicas, rank):
    settings = Settings(
        serve={"preset": preset, "nodes": nodes, "data_parallel": replicas}, policy={"tokenizer": "a/b"}
    )
    plan = deployment_of(settings)
    _, _, module, *words = vllm_command(settings, plan, NodeLayout(HEAD, 8123, rank, HEAD), 32768)
    assert module == f"{serve.__package__}.main"
    arguments = parser.parse_args(words)
    serve.ServeSubcommand().validate(arguments)

    roles = []
    monkeypatch.setattr(serve, "run_headless", lambda _: roles.append("engines"))
    monkeypatch.setattr(serve, "run_multi_api_server", lambda _: roles.append("server"))
    monkeypatch.setattr(serve, "run_server", lambda _: roles.append("server"))
    monkeypatch.setattr(serve.uvloop, "run", lambda _: None)
    serve.ServeSubcommand.cmd(arguments)
    assert roles == ["engines" if rank else "server"]
    assert rank or (arguments.host, arguments.port) == (HEAD, 8123)

    # Making them would otherwise look the model up.
    monkeypatch.setattr(AsyncEngineArgs, "__post_init__", lambda _: None)
    engine = AsyncEngineArgs.from_cli_args(arguments)
    assert (engine.model, engine.tokenizer, engine.max_model_len) == (plan.model, "a/b", 32768)
    assert (engine.tensor_parallel_size, engine.data_parallel_size) == (plan.tensor_parallel, replicas)
    assert (engine.logprobs_mode, engine.enable_prefix_caching) == ("processed_logprobs", True)
    assert engine.max_logprobs >= TOP_LOGPROBS
    if nodes > 1:
        local = replicas // nodes
        assert (engine.data_parallel_address, engine.data_parallel_size_local) == (HEAD, local)
        assert (engine.data_parallel_start_rank or 0) == rank * local


def test_the_parser_does_refuse_what_it_does_not_know(parser):
    with pytest.raises(SystemExit):
        parser.parse_args(["serve", "a/b", "--no-such-flag"])


def test_a_tokens_request_samples_as_we_say_whatever_the_models_defaults():
    request = CompletionRequest.model_validate_json(to_json(TOKENS.body(REQUEST)))
    assert not request.model_extra
    params = request.to_sampling_params(request.max_tokens, {"top_k": 1, "min_p": 0.5, "repetition_penalty": 1.5})
    assert (params.temperature, params.top_p, params.top_k, params.min_p, params.repetition_penalty) == (
        0.7,
        0.8,
        20,
        0,
        1,
    )
    assert (params.max_tokens, params.seed, params.stop_token_ids, params.logprobs) == (7, REQUEST.seed, [9], 10)
    assert request.prompt == [1, 2, 3]


def test_vllms_reply_gives_the_ids_and_the_entropy_of_training():
    likeliest = {token: math.log(0.5 ** (token + 1)) if token < 8 else -math.inf for token in range(TOP_LOGPROBS)}
    # Every alternative has the same text, as lone bytes do.
    positions = [
        {token: Logprob(likeliest[token], decoded_token="\ufffd") for token in (taken, *likeliest)} for taken in (3, 0)
    ]
    output = CompletionOutput(0, "", [3, 0], None, positions, finish_reason="stop", stop_reason=0)
    server = object.__new__(OpenAIServingCompletion)
    server.return_tokens_as_token_ids, server.enable_prompt_tokens_details, server.system_fingerprint = (
        False,
        False,
        None,
    )
    response = server.request_output_to_completion_response(
        [RequestOutput("id", None, [1, 2, 3], None, [output], finished=True)],
        CompletionRequest.model_validate_json(to_json(TOKENS.body(REQUEST))),
        *("id", 0, "policy", None, RequestResponseMetadata(request_id="id")),
    )
    turn = TOKENS.read(Choices[TokensChoice].model_validate_json(response.model_dump_json()).choices[0])
    assert (turn.token_ids, turn.logprobs) == ([3, 0], [likeliest[3], likeliest[0]])
    assert turn.entropy == pytest.approx(turn_entropy([likeliest.values()] * 2, VOCABULARY))


def test_a_chat_request_with_every_tool_is_accepted():
    tools = agent_with(None).tool_schemas
    messages = (*OPENING, Message("assistant", calls=(ToolCall("buildIndex", {}),)), Message("tool", "{}"))
    request = Request((), messages, 7, (), 1, "one", tools=tools, require_call=True)
    body = ChatPolicy(None, SETTINGS.policy, SETTINGS.sampling, None).body(request)
    accepted = ChatCompletionRequest.model_validate_json(to_json(body))
    assert not accepted.model_extra
    assert (len(accepted.tools), accepted.tool_choice) == (len(tools), "required")
