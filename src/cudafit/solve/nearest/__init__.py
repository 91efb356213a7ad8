"""The strategy of `fix`: from an environment, the smallest change after which it runs."""
