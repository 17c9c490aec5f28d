"""Whole modules in the files of the real PyTorch, which keeps a module's members in dicts."""

from __future__ import annotations

from typing import Any

from .. import nn
from ..nn.modules.cell import Recurrent

_CONTAINERS = nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict
_BOOKKEEPING = (
    *("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"),
    *("_is_full_backward_hook", "_flat_weight", "_all_weights"),
)


def filled(instance: Any, state: dict[str, Any]) -> Any:
    """A blank instance, with the attributes that PyTorch's had."""
    is_module, state = isinstance(instance, nn.Module), dict.copy(state)
    vars(instance).update(_attributes(instance, state) if is_module else state)
    return instance


def _attributes(module: nn.Module, state: dict[str, Any]) -> dict[str, Any]:
    hooks = tuple(name for name in state if name.startswith("_") and "_hooks" in name)
    if any(state[name] for name in hooks):
        raise ValueError(f"a {type(module).__name__} has hooks, which are code")
    if not all(isinstance(state[name], dict) for name in _BOOKKEEPING[:3]):
        raise TypeError(f"the members of a {type(module).__name__} are in no dict")
    unsaved = state.get("_non_persistent_buffers_set", ())
    return {
        **{name: x for name, x in state.items() if not name.startswith(_BOOKKEEPING + hooks)},
        **state["_parameters"] | state["_buffers"] | state["_modules"],
        "_buffer_is_saved": {name: name not in unsaved for name in state["_buffers"]},
        "_forward_hooks": None,
        **_only_ours(module, state),
    }


def _only_ours(module: nn.Module, state: dict[str, Any]) -> dict[str, Any]:
    """The attributes that our layers have, and PyTorch's lack."""
    if isinstance(module, _CONTAINERS):
        members = state["_modules"] | state["_parameters"]
        return {"_blanks": {name for name, member in members.items() if member is None}}
    if isinstance(module, nn.RMSNorm):
        return {"bias": None}
    if not isinstance(module, Recurrent):
        return {}
    biases = [] if state["bias"] else [x.replace("weight", "bias") for x in state["_parameters"]]
    mode = "LSTM" if isinstance(module, nn.LSTMCell) else "GRU"
    mode = f"RNN_{state['nonlinearity'].upper()}" if "nonlinearity" in state else mode
    return {"mode": state.get("mode", mode), **dict.fromkeys(biases)}
