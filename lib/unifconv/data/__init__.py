"""The embedded digits, and the files of MNIST and Fashion-MNIST."""
