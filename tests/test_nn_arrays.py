"""The array, detection, quantisation and random ops of `pijit.nn`, and NumPy's own array ops."""

import math

import numpy as np
import pytest
from nn_support import assert_close, compare, normal, strict, torch, whole

import pijit
from pijit import nn

F = torch.nn.functional


def test_numpys_array_ops():
    def ours(x, rows):
        left, middle, right = np.split(x, 3, axis=2)
        return (
            np.pad(x, ((0, 0), (1, 2), (3, 0)), constant_values=1.5),
            np.pad(x, ((0, 0), (1, 2), (3, 0)), "reflect"),
            np.pad(x, ((0, 0), (0, 0), (2, 0)), "symmetric"),
            np.tile(x, (2, 1, 3)),
            np.concatenate((right, left), 1),
            np.stack((middle, left), 1),
            np.cumsum(x, 1) + np.cumprod(x, 2),
            np.diagonal(x, 1, 1, 2),
            np.diag(x[0, 0]),
            np.where(x > 0, x, x * x) + np.select([x < -1, x > 1], [-x, 2 * x], 0.5),
            x[1:9:3, ::2, 2:].transpose(2, 0, 1).reshape(10, -1),
            x @ x.mT,
            x.sum(0) + x.mean(0) + x.max(0) + x.min(0) + x.prod(0),
            np.take(x, rows, 1),
            x.astype(np.float64) * np.arange(12),
        )

    def theirs(x, rows):
        left, middle, right = x.chunk(3, 2)
        return (
            F.pad(x, (3, 0, 1, 2), value=1.5),
            F.pad(x, (3, 0, 1, 2), "reflect"),
            torch.cat((x[..., :2].flip(2), x), 2),
            x.tile(2, 1, 3),
            torch.cat((right, left), 1),
            torch.stack((middle, left), 1),
            x.cumsum(1) + x.cumprod(2),
            x.diagonal(1, 1, 2),
            x[0, 0].diag(),
            x.where(x > 0, x * x) + (-x).where(x < -1, (2 * x).where(x > 1, 0.5)),
            x[1:9:3, ::2, 2:].permute(2, 0, 1).reshape(10, -1),
            x @ x.mT,
            x.sum(0) + x.mean(0) + x.amax(0) + x.amin(0) + x.prod(0),
            x[:, rows],
            x.double() * torch.arange(12),
        )

    compare(ours, theirs, normal(10, 11, 12), whole(11, 20))


def test_one_hot():
    compare(
        lambda i: (nn.one_hot(i, 13), nn.one_hot(i, 13, 5, -1, 0, dtype=np.int64)),
        lambda i: (F.one_hot(i, 13).float(), 6 * F.one_hot(i, 13).permute(2, 0, 1) - 1),
        whole(13, 10, 11),
        wrt=(),
    )
    assert nn.one_hot(np.array([1, -1]), 2).tolist() == [[0, 1], [0, 0]]
    assert nn.one_hot(1, 3).tolist() == [0, 1, 0]


def test_extremes_with_indices():
    def theirs(x):
        top, least = x.max(1), x.min(-1, keepdim=True)
        return *x.topk(3), *x.topk(10, 0, False), *x.topk(1, 1), *top[::-1], *least[::-1]

    def ours(x):
        ranked = (*nn.topk(x, 3), *nn.topk(x, 10, 0, False), *nn.topk(x, 1, dim=1))
        return (*ranked, *nn.argmax_with_value(x, 1), *nn.argmin_with_value(x, -1, True))

    compare(ours, theirs, normal(10, 11, 12))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize("k", [0, 3, 40])
def test_topk_keeps_ties_in_order(dtype, k):
    x = whole(30, 12, 500).astype(dtype)
    if dtype != np.uint8:
        x[0, 5:9], x[1], x[2, 3:], x[3, 1:], x[4, ::2] = np.nan, -np.inf, np.nan, np.inf, -0.0
    for largest in (True, False):
        want = torch.tensor(x).sort(stable=True, descending=largest)
        for run in (nn.topk, strict(nn.topk)):
            assert_close(run(x, k, -1, largest), (want.values[:, :k], want.indices[:, :k]))


