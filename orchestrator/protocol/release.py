"""What may leave: each metric's finite grid and its recipients, the ticks, and a party's view."""

import builtins
import math
import re
import struct
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from orchestrator.protocol import limits
from orchestrator.protocol.encoding import Document, added, canonical_json, digest
from orchestrator.protocol.parties import ID_PATTERN, Party, Role

SALT_BYTES = 32
CAUSE_BYTES = 32
# Fifteen digits in all, so every grid point survives a JSON reader that uses doubles.
_DECIMAL = re.compile(r"-?[0-9]{1,9}(\.[0-9]{1,6})?")


def _decimal_text(value: Any) -> str:
    if isinstance(value, bool) or not _DECIMAL.fullmatch(str(value)):
        raise ValueError('write a decimal such as "0.25", of at most 9 digits and 6 places')
    return format(Decimal(str(value)).normalize() + 0, "f")


DecimalText = Annotated[str, BeforeValidator(_decimal_text)]
Label = Annotated[str, Field(min_length=1, max_length=64)]
# Parties, each by its id or its role.
Recipients = tuple[Annotated[str, Field(pattern=ID_PATTERN)], ...]
Value = int | float | str


class Range(Document):
    min: DecimalText
    max: DecimalText
    step: DecimalText

    @model_validator(mode="after")
    def _steps_fit(self) -> Self:
        span, step = Fraction(self.max) - Fraction(self.min), Fraction(self.step)
        if step <= 0 or span <= 0 or span % step:
            raise ValueError("max must be a whole, positive number of steps above min")
        if self.levels > limits.GRID_LEVELS:
            raise ValueError(f"a grid has at most {limits.GRID_LEVELS:,} values; widen the step")
        return self

    @property
    def levels(self) -> int:
        return int((Fraction(self.max) - Fraction(self.min)) / Fraction(self.step)) + 1


class Ladder(Document):
    """Blum and Hardt's rule: the owner is told `best` again unless a run beats it by `step`."""

    step: DecimalText
    best: DecimalText | None = None
    better: Literal["higher", "lower"] = "higher"


class Metric(Document):
    """A value is one of `levels` grid points, or the extra symbol `levels` itself: invalid."""

    name: str = Field(pattern=r"^[A-Za-z][A-Za-z0-9_./-]{0,95}$")
    range: Range | None = None
    labels: tuple[Label, ...] = Field(default=(), max_length=256)
    to: Recipients = Field(default=("evaluator",), min_length=1, max_length=16)
    ladder: Ladder | None = None

    @model_validator(mode="after")
    def _has_one_grid(self) -> Self:
        if (self.range is None) == (not self.labels):
            raise ValueError("give a metric either a range or labels")
        if len(set(self.labels)) != len(self.labels) or len(set(self.to)) != len(self.to):
            raise ValueError("a label or a recipient is repeated")
        return self

    @model_validator(mode="after")
    def _ladder_fits(self) -> Self:
        if (ladder := self.ladder) is None:
            return self
        if self.range is None or len(self.to) < 2:
            raise ValueError("a ladder needs a range, and both parties in `to`")
        step, low, high = map(Fraction, (ladder.step, self.range.min, self.range.max))
        if step <= 0 or step % Fraction(self.range.step) or (high - low) % step:
            raise ValueError("a ladder's step is a multiple of the range's, and divides the range")
        best = Fraction(ladder.best or low)
        if not low <= best <= high or (best - low) % step:
            raise ValueError("a ladder's best is a whole number of its steps into the range")
        return self

    @property
    def levels(self) -> int:
        return self.range.levels if self.range else len(self.labels)

    def shown_to(self, party: Party, symbol: int) -> int:
        if self.ladder is None or party.role is not Role.OWNER:
            return symbol
        rungs = self.rungs()
        climbed = Fraction(symbol - rungs.start, rungs.step)
        if self.ladder.best is not None and (symbol == self.levels or climbed < 1):
            return rungs.start
        return symbol if symbol == self.levels else rungs[math.floor(climbed + Fraction(1, 2))]

    def rungs(self) -> builtins.range:
        """The symbols that the ladder can still release, from the worst to the best."""
        assert self.ladder and self.range
        stride = int(Fraction(self.ladder.step) / Fraction(self.range.step))
        best = None if self.ladder.best is None else self.symbol_for(float(self.ladder.best))
        if self.ladder.better == "higher":
            return range(best or 0, self.levels, stride)
        return range(self.levels - 1 if best is None else best, -1, -stride)

    def symbol_for(self, value: Value | None) -> int:
        """The nearest grid point, halves going up. Anything off the grid's range is invalid."""
        if self.range is None:
            return self.labels.index(value) if value in self.labels else self.levels
        if not (isinstance(value, int | float) and abs(value) < math.inf):
            return self.levels
        steps = (Fraction(repr(value)) - Fraction(self.range.min)) / Fraction(self.range.step)
        nearest = math.floor(steps + Fraction(1, 2))
        return nearest if 0 <= nearest < self.levels else self.levels

    def value_of(self, symbol: int) -> Value | None:
        if not 0 <= symbol < self.levels:
            return None
        if self.range is None:
            return self.labels[symbol]
        start, step = Fraction(self.range.min), Fraction(self.range.step)
        point = start + symbol * step
        return int(point) if start.denominator == step.denominator == 1 else float(point)


