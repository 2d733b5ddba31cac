"""tokmill.exe under Wine, as a user meets it. scripts/test-windows runs this, and names the programs."""

import json
import os
import shutil
import signal
import subprocess
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import pexpect
import pytest

WINE = os.environ["WINE"]
BINARY = os.environ["TOKMILL"]
LAUNCHER = os.environ["LAUNCHER"]
MODELS = Path(__file__).resolve().parents[1] / "fixtures/models"
RECITER = MODELS / "bonsai2/ptq1_0.gguf"
RECITE = ["--raw", "--prompt", "The keeper climbs", "--stop", " at dusk"]
CHATTER = str(MODELS / "qwen3/model.gguf")
# It never ends a reply, and with this context one outlasts any test.
ENDLESS = [str(MODELS / "mistral/hf"), "--context", "500000"]
ON_CPU = ["--backend", "cpu"]
PATIENCE_SECONDS = 60
# Events of a console.
BREAK = 1
CLOSE = 2
SHUTDOWN = 6
# Wine hides the cursor and shows it again around each write.
ESCAPES = r"(?:\x1b\[[?\d;]*[a-zA-Z])*"
# Only a reply writes so much.
MUCH_TEXT = r"(?s)^.{5000}"

Start = Callable[..., pexpect.spawn]


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def run(*arguments: str, folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    command = [WINE, BINARY, *arguments]
    return subprocess.run(command, cwd=folder, input="", capture_output=True, text=True, timeout=PATIENCE_SECONDS)


@pytest.fixture
def console(tmp_path: Path) -> Iterator[Start]:
    """Starts the program on a terminal, for which Wine gives it a Windows console.

    It gets any `event` when the test makes the file `trigger` in its folder.
    """
    started: list[pexpect.spawn] = []

    def start(*arguments: str, event: int | None = None) -> pexpect.spawn:
        launcher = [] if event is None else [LAUNCHER]
        command = [*launcher, BINARY, *arguments, *ON_CPU]
        variables = os.environ | {"CONSOLE_EVENT": str(event), "TRIGGER": windows_path(tmp_path / "trigger")}
        started.append(pexpect.spawn(WINE, command, env=variables, encoding="utf-8", timeout=PATIENCE_SECONDS))
        return started[-1]

    yield start
    for program in started:
        program.kill(signal.SIGKILL)
        program.close()


def exit_code(program: pexpect.spawn) -> int:
    program.expect(pexpect.EOF)
    return int(program.wait())


@pytest.mark.parametrize(
    "spell",
    [
        windows_path,
        lambda path: f"Z:{path}",
        lambda path: "\\\\?\\" + windows_path(path),
        lambda path: f".\\{path.parent.name}\\{path.name}",
        lambda path: f"{path.parent.name}\\{path.name}".upper(),
    ],
    ids=["drive", "slashes", "verbatim", "relative", "other case"],
)
def test_a_model_is_found_however_its_path_is_spelled(tmp_path: Path, spell: Callable[[Path], str]) -> None:
    model = tmp_path / "Zoë's models 模型" / "keeper.gguf"
    model.parent.mkdir()
    shutil.copy(RECITER, model)
    done = run("run", spell(model), *RECITE, *ON_CPU, folder=tmp_path)
    assert done.stdout == " the tower\n", done.stderr


def test_paths_may_be_longer_than_260_characters(tmp_path: Path) -> None:
    folder = tmp_path.joinpath(*["a long name " * 5 + "ends"] * 5)
    shutil.copytree(MODELS / "qwen3/hf", folder)
    state = folder / "prompt.state"
    command = ["run", windows_path(folder) + "\\", "--prompt", "hi", "--max-tokens", "2", "--json", *ON_CPU]
    first, second = (run(*command, "--prompt-cache", windows_path(state)) for _ in range(2))
    assert json.loads(first.stdout)["cached_tokens"] == 0, first.stderr
    assert json.loads(second.stdout)["cached_tokens"] > 0, second.stderr


@pytest.mark.parametrize("name", ["C:\\absent\\model.gguf", "C:/absent/model", "absent\\model"])
def test_a_missing_path_is_not_taken_for_a_name_on_the_hub(name: str) -> None:
    done = run("run", name, *RECITE)
    assert done.returncode == 1 and name in done.stderr and "huggingface" not in done.stderr, done.stderr


def test_a_console_takes_and_shows_any_character(console: Start, tmp_path: Path) -> None:
    state = tmp_path / "chat.state"
    chat = console("chat", CHATTER, "--regex", "é中ж", "--prompt-cache", windows_path(state))
    chat.expect(">")
    chat.send("naïve 灯台\r")
    chat.expect("(?s)é.*中.*ж.*>")
    chat.send("/exit\r")
    assert exit_code(chat) == 0
    assert "naïve 灯台".encode() in state.read_bytes()


def test_ctrl_c_stops_the_reply_and_not_the_chat(console: Start) -> None:
    chat = console("chat", *ENDLESS)
    chat.expect(">")
    chat.send("hi\r")
    chat.expect(MUCH_TEXT)
    chat.sendintr()
    chat.expect(r"(?s)\[stopped\].*>")
    chat.send("/exit\r")
    assert exit_code(chat) == 0


def test_closing_the_console_saves_the_chat(console: Start, tmp_path: Path) -> None:
    state = tmp_path / "chat.state"
    chat = console("chat", CHATTER, "--regex", "é", "--prompt-cache", windows_path(state), event=CLOSE)
    chat.expect(">")
    chat.send("the lamp is lit\r")
    chat.expect("(?s)é.*>")
    (tmp_path / "trigger").touch()
    assert exit_code(chat) == 1
    assert b"the lamp is lit" in state.read_bytes()


def test_ctrl_c_ends_a_run(console: Start) -> None:
    running = console("run", *ENDLESS, "--prompt", "hi")
    running.expect(MUCH_TEXT)
    running.sendintr()
    running.expect(pexpect.EOF)


def test_the_server_answers_and_ends_at_ctrl_c(console: Start) -> None:
    server = console("serve", str(RECITER), "--port", "0")
    server.expect(rf"(\d+){ESCAPES}/v1")
    url = f"http://127.0.0.1:{server.match[1]}/v1/completions"
    body = json.dumps({"model": "any", "prompt": "The keeper climbs", "stop": " at dusk", "temperature": 0})
    with urllib.request.urlopen(url, body.encode(), PATIENCE_SECONDS) as response:
        assert json.load(response)["choices"][0]["text"] == " the tower"
    server.sendintr()
    assert exit_code(server) == 0


@pytest.mark.parametrize("event", [BREAK, CLOSE, SHUTDOWN])
def test_the_server_drains_at_any_request_to_stop(console: Start, tmp_path: Path, event: int) -> None:
    server = console("serve", str(RECITER), "--port", "0", event=event)
    server.expect("/v1")
    (tmp_path / "trigger").touch()
    server.expect("Finishing")
    assert exit_code(server) == 0
