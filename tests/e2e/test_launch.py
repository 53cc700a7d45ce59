"""`nibble launch`, with stand-ins for the agents that print what they were given."""

import json
import os
import subprocess
import sys

import pytest
from mock_server import mock_server
from nibble_server import run_nibble

MODEL = 'it\'s "a" $(model) {file:x}\\'
AGENT = f"""#!{sys.executable} -S
import json, os, sys
print(json.dumps([sys.argv[1:], dict(os.environ)]))
sys.exit(7)
"""


@pytest.fixture(scope="module")
def server():
    with mock_server(model=MODEL) as server:
        yield server


@pytest.fixture
def environment(tmp_path):
    for name in ("claude", "codex", "opencode"):
        (tmp_path / name).write_text(AGENT)
        (tmp_path / name).chmod(0o755)
    home = tmp_path / "home"
    home.mkdir()
    yield {"PATH": str(tmp_path), "HOME": str(home), "FREETOKEN_API_KEY": ""}
    assert not list(home.iterdir())


@pytest.fixture
def launch(server, environment):
    def run(agent, *words, **variables):
        env = environment | variables
        result = run_nibble("launch", agent, "--server", server.url, *words, env=env)
        assert result.returncode == 7, result.stderr
        return json.loads(result.stdout)

    return run


def test_claude(server, launch):
    words, variables = launch("claude", "--", "-p", "Hi", ANTHROPIC_API_KEY="the user's own")
    assert words[0] == "--settings" and words[2:] == ["-p", "Hi"]
    settings = json.loads(words[1])["env"]
    assert settings.items() <= variables.items()
    assert settings["ANTHROPIC_BASE_URL"] == server.url
    assert settings["ANTHROPIC_MODEL"] == settings["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == MODEL
    assert settings["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "40000"
    assert (settings["ANTHROPIC_API_KEY"], settings["ANTHROPIC_AUTH_TOKEN"]) == ("", "unused")


def test_codex(server, launch):
    words, variables = launch("codex", "--api-key", "secret")
    assert set(words[::2]) == {"-c"}
    config = pytest.importorskip("tomllib").loads("\n".join(words[1::2]))
    assert (config["model"], config["model_context_window"]) == (MODEL, 40000)
    provider = config["model_providers"][config["model_provider"]]
    assert (provider["base_url"], provider["wire_api"]) == (server.url + "/v1", "responses")
    assert variables[provider["env_key"]] == "secret"


def test_opencode_keeps_the_users_inline_config(server, launch):
    own = {"theme": "dark", "model": "other/model", "provider": {"other": {"name": "Other"}}}
    _, variables = launch("opencode", OPENCODE_CONFIG_CONTENT=json.dumps(own))
    assert "{file:" not in variables["OPENCODE_CONFIG_CONTENT"]
    config = json.loads(variables["OPENCODE_CONFIG_CONTENT"])
    assert (config["theme"], config["provider"]["other"]) == ("dark", {"name": "Other"})
    assert config["model"] == config["small_model"] == f"nibble/{MODEL}"
    provider = config["provider"]["nibble"]
    assert provider["options"]["baseURL"] == server.url + "/v1"
    assert provider["models"] == {MODEL: {"limit": {"context": 40000, "output": 10000}}}


def test_opencode_is_told_that_the_model_reads_images(environment):
    model = {"id": "m", "max_model_len": 40000, "input_modalities": ["text", "image"]}
    with mock_server(routes={"/v1/models": (200, {"data": [model]})}) as server:
        result = run_nibble("launch", "opencode", "--server", server.url, env=environment)
    config = json.loads(json.loads(result.stdout)[1]["OPENCODE_CONFIG_CONTENT"])
    assert config["provider"]["nibble"]["models"]["m"]["modalities"]["input"] == ["text", "image"]


@pytest.mark.parametrize("agent", ["claude", "codex", "opencode"])
def test_a_dry_run_prints_a_command_that_does_the_same(server, launch, environment, agent):
    def dry_run(*flags):
        words = ("launch", agent, "--dry-run", "--server", server.url, *flags, "--", "a 'b'")
        return run_nibble(*words, env=environment).stdout

    shell = subprocess.run(
        ["/bin/sh", "-c", dry_run()], env=os.environ | environment, capture_output=True, check=False
    )
    words, variables = json.loads(shell.stdout)
    real_words, real_variables = launch(agent, "--", "a 'b'")
    assert words == real_words
    assert {name for name, _ in real_variables.items() - variables.items()} <= {"_", "PWD", "SHLVL"}

    assert "secret" not in dry_run("--api-key", "secret")
    words, variables = launch(agent, "--api-key", "secret")
    assert "secret" not in str(words) and "secret" in str(variables)


@pytest.mark.parametrize(("context", "warns"), [(32768, True), (49152, False)])
def test_a_context_that_claude_code_would_compact_at_once_gets_a_warning(context, warns):
    models = {"data": [{"id": "mock", "max_model_len": context}]}
    with mock_server(routes={"/v1/models": (200, models)}) as server:
        result = run_nibble("launch", "claude", "--server", server.url, "--dry-run")
    assert result.returncode == 0 and ("--max-seq-len-override to 49152" in result.stderr) == warns


def test_mistakes_are_named(server, tmp_path):
    for words, status, message in [
        (["codex"], 1, "npm install -g @openai/codex"),
        (["cursor"], 2, "claude|codex|opencode"),
        ([], 2, "claude|codex|opencode"),
        (["codex", "exec"], 2, "put -- before"),
    ]:
        result = run_nibble("launch", *words, "--server", server.url, env={"PATH": str(tmp_path)})
        assert result.returncode == status and message in result.stderr
