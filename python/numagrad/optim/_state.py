"""A parameter's entry in `optimizer.state`: ordinary tensors, which the solver updates where they are."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, TypeAlias

import torch

from numagrad._native import Workers
from numagrad._tensors import Precision, View, view_of

State: TypeAlias = dict[str, Any]

MASTER = "master"
MASTER_LOW = "master_low"
MASTER_KEYS: dict[Precision, str] = {"mixed": MASTER, "split": MASTER_LOW}
_MASTER_DTYPES = {MASTER: torch.float32, MASTER_LOW: torch.int16}

# Smaller arrays come from PyTorch's allocator, as each of ours costs a mapping.
_PLACED_ELEMENTS = 1 << 16


def dtype_of(key: str, precision: Precision) -> torch.dtype:
    return _MASTER_DTYPES.get(key, torch.bfloat16 if precision == "compact" else torch.float32)


def zeros_beside(param: torch.Tensor, dtype: torch.dtype, workers: Workers) -> torch.Tensor:
    """Zeros with the parameter's shape and order of axes, on the nodes that hold its pages."""
    like = torch.empty_like(param, dtype=dtype, device="meta")
    placeable = param.is_cpu and param.stride() == like.stride() and param.element_size() in (2, 4)
    if param.numel() < _PLACED_ELEMENTS or not placeable:
        return torch.zeros_like(like, device="cpu")
    memory = workers.allocate(param.numel(), like.element_size(), param.data_ptr(), param.element_size())
    return torch.frombuffer(memory, dtype=dtype).as_strided(like.shape, like.stride())


def check_shapes(state: Mapping[str, Any], keys: list[str], param: torch.Tensor, name: str) -> None:
    for key in keys:
        value = state.get(key)
        if value is not None and (not isinstance(value, torch.Tensor) or value.shape != param.shape):
            found = f"shape {tuple(value.shape)}" if isinstance(value, torch.Tensor) else repr(value)
            raise ValueError(f"The {key} of {name} has {found}, but needs shape {tuple(param.shape)}.")


def check_holds(state: Mapping[str, Any], slots: Iterable[str], name: str) -> None:
    """A moment that starts again from zero, with its count far on, would take huge steps."""
    for key in slots:
        if state.get(key) is None and state.get("step"):
            raise ValueError(f"The saved state of {name} has no {key}. Is it another optimizer's?")


def _is_usable(value: torch.Tensor, dtype: torch.dtype, weights: View) -> bool:
    if value.dtype != dtype or not value.is_cpu or value.layout is not torch.strided:
        return False
    return view_of(value.view(torch.bfloat16) if dtype == torch.int16 else value, "").order == weights.order


def _bits(values: torch.Tensor) -> torch.Tensor:
    return values.detach().float().view(torch.int32)


def _master_from(param: torch.Tensor, state: State) -> torch.Tensor:
    if MASTER_LOW not in state:
        return param
    joined = _bits(param) + state[MASTER_LOW].to(torch.int32)
    # Split rounds a tie away from zero and mixed to even, and would take the weight for an edited one.
    joined += (joined.view(torch.float32).to(torch.bfloat16) != param) & (state[MASTER_LOW] == -0x8000)
    master = joined.view(torch.float32)
    return torch.where(master.isnan(), param.float(), master)  # Its weight was set to zero or infinity.


def _low_half_from(param: torch.Tensor, master: torch.Tensor) -> torch.Tensor:
    rest = (_bits(master) - _bits(param)).clamp(-0x8000, 0x7FFF)
    return torch.where(master.to(torch.bfloat16) == param, rest, 0)


def first_value(key: str, param: torch.Tensor, state: State) -> torch.Tensor | None:
    """What a missing array starts as, unless that is zero. A master of another precision carries over."""
    if key == MASTER:
        return _master_from(param, state)
    if key == MASTER_LOW and MASTER in state:
        return _low_half_from(param, state[MASTER])
    return None


def complete(
    state: State,
    starts: Mapping[str, float],
    param: torch.Tensor,
    weights: View,
    precision: Precision,
    workers: Workers,
) -> None:
    """Gives `state` each array of `starts`, in the type and the order of elements that the solver reads."""
    for key, start in starts.items():
        dtype, value = dtype_of(key, precision), state.get(key)
        if value is not None and _is_usable(value, dtype, weights):
            continue
        if value is None:
            value = first_value(key, param, state)
        array = zeros_beside(param, dtype, workers)
        if value is not None:
            array.copy_(value)
        elif start != 0:
            array.fill_(start)
        state[key] = array
    for stale in _MASTER_DTYPES.keys() - starts.keys():
        state.pop(stale, None)


def loaded(
    saved: State, slots: Iterable[str], param: torch.Tensor, name: str, precision: Precision, workers: Workers
) -> State:
    """A copy of a checkpoint's state. torch.optim would cast all of it to the parameter's type."""
    ours = [*slots, *_MASTER_DTYPES]
    state = {
        key: value if key in ours else deepcopy(value) for key, value in saved.items() if value is not None
    }
    keys = [key for key in ours if key in state]
    check_shapes(state, keys, param, name)
    for key in keys:
        state[key] = zeros_beside(param, dtype_of(key, precision), workers).copy_(state[key])
    if "step" in state:
        state["step"] = torch.tensor(float(state["step"]), dtype=torch.float32, device="cpu")
    return state
