"""The project as users meet it: its README, its launchers, its wheel and its stored formats."""

import ast
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from helpers import REPO, bgnmt, finish, free_port, options, shell, start, write_lines
from mirror import serve

from bgnmt.recipe import KEYS

BRIEF = {"train.steps": 4, "train.validate_every": 4}
LAYERS = ["errors", "storage", "progress", "parallel", "recipe", "text", "corpora", "data", "model"]
LAYERS += ["decoding", "translating", "evaluation", "filtering", "runs", "training", "describe"]
LAYERS += ["sweep", "building", "api", "cli", "train", "__main__", "__init__"]


def test_the_readmes_commands(monkeypatch, sample):
    """`make` and `sbatch` have tests of their own, and training is cut short."""
    readme = (REPO / "README.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)).replace("\\\n", "")
    commands = [line.partition("#")[0] for line in script.splitlines() if "bgnmt " in line]
    assert len(commands) >= 5
    for name in ("test.bg", "test.en"):
        write_lines(name, (sample / name).read_text().splitlines()[:5])
    with serve() as server:
        monkeypatch.setenv("BGNMT_MIRROR", server.url)
        for command in commands:
            if command.startswith("bgnmt prepare"):
                command += shlex.join(options(BRIEF | {"data.held_out": 5})).join("  ")
            shell("bash", "-c", command)
    out, _ = shell("python", "-c", re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])
    assert out.strip()


def test_the_docs_name_real_commands_options_and_settings():
    text = "".join(path.read_text() for path in [REPO / "README.md", *REPO.glob("docs/*.md")])
    scripts = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    for command, rest in re.findall(r"^bgnmt (\w+)(.*)", scripts, re.MULTILINE):
        usage = bgnmt(command, "--help").stdout
        assert all(option in usage for option in re.findall(r"--[\w-]+", rest)), rest
    named = set(re.findall(r"(?:`|--set )((?:tokenizer|data|model|train|decode)\.\w+)", text))
    assert named - {
        "model.safetensors",
        "train.py",
        "train.bg",
        "train.en",
        "tokenizer.json",
    } <= set(KEYS)


@pytest.mark.parametrize("launcher", [[], ["--num_gpus", 2]])
def test_the_deepspeed_launcher(launcher):
    for name in ("bgnmt", "ds_configs"):
        Path("clone").mkdir(exist_ok=True)
        Path("clone", name).symlink_to(REPO / name)
    command = ["deepspeed", *launcher, "--master_port", free_port(), "bgnmt/train.py"]
    _, log = shell(
        *command, "--deepspeed_config", "ds_configs/zero2.json", *options(BRIEF), cwd="clone"
    )
    assert f"on {2 if launcher else 1} CPU rank" in log
    assert log.count("built-in synthetic sample") == 2
    shell("python", REPO / "tools/consolidate_checkpoint.py", "clone/runs/sample", "--out", "model")
    assert Path("model/model.safetensors").exists()


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_outside_the_checkout(way):
    unwanted = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "tests")
    shutil.copytree(REPO / "bgnmt", "source/bgnmt", ignore=unwanted)
    for name in ("ds_configs", "slurm"):
        shutil.copytree(REPO / name, f"source/{name}")
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(REPO / name, "source")
    if way == "wheel":
        shell("pip", "wheel", "--no-deps", "./source")
        (package,) = Path().glob("*.whl")
    else:
        commit = "git -c user.name=t -c user.email=t@example.org commit -qm t"
        shell("sh", "-c", f"git init -q && git add . && {commit}", cwd="source")
        package = f"git+{Path('source').resolve().as_uri()}"

    # A new environment that borrows our libraries, but not our editable install of bgnmt.
    shell(sys.executable, "-m", "venv", "--without-pip", "env")
    (site,) = Path("env").glob("lib/*/site-packages")
    shell("pip", "--python", "env/bin/python", "install", "--no-deps", package)
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree("source")
    assert str(site) in shell("env/bin/python", "-c", "import bgnmt; print(bgnmt.__file__)")[0]
    shell("env/bin/bgnmt", "train", "--deepspeed_config", "zero3", *options(BRIEF))
    out, _ = shell("env/bin/bgnmt", "translate", "runs/sample", "-i", write_lines("in", ["Да."]))
    assert out.count("\n") == 1
    assert {path.name for path in site.glob("bgnmt/**/*")} >= {"report.html", "baseline.toml"}
    assert Path(shell("env/bin/bgnmt", "slurm-folder")[0].strip(), "launch.sh").is_file()


def test_translating_needs_no_deepspeed(trained):
    program = "import sys; sys.modules['deepspeed'] = None; from bgnmt.cli import main; main()"
    write_lines("in", ["Жената купува книга."])
    out, _ = shell("python", "-c", program, "translate", trained, "-i", "in")
    assert out == "The woman buys a book.\n"
    assert "needs DeepSpeed" in finish(start("python", "-c", program, "train"), status=1)[1]


def test_what_needs_no_model_imports_no_torch():
    modules = "bgnmt, bgnmt.cli, bgnmt.data.prepare, bgnmt.describe, bgnmt.evaluation.report"
    program = f"import sys, {modules}, bgnmt.evaluation.models; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_importing_changes_nothing_in_the_process():
    program = """
import logging, os, signal
import bgnmt, torch
def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return dict(os.environ), handlers, logging.root.handlers[:], torch.get_num_threads()
before = state()
for name in bgnmt.__all__:
    getattr(bgnmt, name)
import bgnmt.training.job, bgnmt.sweep, bgnmt.building.stages, bgnmt.cli
assert state() == before
"""
    shell("python", "-c", program)


def test_imports_point_one_way():
    for path in (REPO / "bgnmt").rglob("*.py"):
        part = path.relative_to(REPO / "bgnmt").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    first, *rest = f"{getattr(node, 'module', alias.name)}.{alias.name}".split(".")
                    assert first != "deepspeed" or part == "training", path
                    assert first != "bgnmt" or LAYERS.index(rest[0]) <= LAYERS.index(part), path
