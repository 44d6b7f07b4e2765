"""Overflow status and loss scaling, for training in float16.

Small gradients vanish in float16, so the loss is multiplied by a large scale. A step whose
gradients have overflowed is left out, and the scale shrinks.

    grads = grad(lambda p: scaler.scale * loss(p))(params)
    if scaler.unscale(grads):
        sgd(params, grads, 0.1)
"""

from __future__ import annotations

import math

import numpy as np

from pijit.nn.trees import Tree, matched

_GREATEST_SCALE = 2.0**100  # It has to stay finite in float32, however long nothing overflows.


def all_finite(values: Tree) -> bool:
    """Whether an array, or a structure of arrays, is free of infinities and NaNs."""
    is_finite = True
    for (array,) in matched("all_finite", values, ()):
        is_finite &= bool(np.isfinite(array).all())
    return is_finite


class LossScaler:
    """The scale is divided by `factor` at an overflow, and multiplied after `window` good steps."""

    def __init__(self, scale: float = 2.0**16, factor: float = 2.0, window: int = 2000) -> None:
        if not (1 <= scale < math.inf and 1 <= factor < math.inf and window >= 1):
            raise ValueError("LossScaler: scale, factor and window must be finite, and at least 1")
        self.scale, self.factor, self.window = float(scale), float(factor), window
        self.good_steps = 0  # since the scale last changed
        self.skipped_steps = 0

    def unscale(self, grads: Tree) -> bool:
        """Divide the gradients by the scale in place, and adjust it. False: skip this step."""
        rows = matched("unscale", grads, (grads,))
        if not all_finite(grads):
            self.scale = max(self.scale / self.factor, 1.0)
            self.good_steps = 0
            self.skipped_steps += 1
            return False
        for _, gradient in rows:
            gradient /= self.scale
        self.good_steps += 1
        if self.good_steps >= self.window:
            self.scale = min(self.scale * self.factor, _GREATEST_SCALE)
            self.good_steps = 0
        return True
