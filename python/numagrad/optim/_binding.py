"""A native solver over an optimizer's tensors, as they lie in memory now.

It holds no state of its own. So whenever the user adds, replaces, moves or loads anything, the optimizer just
makes another, and each step need only find out quickly whether that has happened.
"""

from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from numagrad._native import NativeSolver, StepResult, TensorSpec, Workers
from numagrad._tensors import (
    Precision,
    View,
    check_precision,
    in_order_of,
    materialized,
    overlapping_runs,
    precision_of,
    view_of,
    writable_view_of,
)
from numagrad.optim import _state
from numagrad.optim._state import State


class GroupPlan(NamedTuple):
    """What decides a group's state."""

    slots: Mapping[str, float]  # Each with its first value.
    precision: Precision | None


@dataclass(frozen=True)
class Plan:
    """All that a binding is made for, but the tensors and the hyperparameters."""

    prototxt: str
    groups: list[GroupPlan]
    threads: int | None
    needs_norm: bool
    keeps_step: bool


class Member(NamedTuple):
    param: torch.Tensor
    name: str
    group: int


class _Bound:
    """A parameter that the solver knows, and how it and its state lay when it was bound."""

    def __init__(self, member: Member, plan: Plan, state: State) -> None:
        self.param, self.name, self.group = member
        self.view: View = writable_view_of(self.param, self.name)
        slots, wanted = plan.groups[self.group]
        self.precision = precision_of(self.view.dtype, wanted, self.name)
        master = _state.MASTER_KEYS.get(self.precision)
        self.starts = {**slots, master: 0.0} if master else slots
        # Stochastic rounding draws on the count, so then even SGD has to save it.
        self.keeps_step = plan.keeps_step or self.precision == "compact"
        self.keys = [*self.starts, "step"] if self.keeps_step else [*self.starts]
        _state.check_shapes(state, [*self.starts, *_state.MASTER_KEYS.values()], self.param, self.name)

        self.layout = (self.param.data_ptr(), self.param.dtype, self.param.shape, self.param.stride())
        self.gradient_dtype = self.param.dtype
        if (grad := self.param.grad) is not None:
            if view_of(materialized(grad), f"The gradient of {self.name}").dtype == "float32":
                self.gradient_dtype = torch.float32
            self.place_gradient(grad)
        self.fresh = [key for key in self.keys if state.get(key) is None]
        # Without a count, SGD only needs to know whether its buffer is new.
        new_slot = any(key in slots for key in self.fresh)
        self.count = 0 if new_slot and not plan.keeps_step else int(state.get("step", not plan.keeps_step))
        self.arrays: list[torch.Tensor] = []
        self.addresses: list[int] = []

    def place_gradient(self, grad: torch.Tensor) -> tuple[int, object]:
        dtype = str(self.gradient_dtype).removeprefix("torch.")
        return in_order_of(self.view, grad, f"The gradient of {self.name}", dtype)

    def attach(self, state: State, step: torch.Tensor, workers: Workers) -> None:
        _state.complete(state, self.starts, self.param, self.view, self.precision, workers)
        if self.keeps_step:
            state["step"] = step
        else:
            state.pop("step", None)
        # Held, so that nothing else can come to lie at these addresses.
        self.arrays = [state[key].detach() for key in self.keys]
        self.addresses = [array.data_ptr() for array in self.arrays]

    def spec(self, native_groups: Sequence[int]) -> TensorSpec:
        arrays = {
            _state.MASTER if key == _state.MASTER_LOW else key: address
            for key, address in zip(self.starts, self.addresses, strict=False)
        }
        return TensorSpec(
            self.view.address,
            self.view.size,
            self.precision,
            fp32_gradients=self.gradient_dtype == torch.float32,
            group=native_groups[self.group],
            arrays=arrays if self.view.size > 0 else {},
        )

    def is_current(self, grad: torch.Tensor, state: State) -> bool:
        param = self.param
        try:
            return (
                (param.data_ptr(), param.dtype, param.shape, param.stride()) == self.layout
                and grad.dtype is self.gradient_dtype
                and [state[key].data_ptr() for key in self.keys] == self.addresses
            )
        except (KeyError, AttributeError):
            return False


def _bind_all(members: Sequence[Member], plan: Plan, states: Mapping[torch.Tensor, State]) -> list[_Bound]:
    """The parameters with a gradient, and those that have had one, whose return then needs no new binding."""
    for group in plan.groups:
        check_precision(group.precision, ())
    bound = []
    for member in {id(member.param): member for member in members}.values():
        state = states.get(member.param, {})
        if member.param.grad is not None:
            bound.append(_Bound(member, plan, state))
        elif state:
            try:
                idle = _Bound(member, plan, state)
            except (TypeError, ValueError):
                continue  # It may be anywhere until it has a gradient again.
            if not idle.fresh:
                bound.append(idle)
    # A tensor's position seeds its rounding, and which stateless ones are here depends on the run's past.
    return sorted(bound, key=lambda one: one.precision != "compact")


