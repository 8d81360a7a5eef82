"""numagrad.h, declared for ctypes, which releases the GIL during every call."""

import ctypes
import functools
import importlib.resources
import os
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from typing import Any


class WorkersOptions(ctypes.Structure):
    _fields_ = (("threads", c_int), ("domains", c_int), ("borrow_openmp", c_bool))


class Setting(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_double))


class Array(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("data", c_void_p))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("weights", c_void_p),
        ("size", c_int64),
        ("precision", c_int),
        ("fp32_gradients", c_bool),
        ("lr_mult", c_double),
        ("decay_mult", c_double),
        ("group", c_int),
        ("arrays", POINTER(Array)),
        ("array_count", c_size_t),
    )


class StepResult(ctypes.Structure):
    _fields_ = (("learning_rate", c_double), ("gradient_norm", c_double), ("skipped", c_bool))


class Progress(ctypes.Structure):
    _fields_ = (
        ("iteration", c_int64),
        ("loss_scale", c_double),
        ("good_steps", c_int64),
        ("drops", c_int64),
        ("last_event", c_int64),
        ("minimum_loss", c_double),
        ("recent_losses", POINTER(c_double)),
        ("recent_loss_count", c_size_t),
    )


class Operands(ctypes.Structure):
    _fields_ = (
        ("count", c_size_t),
        ("sizes", POINTER(c_int64)),
        ("weights", POINTER(c_void_p)),
        ("gradients", POINTER(c_void_p)),
        ("first_state", POINTER(c_void_p)),
        ("second_state", POINTER(c_void_p)),
    )


_HANDLE = c_void_p
_NEW_HANDLE = POINTER(c_void_p)
_TEXT = POINTER(c_char_p)
_DOUBLES = POINTER(c_double)
_OPERATOR = (_HANDLE, POINTER(Operands))
_INVALID_ARGUMENT = 2

_RETURNING_STATUS: dict[str, tuple[Any, ...]] = {
    "workers_create": (POINTER(WorkersOptions), _NEW_HANDLE),
    "workers_describe": (_HANDLE, _TEXT),
    "buffer_create": (_HANDLE, c_int64, c_int, c_void_p, c_int, _NEW_HANDLE),
    "solver_create": (c_char_p, _HANDLE, _NEW_HANDLE),
    "solver_notices": (_HANDLE, _TEXT),
    "solver_precision": (_HANDLE, POINTER(c_int)),
    "solver_add_group": (_HANDLE, POINTER(Setting), c_size_t, POINTER(c_int)),
    "solver_get_setting": (_HANDLE, c_int, POINTER(Setting)),
    "solver_set_group": (_HANDLE, c_int, POINTER(Setting), c_size_t),
    "solver_add_tensors": (_HANDLE, POINTER(Tensor), c_size_t),
    "solver_rebind": (_HANDLE, c_int, c_void_p),
    "solver_step": (_HANDLE, POINTER(c_void_p), c_size_t, _DOUBLES, POINTER(StepResult)),
    "solver_slot": (_HANDLE, c_int, c_int, _TEXT),
    "solver_read": (_HANDLE, c_int, c_char_p, c_int64, c_void_p, c_size_t),
    "solver_write": (_HANDLE, c_int, c_char_p, c_int64, c_void_p, c_size_t),
    "solver_get_step_counts": (_HANDLE, POINTER(c_int64), c_size_t),
    "solver_set_step_counts": (_HANDLE, POINTER(c_int64), c_size_t),
    "solver_get_progress": (_HANDLE, POINTER(Progress)),
    "solver_set_progress": (_HANDLE, POINTER(Progress)),
    "op_momentum": (*_OPERATOR, c_double, c_int64, c_double, c_double, c_bool, c_double),
    "op_adagrad": (*_OPERATOR, c_double, c_int64, *[c_double] * 3),
    "op_adam": (*_OPERATOR, c_double, c_int64, *[c_double] * 5),
    "op_decayed_adagrad": (*_OPERATOR, *[c_double] * 3),
    "op_sgd0_var_update": (*_OPERATOR, c_double, c_double),
    "op_adam_var_update": (*_OPERATOR, _DOUBLES, _DOUBLES, c_double, _DOUBLES),
}

_OTHERS: dict[str, tuple[Any, tuple[Any, ...]]] = {
    "last_error": (c_char_p, ()),
    "version": (c_char_p, ()),
    "workers_destroy": (None, (_HANDLE,)),
    "buffer_data": (c_void_p, (_HANDLE,)),
    "buffer_destroy": (None, (_HANDLE,)),
    "solver_destroy": (None, (_HANDLE,)),
}


def _raise_on_failure(status: Any, _function: Any, _arguments: Any) -> Any:
    if status != 0:
        message = library().numagrad_last_error().decode(errors="replace")
        raise (ValueError if status == _INVALID_ARGUMENT else RuntimeError)(message)


@functools.cache
def library() -> ctypes.CDLL:
    """The native library, whose functions raise ValueError or RuntimeError where C returns a status."""
    path = os.environ.get("NUMAGRAD_LIBRARY") or importlib.resources.files("numagrad") / "libnumagrad.so"
    try:
        loaded = ctypes.CDLL(str(path))
    except OSError as error:
        raise ImportError(
            f"cannot load numagrad's native library: {error}. Install the package with pip, or in a checkout "
            "set NUMAGRAD_LIBRARY to build/libnumagrad.so."
        ) from error
    for name, arguments in _RETURNING_STATUS.items():
        function = getattr(loaded, f"numagrad_{name}")
        function.argtypes, function.errcheck = arguments, _raise_on_failure
    for name, (result, arguments) in _OTHERS.items():
        function = getattr(loaded, f"numagrad_{name}")
        function.argtypes, function.restype = arguments, result
    return loaded
