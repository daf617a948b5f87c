"""A run's numbers over time: `metrics.jsonl`, and the same for TensorBoard."""

import json
import math
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from bgnmt import storage
from bgnmt.model.linear import product
from bgnmt.recipe import Settings
from bgnmt.runs.run import Run

# One line of metrics.jsonl: the numbers of one step.
Entry = dict[str, Any]

# Dense 16-bit FLOP/s, by part of the device's name, from NVIDIA's data sheets.
PEAK_FLOPS = {
    "H100 PCIe": 756e12,
    "H100 NVL": 835e12,
    "H100": 989e12,
    "H200": 989e12,
    "A100": 312e12,
}
TRAIN_TAGS = ("loss", "lr", "gradient_norm", "tokens_per_second", "mfu", "skipped")


def read_metrics(path: Path) -> list[Entry]:
    """Return the entries, without any that a kill or a crash has damaged."""
    entries = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):
            entries.append(json.loads(line.decode()))
    return [e for e in entries if isinstance(e, dict) and e.keys() >= {"step", "time"}]


def scalars(entry: Entry) -> list[tuple[str, float, int]]:
    """Return an entry's numbers as (tag, value, step), for TensorBoard and DeepSpeed's monitors."""
    values = {f"train/{name}": entry[name] for name in TRAIN_TAGS if name in entry}
    for name, value in entry.items():
        if name.startswith("valid_") and isinstance(value, int | float):
            values[name.replace("_", "/", 1)] = value
    for label, scores in entry.get("sets", {}).items():
        values |= {f"valid-{label}/{name}": value for name, value in scores.items()}
    return [(tag, value, entry["step"]) for tag, value in values.items() if math.isfinite(value)]


class Metrics:
    """Writes both at once, with no thread of its own, so that a full disk is noticed here."""

    def __init__(self, run: Run) -> None:
        self.path = run.metrics
        self.events = run.root / "tensorboard" / f"events.out.tfevents.{time.time():.6f}.bgnmt"

    def start(self, step: int, settings: Settings) -> None:
        """Forget what came after the checkpoint of `step`, since the run will now repeat it."""
        kept = [entry for entry in read_metrics(self.path) if step and entry["step"] <= step]
        with storage.whole_file(self.path) as draft:
            draft.write_text("".join(map(_line, kept)), encoding="utf-8")
        shutil.rmtree(self.events.parent, ignore_errors=True)
        self.events.parent.mkdir(exist_ok=True)
        text = "".join(f"    {key} = {json.dumps(value)}\n" for key, value in settings.items())
        table = {k: v if isinstance(v, int | float) else str(v) for k, v in settings.items()}
        began = kept[0]["time"] if kept else time.time()
        events = [
            Event(wall_time=began, file_version="brain.Event:2"),
            Event(wall_time=began, summary=hparams_pb(table)),
            Event(wall_time=began, summary=summary.text("settings", text)),
        ]
        self._append(events + [event for entry in kept for event in _events(entry)])

    def write(self, entry: Entry) -> None:
        """Add an entry, without the numbers that JSON cannot hold."""
        finite = {k: v for k, v in entry.items() if not isinstance(v, float) or math.isfinite(v)}
        entry = finite | {"time": round(time.time(), 3)}
        with self.path.open("a", encoding="utf-8") as file:
            file.write(_line(entry))
        self._append(_events(entry))

    def _append(self, events: list[Event]) -> None:
        self.events.parent.mkdir(exist_ok=True)  # people delete it to tidy their TensorBoard
        with self.events.open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())


def _line(entry: Entry) -> str:
    return json.dumps(entry) + "\n"


def _events(entry: Entry) -> list[Event]:
    summaries = [summary.scalar(tag, value) for tag, value, _ in scalars(entry)]
    if "valid_samples" in entry:
        summaries.append(summary.text("valid/samples", _as_markdown(entry["valid_samples"])))
    return [Event(wall_time=entry["time"], step=entry["step"], summary=s) for s in summaries]


def _as_markdown(samples: list[list[str]]) -> str:
    """Indent every line: a code block shows users' text as it is, whatever marks it holds."""
    labels = ("source", "reference", "model")
    return "\n".join(
        "".join(
            f"    {label:<11}{' '.join(text.split())}\n"
            for label, text in zip(labels, sample, strict=True)
        )
        for sample in samples
    )


def peak_flops(device: torch.device, precision: str) -> float:
    """Return the rate that MFU is a share of: the data sheet's, or that of a large product."""
    on_gpu = device.type == "cuda"
    if on_gpu and precision != "fp32":
        for name, flops in PEAK_FLOPS.items():
            if name in torch.cuda.get_device_name(device):
                return flops
    size, times = 4096 if on_gpu else 768, []
    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    x = torch.ones(size, size, device=device, dtype=dtype)
    for _ in range(4):
        start = time.perf_counter()
        product(x, x)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)
