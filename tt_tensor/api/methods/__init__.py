"""The methods of `Tensor`, by theme. Each hands its work to a function of `api`."""
