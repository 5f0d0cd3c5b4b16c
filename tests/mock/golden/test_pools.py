import itertools

import pytest
import torch
from torch.nn import functional

import tt_tensor as tt
from support.goldens import assert_close, held, pixels, randn
from tt_tensor.mock.golden import pools

IMAGE = randn(2, 3, 8, 10)
LAST = IMAGE.permute(0, 2, 3, 1)


def check(golden, wanted, *args):
    assert_close(golden(pixels(IMAGE), 2, 8, 10, 3, *args, result_shapes=[pixels(wanted).shape]), pixels(wanted))


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("window", [((3, 3), (2, 2), (1, 1)), ((2, 4), (3, 3), (1, 0)), ((8, 10), (1, 1), (0, 0))])
def test_pools_are_torchs(window, ceil_mode):
    check(pools.max_pool2d, functional.max_pool2d(IMAGE, *window, 1, ceil_mode), *window, (1, 1), ceil_mode)
    for counting in [(True, None), (False, None), (True, 5)]:
        check(
            pools.avg_pool2d, functional.avg_pool2d(IMAGE, *window, ceil_mode, *counting), *window, ceil_mode, *counting
        )


def test_each_side_may_have_its_own_padding():
    wanted = functional.max_pool2d(functional.pad(IMAGE, (0, 1, 2, 0), value=-9), 3, 1, 0, 2)
    check(pools.max_pool2d, wanted, (3, 3), (1, 1), (2, 0, 0, 1), (2, 2))


def test_adaptive_pools_divide_the_image():
    parts = IMAGE.reshape(2, 3, 2, 4, 5, 2)
    check(pools.adaptive_avg_pool2d, parts.mean((3, 5)), (2, 5))
    check(pools.adaptive_max_pool2d, parts.amax((3, 5)), (2, 5))


def test_upsampling():
    wanted = LAST.repeat_interleave(2, 1).repeat_interleave(3, 2)
    assert_close(pools.upsample(LAST, [2, 3], result_shapes=[wanted.shape]), wanted)
    found = pools.upsample(torch.tensor([0.0, 4]).reshape(1, 1, 2, 1), 2, mode="bilinear", result_shapes=[(1, 2, 4, 1)])
    assert found.flatten().tolist() == [0, 1, 3, 4] * 2


def test_a_grid_names_points_from_corner_to_corner():
    grid = torch.tensor([-1.0, -1, 1, 0]).expand(2, 1, 1, 4)
    corner, middle_of_edge = LAST[:, 0, 0], LAST[:, 3:5, 9].mean(1)
    assert_close(pools.grid_sample(LAST, grid, align_corners=True)[:, 0], torch.stack([corner, middle_of_edge], 1))
    found = pools.grid_sample(LAST, grid, align_corners=True, batch_output_channels=True)
    assert_close(found[:, 0, 0], torch.cat([corner, middle_of_edge], 1))


def test_a_precomputed_grid_names_pixels_and_weights():
    place = torch.tensor([-1, 4], dtype=torch.int16).view(torch.bfloat16).float()
    grid = torch.cat([place, torch.tensor([9, 9, 0.25, 0.5])]).expand(2, 1, 1, 6)
    assert_close(
        pools.grid_sample(LAST, grid, use_precomputed_grid=True)[:, 0, 0], LAST[:, 0, 4] / 4 + LAST[:, 0, 5] / 2
    )


def folded(image):
    return torch.cat([image[:, :, y::2, x::2] for y, x in itertools.product(range(2), repeat=2)], 1).permute(0, 2, 3, 1)


def test_a_fold_makes_channels_of_patches():
    wanted = folded(functional.pad(IMAGE, (2, 0, 1, 1, 0, 1)))
    x = held(LAST, layout=tt.ROW_MAJOR_LAYOUT)
    assert_close(pools.fold(x, 2, 2, padding=[1, 1, 2, 0, 0, 1], result_shapes=[wanted.shape]), wanted)
    wanted = folded(functional.pad(IMAGE, (2, 2, 1, 1, 0, 1)))
    x = held(IMAGE, layout=tt.ROW_MAJOR_LAYOUT, cores=1)
    assert_close(pools.fold(x, 2, 2, True, padding=[1, 1, 2, 0, 0, 1], result_shapes=[wanted.shape]), wanted)


def test_an_interleaved_fold_by_transposing_is_cut_to_its_result():
    found = pools.fold(held(IMAGE, layout=tt.ROW_MAJOR_LAYOUT), 2, 2, True, result_shapes=[(2, 4, 3, 12)])
    assert_close(found, folded(IMAGE)[:, :, :3])


def test_channels_go_first_and_last():
    assert_close(pools.convert_to_chw(pixels(IMAGE[:1])), IMAGE[:1].reshape(1, 1, 3, 80))
    found = pools.convert_to_hwc(IMAGE.reshape(1, 2, 3, 80), result_shapes=[(1, 1, 160, 8)])
    assert_close(found, torch.cat([pixels(IMAGE)[0, 0], torch.zeros(160, 5)], 1))


def test_an_integral_image_sums_rectangles():
    assert_close(pools.integral_image(LAST)[:, 4, 6], LAST[:, :5, :7].sum((1, 2)))
