"""How the names of package files end. It imports nothing, so a cached answer can use it."""

PACKAGES = (".whl", ".deb", ".conda")
