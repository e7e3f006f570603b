"""Small helpers that any package may use: arrays, atomic files, caches, threads, progress and signals."""
