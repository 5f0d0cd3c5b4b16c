"""All of `tt-tensor run`, which starts the program in an ordinary interpreter.

The command's own process (program.py) puts `startup/` on PYTHONPATH. So the program, and each Python that it starts,
installs hook.py before its first line. They append what they do to a journal, and the command reports from that,
however the program ended. What differs between the stand-in and the real ttnn is a `Mode`.

The modules that the hook imports must not import NumPy or torch, as a program may set their variables first.
"""
