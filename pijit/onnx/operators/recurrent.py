"""Recurrent layers, with their usual activations. The inputs of all steps share one product."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit import nn
from pijit.onnx.operators.table import Tensor, operator

_DIRECTIONS = ("forward", "reverse", "bidirectional")


def _run(
    step: Any,
    x: Tensor,
    weights: Tensor,
    loops: Tensor,
    biases: Tensor | None,
    lengths: Tensor | None,
    firsts: tuple[Tensor | None, Tensor | None],
    direction: str,
    layout: int,
    option: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    """The hidden state at every step, then the last hidden and cell states."""
    x = x.swapaxes(0, 1) if layout else x
    length, count, gates, size = x.shape[0], x.shape[1], loops.shape[1], loops.shape[2]
    sides = (0, 1) if direction == "bidirectional" else (0,)
    every = np.empty((length, len(sides), count, size), x.dtype)
    lasts = np.empty((2, len(sides), count, size), x.dtype)
    for side in sides:
        bias = np.zeros(2 * gates, x.dtype) if biases is None else biases[side]
        driven = nn.dense(np.ascontiguousarray(x), weights[side], bias[:gates])
        hidden, cell = (
            _first(firsts[0], side, layout, lasts),
            _first(firsts[1], side, layout, lasts),
        )
        for turn in range(length):
            time = length - 1 - turn if side or direction == "reverse" else turn
            after = step(driven[time], hidden, cell, loops[side], bias[gates:], option)
            if lengths is None:
                hidden, cell = after
                every[time, side] = hidden
            else:  # Past its end, a sequence keeps its state and gives zeros.
                is_live = (time < lengths)[:, None]
                hidden, cell = (
                    np.where(is_live, after[0], hidden),
                    np.where(is_live, after[1], cell),
                )
                every[time, side] = np.where(is_live, hidden, 0)
        lasts[0, side], lasts[1, side] = hidden, cell
    if layout:
        return every.transpose(2, 0, 1, 3), lasts[0].swapaxes(0, 1), lasts[1].swapaxes(0, 1)
    return every, lasts[0], lasts[1]


def _first(given: Tensor | None, side: int, layout: int, model: Tensor) -> Tensor:
    if given is None:
        return np.zeros(model.shape[2:], model.dtype)
    return (given[:, side] if layout else given[side]).copy()


def _gate(values: Tensor, position: int, size: int) -> Tensor:
    return values[..., position * size : (position + 1) * size]


def _plain_step(
    x: Tensor, h: Tensor, c: Tensor, loop: Tensor, bias: Tensor, uses_relu: bool
) -> Any:
    total = x + nn.dense(h, loop, bias)
    return nn.relu(total) if uses_relu else np.tanh(total), c


def _gru_step(x: Tensor, h: Tensor, c: Tensor, loop: Tensor, bias: Tensor, is_late: int) -> Any:
    size, fed = h.shape[1], nn.dense(h, loop, bias)
    update = nn.sigmoid(_gate(x, 0, size) + _gate(fed, 0, size))
    reset = nn.sigmoid(_gate(x, 1, size) + _gate(fed, 1, size))
    if is_late:
        recalled = reset * _gate(fed, 2, size)
    else:
        recalled = nn.dense(reset * h, loop[2 * size :], bias[2 * size :])
    return (1 - update) * np.tanh(_gate(x, 2, size) + recalled) + update * h, c


def _lstm_step(x: Tensor, h: Tensor, c: Tensor, loop: Tensor, bias: Tensor, _: None) -> Any:
    size, total = h.shape[1], x + nn.dense(h, loop, bias)
    added = nn.sigmoid(_gate(total, 0, size)) * np.tanh(_gate(total, 3, size))
    cell = nn.sigmoid(_gate(total, 2, size)) * c + added
    return nn.sigmoid(_gate(total, 1, size)) * np.tanh(cell), cell


_PLAIN = (("Tanh",), ("Tanh", "Tanh"), ("Relu",), ("Relu", "Relu"))
_GRU, _LSTM = ("Sigmoid", "Tanh"), ("Sigmoid", "Tanh", "Tanh")


@operator("RNN", direction=_DIRECTIONS, activations=_PLAIN)
def rnn(
    x: Tensor,
    weights: Tensor,
    loops: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    first: Tensor | None = None,
    *,
    activations: tuple[str, ...] = ("Tanh",),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    firsts, uses_relu = (first, None), activations[0] == "Relu"
    return _run(
        _plain_step, x, weights, loops, biases, lengths, firsts, direction, layout, uses_relu
    )


@operator("GRU", direction=_DIRECTIONS, activations=(_GRU, _GRU * 2))
def gru(
    x: Tensor,
    weights: Tensor,
    loops: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    first: Tensor | None = None,
    *,
    activations: tuple[str, ...] = _GRU,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    firsts = first, None
    return _run(
        _gru_step,
        x,
        weights,
        loops,
        biases,
        lengths,
        firsts,
        direction,
        layout,
        linear_before_reset,
    )


@operator(
    "LSTM",
    activations=(_LSTM, _LSTM * 2),
    peepholes=(None,),
    direction=_DIRECTIONS,
    input_forget=(0,),
)
def lstm(
    x: Tensor,
    weights: Tensor,
    loops: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    first: Tensor | None = None,
    first_cell: Tensor | None = None,
    peepholes: None = None,
    *,
    activations: tuple[str, ...] = _LSTM,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    firsts = first, first_cell
    return _run(_lstm_step, x, weights, loops, biases, lengths, firsts, direction, layout, None)
