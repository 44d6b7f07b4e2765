"""Boxes. A box is `(x1, y1, x2, y2)`, and an array of them has shape (N, 4).

Overlap takes the corners for points, as torchvision does. The coders and `check_valid` take them
for pixels that belong to the box, as MindSpore does, so there a box is `x2 - x1 + 1` wide.

    box_iou(np.array([[0.0, 0, 2, 2]]), np.array([[1.0, 0, 3, 2]]))    # array([[1 / 3]])
"""

from __future__ import annotations

import math

import numpy as np

from pijit.functional import stop_gradient
from pijit.nn.arguments import Array, check_rank, check_shape, floats, fraction

Four = tuple[float, float, float, float]
Corners = tuple[Array, Array, Array, Array]


def _columns(op: str, name: str, boxes: Array) -> Corners:
    boxes = floats(op, boxes)
    check_rank(op, name, boxes, 2)
    check_shape(op, name, boxes, (len(boxes), 4))
    columns = boxes.T.copy()
    return columns[0], columns[1], columns[2], columns[3]


def _overlap(first: Corners, second: Corners, over_second: bool) -> Array:
    width = np.minimum(first[2], second[2]) - np.maximum(first[0], second[0])
    height = np.minimum(first[3], second[3]) - np.maximum(first[1], second[1])
    shared = np.where(width <= 0, 0, width) * np.where(height <= 0, 0, height)
    area = (second[2] - second[0]) * (second[3] - second[1])
    if not over_second:
        area = area + (first[2] - first[0]) * (first[3] - first[1]) - shared
    return shared / np.where(area <= 0, 1, area)


def box_iou(first: Array, second: Array, mode: str = "iou") -> Array:
    """For each pair, the shared area over that of the union, or with "iof" that of the second box.

    The result has a row for each of the first boxes. A box without area overlaps nothing.
    """
    op = "box_iou"
    if mode != "iou" and mode != "iof":
        raise ValueError(f"{op}: mode must be 'iou' or 'iof', not {mode!r}")
    x1, y1, x2, y2 = _columns(op, "the first boxes", first)
    rows = x1[:, None], y1[:, None], x2[:, None], y2[:, None]
    return _overlap(rows, _columns(op, "the second boxes", second), mode == "iof")


def _suppress(op: str, boxes: Array, scores: Array, threshold: float) -> tuple[Array, Array]:
    """The boxes' indices by falling score, and which of those are kept."""
    x1, y1, x2, y2 = _columns(op, "boxes", stop_gradient(boxes))
    scores, threshold = floats(op, scores), fraction(op, "iou_threshold", threshold)
    check_shape(op, "scores", scores, x1.shape)
    order = np.argsort(-stop_gradient(scores), kind="stable")
    x1, y1, x2, y2 = x1[order], y1[order], x2[order], y2[order]
    is_kept = np.ones(len(order), np.bool_)
    for best in range(len(order) - 1):
        if is_kept[best]:
            rest = slice(best + 1, None)
            box = x1[best], y1[best], x2[best], y2[best]
            overlap = _overlap(box, (x1[rest], y1[rest], x2[rest], y2[rest]), False)
            is_kept[rest] &= ~(overlap > threshold)
    return order, is_kept


def nms(boxes: Array, scores: Array, iou_threshold: float = 0.5) -> Array:
    """The indices, by falling score, of the boxes that no better kept box overlaps too much."""
    order, is_kept = _suppress("nms", boxes, scores, iou_threshold)
    return order[is_kept]


def nms_mask(boxes: Array, scores: Array, iou_threshold: float = 0.5) -> Array:
    """Whether `nms` keeps each box. The shape is fixed, as `vmap` needs."""
    order, is_kept = _suppress("nms_mask", boxes, scores, iou_threshold)
    mask = np.empty_like(is_kept)
    mask[order] = is_kept
    return mask


