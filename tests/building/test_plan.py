import shutil
from pathlib import Path

from engines import write_config
from helpers import (
    MICRO,
    bgnmt,
    options,
    pairs_of,
    refusal,
    sample_corpus,
    write_lines,
)

from bgnmt.building.plan import BuildPlan
from bgnmt.recipe import load_settings
from bgnmt.runs.run import Run

REDUCED = options(MICRO | {"train.steps": 6, "train.validate_every": 6, "decode.beam": 1})


def test_mistakes_are_found_before_any_work(texts, trained):
    write_lines("mono.bg", [source for source, _ in pairs_of("train")[:200]])
    Path("broken.en").write_bytes(b"Fine.\n" * 2000 + b"\xff\n")
    for extra, message in [
        (["--monolingual", "mono.bg"], "is in the language bg"),
        (["--monolingual", "broken.en"], "2001"),
        (["--monolingual", "-"], "must be an ordinary file"),
        (["--in-domain", "dev.bg"], "not one of the training files"),
        (["--student", "smal"], "no recipe"),
        (["--set", "data.both_directions=true"], "one direction"),
        (["--from", trained], "add --monolingual"),
        (["--from", trained, "--student", "tiny", "--set", "model.layers=3"], "cannot change"),
    ]:
        assert message in refusal("build", *texts, *extra)
    assert not Path("out").exists()


def test_a_folder_holds_one_build(texts):
    bgnmt("build", *texts, *REDUCED)
    assert "give that to --from" in refusal("build", *texts, *REDUCED, "--in-domain", "train.bg")
    sample_corpus("train", 140)
    assert "other text" in refusal("build", *texts, *REDUCED)


def test_mended_text_and_settings_that_save_memory_are_taken(texts):
    swapped = ["--train", "train.en", "train.bg", *texts[3:]]
    assert "look swapped" in refusal("build", *swapped, *REDUCED)
    config = write_config({"gradient_clipping": 0.5})
    command = ["build", *texts, *REDUCED, "--deepspeed_config", config]
    table = bgnmt(*command).stdout
    assert Run(Path("out/base/run")).record().recipe.train.clip_norm == 0.5
    assert bgnmt(*command, "--set", "train.micro_batch_tokens=64").stdout == table


def test_a_build_goes_on_from_a_fine_tuned_one_at_full_rate(texts):
    bgnmt("build", *texts, *REDUCED, "--in-domain", "train.bg")
    shutil.rmtree("out/model")
    shutil.copytree("out/in-domain/run/model", "out/model")
    bgnmt("build", *texts[:-1], "next", "--from", "out", "--in-domain", "train.bg")
    assert BuildPlan.read(Path("next/build.json")).settings["train.learning_rate"] == 0.002
    assert Path("next/model/config.json").exists()


def test_a_stored_plan_that_predates_a_setting_learns_as_before():
    now = load_settings("default")
    earlier = {key: value for key, value in now.items() if key != "train.dropout_after"}
    one, other = (
        BuildPlan(stages=[], recipe_name="", settings=each, student_settings={}, inputs=0)
        for each in (now, earlier)
    )
    assert one.learns_as(other)
