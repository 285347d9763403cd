"""A small simulator with exact truth, for the demo, the tests and the benchmarks."""
