"""Recognises a probit however it is written, so that neither of its tails is rounded away."""

import math
from typing import NamedTuple

from dmpy_core.graph.nodes import Node, where

# A sigmoid lies only a few operations below the probability that is made from it.
_DEPTH = 12


class Sigmoid(NamedTuple):
    """floor + height * curve(z), where `curve` is "ndtr" or "expit" and `height` is positive."""

    curve: str
    z: Node
    floor: float = 0
    height: float = 1

    def rescaled(self, factor: float, shift: float = 0) -> "Sigmoid":
        """This times `factor` plus `shift`."""
        floor, height = self.floor * factor + shift, self.height * factor
        if height < 0:
            return Sigmoid(self.curve, -self.z, floor + height, -height)
        return Sigmoid(self.curve, self.z, floor, height)


def as_sigmoid(p: Node) -> Sigmoid | None:
    """What `p` is, if it runs from 0 to 1 and is written with erf, erfc or tanh."""
    found = _parsed(p, _DEPTH)
    return found if found is not None and (found.floor, found.height) == (0, 1) else None


def _parsed(p: Node, depth: int) -> Sigmoid | None:
    if not depth:
        return None
    match p.op, p.args:
        case "erf", (x,):
            return Sigmoid("ndtr", x * math.sqrt(2), -1, 2)
        case "erfc", (x,):
            return Sigmoid("ndtr", -x * math.sqrt(2), 0, 2)
        case "tanh", (x,):
            return Sigmoid("expit", x * 2, -1, 2)
        case "where", (condition, first, second):
            yes = _parsed(first, depth - 1)
            no = yes and _parsed(second, depth - 1)
            if yes is None or no is None or yes._replace(z=no.z) != no:
                return None
            return yes._replace(z=where(condition, yes.z, no.z))
    if (step := _linear_step(p)) is None:
        return None
    inner = _parsed(step[0], depth - 1)
    return inner and inner.rescaled(*step[1:])


def _linear_step(p: Node) -> tuple[Node, float, float] | None:
    """(x, factor, shift), if `p` is x * factor + shift for constants."""
    if p.op == "negative":
        return p.args[0], -1, 0
    if len(p.args) != 2 or not any(arg.is_constant for arg in p.args):
        return None
    x, constant = sorted(p.args, key=lambda arg: arg.is_constant)
    match p.op:
        case "add":
            return x, 1, constant.key
        case "subtract":
            return (x, 1, -constant.key) if x is p.args[0] else (x, -1, constant.key)
        case "multiply":
            return x, constant.key, 0
        case "divide" if x is p.args[0] and constant.key:
            return x, 1 / constant.key, 0
    return None