class Gradients(NamedTuple):
    addresses: list[int | None]  # For each bound parameter.
    params: list[torch.Tensor]  # Those that have one.
    copies: list[object]


class Binding:
    """Raises, before it changes any state, if something that has a gradient cannot be updated."""

    def __init__(
        self,
        plan: Plan,
        members: Sequence[Member],
        settings: Sequence[Mapping[str, float]],
        states: MutableMapping[torch.Tensor, State],
        workers: Workers,
    ) -> None:
        self.plan = plan
        self._states = states
        self._bound = _bind_all(members, plan, states)
        index_of = {id(bound.param): index for index, bound in enumerate(self._bound)}
        self._members = [(m.param, m.group, index_of.get(id(m.param))) for m in members]
        self._rounds = self._plan_rounds()
        self._solver = NativeSolver(plan.prototxt, workers)
        self._settings = list(settings)
        self._groups = [self._solver.add_group(group) for group in settings]

        # Each state's "step" is a window on this array, so that one assignment advances them all.
        self._counts = np.array([bound.count for bound in self._bound], np.int64)
        self._shown_counts = self._counts.astype(np.float32)
        for index, bound in enumerate(self._bound):
            state = states[bound.param] if bound.keys else states.get(bound.param, {})
            bound.attach(state, torch.from_numpy(self._shown_counts[index, ...]), workers)
        self._solver.add_tensors([bound.spec(self._groups) for bound in self._bound])
        self._solver.set_step_counts(self._counts.tolist())
        self._compact_count = sum(bound.precision == "compact" for bound in self._bound)
        self._is_new = True

    def _plan_rounds(self) -> list[set[int]]:
        """Tensors that share memory take turns, in the order in which torch.optim would update them."""
        listed = [index for _, _, index in self._members if index is not None]
        rounds = [set(range(len(listed)))]
        for run in overlapping_runs([self._bound[index].view for index in listed]):
            if self.plan.needs_norm:
                first, second = (self._bound[listed[position]].name for position in run[:2])
                raise ValueError(
                    f"{first} and {second} share memory, which max_grad_norm and skip_nonfinite forbid. "
                    "Tie weights by making them one Parameter, and list it once."
                )
            rounds += [set() for _ in run[len(rounds) :]]
            for turn, position in enumerate(run[1:], 1):
                rounds[0].remove(position)
                rounds[turn].add(position)
        return [{listed[position] for position in positions} for positions in rounds]

    def gather(
        self, groups: Sequence[Sequence[torch.Tensor]], states: Mapping[torch.Tensor, State]
    ) -> Gradients | None:
        """This step's gradients, or None if the binding is out of date."""
        if states is not self._states or sum(map(len, groups)) != len(self._members):
            return None
        if self._shown_counts.tobytes() != self._counts.astype(np.float32).tobytes():
            return None
        found = Gradients([None] * len(self._bound), [], [])
        present = ((param, group) for group, params in enumerate(groups) for param in params)
        for (param, group), (known, known_group, index) in zip(present, self._members, strict=True):
            if param is not known or group != known_group:
                return None
            if (grad := param.grad) is None:
                continue
            if index is None or not (bound := self._bound[index]).is_current(grad, states.get(param, {})):
                return None
            alike = grad.layout is torch.strided and (grad.shape, grad.stride()) == bound.layout[2:]
            address = grad.data_ptr() if alike and grad.is_cpu and not grad.is_neg() else 0
            if address == 0:
                address, copy = bound.place_gradient(grad)
                found.copies.append(copy)
            found.addresses[index] = address
            found.params.append(param)
        return found

    def step(self, gradients: Gradients, settings: Sequence[Mapping[str, float]]) -> StepResult:
        for index, group in enumerate(settings):
            if group != self._settings[index]:
                self._solver.set_group(self._groups[index], group)
                self._settings[index] = group
        for turn in self._rounds:
            result = self._update([a if i in turn else None for i, a in enumerate(gradients.addresses)])
        if result.skipped and self._is_new:
            self._forget_fresh_state()
        self._is_new = False
        return result

    def _update(self, addresses: list[int | None]) -> StepResult:
        if self._compact_count:
            # The noise must differ at every step, and follow from what a checkpoint holds.
            self._solver.set_iteration(int(self._counts[: self._compact_count].sum()))
        try:
            result = self._solver.step(addresses)
            if not result.skipped:
                self._counts += np.array([address is not None for address in addresses], bool)
        except BaseException:  # Ctrl-C, or a handler's exception, arrives only after the update.
            self._counts[:] = self._solver.step_counts(len(self._counts))
            raise
        finally:
            self._shown_counts[:] = self._counts
        return result

    def _forget_fresh_state(self) -> None:
        """A skipped step leaves no trace; SGD would otherwise take its zero buffer for a used one."""
        for bound in self._bound:
            if bound.fresh and bound.fresh == bound.keys:
                self._states.pop(bound.param, None)
            else:
                for key in self.plan.groups[bound.group].slots.keys() & bound.fresh:
                    del self._states[bound.param][key]
