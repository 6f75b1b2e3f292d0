"""Loops whose length is decided as they run.

A loop has *variables*, single numbers that each turn gives new values. It takes another turn while
the first is above 0. A turn is a closed graph, kept as text in a leaf, so that to everything else
the loop is one operation on its variables' starts and on the inputs that it reads.
"""

import json
from collections.abc import Sequence

from dmpy_core.graph.nodes import Node, apply, as_records, leaf, ordered, substitute


def repeated(
    variables: Sequence[Node], starts: Sequence[Node], following: Sequence[Node]
) -> list[Node]:
    """Each variable's last value. They are leaves, of which `following` are graphs."""
    inside = set(variables)
    for each in ordered(following):
        if each.free or not inside.isdisjoint(each.args):
            inside.add(each)
    used = [
        *following,
        *(arg for each in ordered(following) if each in inside for arg in each.args),
    ]
    inputs = [
        x for x in dict.fromkeys(used) if x not in inside and x.op not in ("constant", "body")
    ]
    arguments = {x: leaf("argument", (i, *x.shape)) for i, x in enumerate([*variables, *inputs])}
    roots = substitute(following, arguments)
    nodes = ordered(roots)
    text = json.dumps([as_records(nodes), [nodes.index(root) for root in roots]])
    last = apply("repeat", leaf("body", (text, len(variables))), *starts, *inputs)
    return [apply("element", last, i) for i in range(len(variables))]
