from tests.support.fixtures import check, cudafit, home, index, libraries, refusal, serve

__all__ = ["check", "cudafit", "home", "index", "libraries", "refusal", "serve"]
