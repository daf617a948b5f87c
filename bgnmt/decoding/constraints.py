"""Limits on what search may write: tokens that must occur once or never, and no repetition.

Shapes: B sentences still being translated, K beams, T tokens written, V tokens in the vocabulary,
M tokens that some rule names.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bgnmt.text.tokenizers import BOS, EOS, PAD, SEP, TAG

NEVER_WRITTEN = (PAD, BOS, SEP, TAG)
WANTS_TO_END = 0.3  # a beam does, if EOS has this probability


class Rule(NamedTuple):
    """What one sentence's translation must obey."""

    once: tuple[int, ...] = ()
    never: tuple[int, ...] = ()
    no_repeats: bool = False  # no three tokens twice, and no one or two tokens twice in a row


class Constraints:
    """The rules of a batch. Where they only ban the same tokens for all, they cost nothing."""

    def __init__(self, rules: Sequence[Rule], limits: Sequence[int], device: torch.device) -> None:
        never_in_any = set(rules[0].never).intersection(*(rule.never for rule in rules))
        named = sorted({token for rule in rules for token in rule.once + rule.never} - never_in_any)

        def table(rows: list) -> Tensor:
            return torch.tensor(rows, device=device)

        self.banned = table([*NEVER_WRITTEN, *never_in_any])
        self.named = table(named)
        self.once = table([[token in rule.once for token in named] for rule in rules])
        self.never = table([[token in rule.never for token in named] for rule in rules])
        self.limits = table(list(limits))
        no_repeats = [rule.no_repeats for rule in rules]
        self.no_repeats = table(no_repeats) if any(no_repeats) else None

    def apply(self, log_p: Tensor, history: Tensor, sentences: list[int]) -> None:
        """Rule out next tokens in `log_p`, [B, K, V]. `history`, [B, K, 1 + T], starts with SEP."""
        log_p.index_fill_(-1, self.banned, -math.inf)
        if history.shape[-1] == 1:
            log_p[..., EOS] = -math.inf  # no sentence is translated by nothing
        if self.no_repeats is not None and history.shape[-1] > 1:
            chosen = self.no_repeats[sentences, None, None]
            log_p.scatter_(-1, _repeating_tokens(history).where(chosen, PAD), -math.inf)
        if len(self.named):
            self._count_named_tokens(log_p, history, sentences)

    def _count_named_tokens(self, log_p: Tensor, history: Tensor, sentences: list[int]) -> None:
        once, never = self.once[sentences, None], self.never[sentences, None]
        written = (history[..., None] == self.named).any(2)  # [B, K, M]
        missing = once & ~written
        named_log_p = log_p[..., self.named].masked_fill(never | (once & written), -math.inf)

        # A beam that wants to end, or has no room left, must first write what it still owes.
        # That costs it much probability, so a beam that found a better place will win.
        owed = missing.sum(-1)
        room = self.limits[sentences, None] - history.shape[-1]
        wants_to_end = log_p[..., EOS] > math.log(WANTS_TO_END)
        forced = (owed > 0) & (wants_to_end | (owed >= room))
        log_p[forced] = -math.inf
        log_p[..., self.named] = named_log_p.masked_fill(forced[..., None] & ~missing, -math.inf)
        log_p[..., EOS].masked_fill_(owed > 0, -math.inf)


def _repeating_tokens(history: Tensor) -> Tensor:
    """Return the tokens that would complete a repetition, with PAD in the other places."""
    last, before_last = history[..., -1:], history[..., -2:-1]
    same_two = (history[..., :-2] == before_last) & (history[..., 1:-1] == last)
    third = history[..., 2:].where(same_two, PAD)
    second = before_last.where(history[..., -3:-2] == last, PAD) if third.numel() else third
    return torch.cat([last, second, third], -1)
