"""`BaseTensor`, its storage, and what every op is made of."""
