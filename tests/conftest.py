import os

from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.register_profile("long", max_examples=3_000, deadline=None, database=None)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_addoption(parser):
    parser.addoption(
        "--cluster",
        action="store_true",
        help="Start PostgreSQL and two Dask workers on loopback, and run every server on them.",
    )


def pytest_configure(config):
    # The tests start many processes, and each would compile every module again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Every server that the tests start shares one cache of compiled networks.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(config.cache.mkdir("jax"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
