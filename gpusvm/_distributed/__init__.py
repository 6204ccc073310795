"""Rows that one device does not hold: Dask collections, shards on workers, and out-of-core fits.

To the layers above, such rows are one more `TrainingSet`, which a `ShardedEngine` solves.
"""
