import tt_tensor as tt


def recipe(source, target):
    return tt.checkpoint.llama(source, target, pad_mlp_cores=2)
