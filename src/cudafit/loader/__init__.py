"""Models of the dynamic loaders, which tell the file that each would pick without running it."""