def test_segments():
    def theirs(x, ids):
        members = [x[ids == segment] for segment in range(12)]
        empty = torch.full((12,), torch.finfo(x.dtype).max)
        least = [rows.amin(0) if len(rows) else empty for rows in members]
        return torch.stack([rows.sum(0) for rows in members]), torch.stack(least)

    def ours(x, ids):
        return nn.unsorted_segment_sum(x, ids, 12), nn.unsorted_segment_min(x, ids, 12)

    compare(ours, theirs, normal(10, 11, 12).round(1), whole(11, 10, 11) - 1)
    least = nn.unsorted_segment_min(np.int8([3, 1]), np.array([0, 0]), 2)
    assert least.tolist() == [1, 127]


def test_gathers_and_scatters():
    def ours(x, updates, index, rows):
        return (
            nn.gather_nd(x, index),
            nn.scatter_nd(index, updates, x.shape),
            nn.scatter_nd_max(x.copy(), index, updates),
            nn.scatter_nd_update(x.copy(), index, updates),
            nn.scatter_max(x[0].copy(), rows, updates),
            nn.scatter_update(x[0].copy(), rows, updates),
        )

    def theirs(x, updates, index, rows):
        def greatest(x, rows):
            return x.scatter_reduce(0, rows[:, None].expand(-1, 12), updates, "amax")

        def replaced(x, rows):
            found = list(x)
            for row, update in zip(rows, updates, strict=True):
                found[row] = update
            return torch.stack(found)

        flat, places = x.flatten(0, 1), index[:, 0] * 11 + index[:, 1]
        return (
            flat[places],
            torch.zeros(110, 12).index_add(0, places, updates).view_as(x),
            greatest(flat, places).view_as(x),
            replaced(flat, places).view_as(x),
            greatest(x[0], rows),
            replaced(x[0], rows),
        )

    args = normal(10, 11, 12).round(1), normal(40, 12).round(1), whole(10, 40, 2), whole(11, 40)
    compare(ours, theirs, *args, wrt=(0, 1))


def test_a_bad_index_scatters_nothing():
    x = np.zeros((3, 3))
    for run in (nn.scatter_nd_update, strict(nn.scatter_nd_update)):
        with pytest.raises(IndexError, match="a coordinate must lie in"):
            run(x, np.array([[0, 0], [1, -1]]), np.ones(2))
    assert not x.any()


# Detection


def boxes(count, seed=0):
    corner, sides = 10 + 3 * normal(count, 2, seed=seed), 3 + normal(count, 2, seed=seed + 9) ** 2
    return np.hstack((corner, corner + sides))


def overlap(a, b, over_second=False):
    shared = (a[:, None, 2:].minimum(b[:, 2:]) - a[:, None, :2].maximum(b[:, :2])).relu().prod(2)
    first, second = ((each[:, 2:] - each[:, :2]).prod(1) for each in (a, b))
    return shared / (second if over_second else first[:, None] + second - shared)


def test_iou():
    compare(
        lambda a, b: (nn.box_iou(a, b), nn.box_iou(a, b, "iof")),
        lambda a, b: (overlap(a, b), overlap(a, b, True)),
        boxes(12),
        boxes(13, 1),
        wrt=(0, 1),
    )
    assert nn.box_iou(np.zeros((1, 4)), np.zeros((1, 4))) == 0


