"""Cache files of trailer version 1, as first released. Users have such files: never regenerate these."""

from pathlib import Path

import numpy as np
import pytest

import tt_tensor as tt
from support.tensorbin import counting
from tt_tensor.api.files import write_file
from tt_tensor.serialization import Provenance, open_file
from tt_tensor.serialization.paths import cache_file_name

FOLDER = Path(__file__).with_name("trailer_v1")
ON_2X2 = tt.ShardTensor2dMesh(tt.MeshShape(2, 2), (2, 2), (None, -1))
SAMPLES = [
    ("plain", counting(3, 5), tt.bfloat16, tt.ROW_MAJOR_LAYOUT, None, None),
    ("empty", counting(0, 5), tt.int32, tt.ROW_MAJOR_LAYOUT, None, Provenance("", "", "")),
    ("mesh", counting(3, 40), tt.bfloat8_b, tt.TILE_LAYOUT, ON_2X2, Provenance("0123abcd", "# größe\n", "2x2")),
]


@pytest.mark.parametrize(("stem", "values", "dtype", "layout", "mapper", "provenance"), SAMPLES)
def test_a_released_file_loads_and_is_written_the_same(tmp_path, stem, values, dtype, layout, mapper, provenance):
    path = Path(cache_file_name(FOLDER / stem, dtype, layout))
    tensor = tt.as_tensor(
        None, dtype, layout=layout, mesh_mapper=mapper, cache_file_name=FOLDER / stem, cache_mode="load"
    )
    np.testing.assert_array_equal(tt.to_numpy(tensor).astype(np.float32), values)
    file = open_file(path)
    assert (file.trailer.version, file.provenance) == (1, provenance)
    write_file(tmp_path / path.name, tt.from_numpy(values, dtype, layout=layout, mesh_mapper=mapper), provenance)
    assert (tmp_path / path.name).read_bytes() == path.read_bytes()
