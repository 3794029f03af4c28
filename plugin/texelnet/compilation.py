"""A model as a plan for given forms of its inputs. Needs no context, and so may be done in another thread."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from . import report
from .batching import Batching
from .compiler.graph import Constant, Value
from .compiler.target import Target
from .compiler.tiling import overflow
from .feeds import Form
from .frontend.lowering import Lowered
from .limits import allowance
from .model import Model
from .plan import Plan, compile_plan
from .tail import HEAVY, values_in


@dataclass(eq=False)
class Compiled:
    plan: Plan
    lowered: Lowered
    on_host: list[str]
    """The outputs that come from the tail."""
    batch_axes: dict[str, int]
    """Of the outputs that are padded."""

    def summary(self) -> str:
        lines = []
        for name, item in self.lowered.values.items():
            if isinstance(item, Value) and item in self.plan.outputs:
                lines.append(f"gives {name!r}: {item.dtype} {item.shape}")
        if self.on_host:
            lines.append(f"On the host, when {' or '.join(map(repr, self.on_host))} is asked for:")
            lines.append("  cut what the GPU gave to the sizes that it counted")
            back = ", back on the GPU"
            lines += [f"  {node}{back if node.kind in HEAVY else ''}" for node in self.lowered.tail]
        return "\n".join([report.summary(self.plan), *lines])


def compile_model(
    model: Model,
    forms: Mapping[str, Form],
    target: Target,
    precise: Collection[str] = (),
    batching: Batching | None = None,
    familiar: Plan | None = None,
) -> Compiled:
    inputs = {name: form.build(name) for name, form in forms.items()}
    lowered = model.lower(inputs)
    outputs = {
        name: item
        for name in model.outputs
        if isinstance(item := lowered.values.get(name), Value)
        and not (isinstance(item, Constant) and overflow(item.array))
    }
    read = [one for item in lowered.values.values() for one in values_in(item) if not isinstance(one, Constant)]
    axes = batching.output_axes(model, inputs, lowered) if batching else {}
    with allowance(model.constants.network.nbytes):  # for packing weights
        plan = compile_plan(
            [*outputs.values(), *read], target, [outputs[name] for name in outputs if name in precise], familiar
        )
    return Compiled(plan, lowered, [name for name in model.outputs if name not in outputs], axes)
