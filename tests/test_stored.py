"""Data, runs and models of each stored format, as the bgnmt of the day wrote them."""

import shutil
from pathlib import Path

import pytest
from helpers import REPO, bgnmt, last_state, pairs_of, refusal, write_lines

from bgnmt import Translator
from bgnmt.model.folder import ModelFolder
from bgnmt.storage import FORMAT_VERSION, checksums


def copy_fixtures(version):
    shutil.copytree(REPO / f"tests/fixtures/v{version}", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_format_opens_translates_and_resumes(version):
    copy_fixtures(version)
    for folder, label in [("data", "Shards"), ("run", "unfinished"), ("model", "Parameters")]:
        assert label in bgnmt("inspect", folder).stdout
        assert "[model]" in bgnmt("recipe", folder).stdout
    pairs = [line.split("\t") for line in Path("expected.tsv").read_text().splitlines()]
    sources, translations, log_probabilities = zip(*pairs, strict=True)
    translator = Translator.load("model")
    assert translator.folders[0].config.format_version == version
    found = translator.n_best(sources, 4)  # they were stored from a search to the end of all beams
    assert [best.text for best, *_ in found] == list(translations)
    scores = [score.log_probability for score in translator.score(sources, translations)]
    assert scores == pytest.approx(list(map(float, log_probabilities)), abs=1e-3)

    log = bgnmt("train", "--data", "data", "--run", "run", "--stop-after", 203).stderr
    assert "from step 200" in log and "Warning" not in log
    expected = list(map(float, Path("losses.txt").read_text().split()))
    assert last_state("run").unlogged_losses == pytest.approx(expected, abs=1e-3)


def test_format_1_counts_seen_sentences_and_is_handed_on_without_them():
    copy_fixtures(1)
    sources = [source for source, _ in pairs_of("train")[:20]]
    count = ModelFolder(Path("model")).count_seen(sources)
    assert count and count == ModelFolder(Path("run")).count_seen(sources)
    for folder, more in [("model", []), ("run", []), ("run", ["--step", 200])]:
        bgnmt("consolidate", folder, "--out", "out", *more)
        assert "seen.npy" not in checksums(Path("out"))
        assert ModelFolder(Path("out")).count_seen(sources) is None
        shutil.rmtree("out")
    Path("model/seen.npy").unlink()
    assert ModelFolder(Path("model")).count_seen(sources) is None

    bgnmt("train", "--data", "data", "--run", "run", "--stop-after", 200)
    Path("run/model/model.safetensors").unlink()
    assert "Rebuilding" in bgnmt("train", "--run", "run", "--stop-after", 200).stderr
    assert "seen.npy" not in checksums(Path("run/model"))
    assert ModelFolder(Path("run")).count_seen(sources) == count


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("run/model/config.json", '"heads": 2', '"heads": 1'),
        ("model/config.json", '"layers": 2', '"layers": 3'),
        ("run/checkpoints/step-00000200/state.json", '"updates": 200', '"updates": 201'),
    ],
)
def test_edited_settings_of_format_1_are_noticed_where_they_can_be(file, old, new):
    copy_fixtures(1)
    Path(file).write_text(Path(file).read_text().replace(old, new))
    if "checkpoints" in file:
        assert "is damaged" in refusal("train", "--data", "data", "--run", "run")
    else:
        folder = Path(file).parts[0]
        assert "is damaged" in refusal("translate", folder, "-i", write_lines("in", ["Да."]))
