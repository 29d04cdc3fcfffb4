import os
import warnings

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # test processes run side by side
os.environ.setdefault("MPLBACKEND", "Agg")

import seqkit as sk

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def proteins():
    return sk.Corpus.build(sk.sample_path("proteins"), sk.ProteinTokenizer.esm2())


@pytest.fixture(scope="session")
def genes():
    return sk.Corpus.build(sk.sample_path("cds"), sk.CodonTokenizer())


@pytest.fixture
def quiet():
    "For tests whose odd input is bound to warn."
    with warnings.catch_warnings(action="ignore"):
        yield
