"""Android's detection operations in plain numpy, one box at a time, with its order among ties."""

import numpy as np

F32 = np.float32


def overlap(a, b):
    sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), F32(0))
    common = sides.prod()
    with np.errstate(invalid="ignore"):
        return common / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - common)


def suppress(items, scores, boxes, most, is_out):
    """A box that is out changes places with the last. `is_out` may lower its score."""
    items, chosen = list(items), []
    while items and len(chosen) != most:
        best = max(range(len(items)), key=lambda k: scores[items[k]])
        items[0], items[best] = items[best], items[0]
        chosen.append(items.pop(0))
        k = 0
        while k < len(items):
            if is_out(items[k], overlap(boxes[items[k]], boxes[chosen[-1]])):
                items[k] = items[-1]
                items.pop()
            else:
                k += 1
    return chosen


def moved(boxes, deltas, size):
    sides, centres = boxes[:, 2:] - boxes[:, :2], (boxes[:, :2] + boxes[:, 2:]) / 2
    centres, half = centres + deltas[:, :2] * sides, np.exp(deltas[:, 2:]) * sides / 2
    return np.clip(np.hstack([centres - half, centres + half]), 0, np.tile(size[::-1], 2))


def proposals(scores, deltas, anchors, sizes, stride_h, stride_w, before, after, limit, least):
    rows, columns = np.indices(scores.shape[1:3], F32)
    shifts = np.stack([columns * stride_w, rows * stride_h] * 2, -1)
    grid, found = (shifts[:, :, None] + anchors).reshape(-1, 4), []
    for image, size in enumerate(sizes):
        values, boxes = scores[image].ravel(), moved(grid, deltas[image].reshape(-1, 4), size)
        items = np.arange(values.size)
        if 0 < before < values.size:
            items = np.argsort(-values, kind="stable")[:before]
        items = [k for k in items if (boxes[k, 2:] - boxes[k, :2] > least).all()]
        chosen = suppress(items, values, boxes, after, lambda _, iou: iou >= F32(limit))
        found += [(values[k], boxes[k], np.int32(image)) for k in chosen]
    return list(map(np.array, zip(*found, strict=True)))


def _each_class(scores, boxes, threshold, each, most, is_out):
    """Flat positions, best first."""
    classes, flat, chosen = scores.shape[1], scores.ravel(), []
    for label in range(1, classes):
        items = [k for k in range(label, flat.size, classes) if flat[k] > F32(threshold)]
        chosen += suppress(items, flat, boxes, each, is_out)
    return sorted(chosen, key=lambda k: np.nan_to_num(-flat[k], nan=np.inf))[
        : most if most >= 0 else None
    ]


def box_with_nms_limit(scores, boxes, images, threshold, most, kernel, limit, sigma, lowest):
    classes, found = scores.shape[1], []
    for rows in np.split(np.arange(len(images)), np.flatnonzero(np.diff(images)) + 1):
        values, corners = scores[rows].ravel(), boxes[rows].reshape(-1, 4)

        def is_out(k, iou, values=values):
            if kernel == 2:
                values[k] *= np.exp(-iou * iou / F32(sigma))
            elif not iou < F32(limit):
                values[k] *= (1 - iou) * kernel
            return values[k] < F32(lowest)

        chosen = _each_class(values.reshape(-1, classes), corners, threshold, most, most, is_out)
        chosen.sort(key=lambda k: k % classes)
        found += [(values[k], corners[k], np.int32(k % classes), images[rows[0]]) for k in chosen]
    return list(map(np.array, zip(*found, strict=True)))


def postprocess(scores, deltas, anchors, *settings):
    *scales, regular, most, ranks, each, threshold, limit, has_background = settings
    images, _, classes = scores.shape
    shape = images, most * (1 if regular else ranks)
    outputs = [np.zeros(shape, F32), np.zeros((*shape, 4), F32), np.zeros(shape, np.int32)]
    counts = np.zeros(images, np.int32)

    def is_out(_, iou):
        return iou >= F32(limit)

    for image, values in enumerate(scores):
        offsets = deltas[image, :, :4] / F32(scales)
        centres = anchors[:, :2] + anchors[:, 2:] * offsets[:, :2]
        half = anchors[:, 2:] * np.exp(offsets[:, 2:]) / 2
        boxes = np.hstack([centres - half, centres + half])
        if regular:
            chosen = _each_class(values, boxes.repeat(classes, 0), threshold, each, most, is_out)
            found = [divmod(k, classes) for k in chosen]
        else:
            peaks = values[:, 1:].max(1)
            rows = suppress(np.flatnonzero(peaks > F32(threshold)), peaks, boxes, most, is_out)
            order = np.argsort(-values[:, 1:], kind="stable")[:, :ranks] + 1
            found = [(row, label) for row in rows for label in order[row]]
        counts[image] = len(found)
        for slot, (row, label) in enumerate(found):
            results = values[row, label], boxes[row], label - 1 + has_background
            for output, result in zip(outputs, results, strict=True):
                output[image, slot] = result
    return [*outputs, counts]


def roi_align(x, regions, images, height, width, stride_h, stride_w, samples_h, samples_w):
    def weights(start, end, stride, bins, samples, extent):
        """[bins, extent]: a sample weighs on its two neighbours as a triangle does."""
        step = max((end - start) / stride, 1) / bins
        samples = samples or int(np.ceil(step))
        at = start / stride + (np.arange(bins * samples) + 0.5) * step / samples
        distances = np.abs(np.minimum(at, extent - 1)[:, None] - np.arange(extent))
        return np.maximum(1 - distances, 0).reshape(bins, samples, extent).mean(1)

    pooled = []
    for (x1, y1, x2, y2), image in zip(regions.tolist(), images, strict=True):
        rows = weights(y1, y2, stride_h, height, samples_h, x.shape[1])
        columns = weights(x1, x2, stride_w, width, samples_w, x.shape[2])
        pooled.append(np.einsum("yh,xw,hwc->yxc", rows, columns, x[image]))
    return F32(pooled)


def roi_pooling(x, regions, images, height, width, stride_h, stride_w, zero=0):
    def bins(start, end, stride, count):
        start, end = (np.floor(at / stride + F32(0.5)) for at in (start, end))
        edges = (end - start + 1) / F32(count) * np.arange(count + 1, dtype=F32) + start
        return [slice(int(edges[k]), int(np.ceil(edges[k + 1]))) for k in range(count)]

    pooled = np.full((len(images), height, width, x.shape[3]), zero, x.dtype)
    for k, (x1, y1, x2, y2) in enumerate(regions):
        for i, rows in enumerate(bins(y1, y2, stride_h, height)):
            for j, columns in enumerate(bins(x1, x2, stride_w, width)):
                if (part := x[images[k], rows, columns]).size:
                    pooled[k, i, j] = part.max((0, 1))
    return pooled
