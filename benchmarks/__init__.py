"""Side-by-side benchmarks of gpusvm and its peers. See docs/benchmarks.md."""
