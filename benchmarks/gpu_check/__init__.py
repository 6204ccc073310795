"""Everything that a machine with a GPU can tell us, in one report."""
