"""Seeded draws, sweeps and grids. `Runs.draws` creates jobs, and `loop` executes them."""
