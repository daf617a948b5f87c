"""Give a small causal model the shape of `portable`, to time that shape without training it.

    python tools/widen.py MODEL --out wide

The new numbers are zeros, so the model translates as before, and costs as much as a `portable`.
MODEL must be a Llama with heads of 64, as `small` is with model.attention=causal, model.heads=2 and
model.norm_kind=rms.
"""

from pathlib import Path

import click
import torch

from bgnmt.cli.common import PATH, Command
from bgnmt.model.folder import ModelFolder, save_model
from bgnmt.model.transformer import Transformer
from bgnmt.recipe import Recipe, load_settings


@click.command(cls=Command, help=__doc__)
@click.argument("model", type=PATH)
@click.option("--out", type=PATH, required=True)
def main(model: Path, out: Path) -> None:
    folder = ModelFolder(model)
    shape = Recipe.resolve(load_settings("portable")).model
    recipe = folder.recipe.model_copy(update={"model": shape})
    weights = Transformer(recipe, folder.tokenizer.size).state_dict()
    # With zeros added, the root mean square is smaller, and the embeddings' scale is larger.
    shrink = (folder.recipe.model.width / shape.width) ** 0.5
    factors = {"embedding": shrink, "gains": shrink}
    for name, small in folder.weights().items():
        weights[name] = torch.zeros_like(weights[name])
        corner = tuple(slice(size) for size in small.shape)
        weights[name][corner] = small * factors.get(name.rpartition(".")[2], 1)
    save_model(out, weights, folder.tokenizer, recipe, folder.config.origin)


if __name__ == "__main__":
    main()