def _centres_and_sides(op: str, name: str, boxes: Array) -> Corners:
    x1, y1, x2, y2 = _columns(op, name, boxes)
    return 0.5 * (x1 + x2), 0.5 * (y1 + y2), x2 - x1 + 1, y2 - y1 + 1


def _check_statistics(op: str, means: Four, stds: Four) -> None:
    if len(means) != 4 or len(stds) != 4:
        raise ValueError(f"{op}: means and stds must each have four numbers")
    for n in range(4):
        if not stds[n] > 0:
            raise ValueError(f"{op}: stds must be positive, not {stds}")


def bounding_box_encode(
    anchors: Array,
    boxes: Array,
    means: Four = (0.0, 0.0, 0.0, 0.0),
    stds: Four = (1.0, 1.0, 1.0, 1.0),
) -> Array:
    """The deltas from each anchor to its box: two shifts in units of its sides, two log-ratios."""
    op = "bounding_box_encode"
    _check_statistics(op, means, stds)
    x, y, width, height = _centres_and_sides(op, "anchors", anchors)
    check_shape(op, "boxes", boxes, anchors.shape)
    to_x, to_y, to_width, to_height = _centres_and_sides(op, "boxes", boxes)
    if (np.minimum(np.minimum(width, height), np.minimum(to_width, to_height)) <= 0).any():
        raise ValueError(f"{op}: a box ends before it starts")
    deltas = (
        (to_x - x) / width,
        (to_y - y) / height,
        np.log(to_width / width),
        np.log(to_height / height),
    )
    return np.stack([(deltas[n] - float(means[n])) / float(stds[n]) for n in range(4)], axis=1)


def bounding_box_decode(
    anchors: Array,
    deltas: Array,
    max_shape: tuple[int, int] | None = None,
    means: Four = (0.0, 0.0, 0.0, 0.0),
    stds: Four = (1.0, 1.0, 1.0, 1.0),
    wh_ratio_clip: float = 0.016,
) -> Array:
    """The inverse of `bounding_box_encode`, clipped to an image of `(height, width)` if given.

    A side shrinks at most by the factor `wh_ratio_clip`, and grows at most by its inverse.
    """
    op = "bounding_box_decode"
    _check_statistics(op, means, stds)
    if not wh_ratio_clip > 0:
        raise ValueError(f"{op}: wh_ratio_clip must be positive, not {wh_ratio_clip}")
    x, y, width, height = _centres_and_sides(op, "anchors", anchors)
    check_shape(op, "deltas", deltas, anchors.shape)
    given = _columns(op, "deltas", deltas)
    dx, dy, dw, dh = [given[n] * float(stds[n]) + float(means[n]) for n in range(4)]
    limit = abs(math.log(wh_ratio_clip))
    x, y = x + dx * width, y + dy * height
    reach_x = 0.5 * (width * np.exp(np.clip(dw, -limit, limit)) - 1)
    reach_y = 0.5 * (height * np.exp(np.clip(dh, -limit, limit)) - 1)
    x1, y1, x2, y2 = x - reach_x, y - reach_y, x + reach_x, y + reach_y
    if max_shape is not None:
        bottom, right = float(max_shape[0]) - 1, float(max_shape[1]) - 1
        x1, x2 = np.clip(x1, 0.0, right), np.clip(x2, 0.0, right)
        y1, y2 = np.clip(y1, 0.0, bottom), np.clip(y2, 0.0, bottom)
    return np.stack((x1, y1, x2, y2), axis=1)


def check_valid(boxes: Array, image: tuple[float, float, float]) -> Array:
    """Whether each box lies inside an image of `(height, width, scale)`."""
    x1, y1, x2, y2 = _columns("check_valid", "boxes", boxes)
    if len(image) != 3:
        raise ValueError(f"check_valid: the image must be (height, width, scale), not {image}")
    bottom, right = image[0] * image[2] - 1, image[1] * image[2] - 1
    return (x1 >= 0) & (y1 >= 0) & (x2 <= right) & (y2 <= bottom)
