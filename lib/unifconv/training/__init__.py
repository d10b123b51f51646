"""One training loop, and its steppers: for points and batches on a CPU, for CUDA, by autograd."""
