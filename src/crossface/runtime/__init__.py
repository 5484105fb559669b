"""Process-level services: devices and memory, atomic writes, progress bars and prefetching."""
