from pathlib import Path

from helpers import (
    MICRO,
    bgnmt,
    options,
    pairs_of,
    refusal,
    sample_corpus,
    write_lines,
)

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
    assert "add --from out" in refusal("build", *texts, *REDUCED, "--in-domain", "train.bg")
    sample_corpus("train", 140)
    assert "other text" in refusal("build", *texts, *REDUCED)
