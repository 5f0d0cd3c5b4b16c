"""Mesh mappers and composers: every device's bytes, the topology, and the way back."""

import itertools

from conformance.suites.builders import open_board, torch_digest, values
from conformance.suites.readings import stored_bytes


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