class Release(Document):
    metrics: tuple[Metric, ...] = Field(min_length=1, max_length=limits.METRICS)
    first_tick_ms: int = Field(default=500, ge=10, le=86_400_000)
    tick_growth_percent: int = Field(default=2, ge=1, le=1000)
    progress_steps: int = Field(default=0, ge=0, le=100)
    progress_to: Recipients = Field(default=("evaluator",), max_length=16)
    responses_bytes: int = Field(default=0, ge=0, le=limits.RESPONSES_BYTES)
    # Whose replies include the thought: the evaluator's released ones, or the arbiter's transcript.
    thinking_to: tuple[Literal["evaluator", "arbiter"], ...] = added((), max_length=2)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({metric.name for metric in self.metrics}) != len(self.metrics):
            raise ValueError("two metrics have the same name")
        return self

    def metrics_for(self, party: Party) -> list[Metric]:
        return [metric for metric in self.metrics if party.is_in(metric.to)]

    def progress_steps_for(self, party: Party) -> int:
        return self.progress_steps if party.is_in(self.progress_to) else 0

    def responses_bytes_for(self, party: Party) -> int:
        return self.responses_bytes if party.role is Role.EVALUATOR else 0

    def ticks_ms(self, run_seconds: int) -> list[int]:
        """When, after the run starts, anything visible may change. The last allows for the wipe."""
        ticks = [self.first_tick_ms]
        while ticks[-1] < (run_seconds + limits.WIPE_SECONDS) * 1000:
            ticks.append(ticks[-1] + -(-ticks[-1] * self.tick_growth_percent // 100))
        return ticks


@dataclass(frozen=True, slots=True)
class Reply:
    """One released reply. In a view of version 1 it has only its text, and `item` is empty."""

    item: str
    text: str
    stop_reason: str = ""
    thinking: str = ""

    def line(self) -> bytes:
        """JSON escapes line ends and NUL, so both can delimit."""
        fields = [self.item, self.text, self.stop_reason, self.thinking]
        return canonical_json(fields if self.item else self.text) + b"\n"


def omitted_line(count: int) -> bytes:
    """The last line: how many of the model's replies did not fit."""
    return b"%d\n" % count


@dataclass(frozen=True)
class View:
    """`cause` is empty unless this party's program failed, and None under a version 1 plan."""

    release: Release = field(repr=False)
    party: Party
    salt: bytes = field(repr=False)
    symbols: tuple[int, ...]
    response_lines: bytes = field(default=b"", repr=False)
    cause: str | None = None

    def encode(self) -> bytes:
        symbols = struct.pack(f">{len(self.symbols)}I", *self.symbols)
        padded = self.response_lines.ljust(self.release.responses_bytes_for(self.party), b"\0")
        cause = b"" if self.cause is None else self.cause.encode().ljust(CAUSE_BYTES, b"\0")
        return self.salt + symbols + padded + cause

    @property
    def commitment(self) -> str:
        return digest("view", self.party.id.encode(), self.encode()).hex()
