"""agent_rl_env.yml against what we and verl declare. sh/check_env.sh shows that its pins resolve."""

import re
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
ENVIRONMENT_TEXT = (ROOT / "agent_rl_env.yml").read_text()
ENVIRONMENT = yaml.safe_load(ENVIRONMENT_TEXT)
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
*CONDA_PACKAGES, PIP_SECTION = ENVIRONMENT["dependencies"]
PINS = {canonicalize_name(pin.name): pin for pin in map(Requirement, PIP_SECTION["pip"])}


def pin_for(requirement):
    return PINS.get(canonicalize_name(requirement.name))


def version_of(pin):
    (specifier,) = pin.specifier
    return specifier.version


def verl_requirements(extra):
    """Those of the extra, and those that every install of verl has."""
    declared = map(Requirement, metadata.requires("verl") or ())
    return [each for each in declared if each.marker is None or each.marker.evaluate({"extra": extra})]


def test_environment_is_agent_rl_from_conda_forge_alone():
    assert ENVIRONMENT["name"] == "agent_rl"
    assert ENVIRONMENT["channels"] == ["conda-forge", "nodefaults"]


def test_python_suits_us_and_verl():
    (python,) = (package.removeprefix("python=") for package in CONDA_PACKAGES if package.startswith("python="))
    assert python in SpecifierSet(PROJECT["requires-python"])
    assert python in SpecifierSet(metadata.metadata("verl")["Requires-Python"])


def test_each_pip_package_is_pinned_exactly_and_once():
    assert len(PINS) == len(PIP_SECTION["pip"])
    assert [str(pin) for pin in PINS.values() if [each.operator for each in pin.specifier] != ["=="]] == []


@pytest.mark.parametrize("declared", PROJECT["dependencies"] + PROJECT["optional-dependencies"]["train"])
def test_our_dependency_is_covered(declared):
    requirement = Requirement(declared)
    pin = pin_for(requirement)
    assert pin is not None, f"add {requirement.name} to agent_rl_env.yml"
    assert version_of(pin) in requirement.specifier
    assert requirement.extras <= pin.extras


def test_installed_verl_is_the_pinned_one():
    assert metadata.version("verl") == version_of(PINS["verl"])


def test_pins_of_verls_vllm_extra_are_ours():
    theirs = {each.name: each.specifier for each in verl_requirements("vllm") if "==" in str(each.specifier)}
    assert {"vllm", "torch", "transformers"} <= theirs.keys()
    assert {name: PINS[name].specifier for name in theirs} == theirs


@pytest.mark.parametrize("extra", ["verl-core", "vllm", "fsdp"])
def test_no_pin_is_outside_verls_ranges(extra):
    shared = [each for each in verl_requirements(extra) if pin_for(each)]
    assert shared
    assert [str(each) for each in shared if version_of(pin_for(each)) not in each.specifier] == []


def test_flash_attn_command_installs_verls_version():
    (theirs,) = (each for each in verl_requirements("flash-attn-cu130torch211") if each.name == "flash-attn")
    assert re.findall(r"flash-attn==\S+", (ROOT / "train" / "README.md").read_text()) == [
        f"flash-attn{theirs.specifier}"
    ]


def test_contract_tests_run_on_the_pinned_vllm():
    assert str(PINS["vllm"]) in (ROOT / "sh/install_vllm_contract.sh").read_text().split()