def test_nms():
    def theirs(boxes, scores):
        kept, overlaps = [], overlap(boxes, boxes)
        for n in scores.argsort(descending=True, stable=True).tolist():
            if all(overlaps[n, other] <= 0.3 for other in kept):
                kept.append(n)
        assert 5 < len(kept) < 50
        return torch.tensor(kept), boxes[kept], torch.isin(torch.arange(60), torch.tensor(kept))

    def ours(boxes, scores):
        kept = nn.nms(boxes, scores, 0.3)
        return kept, boxes[kept], nn.nms_mask(boxes, scores, 0.3)

    args = boxes(60), normal(60).round(1)
    compare(ours, theirs, *args, batches=False)
    compare(lambda b, s: nn.nms_mask(b, s, 0.3), lambda b, s: theirs(b, s)[2], *args, wrt=())
    assert nn.nms(np.zeros((0, 4)), np.zeros(0)).shape == (0,)


def test_box_coders():
    means, stds = (0.0, 0.1, 0.2, 0.3), (0.1, 0.2, 0.5, 2.0)

    def ours(anchors, boxes, deltas):
        encoded = nn.bounding_box_encode(anchors, boxes, means, stds)
        return (
            encoded,
            nn.bounding_box_decode(anchors, encoded, None, means, stds),
            nn.bounding_box_decode(anchors, deltas, (16, 20), wh_ratio_clip=0.5),
            nn.check_valid(boxes - 7, (5, 6, 2.0)),
        )

    def theirs(anchors, boxes, deltas):
        def centre_and_sides(b):
            return (b[:, :2] + b[:, 2:]) / 2, b[:, 2:] - b[:, :2] + 1

        (centre, sides), (to_centre, to_sides) = map(centre_and_sides, (anchors, boxes))
        encoded = torch.hstack(((to_centre - centre) / sides, (to_sides / sides).log()))
        moved, half = centre + deltas[:, :2] * sides, sides * deltas[:, 2:].exp().clamp(0.5, 2) / 2
        decoded = torch.hstack((moved - half + 0.5, moved + half - 0.5))
        return (
            (encoded - torch.tensor(means)) / torch.tensor(stds),
            boxes,
            decoded.clamp(min=0).minimum(torch.tensor([19.0, 15, 19, 15])),
            (boxes[:, :2] >= 7).all(1) & (boxes[:, 2] <= 18) & (boxes[:, 3] <= 16),
        )

    compare(ours, theirs, boxes(20), boxes(20, 1), normal(20, 4), wrt=(0, 1, 2))


def aligned_regions(x, rois, scale, ratio, aligned):
    def sample(image, y, x):
        if not (-1 <= y <= 11 and -1 <= x <= 12):
            return torch.zeros(len(image))
        y, x = min(max(y, 0), 10), min(max(x, 0), 11)
        down, across = (
            (1 - (torch.arange(n) - float(at)).abs()).relu() for n, at in ((11, y), (12, x))
        )
        return down @ image @ across

    def places(low, high, bins):
        size = (high - low if aligned else max(high - low, 1)) / bins
        count = ratio if ratio > 0 else math.ceil(size)
        return [[low + (n + (i + 0.5) / count) * size for i in range(count)] for n in range(bins)]

    pooled = torch.zeros(len(rois), x.shape[1], 2, 3)
    for k, (image, *corners) in enumerate(rois.tolist()):
        x1, y1, x2, y2 = (corner * scale - 0.5 * aligned for corner in corners)
        for i, down in enumerate(places(y1, y2, 2)):
            for j, across in enumerate(places(x1, x2, 3)):
                samples = [sample(x[int(image)], a, b) for a in down for b in across]
                pooled[k, :, i, j] = sum(samples) / max(len(samples), 1)
    return pooled


@pytest.mark.parametrize(("ratio", "aligned"), [(2, False), (-1, True)])
def test_roi_align(ratio, aligned):
    compare(
        lambda x, rois: nn.roi_align(x, rois, (2, 3), 0.5, ratio, aligned),
        lambda x, rois: aligned_regions(x, rois, 0.5, ratio, aligned),
        normal(2, 10, 11, 12),
        np.float32([[0, 1, 2, 15, 19], [1, -6, 3.3, 9, 31], [1, 4, 4, 4, 4], [0, 20, 18, 25, 22]]),
    )


