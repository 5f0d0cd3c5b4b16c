"""A folder for each op: its function, its plan, its method forms, a NumPy model and any C++.

Every op but `t[key]` and `t.to(layout)` also takes these keywords:

- `memory_config` is the result's memory config.
- `queue_id` or `cq_id` is the command queue, for a tensor on a device.
- `output_tensor` is filled and returned. It has the result's shape, dtype and layout. `split` and `chunk` take a list.
- ttnn's hints for its kernels, such as `use_multicore` and `sub_core_grids`, change nothing.

A value that an integer dtype cannot hold raises a `ConversionError`, whether it is data or padding. An op keeps the
padding of tiles that it moves whole, and pads those that it builds with `pad_value`. A slice always pads with
`pad_value`, and `pad` with its `value`. On a device, `pad(t, shape, start, value)` grows the shape, as in ttnn. On the
host it is `Tensor.pad`, which cannot pad a dimension of size 0.

**What an op costs.**

- It shares the buffer if nothing changes, or for a slice that lies in one piece and needs no padding. So does reshaping
  unpadded rows, or tiles whose width stays and that do not break. `clone` a small slice to let go of a large tensor.
- It copies once for any other op on rows, for a new layout or dtype, and for `clone`.
- It copies whole tiles undecoded to permute the leading dimensions, and to join, pad, cut, repeat or roll at their
  borders.
- It decodes and encodes any other tiles in bands of about two million values, on up to four threads.

So an op needs memory for its input, its result and a few bands. For `reshape` a band holds whole rows of tiles, and for
`gather` and `scatter` whole lines along `dim`. A new `padded_shape`, or a `memory_config` or `output_tensor` that
changes the padding, takes one more tensor in between. An op on a device costs the same.

**The result's memory config** is by default the one that ttnn would give it. On the host:

- `to_dtype`, `typecast`, `clone`, `reshape`, squeezing, `bitcast`, `fill` and padding by nothing keep the input's.
- A change of layout keeps it only when tilizing adds no padding. Otherwise it gives interleaved DRAM.
- Other padding, unpadding and slicing give interleaved DRAM.
- The ops that ttnn has only on a device give interleaved memory, in the DRAM or L1 of the first input.

On a device, a result stays in the memory of its first input. If that is sharded, the result is sharded over the same
cores, or interleaved where no shards fit. `stack` and `concat` give interleaved DRAM, as do `split` and
`repeat_interleave` where ttnn's do. `transpose` and `permute` choose ttnn's shards, so the height shards of a matrix
become width shards. A few of ttnn's other kernels pick other shards, as `repeat` does for height shards, so pass a
`memory_config` where that matters.

**On a device, an op rounds as a chip does**, by the rules on the page "What a chip does". Recordings from a simulated
chip cover conversions by `typecast`, `to_layout`, `tilize`, `clone`, `copy`, `to_memory_config` and `transpose`. The
rest follows the sources of ttnn and of the simulator, and no recording covers it:

- a conversion to `fp8_e4m3`;
- a conversion by `assign`, `tilize_with_val_padding`, `tilize_with_zero_padding` or `sharded_to_interleaved`, or by
  `clone` with `fp32_dest_acc_en`;
- block floats in `permute`, `reshape`, `pad`, `fill_implicit_tile_padding`, `repeat`, `repeat_interleave`, `split`,
  `stack`, `roll`, `gather` and `scatter`.
"""
