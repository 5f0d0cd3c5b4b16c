"""Mesh mappers and composers: every device's bytes, the topology, and the way back."""

import itertools

from conformance.suites.builders import BOARD_MESH, open_board, torch_digest, values
from conformance.suites.readings import FLOATS, random_layout, random_shape, stored_bytes

KEEP_REFUSALS = False
MESHES = [[1, 2], [2, 1], [2, 2], [1, 8], [2, 4], [4, 2], [8, 4]]


def cases(rng):
    yield from drawn(rng, 400, ["n300", "t3k", "t3k"])
    yield from (case for case in drawn(rng, 120, ["p300", "p150x4", "p150x8", "bh-galaxy"]) if "board" in case)


def drawn(rng, count, boards):
    for index in range(count):
        dtype, shape = rng.choice(FLOATS), random_shape(rng, (2, 3, 4))
        case = {"dtype": dtype, "layout": random_layout(rng, dtype), "seed": rng.getrandbits(31)}
        dims = [d if rng.random() < 0.75 else None for d in rng.sample(range(len(shape)), 2)]
        if index % 2:
            board = rng.choice(boards)
            mapper = rng.choice(["shard", "shard", "shard_2d", "shard_2d", "replicate"])
            case.update(board=board, mesh=list(BOARD_MESH[board]), mapper=mapper)
        else:
            case.update(mesh=rng.choice(MESHES), mapper="config")
        split = list(case["mesh"])
        if case["mapper"] == "shard":
            dims, split = [rng.randrange(len(shape))], [split[0] * split[1]]
        elif case["mapper"] == "config" and rng.random() < 0.4:
            split = [rng.randint(1, size) for size in split]
            case.update(
                submesh=split, offset=[rng.randint(0, a - b) for a, b in zip(case["mesh"], split, strict=False)]
            )
        for dim, parts in zip(dims, split, strict=False):
            if dim is not None:
                shape[dim] *= parts
        dims = [d - len(shape) if d is not None and rng.random() < 0.3 else d for d in dims]
        yield {**case, "shape": shape, "dims": dims}


def mapper_and_composer(tt, device, case):
    dims, mesh = case["dims"], tuple(case["mesh"])
    if case["mapper"] == "replicate":
        return tt.ReplicateTensorToMesh(device), tt.ConcatMeshToTensor(device, 0)
    if case["mapper"] == "shard":
        return tt.ShardTensorToMesh(device, dims[0]), tt.ConcatMeshToTensor(device, dims[0])
    if case["mapper"] == "shard_2d":
        composer = None if None in dims else tt.ConcatMesh2dToTensor(device, mesh, dims)
        return tt.ShardTensor2dMesh(device, mesh, dims), composer
    placements = [tt.PlacementReplicate() if d is None else tt.PlacementShard(d) for d in dims]
    part = [tt.MeshShape(*case["submesh"]), tt.MeshCoordinate(case["offset"])] if "submesh" in case else []
    return tt.create_mesh_mapper(tt.MeshShape(*mesh), tt.MeshMapperConfig(placements, *part)), None


def observe(tt, case):
    device = open_board(tt, case["board"]) if "board" in case else None
    try:
        mapper, composer = mapper_and_composer(tt, device, case)
        source = values(case["shape"], "float32", "weights", case["seed"])
        dtype, layout = getattr(tt.DataType, case["dtype"]), getattr(tt.Layout, case["layout"])
        tensor = tt.from_torch(source, dtype, layout=layout, mesh_mapper=mapper)
        topology = tensor.tensor_topology()
        return {
            "shape": list(tensor.shape),
            "padded_shape": list(tensor.padded_shape),
            "bytes": [stored_bytes(tt, tensor, at) for at in itertools.product(*map(range, case["mesh"]))],
            "distribution": list(topology.distribution_shape()),
            "placements": [getattr(p, "dim", None) for p in topology.placements()],
            "coordinates": [list(at) for at in topology.mesh_coords()],
            "composed": composer and torch_digest(tt.to_torch(tensor, mesh_composer=composer)),
        }
    finally:
        if device is not None:
            tt.close_mesh_device(device)
