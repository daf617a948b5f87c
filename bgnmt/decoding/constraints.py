"""Limits on what search may write: tokens that must occur once or never, and no repetition.

Shapes: B sentences still being translated, K beams, T tokens at most, V tokens to choose among,
M tokens that some rule names.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bgnmt.decoding.cache import Moves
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

    def __init__(self, rules: Sequence[Rule], vocabulary: Tensor) -> None:
        """`vocabulary` is the tokens that search chooses among. It has all that the rules name."""
        never_in_any = set(rules[0].never).intersection(*(rule.never for rule in rules))
        named = sorted({token for rule in rules for token in rule.once + rule.never} - never_in_any)
        self.vocabulary, table = vocabulary, vocabulary.new_tensor
        self.banned = self._columns(table([*NEVER_WRITTEN, *never_in_any]))
        self.named = table(named)
        self.named_columns = self._columns(self.named)
        self.once = table([[[token in rule.once for token in named]] for rule in rules]).bool()
        self.never = table([[[token in rule.never for token in named]] for rule in rules]).bool()
        self.no_repeats = table([[[rule.no_repeats]] for rule in rules]).bool()
        self.any_named, self.any_no_repeats = bool(named), any(rule.no_repeats for rule in rules)

    @property
    def tensors(self) -> list[Tensor]:
        """All that `apply` reads here, apart from the vocabulary."""
        return [self.banned, self.named, self.named_columns, self.once, self.never, self.no_repeats]

    def apply(self, log_p: Tensor, history: Tensor, length: Tensor, limits: Tensor) -> None:
        """Rule out next tokens in `log_p`, [B, K, V].

        `history`, [B, K, 1 + T], has SEP, the tokens so far, and padding. The first two have
        `length` tokens. A translation may have as many as its limit, of `limits`, [B, 1].
        """
        log_p.index_fill_(-1, self.banned, -math.inf)
        log_p[..., EOS].masked_fill_(length == 1, -math.inf)  # nothing is translated by nothing
        if self.any_no_repeats:
            repeating = _repeating_tokens(history, length).where(self.no_repeats, PAD)
            log_p.scatter_(-1, self._columns(repeating), -math.inf)
        if self.any_named:
            self._count_named_tokens(log_p, history, limits - length)

    def keep(self, moves: Moves) -> None:
        """Drop finished sentences."""
        self.once, self.never = moves.apply(self.once), moves.apply(self.never)
        self.no_repeats = moves.apply(self.no_repeats)

    def _count_named_tokens(self, log_p: Tensor, history: Tensor, room: Tensor) -> None:
        written = (history[..., None, :] == self.named[:, None]).any(-1)  # [B, K, M]
        missing = self.once & ~written
        named_log_p = log_p.index_select(-1, self.named_columns)
        named_log_p.masked_fill_(self.never | (self.once & written), -math.inf)

        # A beam that wants to end, or has no room left, must first write what it still owes.
        # That costs it much probability, so a beam that found a better place will win.
        owed = missing.sum(-1)
        wants_to_end = log_p[..., EOS] > math.log(WANTS_TO_END)
        forced = ((owed > 0) & (wants_to_end | (owed >= room)))[..., None]
        log_p += torch.where(forced, -math.inf, 0.0)
        named_log_p.masked_fill_(forced & ~missing, -math.inf)
        log_p.index_copy_(-1, self.named_columns, named_log_p)
        log_p[..., EOS].masked_fill_(owed > 0, -math.inf)

    def _columns(self, tokens: Tensor) -> Tensor:
        return torch.searchsorted(self.vocabulary, tokens)


def _repeating_tokens(history: Tensor, length: Tensor) -> Tensor:
    """Return the tokens that would complete a repetition, with PAD in the other places."""
    padded = F.pad(history, (2, 0), value=PAD)
    third_last, before_last, last = (padded.index_select(-1, length + n) for n in (-1, 0, 1))
    same_two = (history[..., :-2] == before_last) & (history[..., 1:-1] == last)
    third = history[..., 2:].where(same_two, PAD)
    return torch.cat([last, before_last.where(third_last == last, PAD), third], -1)
