"""Training Sockeye and Eole, and translating with them, for benchmark_learning.py."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

LAYERS, WIDTH, HEADS, FEED_FORWARD = 2, 128, 4, 512  # on each side
TARGET_TOKENS = 1024  # in an update: as many as in one of `small`


class Schedule(NamedTuple):
    """A linear warm-up to `peak`, and then an inverse square root."""

    peak: float
    warmup: int


class Peer:
    """A toolkit that reads train.source, valid.target and so on in `folder`."""

    name: str

    def __init__(self, programs: Path, folder: Path) -> None:
        self.programs, self.folder = programs, folder
        self.run, self.log = folder / self.name, folder / f"{self.name}.log"

    def train_command(self, schedule: Schedule, updates: int, save_every: int) -> list[object]:
        raise NotImplementedError

    def checkpoints(self) -> list[Path]:
        raise NotImplementedError

    def translate_command(self, checkpoint: Path, source: Path, output: Path) -> list[object]:
        raise NotImplementedError

    def perplexity(self) -> float:
        """Return the last validation's perplexity, from the log."""
        pattern = r"(?:Validation-ppl=|Validation perplexity: )([\d.]+)"
        return float(re.findall(pattern, self.log.read_text())[-1])

    def translate(self, checkpoint: Path) -> list[str]:
        output = self.folder / f"{self.name}.out"
        command = self.translate_command(checkpoint, self.folder / "valid.source", output)
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        return output.read_text().splitlines()


class Sockeye(Peer):
    name = "Sockeye"

    def train_command(self, schedule: Schedule, updates: int, save_every: int) -> list[object]:
        options = {
            "source": self.folder / "train.source",
            "target": self.folder / "train.target",
            "validation-source": self.folder / "valid.source",
            "validation-target": self.folder / "valid.target",
            "output": self.run,
            "num-layers": LAYERS,
            "transformer-model-size": WIDTH,
            "transformer-attention-heads": HEADS,
            "transformer-feed-forward-num-hidden": FEED_FORWARD,
            "transformer-dropout-attention": 0,
            "transformer-dropout-act": 0,
            "transformer-dropout-prepost": 0,
            "weight-tying-type": "trg_softmax",
            "batch-type": "word",
            "batch-size": TARGET_TOKENS,
            "batch-sentences-multiple-of": 1,
            "optimizer-betas": "0.9:0.98",
            "learning-rate-scheduler-type": "inv-sqrt-decay",
            "initial-learning-rate": schedule.peak * schedule.warmup**0.5,
            "learning-rate-warmup": schedule.warmup,
            "max-updates": updates,
            "checkpoint-interval": save_every,
            "decode-and-evaluate": 0,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        return [self.programs / "sockeye-train", "--use-cpu", *flags]

    def checkpoints(self) -> list[Path]:
        return [path for path in sorted(self.run.glob("params.0*")) if int(path.suffix[1:])]

    def translate_command(self, checkpoint: Path, source: Path, output: Path) -> list[object]:
        command: list[object] = [self.programs / "sockeye-translate", "--use-cpu", "-m", self.run]
        command += ["--checkpoints", int(checkpoint.suffix[1:]), "-i", source, "-o", output]
        return [*command, "--beam-size=1", "--batch-size=32"]


class Eole(Peer):
    name = "Eole"

    def train_command(self, schedule: Schedule, updates: int, save_every: int) -> list[object]:
        def corpus(stem: str) -> dict[str, str]:
            source, target = (str(self.folder / f"{stem}.{side}") for side in ("source", "target"))
            return {"path_src": source, "path_tgt": target}

        config = {
            "data": {"corpus": corpus("train"), "valid": corpus("valid")},
            "src_vocab": self._write_vocabulary("source"),
            "tgt_vocab": self._write_vocabulary("target"),
            "model": {
                "architecture": "transformer",
                "layers": LAYERS,
                "hidden_size": WIDTH,
                "heads": HEADS,
                "transformer_ff": FEED_FORWARD,
                "share_decoder_embeddings": True,
                "embeddings": {
                    "word_vec_size": WIDTH,
                    "position_encoding_type": "SinusoidalInterleaved",
                },
            },
            "training": {
                "model_path": str(self.run),
                "train_steps": updates,
                "valid_steps": save_every,
                "save_checkpoint_steps": save_every,
                "batch_type": "tokens",
                "batch_size": TARGET_TOKENS * 5 // 4,  # it counts the longer side, with padding
                "valid_batch_size": TARGET_TOKENS,
                "bucket_size": 32768,
                "num_workers": 0,
                "optim": "adam",
                "adam_beta2": 0.98,
                "decay_method": "noam",
                "learning_rate": schedule.peak * (WIDTH * schedule.warmup) ** 0.5,
                "warmup_steps": schedule.warmup,
                "param_init_method": "xavier_uniform",
                "normalization": "tokens",
                "label_smoothing": 0.1,
                "dropout": [0.0],
                "attention_dropout": [0.0],
                "self_attn_backend": "pytorch",
                "compute_dtype": "fp32",
            },
        }
        (self.folder / "eole.yaml").write_text(json.dumps(config))  # JSON is YAML
        return [self.programs / "eole", "train", "-config", self.folder / "eole.yaml"]

    def checkpoints(self) -> list[Path]:
        return sorted(self.run.glob("step_*"), key=lambda path: int(path.name.partition("_")[2]))

    def translate_command(self, checkpoint: Path, source: Path, output: Path) -> list[object]:
        command: list[object] = [self.programs / "eole", "predict", "-model_path", checkpoint]
        command += ["-src", source, "-output", output, "-self_attn_backend", "pytorch"]
        return [*command, "-beam_size", 1, "-batch_size", 32, "-max_length", 150]

    def _write_vocabulary(self, side: str) -> str:
        counts = Counter((self.folder / f"train.{side}").read_text().split())
        path = self.folder / f"{side}.vocabulary"
        path.write_text("".join(f"{token}\t{count}\n" for token, count in counts.most_common()))
        return str(path)