# Quantisation, draws and summaries


def test_quantisation():
    def ours(x, scale, zero):
        q = nn.quantize(x, scale, zero, np.uint8)
        fake = nn.fake_quantize(x, 1 / 64, 3), nn.fake_quantize(x, scale, zero, np.uint8)
        return (q, nn.dequantize(q, scale, zero), *fake)

    def theirs(x, scale, zero):
        each = torch.fake_quantize_per_channel_affine(x, scale, zero.int(), 1, 0, 255)
        q = (each.detach() / scale + zero).round().byte()
        return (
            q,
            each.detach(),
            torch.fake_quantize_per_tensor_affine(x, 1 / 64, 3, -128, 127),
            each,
        )

    compare(ours, theirs, normal(20, 12), np.float32(0.5 ** (4 + whole(5, 12))), whole(255, 12))
    x = np.float32([np.nan, np.inf, -3e38, 0.25, 0.75])
    assert nn.quantize(x, 0.5, 1).tolist() == [1, 127, -128, 1, 3]


def test_truncated_normal():
    def draw(std, rng):
        return nn.truncated_normal((200, 100), 1.0, std, rng=rng)

    x, fresh = draw(0.5, np.random.default_rng(0)), lambda: np.random.default_rng(0)
    assert x.dtype == np.float32 and x.shape == (200, 100) and 0 <= x.min() and x.max() <= 2
    assert abs(x.mean() - 1) < 0.01 and abs(x.std() - 0.5 * 0.87963) < 0.01
    np.testing.assert_array_equal(strict(draw)(0.5, fresh()), x, strict=True)
    slope = pijit.grad(lambda std, rng: ((draw(std, rng) - 1) ** 2).sum())(0.5, fresh())
    assert slope == pytest.approx(4 * ((x - 1) ** 2).sum(), 1e-4)
    np.testing.assert_array_equal(pijit.vmap(draw, (0, None))(np.full(2, 0.5), fresh())[0], x)


def test_random_choice_with_mask():
    def choose(mask, count, rng):
        return nn.random_choice_with_mask(mask, count, rng=rng)

    mask, compiled, hits = normal(10, 12) > 1, strict(choose), np.zeros((10, 12))
    for seed in range(400):
        places, real = compiled(mask, 5, np.random.default_rng(seed))
        assert real.all() and len({*map(tuple, places)}) == 5
        hits[*places.T] += 1
    assert not hits[~mask].any() and np.abs(hits[mask] / (2000 / mask.sum()) - 1).max() < 0.35
    assert_close(choose(mask, 5, np.random.default_rng(399)), (places, real))
    masks = np.stack((mask, mask & False))
    places, real = pijit.vmap(choose, (0, None, None))(masks, 50, np.random.default_rng(0))
    assert sorted(places[0][real[0]].tolist()) == np.argwhere(mask).tolist()
    assert not real[1].any() and not places[~real].any()


def test_summaries():
    def loss(x, log):
        nn.scalar_summary(log, "mean", x.mean())
        nn.tensor_summary(log, "row", x[0, 0, 0])
        nn.histogram_summary(log, "spread", np.where(x > 2, np.inf, x), 4)
        nn.image_summary(log, "images", x)
        return (x * x).sum()

    x, log = normal(2, 3, 10, 11), {}
    for run in (loss, strict(loss), pijit.grad(loss)):
        result = run(x, log)
    assert_close(result, 2 * x)
    assert log["mean"] == [pytest.approx(x.mean(), 1e-5)] * 3
    for n in range(3):
        assert_close(log["row"][n], x[0, 0, 0])
        assert not np.shares_memory(log["row"][n], x)
        assert_close(log["spread"][n], np.histogram(x[x <= 2].astype(float), 4))
        assert_close(
            log["images"][n], np.rint(x.clip(0, 1) * 255).astype("B").transpose(0, 2, 3, 1)
        )
