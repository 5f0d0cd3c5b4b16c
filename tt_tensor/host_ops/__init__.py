"""Operations on stored bytes: the shared codec, and a folder for each op."""
