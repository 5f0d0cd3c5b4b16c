"""The files of a cache: what each should hold, what it records of its origin, and writing it."""
