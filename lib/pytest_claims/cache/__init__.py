"""What `@cacheable` adds: keys, declared inputs, storage, and local or Dask workers."""
