from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional

import tt_tensor as tt
from support.goldens import activation, assert_close, member, pixels, randn
from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden import convolutions

IMAGE, BIAS = randn(2, 4, 7, 9), randn(6)
SIZES = {"in_channels": 4, "out_channels": 6, "batch_size": 2, "input_height": 7, "input_width": 9}


def check(golden, wanted, weight, image=IMAGE, **options):
    wanted = pixels(wanted)
    assert_close(
        golden(pixels(image), weight, **SIZES, kernel_size=(3, 2), result_shapes=[wanted.shape], **options), wanted
    )


def test_conv2d_sums_its_windows():
    weight, config = randn(6, 2, 3, 2), SimpleNamespace(activation=activation("RELU"))
    windows = functional.pad(IMAGE, (2, 0, 1, 3)).unfold(2, 3, 2).unfold(3, 3, 1)[..., ::2]
    sums = torch.einsum("bgihwyx,goiyx->bgohw", windows.unflatten(1, (2, 2)), weight.unflatten(0, (2, 3)))
    wanted = (sums.flatten(1, 2) + BIAS[:, None, None]).relu()
    options = {"stride": (2, 1), "padding": (1, 3, 2, 0), "dilation": (1, 2), "groups": 2, "conv_config": config}
    with_spare_channels = torch.cat([IMAGE, IMAGE], 1)
    check(convolutions.conv2d, wanted, weight, with_spare_channels, bias_tensor=BIAS.reshape(1, 1, 1, 6), **options)


def test_padding_may_repeat_the_edge():
    layer = torch.nn.Conv2d(4, 6, (3, 2), padding=(1, 2), padding_mode="replicate", bias=False).requires_grad_(False)
    config = SimpleNamespace(padding_mode=member("Replicate"))
    check(convolutions.conv2d, layer(IMAGE), layer.weight, padding=(1, 2), conv_config=config)


def test_weights_are_rounded_as_ttnn_prepares_them():
    weight = randn(6, 4, 3, 2)
    packed = tt.from_torch(weight.reshape(6, -1).T, tt.bfloat4_b, layout=tt.TILE_LAYOUT)
    wanted = functional.conv2d(IMAGE, tt.to_torch(packed).T.reshape(weight.shape))
    check(convolutions.conv2d, wanted, weight, conv_config=SimpleNamespace(weights_dtype=member("BFLOAT4_B")))


def test_a_weight_that_was_prepared_elsewhere_has_no_values():
    with pytest.raises(NoValues, match="not prepared in this run"):
        check(convolutions.conv2d, IMAGE, randn(1, 1, 96, 32))


@pytest.mark.parametrize("mirror_kernel", [True, False])
def test_conv_transpose2d_is_torchs(mirror_kernel):
    weight = randn(4, 3, 3, 2)
    options = {"stride": (2, 3), "padding": (1, 2), "output_padding": (1, 0), "dilation": (1, 2), "groups": 2}
    wanted = functional.conv_transpose2d(IMAGE, weight if mirror_kernel else weight.flip(2, 3), BIAS, **options)
    check(convolutions.conv_transpose2d, wanted, weight, bias_tensor=BIAS, mirror_kernel=mirror_kernel, **options)


@pytest.mark.parametrize(("padding", "sides"), [(1, (1, 1)), ((2, 0), (2, 0))])
def test_conv1d_is_torchs(padding, sides):
    x, weight = randn(2, 4, 9), randn(6, 4, 3)
    wanted = functional.conv1d(functional.pad(x, sides), weight, BIAS, stride=2).mT.reshape(1, 1, -1, 6)
    sizes = {"in_channels": 4, "out_channels": 6, "batch_size": 2, "input_length": 9, "kernel_size": 3}
    options = {"stride": 2, "padding": padding, "bias_tensor": BIAS, "result_shapes": [wanted.shape]}
    assert_close(convolutions.conv1d(x.mT, weight, **sizes, **options), wanted)


@pytest.mark.parametrize("block", [None, 0, 4])
def test_conv3d_takes_torchs_weight_or_a_prepared_one(block):
    layer = torch.nn.Conv3d(6, 4, (2, 3, 1), (1, 2, 1), (1, 0, 2), groups=2, padding_mode="replicate")
    x, weight = randn(2, 6, 3, 5, 4), layer.requires_grad_(False).weight
    if block is not None:
        weight = convolutions.prepare_conv3d_weights(weight, groups=2, C_in_block=block, alignment=8)
        assert weight.shape == (48, 4) and weight[1, 0] == layer.weight[0, 1, 0, 0, 0]
        assert weight[block or 8, 0] == layer.weight[0, 0, 0, 1, 0]
    options = {"kernel_size": (2, 3, 1), "stride": (1, 2, 1), "padding": (1, 0, 2), "padding_mode": "replicate"}
    options |= {"groups": 2, "bias_tensor": layer.bias, "config": SimpleNamespace(C_in_block=block)}
    found = convolutions.conv3d(functional.pad(x.movedim(1, -1), (0, 2)), weight, **options)
    assert_close(found, layer(x).movedim(1, -1))
