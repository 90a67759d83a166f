import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from contextpilot.errors import UserError
from contextpilot.messages import Message, ToolCall
from contextpilot.rendering.loading import load_renderer, locate_model
from contextpilot.settings import TemplateSettings
from tests.support.tokenizers import agent_with, template_text

OPENING = [Message("system", "Be brief."), Message("user", "Who?")]
OURS = template_text("ours")


def save_tokenizer(folder, template, controls=("<|im_start|>", "<|im_end|>")):
    """One token a byte. Like SmolLM2's, it has no tokens for the tags of calls."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({symbol: number for number, symbol in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(list(controls))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=controls[-1], chat_template=template)
    tokenizer.save_pretrained(folder)
    return folder


def load(folder, **template):
    return load_renderer(folder, agent_with().tool_schemas, TemplateSettings(**template))


def test_a_template_with_tools_is_kept_and_gets_its_arguments(tmp_path):
    renderer = load(save_tokenizer(tmp_path, template_text("qwen3")), arguments={"enable_thinking": False})
    assert renderer.tokenizer.decode(renderer.render(OPENING)).endswith("assistant\n<think>\n\n</think>\n\n")


@pytest.mark.parametrize("template", [template_text("smollm2"), None], ids=["smollm2", "none"])
def test_a_chatml_model_that_knows_no_tools_gets_our_template(tmp_path, template):
    renderer = load(save_tokenizer(tmp_path, template))
    turn = Message("assistant", "So.", "Hm.", (ToolCall("finish", {"answer": "B"}),))
    assert renderer.tokenizer.chat_template == OURS
    assert renderer.parse(renderer.encode_turn(turn)).message == turn


def test_our_template_can_list_the_tools_by_name_alone(tmp_path):
    renderer = load(save_tokenizer(tmp_path, None), arguments={"tool_names_only": True})
    names = ", ".join(agent_with().tool_names)
    assert f"Be brief.\n\nThe tools: {names}<|im_end|>" in renderer.tokenizer.decode(renderer.render(OPENING))


def test_a_template_file_replaces_that_of_the_model(tmp_path):
    (tmp_path / "mine.jinja").write_text(template_text("qwen2_5"))
    renderer = load(save_tokenizer(tmp_path / "model", template_text("llama3_1")), file=str(tmp_path / "mine.jinja"))
    assert renderer.tokenizer.chat_template == template_text("qwen2_5")


UNFIT = {
    "another model's": (template_text("llama3_1"), "no control token of the tokenizer ends its calls"),
    "glm4moe": (template_text("glm4moe"), "not in the format that contextpilot.template.call_format names"),
    "no tool list": (OURS.replace("loop.first and tools", "false"), "does not list the tools"),
    "no results": (OURS.replace("+ message.content +", "+"), "does not render tool results"),
    "another opening": (OURS.replace("'<|im_start|>assistant\\n'", "'<|im_start|>model\\n'"), "differently"),
    "raises": ("{{ raise_exception('No tool role here') }}", "No tool role here"),
    "bad syntax": ("{% for tool in %}", "Expected an expression"),
    "arguments as text": (OURS.replace("(call.function.arguments | tojson)", "call.function.arguments"), "concatenate"),
}


@pytest.mark.parametrize(("template", "reason"), UNFIT.values(), ids=UNFIT)
def test_a_template_that_cannot_carry_the_agent_is_refused_with_the_reason_and_the_remedy(tmp_path, template, reason):
    with pytest.raises(UserError, match=f"cannot carry the agent: .*{reason}.*contextpilot.template.file=FILE"):
        load(save_tokenizer(tmp_path, template))


def test_a_model_with_no_template_and_no_chatml_tokens_is_refused(tmp_path):
    with pytest.raises(UserError, match="cannot carry the agent: there is none"):
        load(save_tokenizer(tmp_path, None, controls=("</s>",)))


def test_a_tokenizer_that_strips_space_around_control_tokens_is_refused(tmp_path):
    controls = ("<|im_start|>", AddedToken("<|im_end|>", rstrip=True, special=True))
    with pytest.raises(UserError, match="changes text next to its control tokens"):
        load(save_tokenizer(tmp_path, OURS, controls))


def test_a_missing_tokenizer_or_template_file_is_named(tmp_path):
    with pytest.raises(UserError, match=f"Cannot load a tokenizer from {tmp_path}"):
        load(tmp_path)
    with pytest.raises(UserError, match=r"Cannot read the chat template .*absent\.jinja"):
        load(save_tokenizer(tmp_path, OURS), file=str(tmp_path / "absent.jinja"))


def test_a_model_folder_needs_a_config_and_weights(tmp_path):
    folder = tmp_path / "model"
    with pytest.raises(UserError, match="does not exist"):
        locate_model(str(folder))
    folder.mkdir()
    with pytest.raises(UserError, match=r"no config\.json"):
        locate_model(str(folder))
    (folder / "config.json").write_text("{}")
    with pytest.raises(UserError, match="no weights"):
        locate_model(str(folder))
    (folder / "model.safetensors").touch()
    assert locate_model(str(folder)) == folder


def test_a_name_like_a_hub_id_is_downloaded_unless_it_begins_with_a_local_folder(tmp_path, monkeypatch):
    def offline(name, **options):
        raise OSError(f"No way to {name}\nand a page of advice")

    monkeypatch.setattr("contextpilot.rendering.loading.snapshot_download", offline)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"downloading it failed \(No way to runs/model\)"):
        locate_model("runs/model")
    (tmp_path / "runs").mkdir()
    with pytest.raises(UserError, match="does not exist"):
        locate_model("runs/model")
