"""Every code block of the README and the docs runs, with no network."""

import shutil
import socket
from pathlib import Path

import pytest

import cenote
from tests.docs import samples, shell
from tests.docs.blocks import PAGES, Block, blocks, commands

# These must work as they stand, so they start in an empty folder.
SELF_CONTAINED = ("README.md", "first-steps.md")


def run(block, namespace, page="page"):
    if block.language == "python":
        exec(compile("\n" * block.line + block.text, str(page), "exec"), namespace)
    elif block.language in ("sh", "console"):
        for command in commands(block):
            shell.run(command)
    elif block.language == "c":
        Path("main.c").write_text(block.text, encoding="utf-8")
    else:
        assert block.language == "text", f"line {block.line}: use python, sh, console or text"


@pytest.fixture(scope="module")
def sample_files(tmp_path_factory):
    samples.write_files(folder := tmp_path_factory.mktemp("samples"))
    return folder


@pytest.fixture(scope="module", autouse=True)
def _offline(tmp_path_factory):
    connect = socket.socket.connect

    def connect_here(self, address):
        assert address[0] in ("127.0.0.1", "::1", "localhost"), f"an example reaches for {address}"
        connect(self, address)

    with pytest.MonkeyPatch.context() as patch:
        for name, value in samples.write_weights(tmp_path_factory.mktemp("weights")).items():
            patch.setenv(name, value)
        patch.setattr(socket.socket, "connect", connect_here)
        yield


@pytest.fixture
def scheduler(monkeypatch):
    from distributed import LocalCluster

    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=1, processes=False, **options) as cluster:
        monkeypatch.setenv("SCHEDULER", cluster.scheduler_address)
        yield


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_blocks_run(page, sample_files, tmp_path, monkeypatch, request):
    text = page.read_text(encoding="utf-8")
    if page.name not in SELF_CONTAINED:
        shutil.copytree(sample_files, tmp_path, dirs_exist_ok=True)
    if "SCHEDULER" in text:
        request.getfixturevalue("scheduler")
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(lambda: cenote.set_threads(None))
    namespace = {"__name__": "__main__"}
    for block in blocks(text):
        run(block, namespace, page)


@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("python", "assert 1 == 2, 'wrong'", "wrong"),
        ("bash", "cenote devices", "use python, sh"),
        ("sh", "cenote classify --no-such-flag", "failed"),
        ("sh", "make", "cannot run"),
        ("sh", "pip install cenote", "not on PyPI"),
        ("sh", 'pip install ".[cuda]"', "no extra"),
        ("sh", "python3 dev.py bench nothing", "there is no"),
        ("console", "$ cenote --version\ncenote 0.0.0\n", "printed"),
    ],
)
def test_a_wrong_block_fails(language, text, complaint):
    with pytest.raises(AssertionError, match=complaint):
        run(Block(language, text, 0), {})
