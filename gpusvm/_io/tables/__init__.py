"""Tables as people save them, from a file's cells to the features of a model."""
