"""`nibble launch` starts the real agents, which think, run a tool and report what the model says.

NIBBLE_TEST_AGENTS names the ones on PATH to try, as in "claude,codex".
"""

import json
import os
import subprocess

import pytest
from nibble_server import NIBBLE, TIMEOUT_S, serve
from scripted_model import HELLO, TEMPLATE, write_scripted_model

CONTEXT = 131072  # A token is a byte here.
KEY = "s3cret"
NOTE = "what the note says"
QUESTION = "Read note.txt."
WORDS = {
    "claude": ["-p", QUESTION, "--allowedTools", "Bash(cat note.txt)"],
    "codex": ["exec", "--skip-git-repo-check", "--sandbox", "read-only", QUESTION],
}


def template_for(agent):
    """Its prompts ask for the agent's own shell tool, until the note comes back as a result."""
    return TEMPLATE + (
        "{% set results = messages | selectattr('role', 'eq', 'tool') | list %}"
        f"{{% if not results %}}[{agent}]<think>\n"
        f"{{% elif '{NOTE}' in results[-1].content %}}[hello]"
        "{% else %}{{ raise_exception('The tool gave ' + results[-1].content) }}{% endif %}"
    )


@pytest.mark.parametrize("agent", WORDS)
def test_a_tool_loop(agent, tmp_path):
    if agent not in os.environ.get("NIBBLE_TEST_AGENTS", "").split(","):
        pytest.skip("NIBBLE_TEST_AGENTS does not name it")
    model = write_scripted_model(tmp_path / "model", template_for(agent), CONTEXT)
    home, project = tmp_path / "home", tmp_path / "project"
    home.mkdir()
    project.mkdir()
    (project / "note.txt").write_text(NOTE)

    flags = ("--port", 0, "--api-key", KEY, "--max-seq-len-override", CONTEXT)
    with serve(model, *flags) as server:
        url = f"http://127.0.0.1:{server.over_tcp().port}"
        result = subprocess.run(
            [NIBBLE, "launch", agent, "--server", url, "--", *WORDS[agent]],
            cwd=project,
            env={"PATH": os.environ["PATH"], "HOME": home, "FREETOKEN_API_KEY": KEY},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_S,
            check=False,
        )
        assert (result.returncode, result.stdout) == (0, HELLO + "\n"), result.stderr
        records = server.ask("GET", "/v1/requests", headers={"x-api-key": KEY})
    call, report = json.loads(records.body)["entries"]
    assert report["cached_tokens"] == call["prompt_tokens"] - 1  # All but the cue.
