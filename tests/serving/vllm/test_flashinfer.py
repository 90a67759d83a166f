"""The served vLLM finds conda's CUDA, as the trainer's does."""

from types import SimpleNamespace

from contextpilot.serving.vllm.command import NodeLayout, vllm_environment
from contextpilot.settings import Settings


def test_the_compiler_sees_the_cuda_of_the_environment_that_runs_vllm(tmp_path, monkeypatch):
    (tmp_path / "lib/stubs").mkdir(parents=True)
    monkeypatch.setenv("LIBRARY_PATH", "/mine")
    monkeypatch.delenv("CPATH", raising=False)
    settings = Settings.model_validate({"serve": {"python": str(tmp_path / "bin/python")}})
    layout = NodeLayout("127.0.0.1", 8000, 0, "127.0.0.1")
    variables = vllm_environment(settings, SimpleNamespace(nodes=1), layout, None)
    assert variables["LIBRARY_PATH"] == f"/mine:{tmp_path}/lib/stubs"
    assert "CPATH" not in variables
