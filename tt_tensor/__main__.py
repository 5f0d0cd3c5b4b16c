"""`python -m tt_tensor`, which is the command `tt-tensor`."""

from _tt_tensor_command import main

if __name__ == "__main__":
    main()
