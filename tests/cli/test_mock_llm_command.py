"""`trioflow mock-llm` as a process of its own."""

import subprocess
import sys

import pytest

from tests.activities.support import Transcript, models_at
from trioflow.models.interface import ModelError

COMMAND = (sys.executable, "-m", "trioflow", "mock-llm")


async def test_it_prints_its_address_follows_its_options_and_stops_on_a_signal(tmp_path):
    script = tmp_path / "script.yaml"
    script.write_text("\ufeffreplyTokens: 2\r\nfaultAfterTokens: 5\r\n", encoding="utf-8")
    options = [script, "--bind", "127.0.0.1:0", "--reply-tokens", "30", "--fault-rate.cut", "1"]
    with subprocess.Popen([*COMMAND, *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().removeprefix("Listening on ").strip()
            assert "simulated" in process.stdout.readline()
            heard = Transcript()
            async with models_at(f"{url}/v1") as models:
                with pytest.raises(ModelError, match="before its reply was finished"):
                    await heard.ask(models)
        finally:
            process.terminate()
    assert (len(heard.text), process.returncode) == (5, 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--bind", "127.0.0.1:port"], "HOST:PORT"),
        (["--fault-rate.cut", "10"], "more than 1"),
        (["--fault-rate.cutt", "1"], "cut"),
    ],
)
def test_a_wrong_option_is_named(options, cause):
    ended = subprocess.run([*COMMAND, *options], capture_output=True, text=True, timeout=60)
    assert ended.returncode == 2
    assert cause in ended.stderr and "Traceback" not in ended.stderr
