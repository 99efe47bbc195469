"""We neither disturb the user's process nor depend on its state."""

import ast
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import likelihoodlab as ll
from likelihoodlab import execution
from likelihoodlab.models.likelihoods.family_likelihood import padded_size
from likelihoodlab.streams import stream

FRESH_PROCESS = """
import jax, numpy as np, likelihoodlab as ll
from likelihoodlab.likelihood.compiling.backends import expecting_refits
from scipy import stats
with expecting_refits(np.inf):
    fit = ll.fit(ll.Gumbel(), y := [0.3, 1.1, 2.9])
assert abs(fit.log_likelihood - stats.gumbel_r.logpdf(y, *stats.gumbel_r.fit(y)).sum()) < 1e-13
assert not jax.config.jax_enable_x64
import pymc.sampling.jax
assert jax.config.jax_enable_x64, "PyMC's JAX samplers expect double precision"
assert jax.local_device_count("cpu") >= 4, "and a device for each chain"
"""


LIGHT_IMPORT = """
import sys, numpy as np, pymc
heavy = {"jax", "scipy.stats", "matplotlib"} - sys.modules.keys()
import likelihoodlab as ll
print(ll.fit(ll.Normal(), [4.1, 5.2, 6.3]))
y = np.random.default_rng(0).standard_t(4, 300)
print(ll.coefficient_table(ll.fit(ll.StudentT(), y)))
with pymc.Model():
    pymc.Gumbel("y", pymc.Flat("mu"), pymc.HalfFlat("beta"), observed=y)
    fit = ll.fit()
print(ll.coefficient_table(fit), ll.information(fit), ll.bootstrap(fit, draws=100))
rows = {"x": y[:60], "count": np.random.default_rng(0).negative_binomial(2, 0.3, 60)}
print(ll.coefficient_table(ll.fit(ll.NegativeBinomial(mu="count ~ x"), rows)))
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
"""


@pytest.mark.slow
@pytest.mark.parametrize("script", [FRESH_PROCESS, LIGHT_IMPORT], ids=["jax", "imports"])
def test_a_new_process_is_left_as_pymc_expects_it(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_blas_threads_are_restored_when_work_overlaps():
    entered, left = threading.Event(), threading.Event()

    def run(work):
        return list(execution.run_all(work, [0], description="", progressbar=False))

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        before, late = threadpool_info(), []
        run(
            lambda _: (
                late.append(other.submit(run, lambda _: entered.set() or left.wait()))
                or entered.wait()
            )
        )
        left.set()
        late[0].result()
        assert threadpool_info() == before


def test_warnings_point_at_the_caller():
    with pytest.warns(ll.FitWarning) as caught:
        ll.wald_test(ll.fit(ll.Poisson(), [0, 0]), {"mu": 1})
    assert [warning.filename for warning in caught] == [__file__] * 2


def test_messages_can_be_printed_on_any_stream():
    for path in Path(ll.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
        assert path.parent.name == "plots" or all(str(text).isascii() for text in texts), path


def test_streams_differ_from_the_users_and_from_each_other():
    generators = [np.random.default_rng(0), stream("a"), stream("b"), stream("a", [0, 0])]
    assert len({generator.random() for generator in generators}) == 4


def test_padding_depends_only_on_the_number_of_rows(rng):
    ll.fit(ll.Normal(), rng.normal(size=150))
    assert ll.fit(ll.Normal(), rng.normal(size=100)).likelihood.rows.size == padded_size(100)
    assert all(n <= padded_size(n) <= 1.25 * n for n in range(16, 9000))


@pytest.mark.slow
def test_simulation_in_threads_gives_the_same_replicates():
    with pm.Model():
        pm.Gamma("y", 3, pm.HalfFlat("rate"), observed=np.linspace(1, 2, 300))
        fit = ll.fit()
    options = {"method": "parametric", "draws": 8000, "random_seed": 0}
    with ThreadPoolExecutor(4) as threads:
        shared = ll.bootstrap(fit, executor=threads, **options)
    assert shared.replicates.identical(ll.bootstrap(fit, **options).replicates)


def test_memory_check_sees_a_containers_limit(tmp_path, monkeypatch):
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "job" / "memory.max").write_text("500000000\n")
    (tmp_path / "job" / "step" / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text("0::/job/step\n")
    monkeypatch.setattr(execution, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(execution, "_CGROUPS", tmp_path)
    monkeypatch.setattr(execution, "_memory_limit", execution._memory_limit.__wrapped__)
    with pytest.raises(ll.ModelError, match=r"may use 0\.5 GB"):
        execution.check_memory("This", 1e9)
