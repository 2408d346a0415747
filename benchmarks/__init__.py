"""Speed, memory and simulations, each beside its peers in one run. See docs/benchmarks.md."""
