"""The settings of a training run."""

from typing import Annotated, Literal

from pydantic import Field

from bgnmt.recipe.fields import Amount, Count, Fixed, Fraction, Positive, Size, Table, setting

RUN, LENGTH, FREE = Fixed.BY_RUN, Fixed.UNTIL_EXTENDED, Fixed.NEVER


class TrainSettings(Table):
    """The [train] table."""

    epochs: Positive = setting("auto", LENGTH, '"auto" follows the corpus size')
    steps: Count = setting(0, LENGTH, "updates; 0: as many as the epochs take")
    minutes: Annotated[float, Field(ge=0, le=1e6)] = setting(
        0.0, LENGTH, "make as many updates as fit in this time; 0: follow steps", older=0.0
    )
    batch_tokens: Size = setting(
        "auto", RUN, 'in one update, over all ranks; "auto" follows the corpus size'
    )
    seed: Count = setting(1, RUN, "for the first weights, the order of the data, and dropout")
    optimizer: Literal["muon", "adamw", "adam", "lamb", "lion", "adagrad", "sgd"] = setting(
        "muon", RUN, "muon (AdamW for all but matrices), adamw, adam, lamb, lion, adagrad or sgd"
    )
    learning_rate: Positive = setting(
        0.002, RUN, "the peak rate, but for Muon's; with noam, a factor on that formula"
    )
    beta1: Fraction = setting(0.9, RUN, "decay of the gradient's mean; for sgd, the momentum")
    beta2: Fraction = setting(0.98, RUN, "decay of the squared gradient's mean")
    epsilon: Positive = setting(1e-8, RUN, "keeps Adam and Adagrad from dividing by zero")
    weight_decay: Amount = setting(0.01, RUN, "but for Muon's; never on norm gains and biases")
    muon_learning_rate: Positive = setting(0.01, RUN, "the peak rate of the layers' matrices")
    muon_weight_decay: Amount = setting(0.05, RUN, "the decay of the layers' matrices")
    clip_norm: Amount = setting(1.0, RUN, "the largest gradient norm; 0: no clipping")
    schedule: Literal["cosine", "linear", "constant", "noam", "custom"] = setting(
        "cosine", RUN, "cosine, linear, constant, noam, or custom (the DeepSpeed config's)"
    )
    warmup: Amount = setting(0.05, RUN, "updates, or a share of the run if below 1")
    final_rate_ratio: Annotated[float, Field(ge=0, le=1)] = setting(
        0.05, RUN, "where the cosine ends, as a share of the peak"
    )
    label_smoothing: Fraction = setting(0.1, RUN, "probability that is spread over all tokens")
    sampled_outputs: Count = setting(
        0,
        RUN,
        "uncompiled, an aligned decoder scores a batch's tokens and this many other tokens; 0: all",
        older=0,
    )
    source_loss: Amount = setting(
        0.0, RUN, "weight of predicting source tokens; for causal decoders"
    )
    r_drop: Amount = setting(2.0, RUN, "weight of the disagreement between two passes with dropout")
    dropout_after: Amount = setting(
        0.0, RUN, "epochs without dropout at the start, while the text is still new", older=0.0
    )
    average_decay: Fraction = setting(
        0.999, RUN, "of the moving average of the weights that is kept; 0: none"
    )
    validate_every: Positive = setting(0.1, RUN, "updates, or a share of the run if below 1")
    patience: Count = setting(
        4, LENGTH, "stop after this many validations with no better BLEU; 0: never"
    )
    micro_batch_tokens: Size = setting(
        32768, FREE, "the most that one rank takes at once; lower it to save memory"
    )
    activation_checkpointing: bool = setting(
        False, FREE, "recompute each layer in the backward pass to save memory"
    )
    compile: Literal["auto"] | bool = setting(
        "auto", FREE, 'torch.compile; "auto": on a GPU, if it works there'
    )
    log_every: Size = setting(20, FREE, "updates")
    save_minutes: Positive = setting(
        5.0, FREE, "between checkpoints; each validation saves one as well"
    )
    keep_checkpoints: Annotated[int, Field(ge=2)] = setting(5, FREE, "older ones are deleted")
