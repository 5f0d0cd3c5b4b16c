import numpy as np

from tt_tensor.checkpoint import Output, apply


def recipe(source, target):
    yield Output("scales", source["blocks.weight_scale_inv"])
    yield Output("window", source["blocks.weight"][np.int64(3) : 30].T)
    yield Output("doubled", apply(lambda values: values * 2, source["blocks.weight"]))
