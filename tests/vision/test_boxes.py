import numpy as np
import pytest
from PIL import Image, ImageDraw
from vision.kit_cases import letterboxed, noise

from yarpgpu import ArgumentError, vision


def detections(count, seed=0):
    random = np.random.default_rng(seed)
    corners, sides = random.uniform(-20, 180, (count, 2)), random.uniform(5, 70, (count, 2))
    scores = random.permutation(count) / max(count, 1) - 0.2
    return np.float32(np.column_stack([corners, corners + sides, scores, random.integers(0, 3, count)]))


def greedy(table, iou, by_class):
    kept = []
    for row in table[np.argsort(-table[:, 4], kind="stable")]:
        rivals = np.array([each for each in kept if not by_class or each[5] == row[5]]).reshape(-1, 6)
        both = (np.minimum(rivals[:, 2:4], row[2:4]) - np.maximum(rivals[:, :2], row[:2])).clip(0).prod(1)
        areas = (rivals[:, 2:4] - rivals[:, :2]).prod(1) + (row[2:4] - row[:2]).prod()
        if not (both / (areas - both) > iou).any():
            kept.append(row)
    return np.float32(kept).reshape(-1, 6)


@pytest.mark.parametrize("count", [0, 1, 700])
@pytest.mark.parametrize("by_class", [False, True])
def test_nms_keeps_what_the_greedy_rule_keeps(gpu, count, by_class):
    table = detections(count)
    result, expected = gpu.execute(vision.nms(0.4, by_class=by_class), table), greedy(table, 0.4, by_class)
    assert result.shape == table.shape
    np.testing.assert_array_equal(result[: len(expected)], expected)
    assert np.isnan(result[len(expected) :]).all()


def test_nms_takes_a_least_score_a_limit_and_equal_scores_in_order(gpu):
    table = detections(300)
    table[:, 4] = table[:, 4].round(1)
    table[7, 4] = np.nan
    expected = greedy(table[table[:, 4] >= 0.5], 0.5, True)
    np.testing.assert_array_equal(gpu.execute(vision.nms(score=0.5, limit=9), table), expected[:9])
    assert np.isfinite(gpu.execute(vision.nms(score=0.5), table)[:, 4]).sum() == len(expected)
    assert np.isnan(gpu.execute(vision.nms(limit=3), table[:0])).all()


def test_nms_agrees_with_torchvision(gpu):
    torch, ops = pytest.importorskip("torch"), pytest.importorskip("torchvision.ops")
    table = detections(8400)
    rows = torch.from_numpy(table)
    kept = ops.batched_nms(rows[:, :4], rows[:, 4], rows[:, 5].long(), 0.45).numpy()
    np.testing.assert_array_equal(gpu.execute(vision.nms(0.45), table)[: len(kept)], table[kept])


@pytest.mark.parametrize("width", [1, 3])
def test_boxes_are_drawn_as_pillow_draws_them_for_torchvision(gpu, width):
    frame, table, colours = noise("u1x3", 200, 150), detections(40), [(255, 0, 0), (0, 200, 9)]
    table[:, 2:4] += 4
    table[30] = np.nan
    picture, before = Image.fromarray(frame), frame.copy()
    for *corners, _, kind in table[:30].astype(int).tolist():
        ImageDraw.Draw(picture).rectangle(corners, outline=colours[kind % 2], width=width)
    np.testing.assert_array_equal(gpu.execute(vision.draw_boxes(colours, width), frame, table), picture)
    np.testing.assert_array_equal(frame, before)
    np.testing.assert_array_equal(gpu.execute(vision.draw_boxes(), frame, table[:0]), frame)


def test_regions_of_larger_arrays_serve_as_tables_and_frames(gpu):
    table, frame = np.hstack([detections(50)] * 2), noise("u1x3", 200, 150)
    for place in np.asarray, gpu.array:
        rows, region = place(table)[:, :6], place(frame)[:, 20:]
        for step, inputs in (vision.nms(), [rows]), (vision.draw_boxes(), [region, rows]):
            np.testing.assert_array_equal(
                gpu.execute(step, *inputs), gpu.execute(step, *map(np.array, inputs))
            )


def test_wild_boxes_draw_only_inside_the_frame(gpu):
    table = np.float32([[-np.inf, -1e30, np.inf, 1e30], [9, 9, 2, 2], [2, 1, 1e9, 3]])
    expected = np.zeros((5, 6), np.uint16)
    expected[1:4, 2:] = 65535
    expected[2, 3:] = 0
    np.testing.assert_array_equal(gpu.execute(vision.draw_boxes(width=1), expected * 0, table), expected)


@pytest.mark.parametrize("size", [(1280, 721), (721, 1280), (333, 77), (64, 48)])
def test_the_letterbox_transform_maps_the_picture_back_onto_the_frame(size):
    rows, columns = np.nonzero(letterboxed(np.zeros(size[::-1], np.uint8), 640, 640) == 0)
    placement = vision.letterbox(640, 640).transform(*size)
    assert (placement.left, placement.top) == (columns.min(), rows.min())
    box = [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1, 0.9]]
    np.testing.assert_allclose(placement.to_frame(box), [[0, 0, *size, 0.9]], atol=1.01)


def test_a_table_of_another_form_is_refused(gpu):
    with pytest.raises(ArgumentError, match=r"nms: the table is float64 .* float32 rows .* score"):
        gpu.execute(vision.nms(), np.zeros((3, 6)))
    with pytest.raises(ArgumentError, match="200000 rows, and the limit is 131072"):
        gpu.execute(vision.nms(), np.zeros((200_000, 5), np.float32))
