"""The emulated Metal device: boards, allocator, banks, buffers and queues. It knows specs and bytes, not tensors."""
